package propagation

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
)

// cutOff records, on the leader, each namespace that is cut off from its tree, with the namespaces that its Roles and RoleBindings
// were copied from. The forest cannot say which namespaces a revocation concerns, because the way down to them is broken.
type cutOff struct {
	mu      sync.Mutex // guards sources
	sources map[string]sets.Set[string]
}

func (c *cutOff) set(namespace string, sources sets.Set[string]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sources.Len() == 0 {
		delete(c.sources, namespace)
		return
	}
	if c.sources == nil {
		c.sources = map[string]sets.Set[string]{}
	}
	c.sources[namespace] = sources
}

// withAccessFrom lists the cut-off namespaces that hold a Role or a RoleBinding copied from any of the given namespaces.
func (c *cutOff) withAccessFrom(namespaces ...string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var holders []string
	for holder, sources := range c.sources {
		if sources.HasAny(namespaces...) {
			holders = append(holders, holder)
		}
	}
	return holders
}

// revokeAccess withdraws the copied Roles and RoleBindings that are known to be revoked, in a namespace whose way up is broken or that is
// being deleted, which a tenant can drag out. Its other copies stay, because nobody knows which of them are still due.
func (e *Engine) revokeAccess(ctx context.Context, position tree.Position) outcome {
	namespace := position.Namespace.Name
	own, _ := e.objectsIn([]string{namespace})
	sources := sets.New[string]()
	for copied := range copies.HeldCopies([]copies.PathObjects{copies.OfType(own, copies.RoleBindings), copies.OfType(own, copies.Roles)}) {
		sources.Insert(copied.From)
	}
	e.cutOff.set(namespace, sources) // before the sources are read, so that no change of theirs is missed

	names := append(sets.List(sources), namespace)
	byType, _ := e.objectsIn(names)
	var result outcome
	for _, h := range []copies.PathObjects{copies.OfType(byType, copies.RoleBindings), copies.OfType(byType, copies.Roles)} {
		if !h.IsCurrent() {
			continue
		}
		for _, s := range copies.PlanRevocations(position, h, names, e.Forest.Namespace) {
			result.hadSteps = true
			result.record(position, s, e.apply(ctx, namespace, s))
		}
	}
	return result
}
