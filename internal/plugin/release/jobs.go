package release

import (
	"context"
	"errors"
	"maps"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
)

// run is pods that run to an end. Those that have ended stay, and count only as objects.
type run struct {
	template *corev1.PodTemplateSpec
	// atOnce is how many run at a time, and total how many there are in the end.
	atOnce, total int64
}

func runOf(spec *batchv1.JobSpec) (run, error) {
	parallelism := ptr.Deref(spec.Parallelism, 1)
	completions := ptr.Deref(spec.Completions, parallelism)
	if parallelism < 0 || completions < 0 {
		return run{}, errors.New("parallelism and completions must not be negative")
	}
	if ptr.Deref(spec.Suspend, false) || parallelism == 0 {
		return run{template: &spec.Template}, nil
	}
	return run{&spec.Template, int64(min(parallelism, completions)), int64(completions)}, nil
}

// planRun counts a run in each of the stages, in place of some existing pods.
func (p *planner) planRun(ctx context.Context, m *manifest, r run, stages []fit.Stage, replaced []*corev1.Pod) error {
	var running fit.Unit
	if r.atOnce > 0 {
		var err error
		if running, err = p.podUnit(ctx, m, r.template); err != nil {
			return err
		}
	}
	ended := endedUnit(running)
	left := fit.Change{New: ended, Count: r.total, Recreates: true}
	for _, pod := range replaced {
		unit, err := p.existingUnit(ctx, pod)
		if err != nil {
			return err
		}
		left.Old = append(left.Old, unit)
	}
	// What the pods leave is counted once, and each stage gets what a running pod takes beyond that.
	p.add(m, left)
	for _, stage := range stages {
		p.add(m, fit.Change{Stage: stage, New: running, Count: r.atOnce, Less: ended})
	}
	return nil
}

// endedUnit returns a unit with its pod in the phase Succeeded.
func endedUnit(running fit.Unit) (ended fit.Unit) {
	for _, object := range running {
		if object.Resource == accounting.Pods {
			status, _ := object.Fields["status"].(map[string]any)
			object = fit.Object{Resource: object.Resource, Fields: maps.Clone(object.Fields)}
			object.Fields["status"] = map[string]any{"phase": string(corev1.PodSucceeded), "qosClass": status["qosClass"]}
		}
		ended = append(ended, object)
	}
	return ended
}

// planPod counts a bare pod. Applying one that exists changes nothing, but Helm deletes a hook and makes it anew.
func (p *planner) planPod(ctx context.Context, m *manifest, stages []fit.Stage) error {
	wanted, live, err := decodeBoth[corev1.Pod](m)
	if err != nil || live != nil && !m.isHook() {
		return err
	}
	var replaced []*corev1.Pod
	if live != nil {
		replaced = append(replaced, live)
	}
	return p.planRun(ctx, m, run{&corev1.PodTemplateSpec{ObjectMeta: wanted.ObjectMeta, Spec: wanted.Spec}, 1, 1}, stages, replaced)
}

func (p *planner) planJob(ctx context.Context, m *manifest, stages []fit.Stage) error {
	wanted, live, err := decodeBoth[batchv1.Job](m)
	if err != nil {
		return err
	}
	r, err := runOf(&wanted.Spec)
	if err != nil {
		return err
	}
	if live != nil && !m.isHook() {
		// The Job goes on where it is, though perhaps with more pods at a time.
		if hasFinished(live) {
			return nil
		}
		replicas := max(min(r.atOnce, r.total-int64(live.Status.Succeeded)), 0)
		return p.planPods(ctx, m, rollout{template: r.template, replicas: replicas, owners: ownerOf(m.live), isCurrent: everyPod})
	}
	replaced, err := controlledBy[corev1.Pod](ctx, p, pods, m.GetNamespace(), ownerOf(m.live))
	if err != nil {
		return err
	}
	return p.planRun(ctx, m, r, stages, replaced)
}

func hasFinished(job *batchv1.Job) bool {
	for _, condition := range job.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed) {
			return true
		}
	}
	return false
}

// planCronJob counts one run, which may start at any time, and the successful ones that are kept. They take the place of the Jobs that it has.
func (p *planner) planCronJob(ctx context.Context, m *manifest, _ []fit.Stage) error {
	wanted, err := decode[batchv1.CronJob](m.Unstructured)
	if err != nil || ptr.Deref(wanted.Spec.Suspend, false) {
		return err
	}
	r, err := runOf(&wanted.Spec.JobTemplate.Spec)
	if err != nil {
		return err
	}
	existing, err := controlledBy[batchv1.Job](ctx, p, jobs, m.GetNamespace(), ownerOf(m.live))
	if err != nil {
		return err
	}
	owners := sets.New[types.UID]()
	for _, job := range existing {
		owners.Insert(job.UID)
	}
	replaced, err := controlledBy[corev1.Pod](ctx, p, pods, m.GetNamespace(), owners)
	if err != nil {
		return err
	}
	runs := 1 + int64(max(ptr.Deref(wanted.Spec.SuccessfulJobsHistoryLimit, 3), 0))
	r.total *= runs
	p.addCounted(m, jobs.GroupResource(), runs-int64(len(existing)))
	mayOverlap := wanted.Spec.ConcurrencyPolicy == "" || wanted.Spec.ConcurrencyPolicy == batchv1.AllowConcurrent
	if mayOverlap && p.isLimited(m.GetNamespace(), accounting.Pods) {
		p.doubt("%s is counted with one run at a time, but its concurrencyPolicy lets runs overlap", m)
	}
	return p.planRun(ctx, m, r, []fit.Stage{fit.Main}, replaced)
}
