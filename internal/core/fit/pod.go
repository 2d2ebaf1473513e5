package fit

import (
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"copse.dev/copse/internal/core/accounting"
)

// Admitted returns the pod that kube-apiserver makes of a template, with the requests, limits and QoS class that
// it fills in. It does not know what webhooks add, nor the default PriorityClass or the overhead of a RuntimeClass.
func Admitted(template *corev1.PodTemplateSpec, ranges []corev1.LimitRange) *corev1.Pod {
	template = template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Status.QOSClass = corev1.PodQOSBestEffort
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			resources := &containers[i].Resources
			// A container's own limit comes before a LimitRange's default request.
			resources.Requests = withDefaults(resources.Requests, resources.Limits)
			for _, limitRange := range ranges {
				applyLimitRange(resources, limitRange)
			}
			if statesCompute(resources) {
				pod.Status.QOSClass = corev1.PodQOSBurstable // no scope tells this class from Guaranteed
			}
		}
	}
	if whole := pod.Spec.Resources; whole != nil && statesCompute(whole) {
		pod.Status.QOSClass = corev1.PodQOSBurstable
		ofContainers := resourcehelper.AggregateContainerRequests(accounting.WithBoundedAmounts(pod), resourcehelper.PodResourcesOptions{})
		whole.Requests = withDefaults(whole.Requests, withDefaults(ofContainers, whole.Limits))
	}
	return pod
}

// applyLimitRange fills in a container's defaults. It first completes the LimitRange as kube-apiserver does, since that may come from a manifest.
func applyLimitRange(resources *corev1.ResourceRequirements, limitRange corev1.LimitRange) {
	var limits, requests corev1.ResourceList
	for _, item := range limitRange.Spec.Limits {
		if item.Type == corev1.LimitTypeContainer {
			itemLimits := withDefaults(item.Default, item.Max)
			itemRequests := withDefaults(withDefaults(item.DefaultRequest, itemLimits), item.Min)
			limits, requests = withDefaults(itemLimits, limits), withDefaults(itemRequests, requests)
		}
	}
	resources.Limits = withDefaults(resources.Limits, limits)
	resources.Requests = withDefaults(resources.Requests, requests)
}

func statesCompute(resources *corev1.ResourceRequirements) bool {
	for _, amounts := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		if amounts.Cpu().Sign() > 0 || amounts.Memory().Sign() > 0 {
			return true
		}
	}
	return false
}
