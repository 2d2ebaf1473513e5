package propagation

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/tree"
)

// cutOff knows, on the leader, which namespaces are cut off from their tree and whose Roles and RoleBindings each
// holds. The forest cannot say whom a revocation concerns, because the way down to them is broken.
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

// holdingFrom lists those that hold a Role or a RoleBinding from any of the namespaces.
func (c *cutOff) holdingFrom(namespaces ...string) []string {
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

// revokeAccess is all that is done in a namespace whose way up is broken, or that is being deleted, which a tenant can make last.
// Its policies stay, because nobody knows which are still due. But access that is known to be revoked must not outlive that.
func (e *Engine) revokeAccess(ctx context.Context, position tree.Position) outcome {
	namespace := position.Namespace.Name
	own, _ := e.holdings([]string{namespace})
	sources := sets.New[string]()
	for copied := range heldCopies([]holding{holdingOf(own, roleBindings), holdingOf(own, roles)}) {
		sources.Insert(copied.From)
	}
	e.cutOff.set(namespace, sources) // before the sources are read, so that no change of theirs is missed

	names := append(sets.List(sources), namespace)
	holdings, _ := e.holdings(names)
	var result outcome
	for _, h := range []holding{holdingOf(holdings, roleBindings), holdingOf(holdings, roles)} {
		if !h.isCurrent() {
			continue
		}
		for _, s := range planRevocations(position, h, names, e.Forest.Namespace) {
			result.hadSteps = true
			result.record(position, s, e.take(ctx, namespace, s))
		}
	}
	return result
}

// planRevocations gives the steps for the copied Roles, or RoleBindings, of a namespace that gets no new copies.
// The holding has a level for each of names: the namespaces that the copies came from, and last its own.
func planRevocations(position tree.Position, h holding, names []string, find func(name string) *tree.Namespace) []step {
	var steps []step
	deleted, lastPath := position.DeletedAncestors(), position.LabelledPath()
	for _, name := range slices.Sorted(maps.Keys(h.own())) {
		held := h.own()[name]
		level := slices.Index(names, held.from)
		if !held.isCopy || level < 0 {
			continue
		}
		s := step{of: h.state.Type, name: name, held: held, strip: h.strip, why: whyRevoked(held.from)}
		home, source := find(held.from), h.levels[level][name]
		isHomeDeleted := slices.Contains(deleted, held.from) || home != nil && home.DeletionTimestamp != nil
		switch {
		case isHomeDeleted && h.resource == roles:
			continue // it grants nothing by itself, and the bindings that stay may need it
		case isHomeDeleted:
			s.why = whyDeleted(held.from)
		case home == nil:
			continue // a restore may yet bring it
		case source == nil || !h.offers(source) || source.roleRef != held.roleRef:
		case slices.Contains(lastPath, held.from) && !source.reach.covers(lastPath, position.Namespace.Labels):
		case source.body == held.body:
			continue
		case slices.Contains(position.Ancestors, held.from):
			// Only an ancestor's new subjects and rules are let in. A namespace above the break may be another's by now.
			s.source, s.from = source, held.from
		}
		steps = append(steps, s)
	}
	return steps
}

func whyDeleted(from string) string { return "the namespace " + from + " was deleted" }

func whyRevoked(from string) string {
	return "its source in " + from + " was changed or deleted while this namespace was cut off from its tree"
}
