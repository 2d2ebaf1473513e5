package quota

import (
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// This file says whether each guarantee is kept, and which quotas a change to a guarantee concerns.

const reasonSettingAside = "SettingAside"

// guaranteeVerdict says what is wrong with a quota's guarantee. isKept is true if nothing is.
func (r *reporter) guaranteeVerdict(quota ledger.Quota) (verdict conditions.Verdict, isKept bool) {
	if len(quota.Guaranteed) == 0 {
		return verdict, true
	}
	notKept := func(by ledger.Quota, name corev1.ResourceName, why string) conditions.Verdict {
		limit := by.Hard[name]
		return conditions.Stalled(v1alpha1.ReasonGuaranteeNotKept, fmt.Sprintf("the limits are enforced, but the guarantee of %s cannot be kept: the quota %s "+
			"allows %s, which is less than %s; raise that quota's limit, or lower the guarantee", name, by, &limit, why))
	}
	guaranteed := quotamath.RemoveZeros(quota.Guarantee().Amounts)
	for _, other := range r.quotasBeside(quota) {
		if names := above(guaranteed, other.Hard); len(names) > 0 {
			return notKept(other, names[0], "the guarantee"), false
		}
	}
	for _, record := range r.Ledger.RecordsOn(pathAbove(quota, r.Forest.Path)).Records {
		if !bindsInFull(record.Quota) {
			continue
		}
		for _, name := range record.Overcommitted() {
			if _, isGuaranteed := guaranteed[name]; isGuaranteed {
				return notKept(record.Quota, name, "the total that is guaranteed or in use in its subtree"), false
			}
		}
		if !hasSetAside(record, quota) {
			verdict = conditions.Reconciling(reasonSettingAside, fmt.Sprintf("the quota %s has not yet set the guaranteed amount aside", record.Quota))
		}
	}
	return verdict, verdict == conditions.Verdict{}
}

// hasSetAside reports whether a record above a quota has counted that quota's guarantee.
func hasSetAside(record *ledger.Record, quota ledger.Quota) bool {
	for name := range record.Quota.Limited(quota.Guarantee().Amounts) {
		if _, isCounted := record.Unused()[name]; !isCounted {
			return false
		}
	}
	return !slices.ContainsFunc(record.Pledges(), func(pledge ledger.Pledge) bool {
		return pledge.Guarantor != nil && pledge.Guarantor.UID == quota.UID && pledge.Guarantor.Generation <= quota.Generation
	})
}

// standing is what other quotas depend on in a record.
type standing struct {
	// guarantee is the generation of the quota if it has a guarantee, and otherwise zero.
	guarantee int64
	// limits changes whenever the guarantees at or below the quota's top may get another verdict.
	limits string
}

// standings has the last standing of each quota that has one.
type standings struct {
	mu    sync.Mutex // guards byUID
	byUID map[types.UID]standing
}

// replace stores a quota's standing, and returns the one before.
func (s *standings) replace(uid types.UID, next standing) standing {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.byUID[uid]
	s.byUID[uid] = next
	if next == (standing{}) {
		delete(s.byUID, uid)
	}
	return last
}

// followGuarantees enqueues the other quotas that a change to a record concerns: those above
// a guarantee that has changed, and the guarantees under a limit that has changed or has run out of room.
func (e *Engine) followGuarantees(quota ledger.Quota) {
	guarantors, _ := e.Ledger.Guarantors()
	next := standing{guarantee: guarantors.ByUID[quota.UID].Generation}
	if len(guarantors.ByUID) > 0 {
		for _, record := range e.Ledger.RecordsNamed(quota.String()).Records {
			if record.Quota.UID == quota.UID {
				next.limits = fmt.Sprint(record.Quota.Generation, len(record.Unused()), record.Overcommitted())
			}
		}
	}
	last := e.standings.replace(quota.UID, next)
	if last.guarantee != next.guarantee {
		for _, record := range e.Ledger.RecordsOn(pathAbove(quota, e.Forest.Path)).Records {
			e.settler.queue.Add(keyOf(record.Quota))
		}
	}
	if last.limits != next.limits {
		subtree, _ := e.Forest.Subtree(quota.Top())
		for _, guarantor := range guarantors.ByUID {
			if subtree.Has(guarantor.Top()) {
				e.publisher.Enqueue(keyOf(guarantor))
			}
		}
	}
}
