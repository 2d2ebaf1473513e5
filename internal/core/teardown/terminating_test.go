package teardown

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestANamespaceIsExplainedOnlyOnceItIsLate(t *testing.T) {
	with := func(kind corev1.NamespaceConditionType, message string) *corev1.Namespace {
		return &corev1.Namespace{Status: corev1.NamespaceStatus{Conditions: []corev1.NamespaceCondition{
			{Type: corev1.NamespaceDeletionDiscoveryFailure, Status: corev1.ConditionFalse, Message: "all is well"},
			{Type: kind, Status: corev1.ConditionTrue, Message: message},
		}}}
	}
	foreign := &corev1.Namespace{Spec: corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes, cleanup}}}
	for _, c := range []struct {
		namespace *corev1.Namespace
		age       time.Duration
		want      string
	}{
		{with(corev1.NamespaceFinalizersRemaining, "finalizers"), 29 * time.Second, ""},
		{with(corev1.NamespaceFinalizersRemaining, "finalizers"), 30 * time.Second, "finalizers"},
		{with(corev1.NamespaceDeletionContentFailure, strings.Repeat("x", 5000)), time.Minute, strings.Repeat("x", 1024)},
		{with(corev1.NamespaceContentRemaining, "pods"), time.Minute, ""},
		{with(corev1.NamespaceContentRemaining, "pods"), 2 * time.Minute, "pods"},
		{foreign, time.Minute, "The namespace itself has finalizers: " + cleanup},
		{&corev1.Namespace{}, time.Hour, "Kubernetes reports no cause; check that kube-controller-manager is running"},
	} {
		if got := HeldBy(c.namespace, c.age); got != c.want {
			t.Errorf("after %s: got %q, want %q", c.age, got, c.want)
		}
	}
}
