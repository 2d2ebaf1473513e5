package quota

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// guarantee is something that must hold in every history.
type guarantee string

const (
	neverBelowTheTruth guarantee = "used plus reserved is never below the truth"
	growthFits         guarantee = "growth is admitted only if it fits"
	limitHolds         guarantee = "a limit holds unless the quota changes or a namespace moves in"
	copiesPass         guarantee = "a quota neither refuses nor delays a copy from above its subtree"
	warnNeverObjects   guarantee = "a Warn quota neither refuses nor delays a write"
	refusalsHoldNoRoom guarantee = "a request that is turned away holds no room"
	reservationsEnd    guarantee = "every reservation ends"
	countsConverge     guarantee = "each quota ends with one record, and an exact count"
)

func (s *simulation) violate(broken guarantee, format string, args ...any) {
	if s.broken == "" {
		s.broken = broken
		s.note("broken: %s: %s", broken, fmt.Sprintf(format, args...))
	}
}

// canLand allows for a create whose name is taken, as that object may yet be deleted.
func (s *simulation) canLand(w *write) bool {
	return w.state == admitted && (w.old == nil || s.pods[w.key] == w.old)
}

// truth is the most that a subtree's names, but for the excused, can come to hold with no further admission.
func (s *simulation) truth(top string, excused func(objects.Key) bool) (total load) {
	largest := map[objects.Key]load{}
	for key, held := range s.pods {
		largest[key] = held.load()
	}
	for _, w := range s.writes {
		if s.canLand(w) {
			largest[w.key] = largest[w.key].atLeast(w.next.load())
		}
	}
	for key, each := range largest {
		if s.isUnder(key.Namespace, top) && (excused == nil || !excused(key)) {
			total = total.plus(each)
		}
	}
	return total
}

// missed reports whether a write was judged before a record limited it, or by a replica that had yet to see its namespace move in,
// or whether it went unchecked with that record's leave. A Warn quota answers for no write.
func (s *simulation) missed(w *write, record *ledger.Record) bool {
	if record.Quota.Enforcement == v1alpha1.EnforcementWarn || w.knownAsStrict != nil && w.knownAsStrict[record.Quota.UID] != record.Quota.Generation {
		return true
	}
	return w.judgedAt < s.limitsSince[record.Quota.UID] || w.forestRevision < s.enteredAt[membership{w.key.Namespace, record.Quota.Top()}]
}

// excusedUnder holds all the stated limits: a record answers for what moved in, and for
// a name with a write that it missed, only from when its count includes them.
func (s *simulation) excusedUnder(record *ledger.Record) func(objects.Key) bool {
	account, names := podAccount(record), sets.New[objects.Key]()
	for _, w := range s.writes {
		isUncounted := w.landedAt > account.Revision || w.landedAt > 0 && s.createdAt[w.key.Namespace] > account.Members.Epoch
		if (s.canLand(w) || isUncounted) && s.missed(w, record) {
			names.Insert(w.key)
		}
	}
	return func(key objects.Key) bool {
		return names.Has(key) || s.enteredAt[membership{key.Namespace, record.Quota.Top()}] > account.Members.Epoch
	}
}

func podAccount(record *ledger.Record) *ledger.Account {
	if record == nil || record.Accounts["pods"] == nil {
		return &ledger.Account{}
	}
	return record.Accounts["pods"]
}

// booking is a record in plain numbers.
type booking struct{ hard, usedPlusReserved load }

func (s *simulation) noteWrite(old, next *ledger.Record) {
	if next == nil {
		return
	}
	s.booked[next.Quota.UID] = booking{loadOf(next.Quota.Hard), loadOf(next.Used()).plus(loadOf(next.Reserved()))}
	if old == nil || old.Quota.Enforcement == v1alpha1.EnforcementWarn || len(quotamath.Difference(quotamath.ResourceNames(next.Quota.Hard), quotamath.ResourceNames(old.Quota.Hard))) > 0 {
		s.limitsSince[next.Quota.UID] = len(s.etcd.log)
	}
}

func (s *simulation) checkEveryRecord() {
	for uid, record := range s.records {
		top, booked := record.Quota.Top(), s.booked[uid]
		whole, answerable := s.truth(top, nil), s.truth(top, s.excusedUnder(record))
		// Until it is counted a record admits nothing, which growthFits checks.
		isCounted := podAccount(record).Generation == record.Quota.Generation
		for i, hard := range booked.hard {
			if hard > 0 && isCounted && booked.usedPlusReserved[i] < answerable[i] {
				s.violate(neverBelowTheTruth, "%s has %v, and the truth is %v", uid, booked.usedPlusReserved, answerable)
			}
			if hard > 0 && !s.mayExceed[top] && whole[i] > hard {
				s.violate(limitHolds, "%s allows %v, and the truth is %v", uid, booked.hard, whole)
			}
		}
	}
}

