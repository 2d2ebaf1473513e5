package propagation

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/selector"
	"copse.dev/copse/internal/watches"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// holding is what exists of one type along a namespace's path, and what the config says of the type.
type holding struct {
	resource schema.GroupResource
	policy   v1alpha1.PropagatedResource
	excluded selector.Labels
	strip    stripping
	// isUpgrading says that the type's objects with finalizers have yet to be annotated; see upgrade.go.
	isUpgrading bool
	state       watches.State
	// levels holds the objects by name: the root's first, the namespace's own last.
	levels []map[string]*object
}

func (h holding) own() map[string]*object { return h.levels[len(h.levels)-1] }

// isCurrent reports whether the objects can be trusted enough to write or delete.
func (h holding) isCurrent() bool { return h.state.Listed && h.state.Problem == nil }

// propagates reports whether the config has the type copied.
func (h holding) propagates() bool {
	return h.policy.Mode == v1alpha1.ModePropagate || h.policy.Mode == v1alpha1.ModeAllowPropagate
}

// mayHideSources reports whether the type could have sources that Copse cannot see now.
func (h holding) mayHideSources() bool {
	problem := h.state.Problem
	hasNoObjects := problem != nil && (problem.Reason == watches.ReasonTypeNotFound || *problem == *watches.NotNamespaced(h.resource))
	return h.propagates() && !h.isCurrent() && !hasNoObjects
}

// holdingOf returns an empty holding for a type that is not watched.
func holdingOf(holdings []holding, resource schema.GroupResource) holding {
	for _, h := range holdings {
		if h.resource == resource {
			return h
		}
	}
	return holding{resource: resource}
}

func anyLoading(holdings []holding) bool {
	return slices.ContainsFunc(holdings, func(h holding) bool { return h.state.Loading() })
}

// considers reports whether the config lets an object travel, if its exceptions do.
func (h holding) considers(item *object) bool {
	return item.isSource && h.excluded.First(item.labels) == nil && h.propagates()
}

// offers reports whether an object is copied to the descendants that it covers.
func (h holding) offers(item *object) bool {
	return h.considers(item) && item.reach.err == nil && !item.reach.none && (h.policy.Mode == v1alpha1.ModePropagate || item.reach.optsIn())
}

// mayReplace reports whether a copy from a namespace may take the place of what is held, if anything is.
// A copy that HNC made of the same source is adopted.
func (h holding) mayReplace(held *object, from string) bool {
	return held == nil || held.isCopy || held.from == from || h.policy.OnConflict == v1alpha1.ConflictOverwrite
}

// source is an ancestor's object that a namespace should hold a copy of.
type source struct {
	*object
	level int
}

// sources picks, for each name, the source of the highest ancestor that covers the namespace.
func (h holding) sources(path []string, namespaceLabels map[string]string) map[string]source {
	sources := map[string]source{}
	for level, objects := range h.levels[:len(h.levels)-1] {
		for name, item := range objects {
			held := h.own()[name]
			staysHome := h.isUpgrading && item.hasFinalizers && (held == nil || held.from != path[level])
			if _, taken := sources[name]; !taken && !staysHome && h.offers(item) && item.reach.covers(path, namespaceLabels) {
				sources[name] = source{item, level}
			}
		}
	}
	return sources
}
