package accounting

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// MaxAmount is the largest limit that a quota may set. Arithmetic on 1e10000000 takes seconds, and runs under a lock.
const MaxAmount = 1e20

// IsHuge reports whether an amount is beyond MaxAmount in either direction, or is written with an exponent too large for a float64.
func IsHuge(amount resource.Quantity) bool {
	size := math.Abs(amount.AsApproximateFloat64())
	return size > MaxAmount || math.IsNaN(size)
}

// bounded replaces a huge amount by one just beyond MaxAmount, which compares with every limit as the original does.
func bounded(amount resource.Quantity) resource.Quantity {
	if IsHuge(amount) {
		return *resource.NewScaledQuantity(101*int64(amount.Sign()), resource.Exa)
	}
	return amount
}

// WithBoundedAmounts returns a pod whose amounts can be added up quickly. It copies the pod only if some are huge.
func WithBoundedAmounts(pod *corev1.Pod) *corev1.Pod {
	hasHuge := false
	visitAmounts(pod, func(amounts corev1.ResourceList) {
		for _, amount := range amounts {
			hasHuge = hasHuge || IsHuge(amount)
		}
	})
	if !hasHuge {
		return pod
	}
	pod = pod.DeepCopy()
	visitAmounts(pod, func(amounts corev1.ResourceList) {
		for name, amount := range amounts {
			amounts[name] = bounded(amount)
		}
	})
	return pod
}

func visitAmounts(pod *corev1.Pod, visit func(corev1.ResourceList)) {
	visitBoth := func(resources *corev1.ResourceRequirements) {
		if resources != nil {
			visit(resources.Requests)
			visit(resources.Limits)
		}
	}
	visit(pod.Spec.Overhead)
	visit(pod.Status.AllocatedResources)
	visitBoth(pod.Spec.Resources)
	visitBoth(pod.Status.Resources)
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			visitBoth(&containers[i].Resources)
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
		for i := range statuses {
			visit(statuses[i].AllocatedResources)
			visitBoth(statuses[i].Resources)
		}
	}
}
