package readiness

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/fit"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A Job's last pod may take the last room a moment before the Job's status shows that pod.
func TestAQuotaIsNotBlamedWhileAStatusMayLag(t *testing.T) {
	short := shortageOf(&unstructured.Unstructured{Object: map[string]any{"apiVersion": "batch/v1", "kind": "Job", "spec": map[string]any{"parallelism": int64(1)}}})
	one := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
	full := v1alpha1.AppliedQuota{Status: v1alpha1.AppliedQuotaStatus{Hard: one, Used: one}}
	full.Name = "acme.budget"
	of := func(string) (fit.Surroundings, bool) {
		return fit.Surroundings{Quotas: []v1alpha1.AppliedQuota{full}}, true
	}
	for after, want := range map[time.Duration]string{0: "Job not started", statusLag: "TreeQuota acme/budget has too little left"} {
		if got := explainShortage(v1alpha1.Blocker{Message: "Job not started"}, short, of, short.seenAt.Add(after)); !strings.HasPrefix(got, want) {
			t.Errorf("after %s: got %q, want %q", after, got, want)
		}
	}
}
