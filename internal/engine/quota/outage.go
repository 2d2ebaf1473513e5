package quota

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// watchProblem says why a watch that a write's verdict depends on is down, if one is. A type that
// seems absent is no such problem: the write shows that it has just come, and its watch is about to find it.
func (e *Engine) watchProblem(w *waiter, records []*ledger.Record) *objects.WatchProblem {
	states := []objects.WatchState{e.tallyOf(w.resource).state(ledger.Quota{})}
	for _, record := range records {
		if request, _, _ := w.requestUnder(record.Quota); w.resource == accounting.ResourceClaims || accounting.HasExtended(request.Attempt.Usage) {
			states = append(states, e.devices().state(record.Quota))
		}
	}
	for _, state := range states {
		if state.Problem != nil && !isAbsent(state) {
			return state.Problem
		}
	}
	return nil
}

// withoutForest answers for a replica that cannot tell which quotas bind a namespace. It does not
// wait, since the client's next try may reach a replica that can.
func (w *waiter) withoutForest(ctx context.Context, down *objects.WatchProblem) error {
	if !w.isLenient {
		return undecided(errors.New(down.Message))
	}
	warning.AddWarning(ctx, "", "Copse could not check the quota: "+down.Message)
	return nil
}

// mayGoUnchecked reports whether a write is admitted when the ledger gives no verdict. It must be an
// update, a copy or under some quota, and each quota that it grows must let it: a Warn quota always
// does, and a BestEffort one if a part of Copse is down. A tenant can make a tree busy, so that is no excuse.
func (w *waiter) mayGoUnchecked(records []*ledger.Record, path []string, isDown bool) bool {
	may := w.old != nil || w.source != ""
	for _, record := range records {
		_, grows, err := w.requestUnder(record.Quota)
		if !grows && err == nil || w.isExemptFrom(record.Quota, path) {
			continue
		}
		enforcement := record.Quota.Enforcement
		if enforcement == v1alpha1.EnforcementStrict || enforcement == v1alpha1.EnforcementBestEffort && !isDown {
			return false
		}
		may = true
	}
	return may
}

func undecided(cause error) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("Copse could not check the quota in time, try again: %v", cause), 1)
}
