package quota

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/forest"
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
	pathOf  func(namespace string) []string
	drafts  map[types.UID]*ledger.Draft
	// charged are the records to write.
	charged sets.Set[*ledger.Record]
}

func newRound(records []*ledger.Record, counts counter.Counts, forest *forest.Forest) *round {
	paths := map[string][]string{}
	pathOf := func(namespace string) []string {
		if paths[namespace] == nil {
			paths[namespace] = forest.Path(namespace)
		}
		return paths[namespace]
	}
	return &round{records: records, counts: counts, pathOf: pathOf, drafts: map[types.UID]*ledger.Draft{}, charged: sets.New[*ledger.Record]()}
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
		return outcome{refusal: fmt.Errorf("nothing may use more of a quota while the tree is broken: %s", position.Fault.Message)}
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

// check tests a request against one record. If the request grows the usage and fits, it adds the function that reserves it to reserves.
func (r *round) check(w *waiter, record *ledger.Record, reserves map[*ledger.Draft]func()) error {
	request, grows, err := w.requestUnder(record.Quota)
	if err != nil || !grows {
		return err
	}
	draft := r.draftOf(record, w.resource)
	reserve, err := draft.Check(request, r.pathOf)
	if err == nil && accounting.HasExtended(request.Attempt.Usage) {
		err = draft.PartnerUncounted()
	}
	if err == nil {
		reserves[draft] = reserve
	}
	return err
}

// exempt is check for a copy that the quota cannot refuse. A measure that fails on the copy counts as zero, as on any existing object.
func (r *round) exempt(w *waiter, record *ledger.Record, reserves map[*ledger.Draft]func()) {
	request, grows, _ := w.requestUnder(record.Quota)
	if grows && !w.leavesOutExempt {
		draft := r.draftOf(record, w.resource)
		reserves[draft] = draft.Exempt(request)
	}
}

// draftOf returns the round's draft of a record, and opens it on first use.
func (r *round) draftOf(record *ledger.Record, resource schema.GroupResource) *ledger.Draft {
	uid := record.Quota.UID
	if r.drafts[uid] == nil {
		r.drafts[uid] = openDraft(record, resource, r.counts)
	}
	return r.drafts[uid]
}

// openDraft settles a record with the counts of a type, and with those of its partner if the two share a limit.
func openDraft(record *ledger.Record, resource schema.GroupResource, counts counter.Counts) *ledger.Draft {
	if counts.OfPartner != nil && accounting.LimitsExtended(&record.Quota.TreeQuotaSpec) {
		return ledger.OpenPair(record, resource.String(), counts.Of(record.Quota), counts.Partner.String(), counts.OfPartner(record.Quota))
	}
	return ledger.Open(record, resource.String(), counts.Of(record.Quota))
}
