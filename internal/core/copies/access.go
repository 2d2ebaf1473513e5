package copies

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// accessOrder keeps an ancestor's RoleBindings and workloads out of a namespace that is joining it, until every
// other copy is in place. A namespace has joined an ancestor once it holds a RoleBinding from it. From then on,
// a copy that fails holds up nothing: otherwise a tenant could break a copy to keep new bindings out.
type accessOrder struct {
	// joined holds the levels of the path that the namespace has a RoleBinding from, its own level included.
	joined sets.Set[int]
	// lowestJoined is the greatest level in joined, which is the one furthest from the root, or -1.
	lowestJoined int
	// mayHideSources says that some type cannot be read, so nobody knows which copies are missing.
	mayHideSources bool
}

func newAccessOrder(path []string, byType []PathObjects) accessOrder {
	mayHideSources := func(h PathObjects) bool { return h.MayHideSources() && h.hasModeOn(path, IsCopying) }
	order := accessOrder{joined: sets.New[int](), lowestJoined: -1, mayHideSources: slices.ContainsFunc(byType, mayHideSources)}
	bindings := OfType(byType, RoleBindings)
	if len(bindings.Levels) == 0 {
		return order
	}
	for _, binding := range bindings.Own() {
		level := slices.Index(path, binding.From)
		if binding.From == "" {
			level = len(path) - 1
		}
		order.joined.Insert(level)
		order.lowestJoined = max(order.lowestJoined, level)
	}
	return order
}

func (o accessOrder) hasJoined(level int) bool { return o.joined.Has(level) }

// MayWait reports whether a missing copy can hold up a step: one that creates a workload or RoleBinding from an ancestor not yet joined.
func (o accessOrder) MayWait(s Step) bool {
	return s.creates() && s.phase() >= phaseWorkloads && !o.hasJoined(s.level)
}

// MustWait reports whether a step has to wait, given the earlier steps that were not carried out.
func (o accessOrder) MustWait(s Step, missing []Step) bool {
	holdsUp := func(other Step) bool {
		// If team-a's own copy fails in a namespace that team-a uses already, that must not keep the root's first binding out.
		isOpenWithout := other.level > s.level && other.level <= o.lowestJoined
		return other.Source != nil && other.phase() < s.phase() && !isOpenWithout
	}
	return o.MayWait(s) && (o.mayHideSources || slices.ContainsFunc(missing, holdsUp))
}
