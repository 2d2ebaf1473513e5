package accounting

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Cost returns what one object takes under a quota, as far as it can be read. It runs the quota's measures, and returns their error.
func Cost(of schema.GroupResource, object map[string]any, spec *v1alpha1.TreeQuotaSpec) (corev1.ResourceList, error) {
	types, expressions := Types(*spec)
	if !slices.Contains(types, of) {
		return nil, nil
	}
	facts, _ := Read(of, object, expressions[of])
	return facts.UsageUnder(spec)
}

// SpecOfNative returns the spec of a ResourceQuota as that of a TreeQuota, which has all its fields.
func SpecOfNative(native *corev1.ResourceQuota) v1alpha1.TreeQuotaSpec {
	spec := v1alpha1.TreeQuotaSpec{Hard: corev1.ResourceList{}, Scopes: native.Spec.Scopes}
	for name, amount := range native.Spec.Hard {
		spec.Hard[name] = bounded(amount)
	}
	if selector := native.Spec.ScopeSelector; selector != nil {
		spec.ScopeSelector = &v1alpha1.ScopeSelector{}
		for _, requirement := range selector.MatchExpressions {
			spec.ScopeSelector.MatchExpressions = append(spec.ScopeSelector.MatchExpressions, v1alpha1.ScopeRequirement(requirement))
		}
	}
	return spec
}
