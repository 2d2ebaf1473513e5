package readiness

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A check that has not been judged after patience gets a report that says so. Otherwise a get of it would hang, and after
// a restart nobody could list any report. One that is Ready must not stay so for long on objects that have changed.
const (
	patience      = 2 * time.Second
	readyPatience = time.Second
)

func (e *Engine) status(ctx context.Context, key objects.Key) (status *v1alpha1.ReadinessStatus, twin metav1.Object, err error) {
	wait := patience
	if last, found := e.Views.Get(key); found && isReadyReport(last.Status) {
		wait = readyPatience
	}
	judging, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	status = &v1alpha1.ReadinessStatus{}
	var isStale bool
	report := func(check *v1alpha1.ReadinessCheck, t *tally) {
		twin, isStale = check, false
		if t == nil {
			status.Status = finalReport(check)
			return
		}
		now := time.Now()
		status.Status = t.report(now)
		isStale = isReadyReport(status.Status) && now.Sub(t.drainedAt) > readyPatience
		if next := t.nextChangeAt(); !next.IsZero() {
			e.publisher.EnqueueAfter(key, time.Until(next))
		}
		if t.lacksPods {
			e.publisher.EnqueueAfter(key, shortageInterval)
		}
	}
	err = e.withCurrent(judging, key, time.Time{}, report)
	// An object may have failed while a long backlog was judged. Another turn takes what has changed since.
	for err == nil && isStale {
		err = e.withCurrent(judging, key, time.Time{}, report)
	}
	check, found := e.Checks.Get(key)
	switch {
	case err == nil:
		return status, twin, nil
	case errors.Is(err, index.ErrLoading), ctx.Err() != nil:
		return nil, nil, view.ErrNotYet
	case !found:
		return nil, nil, view.ErrGone
	case errors.Is(err, index.ErrNoRoom):
		e.publisher.EnqueueAfter(key, index.RetryInterval)
		status.Status = emptyReport(check, conditions.Stalled(index.ReasonNoRoom, err.Error()))
		return status, check, nil
	case errors.Is(err, context.DeadlineExceeded):
		status.Status = e.reportWhileBehind(check)
		return status, check, view.ErrBehind
	}
	return nil, nil, err
}

// reportWhileBehind returns the check's last report, unless there is none or it says Ready.
func (e *Engine) reportWhileBehind(check *v1alpha1.ReadinessCheck) v1alpha1.ReadinessReport {
	if hasEnded(check) {
		return finalReport(check)
	}
	last, found := e.Views.Get(objects.KeyOf(check))
	if found && last.UID == view.UIDOf(check) && last.Generation == check.Generation && !isReadyReport(last.Status) {
		return *last.Status.DeepCopy()
	}
	reason := "Judging"
	if check.Spec.Mode == v1alpha1.ReadinessOnce && gateOf(check) == nil {
		reason = conditions.ReasonStarting
	}
	return emptyReport(check, conditions.Reconciling(reason,
		"Copse is still evaluating the selected objects; if this lasts, give the checks in this subtree cheaper rules or fewer objects"))
}

func emptyReport(check *v1alpha1.ReadinessCheck, verdict conditions.Verdict) v1alpha1.ReadinessReport {
	return v1alpha1.ReadinessReport{
		Progress:        verdict.At(check.Generation),
		ReadinessCounts: v1alpha1.ReadinessCounts{Resources: []v1alpha1.ResourceReadiness{}, Blockers: []v1alpha1.Blocker{}},
	}
}

func isReadyReport(report v1alpha1.ReadinessReport) bool {
	return conditions.VerdictOf(report.Progress).Condition == v1alpha1.ConditionReady
}
