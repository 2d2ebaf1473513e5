// Package copies decides which objects are copied to a namespace, what each copy holds, and in which order they are written.
package copies

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

// Warning is a message about an object that a person must see, such as a conflict of names.
type Warning struct {
	About           corev1.ObjectReference
	Reason, Message string
}

// ReferenceTo returns the reference by which a Warning or an Event names an object.
func ReferenceTo(of objects.Type, namespace, name string, item *Object) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: of.GroupVersion().String(), Kind: of.Kind, Namespace: namespace, Name: name, UID: item.UID}
}

// plan holds the steps that bring a namespace's copies to what they should be, and the warnings that were found on the way.
type plan struct {
	position tree.Position
	path     []string
	Steps    []Step
	Warnings []Warning
	// sources holds, for each type that could be read, the sources that the namespace should have copies of.
	sources map[schema.GroupResource]map[string]source
	// Access decides which steps must wait for which others.
	Access accessOrder
	// Account is set by AddAccount.
	Account AccountChange
}

// PlanFor works out a namespace's plan. It is a pure function.
func PlanFor(position tree.Position, byType []PathObjects) plan {
	path, namespaceLabels := position.Path(), position.DesiredLabels()
	result := plan{position: position, path: path, sources: map[schema.GroupResource]map[string]source{}, Access: newAccessOrder(path, byType)}
	roleObjects := OfType(byType, Roles)
	for _, h := range byType {
		if !h.IsCurrent() || h.Resource == RoleBindings && !roleObjects.IsCurrent() {
			continue
		}
		sources := h.sources(path, namespaceLabels)
		result.sources[h.Resource] = sources
		mustRecreate := func(source, *Object) bool { return false }
		if h.Resource == RoleBindings {
			mustRecreate = pairWithRoles(sources, position, roleObjects, roleObjects.sources(path, namespaceLabels))
		}
		result.add(h, mustRecreate)
	}
	slices.SortStableFunc(result.Steps, func(a, b Step) int { return cmp.Compare(a.phase(), b.phase()) })
	return result
}

// pairWithRoles drops the bindings whose Role, in this namespace, would be missing or would not be
// the one that their author meant. It returns a function that reports whether a copy must be recreated
// instead of updated: roleRef is immutable, and a binding must not outlive its Role.
func pairWithRoles(bindings map[string]source, position tree.Position, held PathObjects, wanted map[string]source) func(source, *Object) bool {
	path := position.Path()
	maps.DeleteFunc(bindings, func(_ string, binding source) bool {
		name := binding.Role()
		if name == "" {
			return false
		}
		role, found := wanted[name]
		if !found || role.level > binding.level || !role.mayReplace(held.Own()[name]) {
			return true
		}
		if role.level == binding.level {
			return false
		}
		// The binding's own namespace must inherit that very Role. RBAC judged its author by
		// what the name meant there, and a Role that skips that namespace was never judged.
		author, above := position.At(binding.level), held
		above.Levels = held.Levels[:binding.level+1]
		meant, isInherited := above.sources(author.Path(), author.DesiredLabels())[name]
		return !isInherited || meant.level != role.level || !meant.mayReplace(above.Own()[name])
	})
	return func(binding source, heldBinding *Object) bool {
		if binding.roleRef != heldBinding.roleRef {
			return true
		}
		name := binding.Role()
		role := held.Own()[name]
		return name != "" && (heldBinding.From != path[binding.level] || role != nil && role.From != path[wanted[name].level])
	}
}

func (p *plan) add(h PathObjects, mustRecreate func(source, *Object) bool) {
	namespace, sources := p.path[len(p.path)-1], p.sources[h.Resource]
	newStep := func(name string, about, held *Object) Step {
		s := Step{Type: h.State.Type, Name: name, Existing: held, Role: about.Role(), Strip: h.Strip}
		if h.Resource == Roles {
			s.Role = name
		}
		if held != nil {
			s.Rank = rankOf(p.path, held)
		}
		return s
	}
	own, here := maps.Clone(h.Own()), h.For(p.path)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		held := own[name]
		wanted, isWanted := sources[name]
		if !isWanted && h.ignores(p.path, held) {
			continue
		}
		isReplaced := isWanted && wanted.mayReplace(held)
		// Such a binding is recreated. An update would give the new ancestor's access at once, or else keep the old one's while it waits.
		changesAccess := h.Resource == RoleBindings && isReplaced && !p.Access.hasJoined(wanted.level)
		// Finalizers can keep a deleted copy in force for ever, so it gets its source's content first. Those on RBAC objects are removed instead.
		isCorrectedFirst := held.Terminating && isWanted && h.Resource.Group != rbacv1.GroupName && (held.From != wanted.from || !held.matches(wanted, h.Strip))
		if held.IsCopy && (!isWanted || held.Terminating && !isCorrectedFirst) || isReplaced && (changesAccess || mustRecreate(wanted, held)) {
			withdrawal := newStep(name, held, held)
			withdrawal.Why = p.whyWithdrawn(h, name, held.From)
			p.Steps = append(p.Steps, withdrawal)
			delete(own, name)
		}
		if here.considers(held) && held.Reach.err != nil {
			p.Warnings = append(p.Warnings, Warning{ReferenceTo(h.State.Type, namespace, name, held), "BadException",
				fmt.Sprintf("%s %q is copied nowhere, because its annotation %v", h.Resource, name, held.Reach.err)})
		}
		if held.Reach.asPullSecret && !held.IsPullSecret() && here.considers(held) {
			p.Warnings = append(p.Warnings, Warning{ReferenceTo(h.State.Type, namespace, name, held), ReasonBadPullSecret, fmt.Sprintf("%s %q: %s", h.Resource, name, whyNoPullSecret)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		wanted, held := sources[name], own[name]
		switch from := wanted.from; {
		case !wanted.mayReplace(held):
			p.Warnings = append(p.Warnings, Warning{ReferenceTo(h.State.Type, from, name, wanted.Object), "Conflict",
				fmt.Sprintf("%s %q is not copied from %s, because %s has its own; to get the copy, delete or rename the object in %[4]s", h.Resource, name, from, namespace)})
		case held == nil || !held.IsCopy || held.From != from || !held.matches(wanted, h.Strip):
			write := newStep(name, wanted.Object, held)
			write.Source, write.From, write.level, write.values = wanted.Object, from, wanted.level, wanted.values
			p.Steps = append(p.Steps, write)
		}
	}
}
