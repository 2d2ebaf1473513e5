package release

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
)

// This file works out what admission would make of a new pod or claim. A dry run shows that exactly, with all that webhooks
// add. But it takes the right to create, and it fails where a quota is full, so the defaults are also worked out here.

// dryRun returns an object as kube-apiserver would store it.
func (p *planner) dryRun(ctx context.Context, resource schema.GroupVersionResource, kind, namespace string, object fit.Object) (fit.Object, error) {
	trial := (&unstructured.Unstructured{Object: object.Fields}).DeepCopy()
	trial.SetGroupVersionKind(resource.GroupVersion().WithKind(kind))
	trial.SetNamespace(namespace)
	trial.SetName("")
	trial.SetGenerateName("copse-fit-")
	trial.SetResourceVersion("")
	stored, err := p.Client.Resource(resource).Namespace(namespace).Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		object.Refusal = fit.ParseRefusal(err.Error())
		return object, err
	}
	return fit.Object{Resource: object.Resource, Fields: stored.Object}, nil
}

// podUnit returns one pod of a template, with the claims of its ephemeral volumes.
func (p *planner) podUnit(ctx context.Context, m *manifest, template *corev1.PodTemplateSpec) (fit.Unit, error) {
	var unit fit.Unit
	if p.isLimited(m.GetNamespace(), accounting.Pods) {
		pod, err := p.admitPod(ctx, m, template)
		if err != nil {
			return nil, err
		}
		unit = append(unit, pod)
	}
	for _, volume := range template.Spec.Volumes {
		if volume.Ephemeral == nil || volume.Ephemeral.VolumeClaimTemplate == nil {
			continue
		}
		from := volume.Ephemeral.VolumeClaimTemplate
		claim, err := p.admitClaim(ctx, m, &corev1.PersistentVolumeClaim{ObjectMeta: from.ObjectMeta, Spec: from.Spec})
		if err != nil {
			return nil, err
		}
		unit = append(unit, claim)
	}
	makesClaims := slices.ContainsFunc(template.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.ResourceClaimTemplateName != nil })
	limitsClaims := func(b *fit.Budget) bool {
		return accounting.NamesType(&b.Spec, accounting.ResourceClaims) || accounting.LimitsExtended(&b.Spec)
	}
	if makesClaims && p.anyBudget(m.GetNamespace(), limitsClaims) {
		p.doubt("%s: the ResourceClaims that its pods get from templates are not counted", m)
	}
	return unit, nil
}

func (p *planner) admitPod(ctx context.Context, m *manifest, template *corev1.PodTemplateSpec) (fit.Object, error) {
	namespace := m.GetNamespace()
	ranges, areChanged, err := p.limitRangesOf(ctx, namespace)
	if err != nil {
		return fit.Object{}, err
	}
	trial := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	if areChanged {
		trial = fit.Admitted(template, ranges) // the server does not have those defaults yet
	}
	// A pod is refused for a ServiceAccount that does not exist yet, and it costs the same with the default one.
	if slices.ContainsFunc(p.inRelease("ServiceAccount", namespace), hasName(trial.Spec.ServiceAccountName)) {
		trial.Spec.ServiceAccountName, trial.Spec.DeprecatedServiceAccount = "", ""
	}
	tried, err := p.dryRun(ctx, pods, "Pod", namespace, objectOf(pods, trial))
	switch {
	case err == nil:
		return tried, nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot create resource"):
		p.doubt("you may not create pods in %s, even in a dry run, so whatever webhooks add to them is not counted", namespace)
	case tried.Refusal == nil:
		p.doubt("%s: whatever webhooks add to its pods is not counted, because a dry run of one failed: %v", m, err)
	}
	pod := fit.Admitted(template, ranges)
	if err := p.applyClasses(ctx, m, pod); err != nil {
		return fit.Object{}, err
	}
	object := objectOf(pods, pod)
	object.Refusal = tried.Refusal
	return object, nil
}

func hasName(name string) func(unstructured.Unstructured) bool {
	return func(object unstructured.Unstructured) bool { return object.GetName() == name }
}

