package fit

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/accounting"
)

// Object is one object as kube-apiserver stores it, or would.
type Object struct {
	Resource schema.GroupResource
	Fields   map[string]any
	// Refusal, if set, came from a dry run. It shows the least that the object costs.
	Refusal *Refusal
}

// Unit is objects that come and go together, such as a pod and the claims of its ephemeral volumes.
type Unit []Object

// cost returns what a unit takes under a quota. Its error is that of a measure.
func (u Unit) cost(b *Budget) (total corev1.ResourceList, err error) {
	for _, object := range u {
		cost, failure := accounting.Cost(object.Resource, object.Fields, &b.Spec)
		cost = quota.Max(cost, object.Refusal.leastCost(b, cost))
		total, err = quota.Add(total, cost), errors.Join(err, failure)
	}
	return total, err
}

// checkStated returns an error if the unit has a pod that does not state a resource that the quota limits.
func (u Unit) checkStated(b *Budget) error {
	for _, object := range u {
		if object.Resource == accounting.Pods {
			facts, _ := accounting.Read(object.Resource, object.Fields, nil) // it was made from a typed pod
			return facts.CheckStated(&b.Spec)
		}
	}
	return nil
}

// Stage says when a change takes its room.
type Stage int

const (
	// Main is the release itself. All its changes happen at once.
	Main Stage = iota
	// Before and After are for hooks, which run one at a time and then free their room.
	Before
	After
)

// Change makes Count of one unit, in place of others.
type Change struct {
	Namespace string
	// Source names the manifest, as in "Deployment shop/web".
	Source string
	Stage  Stage

	New   Unit
	Count int64
	Old   []Unit
	// Less is a part of each new unit that another change counts.
	Less Unit

	// IsUpdate says that the one old unit becomes the new one in a single write, which asks only for the difference.
	IsUpdate bool
	// Recreates says that all the old units are gone before the first new one is made.
	Recreates bool
	// Rolling is nil if each old unit is gone before a new one takes its place.
	Rolling *Rolling
}

// Rolling describes a rolling update, which makes new pods while old ones still run.
type Rolling struct {
	// Surge is how many units may exist beyond Count, not counting those that are terminating.
	Surge int64
	// ScalesOld says that the old units are first scaled to Count, as a Deployment does if its replicas change with its template.
	ScalesOld bool
}

// demand is how much more of one limit is taken than now. Each amount may be negative.
type demand struct {
	// final is for when the change is done, and peak for its highest point.
	final, peak resource.Quantity
	// overlap is for the case that nothing old is gone before everything new has been made.
	overlap resource.Quantity
	// asks says that some write asks for room, and so can be refused.
	asks bool
}

// demand works out a change's demand from the cost of a new unit, and the costs of the old ones.
func (c *Change) demand(each resource.Quantity, old []resource.Quantity) demand {
	var freed resource.Quantity
	for _, cost := range old {
		freed = plus(freed, cost)
	}
	added := times(each, c.Count)
	final := minus(added, freed)
	d := demand{final: final, peak: final, overlap: atLeastZero(final), asks: added.Sign() > 0}
	if c.IsUpdate {
		d.asks = final.Sign() > 0
	}
	if c.Count == 0 || len(old) == 0 || c.IsUpdate || c.Recreates {
		return d
	}
	d.peak = minus(c.highest(each, old), freed)
	if c.Rolling != nil {
		d.overlap = added
	}
	d.overlap = larger(d.overlap, d.peak)
	return d
}

// highest returns the most that old and new units take together, just after a new one is made. That is when the dearest old ones stay longest.
func (c *Change) highest(each resource.Quantity, old []resource.Quantity) resource.Quantity {
	rolling := ptr.Deref(c.Rolling, Rolling{})
	old = slices.SortedFunc(slices.Values(old), func(a, b resource.Quantity) int { return b.Cmp(a) })
	var scaledUp int64
	if rolling.ScalesOld {
		scaledUp = max(c.Count-int64(len(old)), 0)
		old = old[:min(int64(len(old)), c.Count)]
	}
	most := c.Count + rolling.Surge
	highest := times(each, c.Count)
	consider := func(staying int64, cost resource.Quantity) {
		if staying < most {
			highest = larger(highest, plus(cost, times(each, min(c.Count, most-staying))))
		}
	}
	// The units of a scale-up all cost the same, so among them the highest point is at the surge or at an end.
	for _, staying := range []int64{min(scaledUp, rolling.Surge), scaledUp} {
		consider(staying, times(old[0], staying))
	}
	held := times(old[0], scaledUp)
	for i, cost := range old {
		held = plus(held, cost)
		consider(scaledUp+int64(i)+1, held)
	}
	return highest
}
