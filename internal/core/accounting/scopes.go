package accounting

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Requirements returns a spec's scopes and its scope selector as one list.
func Requirements(spec *v1alpha1.TreeQuotaSpec) []v1alpha1.ScopeRequirement {
	var all []v1alpha1.ScopeRequirement
	for _, scope := range spec.Scopes {
		all = append(all, v1alpha1.ScopeRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if spec.ScopeSelector != nil {
		all = append(all, spec.ScopeSelector.MatchExpressions...)
	}
	return all
}

func (f *Facts) isInScope(spec *v1alpha1.TreeQuotaSpec) bool {
	return !slices.ContainsFunc(Requirements(spec), func(r v1alpha1.ScopeRequirement) bool { return !f.meets(r) })
}

// classScopes gives, by type, the scope that selects by class. That scope applies to every object of the type, even one with no class.
var classScopes = map[schema.GroupResource]corev1.ResourceQuotaScope{
	Pods: corev1.ResourceQuotaScopePriorityClass, VolumeClaims: corev1.ResourceQuotaScopeVolumeAttributesClass,
}

func (f *Facts) addClasses(names ...string) {
	for _, name := range names {
		if name != "" {
			f.classes.add(classScopes[f.resource], name)
		}
	}
}

func (f *Facts) meets(requirement v1alpha1.ScopeRequirement) bool {
	classes := f.classes.under(requirement.ScopeName)
	applies := len(classes) > 0 || requirement.ScopeName == classScopes[f.resource]
	isListed := func(class string) bool { return slices.Contains(requirement.Values, class) }
	switch {
	case !applies:
		return false
	case requirement.Operator == corev1.ScopeSelectorOpIn:
		return slices.ContainsFunc(classes, isListed)
	case requirement.Operator == corev1.ScopeSelectorOpNotIn:
		return len(classes) == 0 || slices.ContainsFunc(classes, func(class string) bool { return !isListed(class) })
	}
	return len(classes) > 0 == (requirement.Operator == corev1.ScopeSelectorOpExists)
}
