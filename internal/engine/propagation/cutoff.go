package propagation

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
)

// cutOff records, on the leader, each namespace that is cut off from its tree, with the namespaces that its Roles and RoleBindings
// were copied from. The forest cannot say which namespaces a revocation concerns, because the way down to them is broken.
type cutOff struct {
	mu sync.Mutex // guards the rest
	// sources is by the namespace that holds the copies, and holders is by the one that they came from.
	sources, holders map[string]sets.Set[string]
}

func (c *cutOff) set(namespace string, sources sets.Set[string]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sources == nil {
		c.sources, c.holders = map[string]sets.Set[string]{}, map[string]sets.Set[string]{}
	}
	for source := range c.sources[namespace] {
		c.holders[source].Delete(namespace)
		if c.holders[source].Len() == 0 {
			delete(c.holders, source)
		}
	}
	delete(c.sources, namespace)
	for source := range sources {
		if c.holders[source] == nil {
			c.holders[source] = sets.New[string]()
		}
		c.holders[source].Insert(namespace)
		c.sources[namespace] = sources
	}
}

// withAccessFrom lists the cut-off namespaces that hold a Role or a RoleBinding copied from any of the given namespaces.
func (c *cutOff) withAccessFrom(namespaces ...string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var holders []string
	for _, source := range namespaces {
		holders = slices.AppendSeq(holders, maps.Keys(c.holders[source]))
	}
	return holders
}

// revokeAccess withdraws the copied Roles and RoleBindings that are known to be revoked, in a namespace whose way up is broken or that is
// being deleted, which a tenant can drag out. Its other copies stay, because nobody knows which of them are still due.
func (e *Engine) revokeAccess(ctx context.Context, t *turn, position tree.Position) {
	namespace := position.Namespace.Name
	own, _ := e.objectsIn([]string{namespace}, copies.RoleBindings, copies.Roles)
	sources := sets.New[string]()
	for copied := range copies.HeldCopies([]copies.PathObjects{copies.OfType(own, copies.RoleBindings), copies.OfType(own, copies.Roles)}) {
		sources.Insert(copied.From)
	}
	e.cutOff.set(namespace, sources) // before the sources are read, so that no change of theirs is missed

	names := append(sets.List(sources), namespace)
	byType, _ := e.objectsIn(names, copies.RoleBindings, copies.Roles)
	t.spend(costOfPlan(byType))
	var steps []copies.Step
	for _, h := range []copies.PathObjects{copies.OfType(byType, copies.RoleBindings), copies.OfType(byType, copies.Roles)} {
		if h.IsCurrent() {
			steps = append(steps, copies.PlanRevocations(position, h, names, e.Forest.Namespace)...)
		}
	}
	e.applySteps(ctx, t, position, copies.NewSequence(steps), func(copies.Step) error { return nil })
}
