package quota

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// waiter is one admission request that waits for its verdict.
type waiter struct {
	resource    schema.GroupResource
	key         objects.Key
	attempt     ledger.Attempt
	object, old *accounting.Object
	isDryRun    bool
	// isLenient says that kube-apiserver knows of no Strict quota on the type in this namespace.
	isLenient bool

	// source is the namespace that a copy comes from. leavesOutExempt is set once charging the quotas that it is exempt from has failed.
	source          string
	leavesOutExempt bool

	// isPriced is set once a resource claim's facts hold its extended resources.
	isPriced bool

	// The method read sets these: the measures that were run, and the facts of the new and the old object.
	expressions   sets.Set[string]
	after, before *accounting.Facts

	// mayHoldRoom is set once a commit may have reserved room without this replica knowing: the reply was lost, or came too late.
	mayHoldRoom bool

	// path is the namespace's, and records are those on it, as they were when the request was submitted.
	path    []string
	records []*ledger.Record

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

// read computes the object's facts, with the measures that the records need. It runs CEL, so it is called outside the batch.
// Its error is an API status.
func (w *waiter) read(ctx context.Context, counters *counter.Set, records []*ledger.Record, path []string) (err error) {
	expressions, exempt := sets.New[string](), []string{}
	for _, record := range records {
		if w.isExemptFrom(record.Quota, path) {
			exempt = append(exempt, accounting.Expressions(record.Quota.TreeQuotaSpec, w.resource)...)
		} else {
			expressions.Insert(accounting.Expressions(record.Quota.TreeQuotaSpec, w.resource)...)
		}
	}
	expressions.Insert(exempt[:min(len(exempt), maxExemptMeasures)]...)
	if w.after != nil && w.expressions.IsSuperset(expressions) {
		return nil
	}
	factsOf := func(object *accounting.Object) (*accounting.Facts, error) {
		facts := accounting.ReadTyped(w.resource, object.Object)
		if expressions.Len() == 0 {
			return facts, nil
		}
		fields, err := object.Fields()
		if err != nil {
			return nil, apierrors.NewBadRequest("reading the object: " + err.Error())
		}
		measured, err := counters.Measure(ctx, path, expressions.UnsortedList(), fields)
		if err != nil {
			return nil, undecided(err)
		}
		return facts.With(measured), nil
	}
	w.expressions, w.isPriced = expressions, false
	w.after, err = factsOf(w.object)
	if err == nil && w.old != nil {
		w.before, err = factsOf(w.old)
	}
	return err
}

// requestUnder returns what the write asks of one quota. An object that enters the quota's scope is charged in full.
func (w *waiter) requestUnder(quota ledger.Quota) (request ledger.Request, grows bool, err error) {
	request = ledger.Request{Key: w.key.String(), Attempt: w.attempt}
	var earlier error
	request.Before, earlier = w.before.UsageUnder(&quota.TreeQuotaSpec)
	request.Attempt.Usage, err = w.after.UsageUnder(&quota.TreeQuotaSpec)
	if err == nil && w.old == nil {
		err = w.after.CheckStated(&quota.TreeQuotaSpec)
	}
	if w.resource == accounting.ResourceClaims && !w.isPriced && accounting.LimitsExtended(&quota.TreeQuotaSpec) {
		err = fmt.Errorf("waiting for the list of DeviceClasses: %w", ledger.ErrUncounted)
	}
	if err != nil && earlier != nil && err.Error() == earlier.Error() {
		err = nil // the old object failed in the same way and counted as zero, so this edit is not the cause
	} else if err != nil {
		err = fmt.Errorf("failed quota: %s: %w", quota, err)
	}
	return request, request.Grows(), err
}
