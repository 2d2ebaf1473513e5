package release

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
)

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
