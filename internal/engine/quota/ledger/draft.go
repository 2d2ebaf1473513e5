package ledger

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/guarantees"
)

// ErrUncounted says that the record has no count for these members and this spec, and that this replica cannot give one yet.
var ErrUncounted = errors.New("Copse has not yet counted the quota's usage")

// Seen is the version of an object that a count or a read found.
type Seen struct {
	UID      types.UID
	Revision uint64
	Usage    corev1.ResourceList
}

// Count is one replica's knowledge of a subtree's objects of one type, all from one moment.
type Count struct {
	Members Members
	// Revision is zero if the replica has not listed the objects.
	Revision uint64
	// TypeIsAbsent says that the cluster has no such type, and so no revision for it.
	TypeIsAbsent bool
	Used         corev1.ResourceList
	// Contents is a digest of the versions that were counted, or empty. Revision also rises with no change to them, and not on all
	// replicas at once. Guarantees need a replica's own count, so for them a count with the record's contents is as good as the record's.
	Contents string
	// SeenOfOthers has, for each other type that Used depends on, the revision that the replica had seen.
	// The count is not written beside a newer count of such a type.
	SeenOfOthers map[string]uint64
	// Find looks up a "namespace/name". The object is nil if there is none.
	Find func(key string) (object *Seen, isMember bool)
	// SawDeleted reports whether the replica saw an object's deletion. It may forget one, which only delays freeing the room.
	SawDeleted func(types.UID) bool

	Below Below
	// UsedIn returns how much of Used lies in each of some parts of the subtree.
	UsedIn func([]guarantees.Part) []corev1.ResourceList
}

// Draft is a working copy of one record, for one type.
type Draft struct {
	Record *Record
	// Changed says that the record must be written.
	Changed bool
	// IsRoutine says that the record already had a count for these members and this spec, so settling only refreshes it.
	IsRoutine bool
	// IsCurrent says that the draft holds this count, and not a newer one from the record.
	IsCurrent bool
	// Uncounted is an ErrUncounted if neither the record nor the replica has such a count.
	Uncounted error

	resource string
	account  *Account
	count    Count
	reserved corev1.ResourceList
	// partner is the draft of the other type, if the draft is one of a pair.
	partner *Draft
	// unused is set if there are guarantees below, and some type was counted. unusedAtRest, which leaves out all that is in flight, is set on first use.
	unused, unusedAtRest *guarantees.Unused
}

// Open returns a draft of a record. Unless the record has a newer count, it writes this count into the draft,
// and ends the attempts that the count proves to be over. The count must follow the record's spec.
func Open(record *Record, resource string, count Count) *Draft {
	d := open(record, resource, count)
	d.setAside()
	return d
}

// OpenPair is Open for a type that shares the limits on extended resources with a partner. It settles both:
// when a pod is deleted, the devices that it was charged for pass to its claim in the same write.
func OpenPair(record *Record, resource string, count Count, partnerResource string, partnerCount Count) *Draft {
	openBoth := func() *Draft {
		partner := open(record, partnerResource, partnerCount)
		d := open(partner.Record, resource, count)
		d.partner, d.Changed = partner, d.Changed || partner.Changed
		return d
	}
	d := openBoth()
	// What a guarantee leaves unused depends on both types. So neither is counted alone while the other holds some.
	holdsUnseen := func(each *Draft) bool { return !each.IsCurrent && accounting.HasExtended(each.account.Used) }
	if count.meetsGuaranteesIn(record) && (holdsUnseen(d) || holdsUnseen(d.partner)) {
		count, partnerCount = Count{Members: count.Members, Below: count.Below}, Count{Members: partnerCount.Members}
		d = openBoth()
	}
	d.setAside()
	return d
}

// PartnerUncounted is the Uncounted of the draft's partner, if it has one.
func (d *Draft) PartnerUncounted() error {
	if d.partner == nil {
		return nil
	}
	return d.partner.Uncounted
}

