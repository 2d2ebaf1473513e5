package quota

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var errNewMeasure = errors.New("a quota has a new measure")

// waiter is one request.
type waiter struct {
	resource    schema.GroupResource
	key         objects.Key
	attempt     ledger.Attempt
	object, old map[string]any
	isDryRun    bool
	// isLenient says that kube-apiserver knows of no Strict quota on the type in this tree.
	isLenient bool

	// source is set for a copy. leavesOutExempt is set once charging the quotas that it is exempt from has failed.
	source          string
	leavesOutExempt bool

	// isPriced is set once a resource claim's facts hold its extended resources.
	isPriced bool

	// read sets these.
	expressions   sets.Set[string]
	after, before *accounting.Facts

	// mayHoldRoom is set once a commit may have charged it unbeknown: the reply was lost, or came too late.
	mayHoldRoom bool

	abandoned <-chan struct{}
	judged    chan outcome
}

// outcome is one judgement of a request. With neither a refusal nor a delay, it is admitted.
type outcome struct {
	refusal error
	// delay says why there is no verdict yet.
	delay    error
	isOutage bool
	warnings []string
}

// read works out the facts that the records ask for. It runs CEL, so it is done outside the batch.
func (w *waiter) read(records []*ledger.Record, path []string) (err error) {
	expressions, exempt := sets.New[string](), []string{}
	for _, record := range records {
		if w.isExemptFrom(record.Quota, path) {
			exempt = append(exempt, expressionsOf(record.Quota, w.resource)...)
		} else {
			expressions.Insert(expressionsOf(record.Quota, w.resource)...)
		}
	}
	expressions.Insert(exempt[:min(len(exempt), maxExemptMeasures)]...)
	if w.after != nil && w.expressions.IsSuperset(expressions) {
		return nil
	}
	w.expressions, w.isPriced = expressions, false
	if w.after, err = accounting.Read(w.resource, w.object, expressions.UnsortedList()); err == nil && w.old != nil {
		w.before, err = accounting.Read(w.resource, w.old, expressions.UnsortedList())
	}
	return err
}

// requestUnder gives what the write asks of one quota. An object that enters a scope pays in full.
func (w *waiter) requestUnder(quota ledger.Quota) (request ledger.Request, grows bool, err error) {
	request = ledger.Request{Key: w.key.String(), Attempt: w.attempt}
	var earlier error
	request.Before, earlier = w.before.Under(&quota.TreeQuotaSpec)
	if request.Attempt.Usage, err = w.after.Under(&quota.TreeQuotaSpec); err == nil && w.old == nil {
		err = w.after.CheckStated(&quota.TreeQuotaSpec)
	}
	if w.resource == accounting.ResourceClaims && !w.isPriced && accounting.LimitsExtended(&quota.TreeQuotaSpec) {
		err = fmt.Errorf("the DeviceClasses are not yet read: %w", ledger.ErrUncounted)
	}
	if err != nil && earlier != nil && err.Error() == earlier.Error() {
		err = nil // it counted as zero and still does, so the edit is not about that
	} else if err != nil {
		err = fmt.Errorf("failed quota: %s: %w", quota, err)
	}
	return request, !quotamath.IsZero(quotamath.SubtractWithNonNegativeResult(request.Attempt.Usage, request.Before)), err
}

// round judges one batch against one snapshot, in memory.
type round struct {
	records []*ledger.Record
	count   func(ledger.Quota) ledger.Count
	drafts  map[types.UID]*ledger.Draft
	// partner is the other of pods and resource claims, which share the limits on extended resources.
	partner      schema.GroupResource
	countPartner func(ledger.Quota) ledger.Count
	// partnerUncounted has the error of each quota whose partner type has no count.
	partnerUncounted map[types.UID]error
	// charged are the records to write.
	charged sets.Set[*ledger.Record]
}

func newRound(records []*ledger.Record, count func(ledger.Quota) ledger.Count) *round {
	return &round{
		records: records, count: count,
		drafts: map[types.UID]*ledger.Draft{}, partnerUncounted: map[types.UID]error{}, charged: sets.New[*ledger.Record](),
	}
}

// judge charges a request to every quota on its path, or says why not and charges none.
func (r *round) judge(w *waiter, position tree.Position) outcome {
	if !position.InTree {
		return outcome{}
	}
	var result outcome
	reserves, path := map[*ledger.Draft]func(){}, position.Path()
	for _, record := range r.records {
		if !record.Quota.Binds(path) {
			continue
		}
		if w.isExemptFrom(record.Quota, path) {
			r.exempt(w, record, reserves)
			continue
		}
		if !w.expressions.HasAll(expressionsOf(record.Quota, w.resource)...) {
			return outcome{delay: errNewMeasure}
		}
		switch err := r.check(w, record, reserves); {
		case err == nil:
		case record.Quota.Enforcement == v1alpha1.EnforcementWarn:
			if !errors.Is(err, ledger.ErrBusy) { // it fits, and nothing waits for this quota
				result.warnings = append(result.warnings, err.Error())
			}
		case errors.Is(err, ledger.ErrBusy), errors.Is(err, ledger.ErrUncounted):
			result.delay = cmp.Or(result.delay, err)
		default:
			return outcome{refusal: err}
		}
	}
	// The quotas above the break are unknown.
	if position.Fault != nil && (w.old == nil || len(reserves) > 0) {
		return outcome{refusal: fmt.Errorf("usage cannot grow while the tree is broken: %s", position.Fault.Message)}
	}
	if result.delay != nil || w.isDryRun {
		return result
	}
	for draft, reserve := range reserves {
		if reserve(); draft.Changed {
			r.charged.Insert(draft.Record)
		}
	}
	return result
}

// check adds to reserves if the request grows a record and fits in it.
func (r *round) check(w *waiter, record *ledger.Record, reserves map[*ledger.Draft]func()) error {
	request, grows, err := w.requestUnder(record.Quota)
	if err != nil || !grows {
		return err
	}
	draft := r.draftOf(record, w.resource)
	reserve, err := draft.Check(request)
	if err == nil && accounting.HasExtended(request.Attempt.Usage) {
		err = r.partnerUncounted[record.Quota.UID]
	}
	if err == nil {
		reserves[draft] = reserve
	}
	return err
}

// exempt adds to reserves if a copy grows a record. A measure that fails on it counts as zero, as on any object that exists.
func (r *round) exempt(w *waiter, record *ledger.Record, reserves map[*ledger.Draft]func()) {
	request, grows, _ := w.requestUnder(record.Quota)
	if grows && !w.leavesOutExempt {
		draft := r.draftOf(record, w.resource)
		reserves[draft] = draft.Exempt(request)
	}
}

// draftOf settles the partner type too: when a pod goes, what it paid for passes to its claim in the same write.
func (r *round) draftOf(record *ledger.Record, resource schema.GroupResource) *ledger.Draft {
	uid := record.Quota.UID
	if r.drafts[uid] != nil {
		return r.drafts[uid]
	}
	if r.countPartner != nil && accounting.LimitsExtended(&record.Quota.TreeQuotaSpec) {
		partner := ledger.Open(record, r.partner.String(), r.countPartner(record.Quota))
		record, r.partnerUncounted[uid] = partner.Record, partner.Uncounted
	}
	r.drafts[uid] = ledger.Open(record, resource.String(), r.count(record.Quota))
	return r.drafts[uid]
}
