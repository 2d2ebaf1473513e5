package release

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
)

// rollout is the pods that a workload is to have.
type rollout struct {
	template  *corev1.PodTemplateSpec
	replicas  int64
	rolling   *fit.Rolling
	recreates bool
	// owners control the workload's existing pods, and isCurrent says which of those need no replacing.
	owners    sets.Set[types.UID]
	isCurrent func(*corev1.Pod) bool
}

func everyPod(*corev1.Pod) bool { return true }

// planPods counts a workload's new pods, less the existing ones that they replace.
func (p *planner) planPods(ctx context.Context, m *manifest, r rollout) error {
	if !p.isLimited(m.GetNamespace(), accounting.Pods, accounting.VolumeClaims, accounting.ResourceClaims) {
		return nil
	}
	existing, err := controlledBy[corev1.Pod](ctx, p, pods, m.GetNamespace(), r.owners)
	if err != nil {
		return err
	}
	change := fit.Change{Count: r.replicas, Rolling: r.rolling, Recreates: r.recreates}
	var terminating []fit.Unit
	for _, pod := range existing {
		unit, err := p.existingUnit(ctx, pod)
		switch {
		case err != nil:
			return err
		case hasEnded(pod):
		case pod.DeletionTimestamp != nil:
			terminating = append(terminating, unit)
		case change.Count > 0 && r.isCurrent(pod):
			change.Count--
		default:
			change.Old = append(change.Old, unit)
		}
	}
	if change.Count > 0 {
		if change.New, err = p.podUnit(ctx, m, r.template); err != nil {
			return err
		}
	}
	wasRefused := slices.ContainsFunc(change.New, func(object fit.Object) bool { return object.Refusal != nil })
	if wasRefused && slices.ContainsFunc(existing, func(pod *corev1.Pod) bool { return containersIn(&pod.Spec) > containersIn(&r.template.Spec) }) {
		p.doubt("%s has pods with more containers than its template, and the quota is too full for a dry run to show whether a webhook adds those", m)
	}
	p.add(m, change)
	p.add(m, fit.Change{Old: terminating})
	return nil
}

func containersIn(spec *corev1.PodSpec) int { return len(spec.Containers) + len(spec.InitContainers) }

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// existingUnit returns a pod with the claims of its ephemeral volumes.
func (p *planner) existingUnit(ctx context.Context, pod *corev1.Pod) (fit.Unit, error) {
	unit := fit.Unit{objectOf(pods, pod)}
	for _, volume := range pod.Spec.Volumes {
		if volume.Ephemeral == nil {
			continue
		}
		claims, err := p.listIfAllowed(ctx, volumeClaims, pod.Namespace)
		if err != nil {
			return nil, err
		}
		if at := slices.IndexFunc(claims, hasName(pod.Name+"-"+volume.Name)); at >= 0 {
			unit = append(unit, fit.Object{Resource: accounting.VolumeClaims, Fields: claims[at].Object})
		}
	}
	return unit, nil
}

// ownerOf returns the UID of an object as a set, which is empty for nil.
func ownerOf(live *unstructured.Unstructured) sets.Set[types.UID] {
	if live == nil {
		return sets.New[types.UID]()
	}
	return sets.New(live.GetUID())
}

// controlledBy lists the objects of a type whose controller is one of the owners.
func controlledBy[T any](ctx context.Context, p *planner, resource schema.GroupVersionResource, namespace string, owners sets.Set[types.UID]) (found []*T, err error) {
	if len(owners) == 0 {
		return nil, nil
	}
	items, err := p.listIfAllowed(ctx, resource, namespace)
	for i := range items {
		if owner := metav1.GetControllerOfNoCopy(&items[i]); owner != nil && owners.Has(owner.UID) {
			typed, err := decode[T](&items[i])
			if err != nil {
				return nil, err
			}
			found = append(found, typed)
		}
	}
	return found, err
}
