package ledger

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/tree"
)

// SetAside is what a record holds for the guarantees below its quota. Its size does not depend on their number.
// Used, reserved and Unused together are never below what the subtree is charged, whichever admitted writes and pledges land.
// It is shared between copies of a record, so it is replaced and never changed.
type SetAside struct {
	// Unused is guaranteed, and was neither counted nor reserved when that name's type was last counted.
	Unused corev1.ResourceList `json:"unused,omitempty"`
	// Pledged is the part of Unused that is only due to the pledges.
	Pledged corev1.ResourceList `json:"pledged,omitempty"`
	// Digest identifies the guarantees and their subtrees. They were so at the ledger's topology
	// revision Specs, and at the revision Epoch of the cluster's namespaces.
	Digest string `json:"digest,omitempty"`
	Specs  int64  `json:"specs,omitempty"`
	Epoch  uint64 `json:"epoch,omitempty"`
	// MovedAt is a revision of the cluster's namespaces. A replica that is behind it may take a namespace to be in the wrong guarantee.
	MovedAt uint64   `json:"movedAt,omitempty"`
	Pledges []Pledge `json:"pledges,omitempty"`
}

// Guarantors are all the quotas that have a guarantee. The ledger returns the same pointer until one of them changes.
type Guarantors struct {
	ByUID map[types.UID]Quota
}

// Guarantee returns the quota's guarantee, which may be empty. It holds however a quota above spells the names.
func (q Quota) Guarantee() guarantees.Guarantee {
	return guarantees.Guarantee{Home: q.Namespace, Top: q.Top(), Amounts: accounting.WithSynonyms(q.Guaranteed)}
}

// KeepsGuarantees reports whether the quota sets room aside for the guarantees below it. One with scopes cannot tell what will fill them.
func (q Quota) KeepsGuarantees() bool { return len(accounting.Requirements(&q.TreeQuotaSpec)) == 0 }

// Forest gives the place of each namespace.
type Forest interface {
	Path(name string) []string
	Position(name string) tree.Position
}

// Below is one replica's knowledge of the guarantees below a quota.
type Below struct {
	// Layout is nil, and Digest is empty, if there are none.
	Layout *guarantees.Layout
	Digest string
	// Guarantors are those of the whole ledger, at the topology revision Specs.
	Guarantors *Guarantors
	Specs      int64
	Forest     Forest
}

// Unused is what the guarantees below the quota set aside and do not use. It has an entry for each limit that is guaranteed below.
func (r *Record) Unused() corev1.ResourceList {
	if r.SetAside == nil {
		return nil
	}
	return r.SetAside.Unused
}

