package release

import (
	"context"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
)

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
