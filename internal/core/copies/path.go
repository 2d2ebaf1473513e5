package copies

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// PathObjects holds the objects of one type in each namespace from a root down to one namespace, and what the config says of the type.
type PathObjects struct {
	Resource schema.GroupResource
	// Policy is the config's entry. The methods that ask about one source need it narrowed to that source's namespace, by For or In.
	Policy v1alpha1.PropagatedResource
	// AncestorsOf returns a new list of any namespace's ancestors, root first. It is called only if Policy has overrides.
	AncestorsOf func(namespace string) []string
	Excluded    selector.Labels
	Strip       Stripping
	// IsUpgrading says that the type's objects with finalizers have yet to be annotated; see engine/propagation/upgrade.go.
	IsUpgrading bool
	State       objects.WatchState
	// Levels has one map of objects by name for each namespace of the path: the root's first, the namespace's own last.
	Levels []map[string]*Object
}

// Own returns the objects in the last namespace of the path, by name.
func (h PathObjects) Own() map[string]*Object { return h.Levels[len(h.Levels)-1] }

// IsCurrent reports whether the type's watch has listed and is up, so that writes and deletes can be based on the objects.
func (h PathObjects) IsCurrent() bool { return h.State.Listed && h.State.Problem == nil }

// Propagates reports whether the HierarchyConfig has this type copied, in the mode Propagate or AllowPropagate.
func (h PathObjects) Propagates() bool { return IsCopying(h.Policy.Mode) }

// MayHideSources reports whether the type could have sources that Copse cannot see now.
func (h PathObjects) MayHideSources() bool {
	problem := h.State.Problem
	hasNoObjects := problem != nil && (problem.Reason == objects.ReasonTypeNotFound || *problem == *objects.NotNamespaced(h.Resource))
	return !h.IsCurrent() && !hasNoObjects && IsCopiedAnywhere(h.Policy)
}

// OfType returns the PathObjects of one type, or an empty one if the type is not watched.
func OfType(byType []PathObjects, resource schema.GroupResource) PathObjects {
	for _, h := range byType {
		if h.Resource == resource {
			return h
		}
	}
	return PathObjects{Resource: resource}
}

// AnyLoading reports whether the watch of some type has neither listed nor failed yet.
func AnyLoading(byType []PathObjects) bool {
	return slices.ContainsFunc(byType, func(h PathObjects) bool { return h.State.Loading() })
}

// considers reports whether an object is a source that the config allows to be copied. It ignores the object's exception annotations.
func (h PathObjects) considers(item *Object) bool {
	return item.isSource && h.Excluded.First(item.labels) == nil && h.Propagates()
}

// Offers reports whether an object is copied at all. Its Reach then says to which descendants.
func (h PathObjects) Offers(item *Object) bool {
	return h.considers(item) && item.Reach.err == nil && !item.Reach.none && (h.Policy.Mode == v1alpha1.ModePropagate || item.Reach.optsIn())
}

// source is an ancestor's object that a namespace should hold a copy of.
type source struct {
	*Object
	// from is the ancestor, and level its index in the path.
	from  string
	level int
	// overwrites says that the policy in that ancestor is onConflict: Overwrite.
	overwrites bool
	values     values
}

// mayReplace reports whether the source's copy may take the place of held, which is nil if the name is free.
// A copy that HNC made of the same source is adopted.
func (s source) mayReplace(held *Object) bool {
	return held == nil || held.IsCopy || held.From == s.from || s.overwrites
}

// sources picks, for each name, the object of the highest ancestor that offers one to the last namespace of path.
func (h PathObjects) sources(path []string, namespaceLabels map[string]string) map[string]source {
	sources := map[string]source{}
	for level, objects := range h.Levels[:len(h.Levels)-1] {
		home := h.For(path[:level+1])
		overwrites := home.Policy.OnConflict == v1alpha1.ConflictOverwrite
		for name, item := range objects {
			held := h.Own()[name]
			staysHome := h.IsUpgrading && item.HasFinalizers && (held == nil || held.From != path[level])
			_, isTaken := sources[name]
			if isTaken || staysHome || !home.Offers(item) || !item.Reach.covers(path, namespaceLabels) {
				continue
			}
			// The highest ancestor wins even where its copies are no longer kept in step. Otherwise a tenant could replace one.
			if h.ignores(path, held) && slices.Contains(path[:level], held.From) {
				continue
			}
			sources[name] = source{item, path[level], level, overwrites, item.uses.valuesAt(path)}
		}
	}
	return sources
}

// UncopiedWithFinalizers finds, for the upgrade, the sources that have finalizers and no copy. A source with a copy got its finalizer after it was copied.
func (h PathObjects) UncopiedWithFinalizers(namespaces []string) map[objects.Key]*Object {
	copied := sets.New[objects.Key]()
	for _, items := range h.Levels {
		for name, item := range items {
			if item.IsCopy {
				copied.Insert(objects.Key{Namespace: item.From, Name: name})
			}
		}
	}
	homebound := map[objects.Key]*Object{}
	for level, items := range h.Levels {
		for name, item := range items {
			key := objects.Key{Namespace: namespaces[level], Name: name}
			if h.IsCurrent() && item.HasFinalizers && h.In(key.Namespace).Offers(item) && !copied.Has(key) {
				homebound[key] = item
			}
		}
	}
	return homebound
}
