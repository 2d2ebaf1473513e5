package quota

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

var errNewMeasure = errors.New("a quota has a new measure")

// round judges one batch against one snapshot, in memory.
type round struct {
	records []*ledger.Record
	counts  counter.Counts
	drafts  map[types.UID]*ledger.Draft
	// partnerUncounted has the error of each quota whose partner type has no count.
	partnerUncounted map[types.UID]error
	// charged are the records to write.
	charged sets.Set[*ledger.Record]
}

func newRound(records []*ledger.Record, counts counter.Counts) *round {
	return &round{
		records: records, counts: counts,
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
		if !w.expressions.HasAll(accounting.Expressions(record.Quota.TreeQuotaSpec, w.resource)...) {
			return outcome{delay: errNewMeasure}
		}
		err := r.check(w, record, reserves)
		switch verdictFor(causeOf(err), record.Quota.Enforcement) {
		case admitWithWarning:
			result.warnings = append(result.warnings, err.Error())
		case retry:
			result.delay = cmp.Or(result.delay, err)
		case refuse:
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
		reserve()
		if draft.Changed {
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
	if r.counts.OfPartner != nil && accounting.LimitsExtended(&record.Quota.TreeQuotaSpec) {
		partner := ledger.Open(record, r.counts.Partner.String(), r.counts.OfPartner(record.Quota))
		record, r.partnerUncounted[uid] = partner.Record, partner.Uncounted
	}
	r.drafts[uid] = ledger.Open(record, resource.String(), r.counts.Of(record.Quota))
	return r.drafts[uid]
}
