package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/fit"
)

// workloadPlanners count what Kubernetes makes for each kind that runs pods. Only pods that run to an end keep to the stages of a hook.
var workloadPlanners = map[string]func(*planner, context.Context, *manifest, []fit.Stage) error{
	"Deployment.apps":       (*planner).planDeployment,
	"StatefulSet.apps":      (*planner).planStatefulSet,
	"DaemonSet.apps":        (*planner).planDaemonSet,
	"ReplicaSet.apps":       (*planner).planReplicaSet,
	"ReplicationController": (*planner).planReplicaSet,
	"Job.batch":             (*planner).planJob,
	"CronJob.batch":         (*planner).planCronJob,
	"Pod":                   (*planner).planPod,
}

var controllerRevisions = appsv1.Resource("controllerrevisions")

// replicasOf returns a manifest's replicas. If it leaves them out, an existing workload keeps those that it has.
func replicasOf(m *manifest, stated *int32) (int64, error) {
	switch {
	case stated != nil && *stated < 0:
		return 0, errors.New("spec.replicas must not be negative")
	case stated != nil:
		return int64(*stated), nil
	case m.live != nil:
		replicas, _, err := unstructured.NestedInt64(m.live.Object, "spec", "replicas")
		return replicas, err
	}
	return 1, nil
}

// surgeOf rounds a percentage up, as the controllers do.
func surgeOf(field string, maxSurge *intstr.IntOrString, replicas int64) (*fit.Rolling, error) {
	surge, err := intstr.GetScaledValueFromIntOrPercent(maxSurge, int(replicas), true)
	if err != nil || surge < 0 {
		return nil, fmt.Errorf("%s.rollingUpdate.maxSurge is %q, and must be a number or a percentage such as 25%%", field, maxSurge)
	}
	return &fit.Rolling{Surge: int64(surge)}, nil
}

func (p *planner) planDeployment(ctx context.Context, m *manifest, _ []fit.Stage) error {
	wanted, live, err := decodeBoth[appsv1.Deployment](m)
	if err != nil {
		return err
	}
	r := rollout{template: &wanted.Spec.Template, owners: sets.New[types.UID]()}
	if r.replicas, err = replicasOf(m, wanted.Spec.Replicas); err != nil {
		return err
	}
	existing, err := controlledBy[appsv1.ReplicaSet](ctx, p, replicaSets, m.GetNamespace(), ownerOf(m.live))
	if err != nil {
		return err
	}
	// A template that has been rolled out before has its ReplicaSet already.
	current := sets.New[types.UID]()
	for _, set := range existing {
		r.owners.Insert(set.UID)
		if fit.SameTemplate(r.template, &set.Spec.Template) {
			current.Insert(set.UID)
		}
	}
	isChanged := live != nil && !fit.SameTemplate(r.template, &live.Spec.Template)
	r.isCurrent = func(pod *corev1.Pod) bool { return current.Has(metav1.GetControllerOfNoCopy(pod).UID) }
	if len(current) == 0 {
		p.addCounted(m, replicaSets.GroupResource(), 1)
	}

	strategy := wanted.Spec.Strategy
	r.recreates = strategy.Type == appsv1.RecreateDeploymentStrategyType
	if !r.recreates {
		maxSurge := cmp.Or(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateDeployment{}).MaxSurge, new(intstr.FromString("25%")))
		if r.rolling, err = surgeOf("spec.strategy", maxSurge, r.replicas); err != nil {
			return err
		}
		r.rolling.ScalesOld = isChanged && int64(ptr.Deref(live.Spec.Replicas, 1)) != r.replicas
	}
	return p.planPods(ctx, m, r)
}

// planReplicaSet is also for ReplicationControllers. Neither replaces a pod when its template changes.
func (p *planner) planReplicaSet(ctx context.Context, m *manifest, _ []fit.Stage) error {
	wanted, err := decode[struct {
		Spec struct {
			Replicas *int32                 `json:"replicas"`
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}](m.Unstructured)
	if err != nil {
		return err
	}
	replicas, err := replicasOf(m, wanted.Spec.Replicas)
	if err != nil {
		return err
	}
	return p.planPods(ctx, m, rollout{template: &wanted.Spec.Template, replicas: replicas, owners: ownerOf(m.live), isCurrent: everyPod})
}
