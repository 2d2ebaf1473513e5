package release

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// planObject counts a manifest's own object, and notes what may come of it that cannot be counted.
func (p *planner) planObject(ctx context.Context, m *manifest) error {
	resource := m.resource.GroupResource()
	object := fit.Object{Resource: resource, Fields: m.Object}
	var err error
	switch m.kind() {
	case "Pod":
		return nil // planPod counts it
	case "PersistentVolumeClaim":
		object, err = p.claimOf(ctx, m)
	case "Service":
		err = p.planEndpoints(m)
	case "ResourceClaim.resource.k8s.io":
		if m.live == nil && p.anyBudget(m.GetNamespace(), func(b *fit.Budget) bool { return accounting.LimitsExtended(&b.Spec) }) {
			p.doubt("%s is not counted towards the extended resources that its devices may provide", m)
		}
	case "ResourceQuota", "TreeQuota." + v1alpha1.GroupName:
		p.doubt("%s is part of the release, but the release is compared only with the quotas as they are now", m)
	case "HorizontalPodAutoscaler.autoscaling":
		if p.isLimited(m.GetNamespace(), accounting.Pods) {
			p.doubt("%s may add pods, which are not counted", m)
		}
	}
	if err != nil {
		return err
	}
	if !objects.IsBuiltIn(m.Unstructured) && resource.Group != v1alpha1.GroupName {
		p.doubt("whatever a controller makes for a %s is not counted", m.kind())
	}
	change := fit.Change{New: fit.Unit{object}, Count: 1}
	if m.live != nil {
		change.Old, change.IsUpdate = []fit.Unit{{{Resource: resource, Fields: m.live.Object}}}, true
	}
	p.add(m, change)
	if m.live == nil && p.isLimited(m.GetNamespace(), resource) {
		return p.doubtCopies(ctx, m)
	}
	return nil
}

// claimOf returns a manifest's claim as it would be stored. Of an existing claim, only the size and the attributes can change.
func (p *planner) claimOf(ctx context.Context, m *manifest) (fit.Object, error) {
	wanted, live, err := decodeBoth[corev1.PersistentVolumeClaim](m)
	if err != nil {
		return fit.Object{}, err
	}
	if live == nil {
		return p.admitClaim(ctx, m, wanted)
	}
	live.Spec.Resources = wanted.Spec.Resources
	if wanted.Spec.VolumeAttributesClassName != nil {
		live.Spec.VolumeAttributesClassName = wanted.Spec.VolumeAttributesClassName
	}
	return objectOf(volumeClaims, live), nil
}

// planEndpoints counts what Kubernetes makes for a new Service.
func (p *planner) planEndpoints(m *manifest) error {
	service, err := decode[corev1.Service](m.Unstructured)
	if err == nil && m.live == nil && len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName {
		p.addCounted(m, corev1.Resource("endpoints"), 1)
		p.addCounted(m, discoveryv1.Resource("endpointslices"), 1)
	}
	return err
}

// doubtCopies notes if Copse may copy a new object to the namespaces below, where the copies count too.
func (p *planner) doubtCopies(ctx context.Context, m *manifest) error {
	views, err := decodeAll[v1alpha1.EffectiveHierarchyConfig](p.listIfAllowed(ctx, effectiveConfigs, m.GetNamespace()))
	for _, view := range views {
		isCopied := slices.ContainsFunc(view.Status.Resources, func(of v1alpha1.ResourceCount) bool {
			isPropagated := of.Mode != v1alpha1.ModeIgnore && of.Mode != v1alpha1.ModeRemove
			return isPropagated && of.Group == m.resource.Group && of.Resource == m.resource.Resource
		})
		if isCopied && len(view.Status.Children) > 0 {
			p.doubt("new %s in %s may be copied to the namespaces below, and the copies are not counted", m.resource.GroupResource(), m.GetNamespace())
		}
	}
	return err
}

// inRelease returns the manifests of one kind in a namespace.
func (p *planner) inRelease(kind, namespace string) (found []unstructured.Unstructured) {
	for _, m := range p.manifests {
		if m.kind() == kind && m.GetNamespace() == namespace {
			found = append(found, *m.Unstructured)
		}
	}
	return found
}