// checkThatGrowthFits also holds for a quota that is above its limit.
func (s *simulation) checkThatGrowthFits(w *write) {
	if w.mayHoldRoom {
		return // it may have been charged at an earlier step, under an earlier limit
	}
	for uid, record := range s.records {
		if !s.isUnder(w.key.Namespace, record.Quota.Top()) || s.missed(w, record) || w.comesFromAbove(record.Quota.Top()) {
			continue
		}
		truth := s.truth(record.Quota.Top(), s.excusedUnder(record))
		for i, hard := range s.booked[uid].hard {
			if hard > 0 && w.next.load()[i] > w.old.load()[i] && truth[i] > hard {
				s.violate(growthFits, "%s takes %s to %v, and it allows %v", w.attempt.ID, uid, truth, s.booked[uid].hard)
			}
		}
	}
}

// checkThatWarnNeverObjects goes by etcd's records, which have just confirmed the outcome.
func (s *simulation) checkThatWarnNeverObjects(w *write, result outcome) {
	s.seen["warnings"] += len(result.warnings)
	objection := fmt.Sprint(result.refusal, result.delay)
	for _, record := range s.records {
		isSoleRecord := len(w.replica.Ledger.RecordsNamed(record.Quota.String()).Records) == 1
		if record.Quota.Enforcement == v1alpha1.EnforcementWarn && isSoleRecord && strings.Contains(objection, record.Quota.String()) {
			s.violate(warnNeverObjects, "%s got %s", w.attempt.ID, objection)
		}
	}
}

// comesFromAbove goes by what the write's replica knows of the tree.
func (w *write) comesFromAbove(top string) bool {
	position := w.replica.Forest.Position
	return slices.Contains(position(w.key.Namespace).Path(), top) && slices.Contains(position(top).Ancestors, w.source)
}

// checkThatCopyPassed also notes which quotas a copy may have taken past their limits.
func (s *simulation) checkThatCopyPassed(w *write, result outcome) {
	if w.source != "" && result.refusal != nil {
		s.seen["copies refused from within"]++
	}
	for _, top := range s.namespaces() {
		if !w.comesFromAbove(top) {
			continue
		}
		s.mayExceed[top] = true
		if objection := fmt.Sprint(result.refusal, result.delay); strings.Contains(objection, top+"/budget") {
			s.violate(copiesPass, "%s from %s got %s", w.attempt.ID, w.source, objection)
		}
		quota := s.quotas[top]
		if quota == nil || s.records[quota.UID] == nil || result.refusal != nil || result.delay != nil {
			continue
		}
		if booked := s.booked[quota.UID]; booked.hard[0] > 0 && booked.usedPlusReserved[0] > booked.hard[0] {
			s.seen["copies past a limit"]++
		}
		if podAccount(s.records[quota.UID]).Generation == 0 {
			s.seen["copies before a count"]++
		}
	}
}

// checkTheEnd lets the trouble stop and the watches catch up.
func (s *simulation) checkTheEnd() {
	s.isCalm = true
	for _, w := range s.where(waiting) {
		s.turnAway(w)
	}
	for len(s.etcd.late) > 0 {
		s.commitLate()
	}
	settle := func(r *replica) {
		r.Reader = reads{s.cluster, func(key objects.Key) *pod { return s.pods[key] }}
		r.listPods() // as good as a bookmark, after which no record has a newer count
		r.settleAll()
		r.settleAll() // dropping a record makes its successor's commit conflict
		s.endOverdue()
		s.checkEveryRecord()
	}
	for _, r := range s.replicas {
		settle(r)
	}
	s.checkThatRefusalsHoldNoRoom()

	time.Sleep(time.Minute) // of the bubble's clock
	s.endOverdue()
	settle(oneOf(s, s.replicas...))
	if len(s.records) != len(s.quotas) {
		s.violate(countsConverge, "%d quotas have %d records", len(s.quotas), len(s.records))
	}
	for top, quota := range s.quotas {
		account, hard, truth := podAccount(s.records[quota.UID]), loadOf(quota.Spec.Hard), s.truth(top, nil)
		if len(account.Reservations) > 0 {
			s.violate(reservationsEnd, "%s holds %v", quota.UID, account.Reservations)
		}
		for i, used := range loadOf(account.Used) {
			if account.Generation != quota.Generation || hard[i] > 0 && used != truth[i] {
				s.violate(countsConverge, "%s has %+v, and the truth is %v", quota.UID, account, truth)
			}
		}
	}
}

// A replica that crashed, or that turned a request away over a minute ago, leaves it to expire.
func (s *simulation) checkThatRefusalsHoldNoRoom() {
	for _, w := range s.where(turnedAway) {
		if w.mayHoldRoom && (!slices.Contains(s.replicas, w.replica) || time.Since(w.began) >= time.Minute) {
			continue
		}
		for uid, record := range s.records {
			for attempt := range attemptsIn(record) {
				if attempt.id == w.attempt.ID {
					s.violate(refusalsHoldNoRoom, "%s holds %s", uid, attempt.id)
				}
			}
		}
	}
}
