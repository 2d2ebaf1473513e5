package accounting

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// ResourceQuotas is the type of Kubernetes' own quotas.
var ResourceQuotas = corev1.Resource("resourcequotas")

// NativeQuota is what kube-apiserver judges a write by in one ResourceQuota.
type NativeQuota struct {
	name string
	spec v1alpha1.TreeQuotaSpec
	used corev1.ResourceList
}

// NativeQuotaOf reads a ResourceQuota, typed or unstructured. One that cannot be read refuses nothing.
func NativeQuotaOf(object metav1.Object) *NativeQuota {
	typed, isTyped := object.(*corev1.ResourceQuota)
	if !isTyped {
		typed = &corev1.ResourceQuota{}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(withoutManagedFields(object.(*unstructured.Unstructured).Object), typed) != nil {
			return &NativeQuota{}
		}
	}
	// kube-apiserver enforces the limits in the status.
	enforced := &corev1.ResourceQuota{Spec: typed.Spec}
	enforced.Spec.Hard = typed.Status.Hard
	q := &NativeQuota{name: typed.Name, spec: SpecOfNative(enforced), used: corev1.ResourceList{}}
	for name, amount := range typed.Status.Used {
		q.used[name] = bounded(amount)
	}
	return q
}

// Refusal returns the error that the quota would give a write, in its words, or nil. before is nil for a create.
// Where Copse may charge a resource claim more than Kubernetes does, it finds no refusal.
func (q *NativeQuota) Refusal(before, after *Facts) error {
	if before == nil {
		if err := after.CheckStated(&q.spec); err != nil {
			return fmt.Errorf("failed quota: %s: %w", q.name, err)
		}
	}
	earlier, _ := before.UsageUnder(&q.spec) // only a measure can fail
	usage, _ := after.UsageUnder(&q.spec)
	requested := quotamath.SubtractWithNonNegativeResult(usage, earlier)
	maps.DeleteFunc(requested, func(name corev1.ResourceName, amount resource.Quantity) bool {
		total := q.used[name].DeepCopy()
		total.Add(amount)
		isUncertain := after.resource == ResourceClaims && IsExtended(name)
		return amount.IsZero() || total.Cmp(q.spec.Hard[name]) <= 0 || isUncertain
	})
	if len(requested) == 0 {
		return nil
	}
	names := quotamath.ResourceNames(requested)
	return fmt.Errorf("exceeded quota: %s, requested: %s, used: %s, limited: %s", q.name, Describe(requested, names), Describe(q.used, names), Describe(q.spec.Hard, names))
}

// Describe formats some of the amounts as a ResourceQuota does in a refusal.
func Describe(amounts corev1.ResourceList, names []corev1.ResourceName) string {
	parts := make([]string, len(names))
	for i, name := range slices.Sorted(slices.Values(names)) {
		amount := amounts[name]
		parts[i] = fmt.Sprintf("%s=%s", name, amount.String())
	}
	return strings.Join(parts, ",")
}
