package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/accounting"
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
	if strategy.Type != appsv1.RecreateDeploymentStrategyType {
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

func (p *planner) planStatefulSet(ctx context.Context, m *manifest, _ []fit.Stage) error {
	wanted, live, err := decodeBoth[appsv1.StatefulSet](m)
	if err != nil {
		return err
	}
	r := rollout{template: wanted.Spec.Template.DeepCopy(), owners: ownerOf(m.live)}
	if r.replicas, err = replicasOf(m, wanted.Spec.Replicas); err != nil {
		return err
	}
	isSame := live != nil && fit.SameTemplate(r.template, &live.Spec.Template)
	if !isSame {
		p.addCounted(m, controllerRevisions, 1)
	}
	first := int64(ptr.Deref(wanted.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	// ordinalIn returns the number that follows a prefix in a name, and whether the StatefulSet is to have a pod with that number.
	ordinalIn := func(name, prefix string) (ordinal int64, isWanted bool) {
		text, hasPrefix := strings.CutPrefix(name, prefix)
		ordinal, err := strconv.ParseInt(text, 10, 64)
		return ordinal, hasPrefix && err == nil && ordinal >= first && ordinal < first+r.replicas
	}
	strategy := wanted.Spec.UpdateStrategy
	partition := int64(ptr.Deref(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0))
	r.isCurrent = func(pod *corev1.Pod) bool {
		ordinal, isWanted := ordinalIn(pod.Name, wanted.Name+"-")
		isUpdated := isSame && pod.Labels[appsv1.StatefulSetRevisionLabel] == live.Status.UpdateRevision
		return isWanted && (isUpdated || strategy.Type == appsv1.OnDeleteStatefulSetStrategyType || ordinal < first+partition)
	}

	for _, template := range wanted.Spec.VolumeClaimTemplates {
		// The controller gives each pod these volumes, and a dry run of one without them would fail on its mounts.
		volumes := slices.DeleteFunc(r.template.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == template.Name })
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: fit.ClaimName(template.Name, wanted.Name, first)}
		volumes = append(volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
		r.template.Spec.Volumes = volumes

		err := p.planClaims(ctx, m, &template, r.replicas, func(name string) bool {
			_, isWanted := ordinalIn(name, template.Name+"-"+wanted.Name+"-")
			return isWanted
		})
		if err != nil {
			return err
		}
	}
	return p.planPods(ctx, m, r)
}

// planClaims counts a StatefulSet's claims from one template, less those that exist. They outlive their pods, and even the StatefulSet.
func (p *planner) planClaims(ctx context.Context, m *manifest, template *corev1.PersistentVolumeClaim, count int64, isWanted func(name string) bool) error {
	if !p.isLimited(m.GetNamespace(), accounting.VolumeClaims) {
		return nil
	}
	existing, err := p.listIfAllowed(ctx, volumeClaims, m.GetNamespace())
	for _, claim := range existing {
		if isWanted(claim.GetName()) {
			count--
		}
	}
	if err != nil || count <= 0 {
		return err
	}
	claim, err := p.admitClaim(ctx, m, template)
	p.add(m, fit.Change{New: fit.Unit{claim}, Count: count})
	return err
}

func (p *planner) planDaemonSet(ctx context.Context, m *manifest, _ []fit.Stage) error {
	wanted, live, err := decodeBoth[appsv1.DaemonSet](m)
	if err != nil {
		return err
	}
	r := rollout{template: &wanted.Spec.Template, owners: ownerOf(m.live)}
	isSame := live != nil && fit.SameTemplate(r.template, &live.Spec.Template)
	if !isSame {
		p.addCounted(m, controllerRevisions, 1)
	}
	if !p.isLimited(m.GetNamespace(), accounting.Pods, accounting.VolumeClaims) {
		return nil
	}
	if live != nil && hasSameNodes(&r.template.Spec, &live.Spec.Template.Spec) {
		r.replicas = int64(live.Status.DesiredNumberScheduled)
	} else if r.replicas, err = p.countNodes(ctx, &r.template.Spec); apierrors.IsForbidden(err) {
		p.doubt("%s runs a pod on each node, and you may not list nodes, so its pods are not counted", m)
		return nil
	} else if err != nil {
		return err
	}
	strategy := wanted.Spec.UpdateStrategy
	r.isCurrent = func(*corev1.Pod) bool { return isSame || strategy.Type == appsv1.OnDeleteDaemonSetStrategyType }
	if maxSurge := ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{}).MaxSurge; maxSurge != nil {
		if r.rolling, err = surgeOf("spec.updateStrategy", maxSurge, r.replicas); err != nil {
			return err
		}
	}
	return p.planPods(ctx, m, r)
}

func hasSameNodes(a, b *corev1.PodSpec) bool {
	placement := func(spec *corev1.PodSpec) corev1.PodSpec {
		return corev1.PodSpec{NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations}
	}
	return equality.Semantic.DeepEqual(placement(a), placement(b))
}

// countNodes counts the nodes on which a DaemonSet runs a pod.
func (p *planner) countNodes(ctx context.Context, spec *corev1.PodSpec) (count int64, err error) {
	all, err := decodeAll[corev1.Node](p.list(ctx, nodes, ""))
	affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *spec})
	// The controller adds tolerations for the taints that report a node's state. A node that is not ready soon will be.
	keepsAway := func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	}
	for i, node := range all {
		matches, _ := affinity.Match(&all[i]) // a term that cannot be parsed matches no node
		_, isTainted := schedulinghelper.FindMatchingUntoleratedTaint(klog.FromContext(ctx), node.Spec.Taints, spec.Tolerations, keepsAway, true)
		if matches && !isTainted && (spec.NodeName == "" || spec.NodeName == node.Name) {
			count++
		}
	}
	return count, err
}