// Overcommitted lists, sorted, the limits that are below what is used and guaranteed under them.
func (r *Record) Overcommitted() (names []corev1.ResourceName) {
	used, unused := r.Used(), r.unusedForCertain()
	for name := range r.Unused() {
		if isAbove(r.Quota.Hard[name], used[name], unused[name]) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// under returns what is left of s under a new spec.
func (s *SetAside) under(spec Quota) *SetAside {
	if s == nil || !spec.KeepsGuarantees() {
		return nil
	}
	next := *s
	next.Unused, next.Pledged = maps.Clone(s.Unused), spec.Limited(s.Pledged)
	maps.DeleteFunc(next.Unused, func(name corev1.ResourceName, _ resource.Quantity) bool { return !spec.limits(name) })
	return &next
}

func (q Quota) limits(name corev1.ResourceName) bool {
	_, isLimited := q.Hard[name]
	return isLimited
}

// meetsGuaranteesIn reports whether the count or the record knows of a guarantee below the quota.
func (c Count) meetsGuaranteesIn(record *Record) bool {
	return record.SetAside != nil || c.Below.Layout != nil
}

// knowsGuaranteesIn reports whether the count's guarantees are no older than the record's.
func (c Count) knowsGuaranteesIn(record *Record) bool {
	held := record.SetAside
	if held == nil {
		return true
	}
	isAsNew := c.Below.Specs >= held.Specs && c.Members.Epoch >= held.Epoch
	return c.Members.Epoch >= held.MovedAt && (isAsNew || c.Below.Digest == held.Digest)
}

// counted returns those of the draft and its partner that hold this replica's count.
func (d *Draft) counted() (drafts []*Draft) {
	for _, each := range []*Draft{d, d.partner} {
		if each != nil && each.IsCurrent {
			drafts = append(drafts, each)
		}
	}
	return drafts
}

// isCounted reports whether the draft holds this replica's count of a type that takes some of a limit.
func (d *Draft) isCounted(name corev1.ResourceName) bool {
	of, _, _ := accounting.NativeType(name)
	return slices.ContainsFunc(d.counted(), func(each *Draft) bool {
		return each.resource == of.String() || each.resource == accounting.ResourceClaims.String() && accounting.IsExtended(name)
	})
}

// setAside works out anew what is unused of the limits that were counted, and ends the pledges that have landed.
// It must follow every change that lowers a count or a reservation, since that room goes back to its guarantee.
func (d *Draft) setAside() {
	counted := d.counted()
	if len(counted) == 0 || !counted[0].count.meetsGuaranteesIn(d.Record) {
		return
	}
	count, held := counted[0].count, d.Record.SetAside
	if held == nil {
		held = &SetAside{}
	}
	next := *held
	next.Digest = count.Below.Digest
	next.endLandedPledges(count)
	if next.Digest == "" && len(next.Pledges) == 0 {
		d.Record.SetAside, d.unused, d.Changed = nil, nil, true
		return
	}
	d.unused = new(d.unusedWith(next.Pledges, true))
	next.Unused, next.Pledged = d.totalOf(*d.unused), corev1.ResourceList{}
	if len(next.Pledges) > 0 {
		maps.Copy(next.Pledged, excessOver(next.Unused, d.totalOf(d.unusedWith(nil, true))))
	}
	d.keepUncounted(next.Unused, held.Unused)
	d.keepUncounted(next.Pledged, held.Pledged)
	d.Changed = d.Changed || !equality.Semantic.DeepEqual(&next, held)
	next.Specs, next.Epoch = max(held.Specs, count.Below.Specs), max(held.Epoch, count.Members.Epoch)
	d.Record.SetAside = &next
}

// keepUncounted adds to next the held amounts of the limits that the draft has not counted.
func (d *Draft) keepUncounted(next, held corev1.ResourceList) {
	for name, amount := range held {
		if !d.isCounted(name) {
			next[name] = amount
		}
	}
}

// unusedForCertain is Unused without what is only pledged.
func (r *Record) unusedForCertain() corev1.ResourceList {
	if r.SetAside == nil {
		return nil
	}
	return excessOver(r.SetAside.Unused, r.SetAside.Pledged)
}

// unusedWith returns what is unused if some pledges land. It holds only for the limits that were counted.
func (d *Draft) unusedWith(pledges []Pledge, withReservations bool) guarantees.Unused {
	counted := d.counted()
	layout := counted[0].count.Below.with(d.Record.Quota.Top(), pledges)
	used := counted[0].count.UsedIn(layout.Parts)
	if len(counted) > 1 && accounting.LimitsExtended(&d.Record.Quota.TreeQuotaSpec) {
		for i, more := range counted[1].count.UsedIn(layout.Parts) {
			used[i] = sumOf(used[i], more)
		}
	}
	return layout.Unused(used, func(yield func(string, corev1.ResourceList) bool) {
		for _, account := range d.Record.Accounts {
			for key, reservation := range account.Reservations {
				if !withReservations || !yield(namespaceOf(key), reservation.charge()) {
					return
				}
			}
		}
	})
}

// totalOf adds up what is unused of the limits that were counted.
func (d *Draft) totalOf(byPart guarantees.Unused) corev1.ResourceList {
	unused := byPart.Total()
	maps.DeleteFunc(unused, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return !d.Record.Quota.limits(name) || !d.isCounted(name)
	})
	return unused
}

// with returns the layout below top, with some pledges added.
func (b Below) with(top string, pledges []Pledge) *guarantees.Layout {
	if b.Layout != nil && len(pledges) == 0 {
		return b.Layout
	}
	var all []guarantees.Guarantee
	if b.Layout != nil {
		all = slices.Clone(b.Layout.Guarantees)
	}
	for _, pledge := range pledges {
		if pledge.Guarantor != nil {
			all = append(all, pledge.Guarantor.Guarantee())
		}
	}
	return guarantees.Arrange(top, all, movesIn(pledges), b.Forest.Path)
}

// cover is how much of a write the guarantees between it and a quota have room for. That part takes nothing from others.
type cover struct {
	// now is free for certain. soon may be free once the writes in flight have ended.
	now, soon corev1.ResourceList
	// isUnknown says that the write lies under a guarantee, and that this replica cannot tell how much of that is unused.
	isUnknown bool
}

// coverFor says what the guarantees over a namespace have room for. Only this replica's own count can tell:
// the record of a guarantee's own quota lacks the writes that were admitted before that quota existed.
func (d *Draft) coverFor(namespace string) cover {
	if d.unused == nil || !d.IsCurrent {
		if layout := d.count.Below.Layout; layout != nil {
			most := layout.GuaranteedTo(namespace)
			return cover{soon: most, isUnknown: len(most) > 0}
		}
		return cover{}
	}
	if d.unusedAtRest == nil {
		d.unusedAtRest = new(d.unusedWith(nil, false))
	}
	return cover{now: d.unused.For(namespace), soon: d.unusedAtRest.For(namespace)}
}

// takeFromGuarantees moves what a new reservation takes of its guarantees out of what is unused.
func (d *Draft) takeFromGuarantees(namespace string, growth corev1.ResourceList) {
	if d.unused == nil || !d.IsCurrent {
		return
	}
	covered := excessOver(growth, excessOver(growth, d.unused.For(namespace)))
	if len(covered) == 0 {
		return
	}
	d.unused.Take(namespace, growth)
	next := *d.Record.SetAside
	next.Unused = maps.Clone(next.Unused)
	for name, amount := range covered {
		left := next.Unused[name].DeepCopy()
		left.Sub(amount)
		next.Unused[name] = left
	}
	d.Record.SetAside = &next
}
