package ledger

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// maxAttempts keeps a record far below etcd's request size.
const maxAttempts = 1024

const reservationAdvice = "if something else, such as another webhook, refused those writes, Copse releases their reservations after a minute"

var (
	// ErrBusy says that a request fits, and must wait for earlier ones from its own subtree to be counted.
	ErrBusy = errors.New("too many admitted writes are still in flight")
	// ErrReserved says that a request would fit, were it not for writes that may yet land.
	ErrReserved = errors.New("the rest of the quota is reserved")

	digestSeed = maphash.MakeSeed()
)

// HeldUp is an ErrBusy or an ErrReserved.
type HeldUp struct {
	error
	// By is a digest of the attempts that are in the way. While it stays the same, none of them has landed.
	By uint64
}

func (h *HeldUp) Unwrap() error { return h.error }

// held is what some reservations hold together.
type held struct {
	attempts int
	amounts  corev1.ResourceList
	digest   uint64
}

func (h *held) add(reservation Reservation) {
	h.attempts += len(reservation.Attempts)
	AddTo(h.amounts, reservation.charge())
	for _, attempt := range reservation.Attempts {
		h.digest ^= maphash.String(digestSeed, attempt.ID)
	}
}

func (d *Draft) digestOfAll() uint64 {
	all := held{amounts: corev1.ResourceList{}}
	for _, account := range d.Record.Accounts {
		for _, reservation := range account.Reservations {
			all.add(reservation)
		}
	}
	return all.digest ^ digestOf(d.Record.Pledges())
}

// checkShares returns an ErrBusy if a request would take some subtree past its share of the writes in flight.
//
// Writes that land make way in milliseconds. One that is refused after Copse admitted it holds its room until it
// expires, and a ReplicaSet that retries under new names would starve its neighbours. So a child of the quota's top, with all that
// is below it, holds at most half of the room that the others leave. A grandchild holds a third, and so on, which always
// leaves some of a subtree's share for its other children. A tenant gains nothing by spreading its writes over subnamespaces.
// growth leaves out what the request's guarantees cover, since no neighbour could have had that room.
func (d *Draft) checkShares(key string, growth corev1.ResourceList, pathOf func(namespace string) []string, isGuaranteed bool) error {
	namespace, top := namespaceOf(key), d.Record.Quota.Top()
	path := pathOf(namespace)
	subtrees := path[slices.Index(path, top)+1:]
	if len(subtrees) == 0 {
		subtrees = []string{top} // the top's own objects share as one more child
	}
	var all, own int
	for other, reservation := range d.account.Reservations {
		all += len(reservation.Attempts)
		if namespaceOf(other) == namespace {
			own += len(reservation.Attempts)
		}
	}
	places := maxAttempts
	if isGuaranteed {
		places += maxAttempts / 2 // so that no borrowers can take every place, in all or in any subtree
	}
	if all >= places {
		return d.busy("its subtree", d.digestOfAll())
	}
	used := sumOf(d.Record.Used(), d.Record.Unused())
	if !d.isPastShare(held{attempts: all, amounts: d.reserved}, len(subtrees), places, used, growth) {
		return nil // all the reservations together are within the smallest share
	}
	for i, subtree := range subtrees {
		holding := d.heldIn(func(other string) bool {
			return other == subtree || subtree != top && slices.Contains(pathOf(other), subtree)
		})
		// A namespace's first write may be of any size, and one write that failed does not hold up the namespaces beside it.
		isFirst := own == 0 && (subtree == namespace || holding.attempts <= 1)
		if !isFirst && d.isPastShare(holding, i+1, places, used, growth) {
			return d.busy(subtree, holding.digest)
		}
	}
	return nil
}

func (d *Draft) heldIn(isInside func(namespace string) bool) held {
	holding := held{amounts: corev1.ResourceList{}}
	for key, reservation := range d.account.Reservations {
		if isInside(namespaceOf(key)) {
			holding.add(reservation)
		}
	}
	return holding
}

// isPastShare reports whether a subtree, some levels below the quota's top, would hold more than 1/(depth+1) of the room
// that others leave. It gets half as large a part of the places for attempts.
func (d *Draft) isPastShare(holding held, depth, places int, used, growth corev1.ResourceList) bool {
	for name, more := range growth {
		var keptFree resource.Quantity
		keptFree.Add(holding.amounts[name])
		keptFree.Add(more)
		keptFree.Mul(int64(depth))
		if isAbove(d.Record.Quota.Hard[name], used[name], d.reserved[name], more, keptFree) {
			return true
		}
	}
	return holding.attempts >= places/(2*(depth+1))
}

func (d *Draft) busy(where string, digest uint64) error {
	return &HeldUp{fmt.Errorf("quota %s: %w in %s; %s", d.Record.Quota, ErrBusy, where, reservationAdvice), digest}
}

func namespaceOf(key string) string {
	namespace, _, _ := strings.Cut(key, "/")
	return namespace
}