func open(record *Record, resource string, count Count) *Draft {
	d := &Draft{Record: record.clone(), resource: resource, count: count}
	if d.Record.Accounts[resource] == nil {
		d.Record.Accounts[resource] = &Account{}
	}
	d.account = d.Record.Accounts[resource]

	sameMembers := count.Members.Digest == d.account.Members.Digest
	isCounted := sameMembers && d.account.Generation == record.Quota.Generation
	d.IsRoutine = isCounted
	hasSameContents := count.Contents != "" && count.Contents == d.account.Contents && sameMembers && count.meetsGuaranteesIn(record)
	d.IsCurrent = (count.Revision > 0 || count.TypeIsAbsent) && (count.Revision >= d.account.Revision || hasSameContents) &&
		(sameMembers || count.Members.Epoch > d.account.Members.Epoch) && !count.isBehindOthersIn(record) && count.knowsGuaranteesIn(record)
	if !d.IsCurrent && !isCounted {
		d.Uncounted = d.errUncounted()
		d.reserved = d.Record.Reserved()
		return d
	}
	d.account.Members = Members{Digest: count.Members.Digest, Epoch: max(count.Members.Epoch, d.account.Members.Epoch)}
	if d.IsCurrent {
		used := d.Record.Quota.Limited(count.Used)
		d.Changed = !isCounted || !quota.Equals(used, d.account.Used)
		d.account.Used, d.account.Revision, d.account.Generation = used, max(count.Revision, d.account.Revision), record.Quota.Generation
		d.account.Contents = count.Contents
		for key, reservation := range d.account.Reservations {
			d.settle(key, reservation)
		}
	}
	d.reserved = d.Record.Reserved()
	return d
}

func (d *Draft) errUncounted() error {
	return fmt.Errorf("status unknown for quota: %s, type: %s: %w", d.Record.Quota, d.resource, ErrUncounted)
}

func (c Count) isBehindOthersIn(record *Record) bool {
	for resource, seen := range c.SeenOfOthers {
		if other := record.Accounts[resource]; other != nil && other.Revision > seen {
			return true
		}
	}
	return false
}

func (d *Draft) settle(key string, reservation Reservation) {
	object, isMember := d.count.Find(key)
	next := Reservation{Credit: d.usageOf(object)}
	for _, attempt := range reservation.Attempts {
		if isMember && !d.isOver(attempt, object) {
			next.Attempts = append(next.Attempts, attempt)
		}
	}
	if len(next.Attempts) != len(reservation.Attempts) || !quota.Equals(next.Credit, reservation.Credit) {
		d.put(key, next)
	}
}

// isOver reports whether the count includes the attempt's effect, or shows that it can have none.
func (d *Draft) isOver(attempt Attempt, object *Seen) bool {
	if object != nil && object.UID == attempt.UID {
		return object.Revision > attempt.Base
	}
	return d.count.SawDeleted(attempt.UID) || attempt.Base > 0 && d.count.Revision >= attempt.Base
}

func (d *Draft) usageOf(object *Seen) corev1.ResourceList {
	if object == nil {
		return nil
	}
	return d.Record.Quota.Limited(object.Usage)
}

func (d *Draft) put(key string, reservation Reservation) {
	d.Changed = true
	if len(reservation.Attempts) == 0 {
		delete(d.account.Reservations, key)
		return
	}
	if d.account.Reservations == nil {
		d.account.Reservations = map[string]Reservation{}
	}
	d.account.Reservations[key] = reservation
}

// Expire ends an attempt that is too old to land, given what a consistent read
// of its key found after that age. An attempt that did land stays until it is counted.
func (d *Draft) Expire(key, id string, found *Seen) {
	if d.Record.SetAside != nil && !d.IsCurrent {
		return // the room may go back to a guarantee, which only a count can tell
	}
	reservation := d.account.Reservations[key]
	kept := slices.DeleteFunc(slices.Clone(reservation.Attempts), func(attempt Attempt) bool {
		landed := found != nil && found.UID == attempt.UID && found.Revision > attempt.Base
		return attempt.ID == id && !landed
	})
	if len(kept) != len(reservation.Attempts) {
		d.put(key, Reservation{Credit: reservation.Credit, Attempts: kept})
		d.reserved = d.Record.Reserved()
		d.setAside()
	}
}
