package cli

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/teardown"
	rules "copse.dev/copse/internal/core/teardown"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// doomed is a namespace that is to be deleted.
type doomed struct {
	sub    *v1alpha1.Subnamespace
	parent *doomed
	// report is the latest look at the namespace.
	report teardown.Report
	// leftovers are the Subnamespaces in it that own no namespace.
	leftovers []*v1alpha1.Subnamespace
	// staying names the Subnamespaces in it that go only with the top: those that retain their namespace, and those above one.
	// Deleted one by one, they would leave a namespace that no Subnamespace owns, and the server would refuse the rest.
	staying []string
}

// goesWithTop reports whether the namespace is only cleared, and left for the top's delete to take.
func (m *doomed) goesWithTop() bool { return m.parent != nil && len(m.staying) > 0 }

// hidesChildren reports whether the caller may not list the namespace's Subnamespaces.
func (m *doomed) hidesChildren() bool {
	return slices.Contains(m.report.Forbidden, rules.Subnamespaces)
}

// mayNeedCascade reports whether the namespace's delete may still need allowCascadingDeletion when its turn comes.
func (m *doomed) mayNeedCascade() bool {
	claims := corev1.Resource(volumeClaims)
	hasClaims := slices.ContainsFunc(m.report.Objects, func(o rules.Object) bool { return o.Resource == claims })
	return hasClaims || slices.Contains(m.report.Forbidden, claims) || m.hidesChildren() || len(m.staying) > 0
}

// doomedTree is all that goes with a Subnamespace.
type doomedTree struct {
	// members are level by level, the top first.
	members []*doomed
	// unreached are the namespaces that the caller can see below one that hides its children. They go with that one, all at once.
	unreached []unreachedNamespace
}

type unreachedNamespace struct {
	name   string
	report teardown.Report
}

// survey finds the subtree by following its Subnamespaces down, and reads what each namespace holds.
func (d *offboarding) survey(ctx context.Context) (found doomedTree, err error) {
	mine, err := d.awaitEarlierDeletes(ctx)
	if err != nil {
		return found, err
	}
	err = d.readTypes(ctx)
	if err != nil {
		return found, err
	}
	defer d.showStatus("")
	var read atomic.Int64
	seen := sets.New(d.top.Name) // parents can form a cycle
	for level := []*doomed{{sub: d.top}}; len(level) > 0; {
		found.members = append(found.members, level...)
		children := make([][]*doomed, len(level))
		err := forEach(ctx, level, func(ctx context.Context, i int) (err error) {
			children[i], err = d.inspect(ctx, level[i])
			d.showStatus(fmt.Sprintf("Finding what would go: %d namespaces read", read.Add(1)))
			return err
		})
		if err != nil {
			return found, fmt.Errorf("finding what would go: %w", err)
		}
		level = slices.DeleteFunc(slices.Concat(children...), func(m *doomed) bool { return seen.Has(m.sub.Name) })
		for _, m := range level {
			seen.Insert(m.sub.Name)
		}
	}
	for _, m := range slices.Backward(found.members) {
		if m.goesWithTop() {
			m.parent.staying = append(m.parent.staying, m.sub.Name)
		}
		if m.hidesChildren() {
			found.unreached = append(found.unreached, d.inspectUnreached(ctx, mine.subtree(m.sub.Name), seen)...)
		}
	}
	return found, nil
}

// awaitEarlierDeletes waits for the namespaces below the top that are terminating already, and then returns the caller's forest.
// While there is one, the server refuses to delete its ancestors, and so cannot say whether anything else stands in the way.
func (d *offboarding) awaitEarlierDeletes(ctx context.Context) (forest, error) {
	mine, err := d.cluster.forest(ctx)
	if err != nil {
		return mine, err
	}
	var earlier []*task
	below := mine.subtree(d.top.Name)
	for _, name := range below.names {
		for _, entry := range below.members[name].Status.Terminating {
			reporter := name
			if entry.Name == name {
				reporter = below.members[name].Status.Parent
			}
			earlier = append(earlier, &task{name: entry.Name, parent: reporter, isSeenTerminating: true})
		}
	}
	if len(earlier) == 0 {
		return mine, nil
	}
	if d.dry {
		return mine, withCure(fmt.Errorf("namespace %s is still terminating, so the server cannot check the delete of %s yet", earlier[0].name, d.top.Name),
			"Without --dry-run, the command waits for it before it asks.")
	}
	err = d.work(ctx, earlier)
	if err != nil {
		return mine, err
	}
	return d.cluster.forest(ctx)
}

func (d *offboarding) readTypes(ctx context.Context) error {
	types, err := d.teardown.Discover(ctx)
	if err == nil {
		d.types, d.typesReadAt = types, time.Now()
	}
	return err
}

// inspect reads one namespace, and returns its children that go.
func (d *offboarding) inspect(ctx context.Context, m *doomed) (children []*doomed, err error) {
	m.report = d.teardown.Inspect(ctx, d.types, m.sub.Name)
	if len(m.report.Children) == 0 {
		return nil, nil
	}
	list, err := d.cluster.copse.Subnamespaces(m.sub.Name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	subs := slices.DeleteFunc(list.Items, func(sub v1alpha1.Subnamespace) bool { return sub.DeletionTimestamp != nil })
	standings := make([]standing, len(subs))
	err = forEach(ctx, subs, func(ctx context.Context, i int) (err error) {
		standings[i], err = d.cluster.standingOf(ctx, &subs[i])
		return err
	})
	for i := range subs {
		switch sub := &subs[i]; {
		case !standings[i].isOwned:
			m.leftovers = append(m.leftovers, sub)
		case sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain:
			m.staying = append(m.staying, sub.Name)
		default:
			children = append(children, &doomed{sub: sub, parent: m})
		}
	}
	return children, err
}

func (d *offboarding) inspectUnreached(ctx context.Context, below forest, seen sets.Set[string]) (found []unreachedNamespace) {
	for _, name := range below.names {
		// A namespace whose parent has gone keeps its depth labels, but no delete reaches it.
		verdict := below.members[name].Status.Verdict
		isCutOff := verdict != nil && verdict.Reason == tree.ReasonParentMissing
		if !seen.Has(name) && !isCutOff {
			found = append(found, unreachedNamespace{name, d.teardown.Inspect(ctx, d.types, name)})
		}
	}
	return found
}

// failures says, each once, what could not be read although the caller may.
func (t doomedTree) failures() []string {
	byWhat := map[string]bool{}
	var texts []string
	for _, m := range t.members {
		for _, failure := range m.report.Failed {
			if !byWhat[failure.What] {
				byWhat[failure.What] = true
				texts = append(texts, failure.String())
			}
		}
	}
	return texts
}

// forEach calls do with each index of items, several at a time, and returns the first error.
func forEach[T any](ctx context.Context, items []T, do func(ctx context.Context, i int) error) error {
	running, ctx := errgroup.WithContext(ctx)
	running.SetLimit(parallelReads)
	for i := range items {
		running.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return do(ctx, i)
		})
	}
	return running.Wait()
}
