package propagation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/tree"
	"copse.dev/copse/internal/watches"
)

// complaint is something about an object that a person must be told of.
type complaint struct {
	about           corev1.ObjectReference
	reason, message string
}

func referenceTo(of watches.Type, namespace, name string, item *object) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: of.GroupVersion().String(), Kind: of.Kind, Namespace: namespace, Name: name, UID: item.uid}
}

// plan is the way from what a namespace holds to what it should.
type plan struct {
	position   tree.Position
	path       []string
	steps      []step
	complaints []complaint
	// sources holds, for each type that could be read, the sources whose copies are due.
	sources map[schema.GroupResource]map[string]source
	// access decides which steps must wait for which others.
	access accessOrder
}

// groups yields the steps in order. Those of one group are creates of one phase, so none depends on another.
func (p plan) groups(yield func([]step) bool) {
	for rest := p.steps; len(rest) > 0; {
		size := 1
		for size < len(rest) && rest[0].creates() && rest[size].creates() && rest[size].phase() == rest[0].phase() {
			size++
		}
		if !yield(rest[:size]) {
			return
		}
		rest = rest[size:]
	}
}

// planFor works out a namespace's plan. It is a pure function.
func planFor(position tree.Position, holdings []holding) plan {
	path, namespaceLabels := position.Path(), position.Desired().Labels
	result := plan{position: position, path: path, sources: map[schema.GroupResource]map[string]source{}, access: newAccessOrder(path, holdings)}
	roleHolding := holdingOf(holdings, roles)
	for _, h := range holdings {
		if !h.isCurrent() || h.resource == roleBindings && !roleHolding.isCurrent() {
			continue
		}
		sources := h.sources(path, namespaceLabels)
		result.sources[h.resource] = sources
		mustRecreate := func(source, *object) bool { return false }
		if h.resource == roleBindings {
			mustRecreate = pairWithRoles(sources, position, roleHolding, roleHolding.sources(path, namespaceLabels))
		}
		result.add(h, mustRecreate)
	}
	slices.SortStableFunc(result.steps, func(a, b step) int { return cmp.Compare(a.phase(), b.phase()) })
	return result
}

// pairWithRoles drops the bindings whose Role would, in this namespace, be missing
// or another than their author meant. It returns the test for a copy that cannot
// be updated in place: roleRef is immutable, and a binding must not outlive its Role.
func pairWithRoles(bindings map[string]source, position tree.Position, held holding, wanted map[string]source) func(source, *object) bool {
	path := position.Path()
	maps.DeleteFunc(bindings, func(_ string, binding source) bool {
		name := binding.role()
		if name == "" {
			return false
		}
		role, found := wanted[name]
		if !found || role.level > binding.level || !held.mayReplace(held.own()[name], path[role.level]) {
			return true
		}
		if role.level == binding.level {
			return false
		}
		// The binding's own namespace must inherit that very Role. RBAC judged its author by
		// what the name meant there, and a Role that skips that namespace was never judged.
		author, above := position.At(binding.level), held
		above.levels = held.levels[:binding.level+1]
		meant, isInherited := above.sources(author.Path(), author.Desired().Labels)[name]
		return !isInherited || meant.level != role.level || !above.mayReplace(above.own()[name], path[role.level])
	})
	return func(binding source, heldBinding *object) bool {
		if binding.roleRef != heldBinding.roleRef {
			return true
		}
		name := binding.role()
		role := held.own()[name]
		return name != "" && (heldBinding.from != path[binding.level] || role != nil && role.from != path[wanted[name].level])
	}
}

func (p *plan) add(h holding, mustRecreate func(source, *object) bool) {
	namespace, sources := p.path[len(p.path)-1], p.sources[h.resource]
	newStep := func(name string, about, held *object) step {
		s := step{of: h.state.Type, name: name, held: held, role: about.role(), strip: h.strip}
		if h.resource == roles {
			s.role = name
		}
		return s
	}
	own := maps.Clone(h.own())
	for _, name := range slices.Sorted(maps.Keys(own)) {
		held := own[name]
		wanted, isWanted := sources[name]
		isReplaced := isWanted && h.mayReplace(held, p.path[wanted.level])
		// An update would give the new ancestor's access at once, or else keep the old one's while it waits.
		changesAccess := h.resource == roleBindings && isReplaced && !p.access.hasJoined(wanted.level)
		// Finalizers can keep a deleted copy in force for ever, so it gets its source's content first. RBAC's are removed.
		isCorrectedFirst := isWanted && h.resource.Group != rbacv1.GroupName && (held.from != p.path[wanted.level] || !held.matches(wanted.object, h.strip))
		if held.isCopy && (!isWanted || held.terminating && !isCorrectedFirst) || isReplaced && (changesAccess || mustRecreate(wanted, held)) {
			withdrawal := newStep(name, held, held)
			withdrawal.why = p.whyWithdrawn(h, name, held.from)
			p.steps = append(p.steps, withdrawal)
			delete(own, name)
		}
		if h.considers(held) && held.reach.err != nil {
			p.complaints = append(p.complaints, complaint{referenceTo(h.state.Type, namespace, name, held), "BadException",
				fmt.Sprintf("%s %q is copied nowhere, because its annotation %v", h.resource, name, held.reach.err)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		wanted, held := sources[name], own[name]
		switch from := p.path[wanted.level]; {
		case !h.mayReplace(held, from):
			p.complaints = append(p.complaints, complaint{referenceTo(h.state.Type, from, name, wanted.object), "Conflict",
				fmt.Sprintf("%s %q is not copied from %s, because %s has its own; delete or rename that one", h.resource, name, from, namespace)})
		case held == nil || !held.isCopy || held.from != from || !held.matches(wanted.object, h.strip):
			write := newStep(name, wanted.object, held)
			write.source, write.from, write.level = wanted.object, from, wanted.level
			p.steps = append(p.steps, write)
		}
	}
}
