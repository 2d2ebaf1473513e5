package copies

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// PathObjects is what exists of one type along a namespace's path, and what the config says of the type.
type PathObjects struct {
	Resource schema.GroupResource
	Policy   v1alpha1.PropagatedResource
	Excluded selector.Labels
	Strip    Stripping
	// IsUpgrading says that the type's objects with finalizers have yet to be annotated; see upgrade.go.
	IsUpgrading bool
	State       objects.WatchState
	// Levels holds the objects by name: the root's first, the namespace's own last.
	Levels []map[string]*Object
}

func (h PathObjects) Own() map[string]*Object { return h.Levels[len(h.Levels)-1] }

// IsCurrent reports whether the objects can be trusted enough to write or delete.
func (h PathObjects) IsCurrent() bool { return h.State.Listed && h.State.Problem == nil }

// Propagates reports whether the config has the type copied.
func (h PathObjects) Propagates() bool {
	return h.Policy.Mode == v1alpha1.ModePropagate || h.Policy.Mode == v1alpha1.ModeAllowPropagate
}

// MayHideSources reports whether the type could have sources that Copse cannot see now.
func (h PathObjects) MayHideSources() bool {
	problem := h.State.Problem
	hasNoObjects := problem != nil && (problem.Reason == objects.ReasonTypeNotFound || *problem == *objects.NotNamespaced(h.Resource))
	return h.Propagates() && !h.IsCurrent() && !hasNoObjects
}

// OfType returns an empty holding for a type that is not watched.
func OfType(byType []PathObjects, resource schema.GroupResource) PathObjects {
	for _, h := range byType {
		if h.Resource == resource {
			return h
		}
	}
	return PathObjects{Resource: resource}
}

func AnyLoading(byType []PathObjects) bool {
	return slices.ContainsFunc(byType, func(h PathObjects) bool { return h.State.Loading() })
}

// considers reports whether the config lets an object travel, if its exceptions do.
func (h PathObjects) considers(item *Object) bool {
	return item.isSource && h.Excluded.First(item.labels) == nil && h.Propagates()
}

// Offers reports whether an object is copied to the descendants that it covers.
func (h PathObjects) Offers(item *Object) bool {
	return h.considers(item) && item.Reach.err == nil && !item.Reach.none && (h.Policy.Mode == v1alpha1.ModePropagate || item.Reach.optsIn())
}

// mayReplace reports whether a copy from a namespace may take the place of what is held, if anything is.
// A copy that HNC made of the same source is adopted.
func (h PathObjects) mayReplace(held *Object, from string) bool {
	return held == nil || held.IsCopy || held.From == from || h.Policy.OnConflict == v1alpha1.ConflictOverwrite
}

// source is an ancestor's object that a namespace should hold a copy of.
type source struct {
	*Object
	level int
}

// sources picks, for each name, the source of the highest ancestor that covers the namespace.
func (h PathObjects) sources(path []string, namespaceLabels map[string]string) map[string]source {
	sources := map[string]source{}
	for level, objects := range h.Levels[:len(h.Levels)-1] {
		for name, item := range objects {
			held := h.Own()[name]
			staysHome := h.IsUpgrading && item.HasFinalizers && (held == nil || held.From != path[level])
			if _, taken := sources[name]; !taken && !staysHome && h.Offers(item) && item.Reach.covers(path, namespaceLabels) {
				sources[name] = source{item, level}
			}
		}
	}
	return sources
}

// StayedHome finds the sources that have finalizers and no copy. One with a copy has got its finalizer since the last release ran.
func (h PathObjects) StayedHome(namespaces []string) map[objects.Key]*Object {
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
			if h.IsCurrent() && item.HasFinalizers && h.Offers(item) && !copied.Has(key) {
				homebound[key] = item
			}
		}
	}
	return homebound
}
