package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/teardown"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// inspectedStuck is how many stuck namespaces a command looks into. Each takes a list of every type.
	inspectedStuck = 5

	stuckCure = "Restore what the stuck namespace waits for: the API that is down, or the controller that should remove the finalizer, with its Secrets and permissions. " +
		"As a last resort, a cluster admin can remove the finalizer, which skips the controller's cleanup."
)

// stuckNamespace is a namespace that has been terminating for long. It is part of the output of tree -o.
type stuckNamespace struct {
	v1alpha1.TerminatingNamespace
	// Objects names what is left in it, with the finalizers, as far as the caller may read that.
	Objects []string `json:"objects,omitempty"`

	// reporter is the namespace of the caller's that lists it: itself, or an ancestor.
	reporter string
}

// describe says for how long the namespace has been terminating, and what holds it.
func (s stuckNamespace) describe() string {
	cause := s.HeldBy
	if len(s.Objects) > 0 {
		cause = conditions.FirstOf(s.Objects[0], len(s.Objects)) + "; " + cause
	}
	return since(s.Since) + ": " + cause
}

// stuckIn returns the stuck namespaces that a forest reports, oldest first. It sends no request if there is none.
func (c *cluster) stuckIn(ctx context.Context, f forest) []stuckNamespace {
	var stuck []stuckNamespace
	for _, name := range f.names {
		for _, entry := range f.members[name].Status.Terminating {
			if entry.HeldBy != "" {
				stuck = append(stuck, stuckNamespace{TerminatingNamespace: entry, reporter: name})
			}
		}
	}
	slices.SortStableFunc(stuck, func(a, b stuckNamespace) int { return a.Since.Compare(b.Since.Time) })
	var readable []*stuckNamespace
	for i := range stuck {
		if f.has(stuck[i].Name) && len(readable) < inspectedStuck {
			readable = append(readable, &stuck[i])
		}
	}
	// The objects only add to HeldBy, so a failure to read them is no error.
	client, err := teardown.New(c.config)
	if err == nil {
		_ = forEach(ctx, readable, func(ctx context.Context, i int) error {
			readable[i].Objects = objectsLeftIn(ctx, client, readable[i].Name)
			return nil
		})
	}
	return stuck
}

// objectsLeftIn names the first few objects that keep a terminating namespace, as far as the caller can read them.
func objectsLeftIn(ctx context.Context, client *teardown.Client, namespace string) (left []string) {
	types, err := client.Discover(ctx)
	if err != nil {
		return nil
	}
	report := client.Inspect(ctx, types, namespace)
	named := sets.New[string]()
	for _, holder := range report.Holders {
		left = append(left, holder.String())
		named.Insert(holder.Object.String())
	}
	// By now copies, and the finalizers that Kubernetes serves, hold it too.
	for _, object := range report.Objects {
		if len(object.Finalizers) > 0 && !named.Has(object.String()) {
			left = append(left, object.String()+" has the finalizer "+strings.Join(object.Finalizers, ", "))
		}
	}
	return left[:min(len(left), shownHangs)]
}

// markStuck gives each node of a tree the stuck namespaces that it reports.
func markStuck(nodes []*treeNode, stuck []stuckNamespace) {
	byReporter := map[string][]stuckNamespace{}
	for _, namespace := range stuck {
		byReporter[namespace.reporter] = append(byReporter[namespace.reporter], namespace)
	}
	for _, node := range nodes {
		node.Stuck = byReporter[node.Name]
	}
}

func (d *drawing) noteStuck(stuck []stuckNamespace) {
	for _, namespace := range stuck {
		d.notes = append(d.notes, []styled{red(namespace.Name), plain("Terminating " + namespace.describe())})
		d.hasStuck = true
	}
}

// examineDeletions warns of the tree namespaces that have been terminating for long.
func (c *cluster) examineDeletions(ctx context.Context) (string, error) {
	mine, err := c.forest(ctx)
	if err != nil {
		return "", err
	}
	isReported := func(name string) bool { return mine.members[name].Status.Verdict != nil }
	stuck := c.stuckIn(ctx, mine)
	if len(stuck) == 0 && len(mine.names) > 0 && !slices.ContainsFunc(mine.names, isReported) {
		return "", unknown{errors.New("Copse reports no state for any namespace, which happens when its etcd has lost data")}
	}
	if len(stuck) == 0 {
		return fmt.Sprintf("no namespace is stuck terminating (namespaces checked: %d, and their children)", len(mine.names)), nil
	}
	message := fmt.Sprintf("namespace %s has been terminating %s", stuck[0].Name, stuck[0].describe())
	if len(stuck) > 1 {
		var others []string
		for _, namespace := range stuck[1:] {
			others = append(others, namespace.Name)
		}
		message += ". These are stuck too, and kubectl copse tree says why: " + conditions.FirstFew(others)
	}
	return "", concern{withCure(errors.New(message), stuckCure)}
}
