package quota

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// flaw takes a safeguard out from outside the engine, by changing what that reads, writes or is told.
type flaw struct {
	// ignored is a part of the keys that etcd does not compare.
	ignored string
	life    time.Duration
	// misread changes an account as it is read.
	misread func(ledger.Quota, *ledger.Account)
	// miswrite changes an account as it is written over another.
	miswrite func(s *simulation, old, next *ledger.Account)
	// written picks the records of a commit.
	written func([]*ledger.Record) []*ledger.Record
	// skipsEmptyCommits gives verdicts that charge nothing without asking etcd.
	skipsEmptyCommits bool
	// keepsRefusals leaves the attempts that were turned away to expire.
	keepsRefusals bool
	// leavesCopiesUncharged admits a copy without reserving under the quotas that it is exempt from.
	leavesCopiesUncharged bool
	// failsOpen admits any write that etcd gives no answer for.
	failsOpen bool
	// misreadSetAside changes what a record sets aside, as it is read.
	misreadSetAside func(*ledger.SetAside)
	// forgetsSetAside writes every record as if there were no guarantees.
	forgetsSetAside bool
	// skipsPledges and skipsPledgesOfMoves admit a guarantee, or a move, without asking the quotas above.
	skipsPledges, skipsPledgesOfMoves bool
	// missesItsTarget reads each guarantee with a target that does not exist, so that its room is set aside and nobody can use it.
	missesItsTarget bool
	// read stands in for the consistent read of an overdue attempt.
	read func(*replica, objects.Key) *pod
}

type flawedLedger struct {
	Ledger
	s *simulation
}

func (l flawedLedger) RecordsOn(paths ...[]string) *ledger.Snapshot {
	return l.misread(l.Ledger.RecordsOn(paths...))
}

func (l flawedLedger) RecordsNamed(name string) *ledger.Snapshot {
	return l.misread(l.Ledger.RecordsNamed(name))
}

func (l flawedLedger) misread(snapshot *ledger.Snapshot) *ledger.Snapshot {
	for i, record := range snapshot.Records {
		if account := *podAccount(record); l.s.flaw.misread != nil && account.Generation > 0 {
			l.s.flaw.misread(record.Quota, &account)
			snapshot.Records[i] = ledger.New(record.Quota)
			snapshot.Records[i].Accounts["pods"] = &account
		}
		if l.s.flaw.misreadSetAside != nil && record.SetAside != nil {
			misread, setAside := *record, *record.SetAside
			l.s.flaw.misreadSetAside(&setAside)
			misread.SetAside, snapshot.Records[i] = &setAside, &misread
		}
	}
	return snapshot
}

func (l flawedLedger) Guarantors() (*ledger.Guarantors, int64) {
	guarantors, topology := l.Ledger.Guarantors()
	if !l.s.flaw.missesItsTarget {
		return guarantors, topology
	}
	misread := &ledger.Guarantors{ByUID: map[types.UID]ledger.Quota{}}
	for uid, quota := range guarantors.ByUID {
		quota.Target = "nowhere"
		misread.ByUID[uid] = quota
	}
	return misread, topology
}

func (l flawedLedger) Commit(ctx context.Context, read *ledger.Snapshot, records []*ledger.Record) error {
	flaw := l.s.flaw
	if flaw.skipsEmptyCommits && len(records) == 0 {
		return nil
	}
	if flaw.written != nil {
		records = flaw.written(records)
	}
	for _, next := range records {
		if flaw.forgetsSetAside {
			next.SetAside = nil
		}
		for _, old := range read.Records {
			if flaw.miswrite != nil && old.Quota.UID == next.Quota.UID {
				flaw.miswrite(l.s, podAccount(old), podAccount(next))
			}
		}
	}
	return l.Ledger.Commit(ctx, read, records)
}

func eachReservation(change func(s *simulation, old ledger.Reservation, next *ledger.Reservation)) func(*simulation, *ledger.Account, *ledger.Account) {
	return func(s *simulation, old, next *ledger.Account) {
		for key, reservation := range next.Reservations {
			if held, isHeld := old.Reservations[key]; isHeld {
				change(s, held, &reservation)
				next.Reservations[key] = reservation
			}
		}
	}
}

