package copies

import (
	"maps"
	"slices"

	"copse.dev/copse/internal/core/tree"
)

// Change is a change of one object. Before is nil for a new object, and After for a deleted one.
// Its methods say whose plans it concerns, and take a PathObjects that needs no levels, narrowed to the object's namespace.
type Change struct{ Before, After *Object }

func isOwn(o *Object) bool { return o != nil && !o.IsCopy }

func (h PathObjects) offersIfAny(o *Object) bool { return o != nil && h.Offers(o) }

// IsIrrelevant reports whether the change leaves every plan and count as it is. That holds for a change
// of a source's status, and for most edits of an object that is not copied.
func (c Change) IsIrrelevant(h PathObjects) bool {
	if !isOwn(c.Before) || !isOwn(c.After) {
		return false
	}
	// These two annotations matter in the object's own namespace, whether or not it is copied.
	mattersAtHome := func(o *Object) bool { return o.Reach.err != nil || o.Reach.asPullSecret }
	return c.Before.IsSameSource(c.After) || !c.ChangesSource(h) && !c.ChangesOwner() && !mattersAtHome(c.Before) && !mattersAtHome(c.After)
}

// ChangesSource reports whether the object is copied, or was until now.
func (c Change) ChangesSource(h PathObjects) bool {
	return h.offersIfAny(c.Before) || h.offersIfAny(c.After)
}

// ChangesOwner reports whether the name has become, or has ceased to be, one that an ancestor's copy may not take.
func (c Change) ChangesOwner() bool {
	if isOwn(c.Before) && isOwn(c.After) {
		return c.Before.From != c.After.From
	}
	return isOwn(c.Before) || isOwn(c.After)
}

// MayWithdrawAccess reports whether a Role or a RoleBinding that was copied now grants less, or may reach fewer namespaces.
func (c Change) MayWithdrawAccess(h PathObjects) bool {
	if !IsAccess(h.Resource) || !h.offersIfAny(c.Before) {
		return false
	}
	return !h.offersIfAny(c.After) || c.After.grantsLessThan(c.Before) || !maps.Equal(c.Before.Reach.written, c.After.Reach.written)
}

// IsRevoked reports whether a copied Role or RoleBinding grants what its source, which may be nil, does not grant at that position.
func (h PathObjects) IsRevoked(position tree.Position, held, source *Object) bool {
	if !h.offersIfAny(source) || source.grantsLessThan(held) || !slices.Contains(position.Ancestors, held.From) {
		return true
	}
	return !source.Reach.covers(position.Path(), position.Namespace.Labels)
}
