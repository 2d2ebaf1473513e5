package teardown

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Plan is the next step in clearing one namespace.
type Plan struct {
	// Holders must all go before the namespace is deleted. They are in the order in which they go.
	Holders []Object
	// Targets gives, by a holder's UID, the object that is deleted so that it goes: the holder itself, or an owner that would make it again.
	Targets map[types.UID]Object
	// Due is how many of the Holders, from the first, are in the present wave. The rest wait for those.
	Due int
	// Deletes are the requests to send now.
	Deletes []Delete
}

// Delete is a request to delete an object.
type Delete struct {
	Object
	// KeepsDependents is set for an owner that goes only so that it does not make a holder again.
	// What it owns is orphaned, because that may include the holder's controller.
	KeepsDependents bool
	// For lists the UIDs of the holders that wait for this delete.
	For []types.UID
}

// PlanFor returns the next step for a namespace that has these objects. It keeps no state: plan again from a new list until there is no holder.
func PlanFor(all []Object) Plan {
	all = slices.SortedFunc(slices.Values(all), func(a, b Object) int { return cmp.Compare(a.String(), b.String()) })
	g := newGraph(all)
	plan := Plan{Targets: map[types.UID]Object{}}
	waves := map[types.UID]wave{}
	for _, object := range all {
		if object.Holds() {
			plan.Holders = append(plan.Holders, object)
			plan.Targets[object.UID] = g.topOf(object)
			waves[object.UID] = g.waveOf(object)
		}
	}
	slices.SortStableFunc(plan.Holders, func(a, b Object) int { return cmp.Compare(waves[a.UID], waves[b.UID]) })

	planned := map[types.UID]int{} // each target's index in Deletes
	for _, holder := range plan.Holders {
		if waves[holder.UID] != waves[plan.Holders[0].UID] {
			break
		}
		plan.Due++
		top := plan.Targets[holder.UID]
		if top.IsDeleted {
			continue
		}
		at, found := planned[top.UID]
		if !found {
			at = len(plan.Deletes)
			planned[top.UID] = at
			plan.Deletes = append(plan.Deletes, Delete{Object: top, KeepsDependents: isOrphaning(top)})
		}
		plan.Deletes[at].For = append(plan.Deletes[at].For, holder.UID)
	}
	return plan
}

// isOrphaning reports whether an object is deleted without its dependents. One with finalizers never is: its controller expects an ordinary delete.
func isOrphaning(top Object) bool { return !top.Holds() && !top.isOneOf(workloadTypes) }

// graph holds a namespace's objects by their owner references.
type graph struct {
	byUID map[types.UID]Object
	// ownsWorkload and ownsSupport hold the owners of such objects, and the owners of those.
	ownsWorkload, ownsSupport sets.Set[types.UID]
	// tops holds the results of topOf, and climbing the objects whose result is being worked out.
	tops     map[types.UID]Object
	climbing sets.Set[types.UID]
}

func newGraph(all []Object) *graph {
	g := &graph{
		byUID: map[types.UID]Object{}, tops: map[types.UID]Object{},
		ownsWorkload: sets.New[types.UID](), ownsSupport: sets.New[types.UID](), climbing: sets.New[types.UID](),
	}
	for _, object := range all {
		g.byUID[object.UID] = object
	}
	for _, object := range all {
		if object.isOneOf(workloadTypes) {
			g.markOwners(object, g.ownsWorkload)
		} else if object.isOneOf(supportTypes) {
			g.markOwners(object, g.ownsSupport)
		}
	}
	return g
}

func (g *graph) markOwners(object Object, marked sets.Set[types.UID]) {
	for _, owner := range object.Owners {
		if !marked.Has(owner.UID) {
			marked.Insert(owner.UID)
			g.markOwners(g.byUID[owner.UID], marked)
		}
	}
}

// waveOf returns a holder's wave. That is no earlier than the wave of the owner that is deleted for it, unless that owner takes nothing with it.
func (g *graph) waveOf(holder Object) wave {
	top := g.topOf(holder)
	if isOrphaning(top) {
		return g.ownWave(holder)
	}
	return max(g.ownWave(holder), g.ownWave(top))
}

// topOf returns the object to delete so that this one goes for good: its maker's maker and so on, or else itself. A cycle is cut where it closes.
func (g *graph) topOf(object Object) Object {
	if top, found := g.tops[object.UID]; found {
		return top
	}
	top := object
	g.climbing.Insert(object.UID)
	for _, reference := range object.Owners {
		if !g.climbing.Has(reference.UID) && g.isMaker(reference, object) {
			top = g.topOf(g.byUID[reference.UID])
			break
		}
	}
	g.climbing.Delete(object.UID)
	g.tops[object.UID] = top
	return top
}

// isMaker reports whether an owner would make an object again, or is seeing to the object's end itself.
// An owner reference may also just ask for garbage collection, as one to a controller's own Deployment or Secret does.
func (g *graph) isMaker(reference Owner, object Object) bool {
	owner, found := g.byUID[reference.UID]
	switch {
	case !found, owner.IsCopy, owner.Resource == Subnamespaces, owner.isOneOf(supportTypes):
		return false
	case owner.IsDeleted && !owner.Holds():
		return false
	case owner.isOneOf(workloadTypes):
		return reference.IsController && (object.isOneOf(workloadTypes) || object.isOneOf(madeByWorkloads))
	case owner.isInUse():
		return false // it waits for the object, and not the other way round
	}
	return reference.IsController || !g.ownsWorkload.Has(owner.UID)
}