// limitRangesOf returns the LimitRanges that a namespace has once the release is applied, and whether the release has any.
func (p *planner) limitRangesOf(ctx context.Context, namespace string) (ranges []corev1.LimitRange, areChanged bool, err error) {
	live, err := p.listIfAllowed(ctx, limitRanges, namespace)
	all := p.inRelease("LimitRange", namespace)
	areChanged = len(all) > 0
	for _, item := range live {
		if !slices.ContainsFunc(all, hasName(item.GetName())) {
			all = append(all, item)
		}
	}
	ranges, err = decodeAll[corev1.LimitRange](all, err)
	return ranges, areChanged, err
}

// applyClasses gives a pod the default PriorityClass, and the overhead of its RuntimeClass.
func (p *planner) applyClasses(ctx context.Context, m *manifest, pod *corev1.Pod) error {
	testsPriority := func(b *fit.Budget) bool { return b.HasScope(corev1.ResourceQuotaScopePriorityClass) }
	if pod.Spec.PriorityClassName == "" && p.anyBudget(m.GetNamespace(), testsPriority) {
		classes, err := decodeAll[schedulingv1.PriorityClass](p.list(ctx, priorityClasses, ""))
		if apierrors.IsForbidden(err) {
			p.doubt("%s: you may not list PriorityClasses, so its pods are counted as if there were no default class", m)
		} else if err != nil {
			return err
		}
		if at := slices.IndexFunc(classes, func(class schedulingv1.PriorityClass) bool { return class.GlobalDefault }); at >= 0 {
			pod.Spec.PriorityClassName = classes[at].Name
		}
	}
	if pod.Spec.RuntimeClassName == nil {
		return nil
	}
	classes, err := decodeAll[nodev1.RuntimeClass](p.list(ctx, runtimeClasses, ""))
	if apierrors.IsForbidden(err) {
		p.doubt("%s: you may not list RuntimeClasses, so the overhead of its pods is not counted", m)
		return nil
	}
	for _, class := range classes {
		if class.Name == *pod.Spec.RuntimeClassName && class.Overhead != nil {
			pod.Spec.Overhead = class.Overhead.PodFixed
		}
	}
	return err
}

// admitClaim returns a new claim, with the default StorageClass if it names none and a quota has limits by class.
func (p *planner) admitClaim(ctx context.Context, m *manifest, claim *corev1.PersistentVolumeClaim) (fit.Object, error) {
	_, isAnnotated := claim.Annotations[corev1.BetaStorageClassAnnotation]
	if claim.Spec.StorageClassName != nil || isAnnotated || !p.anyBudget(m.GetNamespace(), limitsByClass) {
		return objectOf(volumeClaims, claim), nil
	}
	classes, err := decodeAll[storagev1.StorageClass](p.list(ctx, storageClasses, ""))
	if apierrors.IsForbidden(err) {
		tried, err := p.dryRun(ctx, volumeClaims, "PersistentVolumeClaim", m.GetNamespace(), objectOf(volumeClaims, claim))
		if err != nil {
			p.doubt("%s: you may not list StorageClasses, and a dry run failed, so its claims may also count towards the limits of the default class", m)
		}
		return tried, nil
	} else if err != nil {
		return fit.Object{}, fmt.Errorf("finding the default StorageClass: %w", err)
	}
	// Of several defaults Kubernetes takes the newest, and then the first by name, which is the order of a list.
	var chosen *storagev1.StorageClass
	for i, class := range classes {
		isDefault := class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" || class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
		if isDefault && (chosen == nil || class.CreationTimestamp.After(chosen.CreationTimestamp.Time)) {
			chosen = &classes[i]
		}
	}
	if chosen != nil {
		claim.Spec.StorageClassName = &chosen.Name
	}
	return objectOf(volumeClaims, claim), nil
}

func limitsByClass(b *fit.Budget) bool {
	for name := range b.Spec.Hard {
		if strings.Contains(string(name), ".storageclass.storage.k8s.io/") {
			return true
		}
	}
	return false
}
