package ledger

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
)

// maxAttemptsWithExempt leaves places for exempt writes that no other write can take.
const maxAttemptsWithExempt = 2 * maxAttempts

// ErrExceeded says that a request does not fit. Its text starts the denial, as in a native ResourceQuota's.
var ErrExceeded = errors.New("exceeded quota")

// Request asks for room for one write.
type Request struct {
	// Key is the object's "namespace/name".
	Key     string
	Attempt Attempt
	// Before is the object's usage before the write. It is nil for a create.
	Before corev1.ResourceList
}

// Grows reports whether the write takes more of anything than the object did before.
func (r Request) Grows() bool { return !quota.IsZero(excessOver(r.Attempt.Usage, r.Before)) }

// Check says whether a request fits. If so, it returns the function that
// reserves the room, which must be called before the next Check or not at all. pathOf gives a namespace's ancestors and itself.
func (d *Draft) Check(request Request, pathOf func(namespace string) []string) (reserve func(), err error) {
	if d.Uncounted != nil {
		return nil, d.Uncounted
	}
	asked, growth, reserve := d.plan(request)
	if len(asked) == 0 {
		return reserve, nil
	}
	check := func(covered cover) error {
		if err := d.fits(asked, growth, covered); err != nil {
			return err
		}
		return d.checkShares(request.Key, excessOver(growth, covered.now), pathOf, len(covered.now) > 0)
	}
	// Most writes would fit even with no guarantee of their own.
	err = check(cover{})
	if err != nil && d.Record.SetAside != nil {
		covered := d.coverFor(namespaceOf(request.Key))
		err = check(covered)
		if covered.isUnknown && errors.Is(err, ErrReserved) {
			err = d.errUncounted()
		}
	}
	if err != nil {
		return nil, err
	}
	return reserve, nil
}

// Exempt is Check for a request that the quota may neither refuse nor hold up. It reserves room
// even past the limit, or before the first count. The attempt is left out only if the record is at
// maxAttemptsWithExempt, and such a record admits nothing else until its attempts have ended.
func (d *Draft) Exempt(request Request) (reserve func()) {
	var attempts int
	for _, reservation := range d.account.Reservations {
		attempts += len(reservation.Attempts)
	}
	asked, _, charge := d.plan(request)
	if len(asked) == 0 || attempts >= maxAttemptsWithExempt {
		return func() {}
	}
	return func() {
		// A count of older members would end the attempt if they lack its namespace. So the
		// account takes the newer members now, and is marked as having no count for them.
		if d.Uncounted != nil && d.count.Members.Epoch > d.account.Members.Epoch {
			d.account.Members, d.account.Generation = d.count.Members, 0
		}
		charge()
	}
}

// plan returns what a request asks for beyond its object's present usage, and how much the reserved
// amounts grow when reserve is called. asked is empty if there is nothing to reserve.
func (d *Draft) plan(request Request) (asked, growth corev1.ResourceList, reserve func()) {
	attempt := request.Attempt
	attempt.Usage = d.Record.Quota.Limited(attempt.Usage)
	credit := d.Record.Quota.Limited(request.Before)
	held, isHeld := d.account.Reservations[request.Key]
	asked = excessOver(attempt.Usage, credit)
	// The ID is already there if a commit went through and its reply was lost.
	if len(asked) == 0 || slices.ContainsFunc(held.Attempts, func(a Attempt) bool { return a.ID == attempt.ID }) {
		return nil, nil, func() {}
	}

	if d.IsCurrent {
		object, _ := d.count.Find(request.Key)
		credit = d.usageOf(object)
	} else if isHeld {
		// Before may be stale, or not yet counted, so only a count raises a credit.
		credit = excessOver(credit, excessOver(credit, held.Credit))
	}
	next := Reservation{Credit: credit, Attempts: append(slices.Clip(held.Attempts), attempt)}
	growth = excessOver(next.charge(), held.charge())
	return asked, growth, func() {
		d.put(request.Key, next)
		AddTo(d.reserved, growth)
		d.takeFromGuarantees(namespaceOf(request.Key), growth)
	}
}

