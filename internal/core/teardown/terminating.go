package teardown

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/internal/core/conditions"
)

const (
	// LongIfBlocked is when a namespace has been terminating for long, if finalizers or a failure hold it.
	LongIfBlocked = 30 * time.Second
	// Long is the same for any other namespace. It leaves time for pods to stop.
	Long = 2 * time.Minute
)

// HeldBy says what keeps a namespace that has been terminating for age. It is empty until that is long.
func HeldBy(namespace *corev1.Namespace, age time.Duration) string {
	var causes []string
	isBlocked := false
	for _, condition := range namespace.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			causes = append(causes, condition.Message)
			isBlocked = isBlocked || condition.Type != corev1.NamespaceContentRemaining
		}
	}
	own := slices.Clone(namespace.Finalizers)
	for _, finalizer := range namespace.Spec.Finalizers {
		if finalizer != corev1.FinalizerKubernetes {
			own = append(own, string(finalizer))
		}
	}
	if len(own) > 0 {
		causes = append(causes, "The namespace itself has finalizers: "+conditions.FirstFew(own))
		isBlocked = true
	}
	switch {
	case age < LongIfBlocked, age < Long && !isBlocked:
		return ""
	case len(causes) == 0:
		return "Kubernetes reports no cause; check that kube-controller-manager is running"
	}
	return conditions.Clip(strings.Join(causes, "; "))
}
