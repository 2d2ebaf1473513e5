package ledger

import (
	"fmt"
	"hash/maphash"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/tree"
)

// maxPledges is how many pledges each child of a quota's top, with all that is below it, may have in the quota's record.
const maxPledges = 32

// Pledge is an admitted change to the guarantees below a quota, which may yet land. It is to a guarantee what an
// attempt is to an object: its room is set aside from the commit that admits it. It has either a Guarantor or a Move.
type Pledge struct {
	ID string `json:"id"`
	// Guarantor is the quota that is being written. Of its spec it has only the target, and what it guarantees of this record's limits.
	Guarantor *Quota `json:"guarantor,omitempty"`
	Move      *Move  `json:"move,omitempty"`
}

// Move is the move of a namespace within a quota's subtree.
type Move struct {
	Namespace string `json:"namespace"`
	// Base is the namespace's revision before the move.
	Base uint64 `json:"base"`
	// To is the new parent, and Within is the lowest ancestor that the old and the new place share.
	To     string `json:"to"`
	Within string `json:"within"`
}

// HasLanded reports whether a position of the namespace shows the move.
func (m *Move) HasLanded(position tree.Position) bool {
	return position.Parent == m.To && tree.RevisionOf(position.Namespace) > m.Base
}

func (p Pledge) namespace() string {
	if p.Move != nil {
		return p.Move.Namespace
	}
	return p.Guarantor.Namespace
}

func movesIn(pledges []Pledge) (moves []guarantees.Move) {
	for _, pledge := range pledges {
		if pledge.Move != nil {
			moves = append(moves, guarantees.Move{Namespace: pledge.Move.Namespace, Within: pledge.Move.Within})
		}
	}
	return moves
}

// Pledges returns the changes to the guarantees below the quota that are admitted, and are not yet counted.
func (r *Record) Pledges() []Pledge {
	if r.SetAside == nil {
		return nil
	}
	return r.SetAside.Pledges
}

func (r *Record) withPledges(pledges []Pledge) *Record {
	next, setAside := r.clone(), SetAside{}
	if r.SetAside != nil {
		setAside = *r.SetAside
	}
	setAside.Pledges = pledges
	next.Version, next.SetAside = formatVersion, &setAside
	return next
}

func without(pledges []Pledge, id string) []Pledge {
	return slices.DeleteFunc(slices.Clone(pledges), func(pledge Pledge) bool { return pledge.ID == id })
}

// WithoutPledge ends a pledge that can no longer land. Its room stays set aside until the next count.
func (r *Record) WithoutPledge(id string) *Record {
	kept := without(r.Pledges(), id)
	if len(kept) == len(r.Pledges()) {
		return r
	}
	return r.withPledges(kept)
}

// WithPledge adds a pledge. Before the record is written, CheckPledge must pass on a draft of each type that the pledge concerns.
func (r *Record) WithPledge(pledge Pledge, pathOf func(namespace string) []string) (*Record, error) {
	subtreeOf := func(pledge Pledge) string {
		path := pathOf(pledge.namespace())
		below := path[slices.Index(path, r.Quota.Top())+1:]
		if len(below) == 0 {
			return r.Quota.Top()
		}
		return below[0]
	}
	others := without(r.Pledges(), pledge.ID) // it is there already if a commit went through and its reply was lost
	subtree := subtreeOf(pledge)
	beside := slices.DeleteFunc(slices.Clone(others), func(other Pledge) bool { return subtreeOf(other) != subtree })
	if len(beside) >= maxPledges {
		return nil, &HeldUp{fmt.Errorf("quota %s: %w in %s; %s", r.Quota, ErrBusy, subtree, reservationAdvice), digestOf(beside)}
	}
	next := r.withPledges(append(others, pledge))
	if pledge.Move != nil {
		next.SetAside.MovedAt = max(next.SetAside.MovedAt, pledge.Move.Base)
	}
	return next, nil
}

func digestOf(pledges []Pledge) (digest uint64) {
	for _, pledge := range pledges {
		digest ^= maphash.String(digestSeed, pledge.ID)
	}
	return digest
}

// CheckPledge says whether one of the record's pledges fits in the limits on the draft's type. That takes this replica's own count.
func (d *Draft) CheckPledge(pledge Pledge) error {
	if !d.IsCurrent {
		return d.errUncounted()
	}
	used, hard := d.Record.Used(), d.Record.Quota.Hard
	pledges := d.Record.Pledges()
	withAll, withOthers := d.totalOf(d.unusedWith(pledges, true)), d.totalOf(d.unusedWith(without(pledges, pledge.ID), true))
	// These two leave out all that is in flight.
	withThis, withNone := d.totalOf(d.unusedWith([]Pledge{pledge}, false)), d.totalOf(d.unusedWith(nil, false))

	var exceeded, exceededAnyway []corev1.ResourceName
	needed, neededAnyway := excessOver(withAll, withOthers), excessOver(withThis, withNone)
	for name, more := range needed {
		if more.IsZero() || !isAbove(hard[name], used[name], d.reserved[name], withAll[name]) {
			continue
		}
		exceeded = append(exceeded, name)
		if more := neededAnyway[name]; !more.IsZero() && isAbove(hard[name], used[name], withThis[name]) {
			exceededAnyway = append(exceededAnyway, name)
		}
	}
	if len(exceededAnyway) > 0 {
		return fmt.Errorf("%w: %s", ErrExceeded, d.describeNeed(neededAnyway, withNone, exceededAnyway))
	}
	if len(exceeded) > 0 {
		message := d.describeNeed(needed, withOthers, exceeded) + ", reserved for writes in flight: " + accounting.Describe(d.reserved, exceeded)
		return &HeldUp{fmt.Errorf("%w: %s; %s", ErrReserved, message, reservationAdvice), d.digestOfAll() ^ digestOf([]Pledge{pledge})}
	}
	return nil
}

func (d *Draft) describeNeed(needed, unused corev1.ResourceList, names []corev1.ResourceName) string {
	used, hard := d.Record.Used(), d.Record.Quota.Hard
	return fmt.Sprintf("%s, needed: %s, free: %s, used: %s, limited: %s, set aside for guarantees: %s", d.Record.Quota,
		accounting.Describe(needed, names), accounting.Describe(excessOver(hard, sumOf(used, unused)), names),
		accounting.Describe(used, names), accounting.Describe(hard, names), accounting.Describe(unused, names))
}

// endLandedPledges drops the pledges whose effect a count's guarantees include.
func (s *SetAside) endLandedPledges(count Count) {
	var kept []Pledge
	for _, pledge := range s.Pledges {
		if pledge.Guarantor != nil {
			if count.Below.Guarantors.ByUID[pledge.Guarantor.UID].Generation < pledge.Guarantor.Generation {
				kept = append(kept, pledge)
			}
			continue
		}
		position := count.Below.Forest.Position(pledge.Move.Namespace)
		if !pledge.Move.HasLanded(position) || tree.RevisionOf(position.Namespace) > count.Members.Epoch {
			kept = append(kept, pledge)
			continue
		}
		s.MovedAt = max(s.MovedAt, tree.RevisionOf(position.Namespace))
	}
	s.Pledges = kept
}
