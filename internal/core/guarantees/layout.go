// Package guarantees works out how much room the guarantees below a quota set aside.
//
// A quota is charged, for each guaranteed subtree, the larger of what that subtree takes and what it is guaranteed.
// What a subtree takes includes what is set aside within it. For example, if team is guaranteed 30 pods and runs 5,
// and its child shop is guaranteed 10 and runs none, then 10 are unused in shop and another 15 in team.
package guarantees

import (
	"cmp"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
)

// Guarantee is one quota's spec.guaranteed.
type Guarantee struct {
	// Home is the quota's namespace. Top is its target, or Home if it has none.
	Home, Top string
	Amounts   corev1.ResourceList
}

// Move is a subtree that may at any moment change its place below the namespace Within. Until it has, it counts as a
// child of Within: no guarantee on either side covers it, so there is room whichever side it is on.
type Move struct{ Namespace, Within string }

// Place identifies a part of a quota's subtree.
type Place struct {
	// Top is the namespace at the top of the part.
	Top string
	// IsMoving says that the part is a Move's. It then includes the Namespace object of Top, which otherwise counts as its parent's.
	IsMoving bool
	// AwaitedBy is set if Top is the target of a guarantee in this namespace, and is not below it. The part is then empty. Its room
	// is set aside all the same, or a tenant could promise the same room many times and create the targets afterwards.
	AwaitedBy string
}

// Part is a subtree that has a guarantee, or that is moving.
type Part struct {
	Place
	// Amounts are the largest of the guarantees on the subtree.
	Amounts corev1.ResourceList
	// liesIn is the index of the nearest part that holds this one now, and chargedTo that of the nearest that covers it while
	// the moves are under way. Each is none if there is no such part.
	liesIn, chargedTo int
	depth             int
}

const none = -1

// Layout is how the guarantees lie below one namespace.
type Layout struct {
	// Parts are sorted so that each comes before those that it is charged to.
	Parts []Part
	// Guarantees are those that lie below the top.
	Guarantees []Guarantee

	moves  []Move
	pathOf func(namespace string) []string
	index  map[Place]int
}

// Arrange returns the layout of those guarantees that lie below top. pathOf gives a namespace's ancestors and itself, root first.
func Arrange(top string, all []Guarantee, moves []Move, pathOf func(namespace string) []string) *Layout {
	l := &Layout{moves: moves, pathOf: pathOf, index: map[Place]int{}}
	amounts := map[Place]corev1.ResourceList{}
	for _, guarantee := range all {
		place := l.placeOf(guarantee)
		if slices.Contains(placesAbove(place, l.PathOf), Place{Top: top}) {
			amounts[place] = quotamath.Max(amounts[place], guarantee.Amounts)
			l.Guarantees = append(l.Guarantees, guarantee)
		}
	}
	for _, move := range moves {
		place := Place{Top: move.Namespace, IsMoving: true}
		if slices.Contains(placesAbove(place, l.PathOf), Place{Top: top}) {
			amounts[place] = nil
		}
	}
	for place := range amounts {
		l.Parts = append(l.Parts, Part{Place: place, Amounts: amounts[place], depth: len(placesAbove(place, l.PathOf))})
	}
	slices.SortFunc(l.Parts, func(a, b Part) int {
		return cmp.Or(cmp.Compare(b.depth, a.depth), cmp.Compare(a.Top, b.Top), cmp.Compare(a.AwaitedBy, b.AwaitedBy))
	})
	for i, part := range l.Parts {
		l.index[part.Place] = i
	}
	for i, part := range l.Parts {
		l.Parts[i].liesIn = l.nearest(placesAbove(part.Place, pathOf))
		l.Parts[i].chargedTo = l.nearest(placesAbove(part.Place, l.PathOf))
	}
	return l
}

// PathOf gives a namespace's path as it counts while the moves are under way.
func (l *Layout) PathOf(namespace string) []string { return During(l.moves, l.pathOf(namespace)) }

// During leaves out of a path the namespaces that some move may be taking its end out of, or into.
func During(moves []Move, path []string) []string {
	kept := path
	for _, move := range moves {
		within, moved := slices.Index(path, move.Within), slices.Index(path, move.Namespace)
		if within >= 0 && within+1 < moved {
			kept = slices.DeleteFunc(slices.Clone(kept), func(name string) bool { return slices.Contains(path[within+1:moved], name) })
		}
	}
	return kept
}

func (l *Layout) placeOf(guarantee Guarantee) Place {
	if slices.Contains(l.PathOf(guarantee.Top), guarantee.Home) {
		return Place{Top: guarantee.Top}
	}
	return Place{Top: guarantee.Top, AwaitedBy: guarantee.Home}
}

// placesOn lists, outermost first, the places where a part that holds the last namespace of a path can be.
func placesOn(path []string) []Place {
	places := make([]Place, 0, 2*len(path))
	for _, name := range path {
		places = append(places, Place{Top: name, IsMoving: true}, Place{Top: name})
	}
	return places
}

func placesAbove(place Place, pathOf func(string) []string) []Place {
	if place.AwaitedBy != "" {
		return placesOn(pathOf(place.AwaitedBy))
	}
	places := placesOn(pathOf(place.Top))
	return places[:max(slices.Index(places, place), 0)]
}

// nearest returns the index of the part at the last of the places that has one.
func (l *Layout) nearest(places []Place) int {
	for _, place := range slices.Backward(places) {
		if i, found := l.index[place]; found {
			return i
		}
	}
	return none
}

// covering yields the index of each part that covers a namespace, innermost first.
func (l *Layout) covering(namespace string) iter.Seq[int] {
	return func(yield func(int) bool) {
		i := l.nearest(placesOn(l.PathOf(namespace)))
		for i != none && yield(i) {
			i = l.Parts[i].chargedTo
		}
	}
}

// GuaranteedTo returns the most that guarantees can cover of what a namespace takes.
func (l *Layout) GuaranteedTo(namespace string) (most corev1.ResourceList) {
	for i := range l.covering(namespace) {
		most = quotamath.Max(most, l.Parts[i].Amounts)
	}
	return most
}
