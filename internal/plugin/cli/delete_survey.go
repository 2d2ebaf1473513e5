package cli

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/teardown"
	"copse.dev/copse/internal/core/objects"
	rules "copse.dev/copse/internal/core/teardown"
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
	// staying names the Subnamespaces in it that go only with the top: those that retain their namespace, those that the caller
	// lacks the rights to delete, and those above either. A retained one, deleted by itself, would leave a namespace that no
	// Subnamespace owns, and the server would refuse the rest.
	staying []string
	// lacksRights is set if the caller cannot delete this namespace by itself. The right to delete the top is enough for all below it.
	lacksRights bool
}

// goesWithTop reports whether the namespace is only cleared, and left for the top's delete to take.
func (m *doomed) goesWithTop() bool { return m.lacksRights || m.parent != nil && len(m.staying) > 0 }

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
	defer d.session.errOut.clearStatus()
	var read atomic.Int64
	seen := sets.New(d.top.Name) // parents can form a cycle
	for level := []*doomed{{sub: d.top}}; len(level) > 0; {
		found.members = append(found.members, level...)
		children := make([][]*doomed, len(level))
		err := forEach(ctx, level, func(ctx context.Context, i int) (err error) {
			children[i], err = d.inspect(ctx, level[i], mine)
			d.session.errOut.showStatus("Finding what would be deleted; namespaces read: %d", read.Add(1))
			return err
		})
		if err != nil {
			return found, fmt.Errorf("finding what would be deleted: %w", err)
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

// awaitEarlierDeletes waits for the namespaces below the top that are terminating already, and then returns what the caller can see of the subtree.
// While there is one, the server refuses to delete its ancestors, and so cannot say whether anything else stands in the way.
func (d *offboarding) awaitEarlierDeletes(ctx context.Context) (forest, error) {
	subtree := withField(objects.SubtreeField, d.top.Name)
	below, err := d.cluster.selectedForest(ctx, subtree)
	if err != nil {
		return below, err
	}
	var earlier []*task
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
		return below, nil
	}
	if d.dry {
		return below, withCure(fmt.Errorf("namespace %s is still terminating, so the server cannot check the delete of %s yet", earlier[0].name, d.top.Name),
			"Without --dry-run, the command first waits until that namespace is gone.")
	}
	err = d.work(ctx, earlier)
	if err != nil {
		return below, err
	}
	return d.cluster.selectedForest(ctx, subtree)
}

func (d *offboarding) readTypes(ctx context.Context) error {
	types, err := d.teardown.Discover(ctx)
	if err == nil {
		d.types, d.typesReadAt = types, time.Now()
	}
	return err
}

// inspect reads one namespace, and returns its children that go.
func (d *offboarding) inspect(ctx context.Context, m *doomed, mine forest) (children []*doomed, err error) {
	m.report = d.teardown.Inspect(ctx, d.types, m.sub.Name)
	if m.parent != nil {
		m.lacksRights, err = d.lacksAny(ctx, m.sub, m.verbsNeeded(mine)...)
	}
	if err != nil || len(m.report.Children) == 0 {
		return nil, err
	}
	list, err := d.cluster.copse.Subnamespaces(m.sub.Name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	subs := slices.DeleteFunc(list.Items, func(sub v1alpha1.Subnamespace) bool { return sub.DeletionTimestamp != nil })
	isOwned, stays := make([]bool, len(subs)), make([]bool, len(subs))
	err = forEach(ctx, subs, func(ctx context.Context, i int) error {
		standing, err := d.cluster.standingOf(ctx, &subs[i])
		isOwned[i] = standing.isOwned
		if isOwned[i] {
			stays[i] = subs[i].Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain
		} else if err == nil {
			stays[i], err = d.lacksAny(ctx, &subs[i], "delete")
		}
		return err
	})
	for i := range subs {
		switch sub := &subs[i]; {
		case stays[i]:
			m.staying = append(m.staying, sub.Name)
		case isOwned[i]:
			children = append(children, &doomed{sub: sub, parent: m})
		default:
			m.leftovers = append(m.leftovers, sub)
		}
	}
	return children, err
}

// verbsNeeded lists the rights on its Subnamespace that it takes to delete a namespace by itself, and to see it go.
func (m *doomed) verbsNeeded(mine forest) []string {
	verbs := []string{"delete"}
	if m.mayNeedCascade() && !m.sub.Spec.AllowCascadingDeletion {
		verbs = append(verbs, "patch")
	}
	if !mine.has(m.sub.Namespace) {
		verbs = append(verbs, "create") // for lookByDryRun
	}
	return verbs
}

// lacksAny reports whether the caller lacks one of some rights on a Subnamespace.
func (d *offboarding) lacksAny(ctx context.Context, sub *v1alpha1.Subnamespace, verbs ...string) (bool, error) {
	for _, verb := range verbs {
		isAllowed, err := d.cluster.may(ctx, verb, rules.Subnamespaces, sub.Namespace, sub.Name)
		if !isAllowed {
			return true, err
		}
	}
	return false, nil
}

func (d *offboarding) inspectUnreached(ctx context.Context, below forest, seen sets.Set[string]) (found []unreachedNamespace) {
	for _, name := range below.names {
		if !seen.Has(name) {
			seen.Insert(name)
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