// fits returns an ErrExceeded if a request would pass a limit, or an ErrReserved if only reservations make it. It compares only what grows, so that a subtree above
// one limit can still use the others. What is asked counts as growing even if the charge does not grow: the credit
// that covers it may be for an object that is gone, and whose room another has taken.
//
// What the request's own guarantees do not cover must also fit beside all that is set aside.
func (d *Draft) fits(asked, growth corev1.ResourceList, covered cover) error {
	var exceeded, exceededAnyway, tipped []corev1.ResourceName
	used, unused, hard, requested := d.Record.Used(), d.Record.Unused(), d.Record.Quota.Hard, quota.Max(asked, growth)
	borrowed, borrowedAnyway := excessOver(requested, covered.now), excessOver(requested, covered.soon)
	for name := range requested {
		isPastLimit := isAbove(hard[name], used[name], growth[name], d.reserved[name])
		more, borrows := borrowed[name]
		if !isPastLimit && (!borrows || !isAbove(hard[name], used[name], unused[name], smaller(more, growth[name]), d.reserved[name])) {
			continue
		}
		exceeded = append(exceeded, name)
		if amount := unused[name]; !amount.IsZero() && !isAbove(hard[name], used[name], growth[name]) {
			tipped = append(tipped, name)
		}
		if d.isExceededAnyway(name, used, growth[name], borrowedAnyway) {
			exceededAnyway = append(exceededAnyway, name)
		}
	}
	if len(exceeded) == 0 {
		return nil
	}
	message := fmt.Sprintf("%s, requested: %s, used: %s, limited: %s",
		d.Record.Quota, accounting.Describe(requested, exceeded), accounting.Describe(used, exceeded), accounting.Describe(hard, exceeded))
	if len(exceededAnyway) < len(exceeded) {
		message += ", reserved for writes in flight: " + accounting.Describe(d.reserved, exceeded)
	}
	if len(tipped) > 0 {
		message += ", set aside for guarantees: " + accounting.Describe(unused, tipped)
	}
	if len(exceededAnyway) == 0 {
		return &HeldUp{fmt.Errorf("%w: %s; %s", ErrReserved, message, reservationAdvice), d.digestOfAll()}
	}
	return fmt.Errorf("%w: %s", ErrExceeded, message)
}

// isExceededAnyway reports whether a limit would keep a request out even if nothing were in flight.
func (d *Draft) isExceededAnyway(name corev1.ResourceName, used corev1.ResourceList, growth resource.Quantity, borrowed corev1.ResourceList) bool {
	hard, unused := d.Record.Quota.Hard[name], d.Record.unusedForCertain()[name]
	isPastLimit := isAbove(hard, used[name], growth)
	more, borrows := borrowed[name]
	if !borrows {
		// The request's guarantees have room. Unless the limit is too low for them, this count has yet to see a delete.
		return isPastLimit && isAbove(hard, used[name], unused)
	}
	return isPastLimit || isAbove(hard, used[name], unused, smaller(more, growth))
}

func smaller(one, other resource.Quantity) resource.Quantity {
	if one.Cmp(other) < 0 {
		return one
	}
	return other
}

// Fits says whether there is room for a subtree that exists elsewhere, and is about to move under the quota.
// unused is what all the guarantees below the quota leave unused once it has.
func (r *Record) Fits(usage, unused corev1.ResourceList) error {
	d, limited := &Draft{Record: r, reserved: r.Reserved()}, r.Quota.Limited(usage)
	// The subtree may bring guarantees along, and may come under some.
	unused, before := r.Quota.Limited(unused), r.Quota.Limited(r.Unused())
	covered, requested := excessOver(before, unused), sumOf(limited, excessOver(unused, before))
	return d.fits(requested, requested, cover{now: covered, soon: covered})
}