func TestSimulationCatchesEachSafeguardTakenOut(t *testing.T) {
	t.Parallel()
	overshoot := []guarantee{neverBelowTheTruth, growthFits, limitHolds}
	// Few histories need these, so the search starts at one that does. A stale hint only costs time.
	firstSeed := map[string]uint64{"a count serves only its generation": 861, "expiry reads the object": 12, "expiry's read is consistent": 12}
	for safeguard, c := range map[string]struct {
		flaw   flaw
		breaks []guarantee
	}{
		"a commit compares its records":       {flaw{ignored: "/quotas/"}, overshoot},
		"a commit looks for new quotas":       {flaw{ignored: "/namespaces/"}, overshoot},
		"every verdict is confirmed by etcd":  {flaw{skipsEmptyCommits: true}, overshoot},
		"an older count replaces no newer":    {flaw{misread: func(_ ledger.Quota, a *ledger.Account) { a.Revision = 0 }}, overshoot},
		"older members replace no newer":      {flaw{misread: func(_ ledger.Quota, a *ledger.Account) { a.Members.Epoch = 0 }}, overshoot},
		"a count serves only its generation":  {flaw{misread: func(q ledger.Quota, a *ledger.Account) { a.Generation = q.Generation }}, overshoot},
		"expiry waits for a write's deadline": {flaw{life: time.Second}, overshoot},
		"expiry reads the object":             {flaw{read: func(*replica, objects.Key) *pod { return nil }}, overshoot},
		"expiry's read is consistent": {flaw{read: func(r *replica, key objects.Key) *pod {
			var cached *ledger.Seen
			r.admitter.counters.Hold(accounting.Pods, func(counts counter.Counts) { cached, _ = counts.Of(ledger.Quota{}).Find(key.String()) })
			if cached == nil {
				return nil
			}
			return &pod{key: key, uid: cached.UID, revision: cached.Revision}
		}}, overshoot},
		"every quota is charged, or none": {flaw{written: func(records []*ledger.Record) []*ledger.Record {
			slices.SortFunc(records, func(a, b *ledger.Record) int { return strings.Compare(a.Quota.Namespace, b.Quota.Namespace) })
			return records[:min(len(records), 1)]
		}}, overshoot},
		"a reservation ends with its count": {flaw{miswrite: func(_ *simulation, old, next *ledger.Account) {
			if len(next.Reservations) < len(old.Reservations) && next.Generation == old.Generation && next.Members == old.Members {
				next.Used, next.Revision = old.Used, old.Revision
			}
		}}, overshoot},
		"a credit falls with its count": {flaw{miswrite: eachReservation(func(_ *simulation, old ledger.Reservation, next *ledger.Reservation) {
			next.Credit = loadOf(next.Credit).atLeast(loadOf(old.Credit)).limits()
		})}, overshoot},
		"an old object raises no credit": {flaw{miswrite: eachReservation(func(s *simulation, _ ledger.Reservation, next *ledger.Reservation) {
			for _, w := range s.where(waiting) {
				if w.old != nil && w.attempt.ID == next.Attempts[len(next.Attempts)-1].ID {
					next.Credit = w.old.load().limits()
				}
			}
		})}, overshoot},
		"a name keeps all its attempts": {flaw{miswrite: eachReservation(func(_ *simulation, _ ledger.Reservation, next *ledger.Reservation) {
			next.Attempts = next.Attempts[len(next.Attempts)-1:]
		})}, overshoot},
		"attempts expire":              {flaw{life: 24 * time.Hour}, []guarantee{reservationsEnd}},
		"a refusal withdraws its room": {flaw{keepsRefusals: true}, []guarantee{refusalsHoldNoRoom}},
	} {
		t.Run(safeguard, func(t *testing.T) {
			t.Parallel()
			findBreak(t, firstSeed[safeguard], c.breaks, func(seed uint64) *simulation { return simulate(t, seed, c.flaw) })
		})
	}
}

// findBreak fails the test unless some history, from a first seed on, breaks one of the guarantees.
func findBreak(t *testing.T, first uint64, breaks []guarantee, history func(seed uint64) *simulation) {
	for i := range *seeds {
		if s := history(first + i); slices.Contains(breaks, s.broken) {
			t.Logf("seed %d: %s", first+i, s.broken)
			return
		}
	}
	t.Errorf("%d histories do without it", *seeds)
}
