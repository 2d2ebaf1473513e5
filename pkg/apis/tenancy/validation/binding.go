package validation

import (
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// ValidateBindingPolicy checks a BindingPolicy.
func ValidateBindingPolicy(policy *v1alpha1.BindingPolicy) field.ErrorList {
	return validateBindingSpec(policy.Spec, validateObjectSelector)
}

// ValidateClusterBindingPolicy checks a ClusterBindingPolicy.
func ValidateClusterBindingPolicy(policy *v1alpha1.ClusterBindingPolicy) field.ErrorList {
	return validateBindingSpec(policy.Spec, validateWildcardSelector)
}

func validateBindingSpec(
	spec v1alpha1.BindingPolicySpec, validateSelector func(v1alpha1.ObjectSelector, sets.Set[schema.GroupResource], *field.Path) field.ErrorList,
) field.ErrorList {
	errs := validateEach(spec.ClusterSelectors, field.NewPath("spec", "clusterSelectors"), validateLabelSelector)
	named := sets.New[schema.GroupResource]()
	return append(errs, validateEach(spec.Downsync, field.NewPath("spec", "downsync"), func(clause v1alpha1.DownsyncClause, path *field.Path) field.ErrorList {
		errs := validateSelector(clause.ObjectSelector, named, path)
		if (spec.WantSingletonReportedState || clause.WantSingletonReportedState) &&
			slices.ContainsFunc(slices.Concat(clause.ObjectSelectors, clause.NamespaceSelectors), readsSingletonLabel) {
			errs = append(errs, field.Forbidden(path, fmt.Sprintf("a clause with wantSingletonReportedState sets the label %s, and so cannot select by it; use another label", v1alpha1.SingletonLabel)))
		}
		return errs
	})...)
}

func readsSingletonLabel(selector metav1.LabelSelector) bool {
	_, found := selector.MatchLabels[v1alpha1.SingletonLabel]
	return found || slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return r.Key == v1alpha1.SingletonLabel })
}

func validateWildcardSelector(selector v1alpha1.ObjectSelector, named sets.Set[schema.GroupResource], path *field.Path) field.ErrorList {
	if reflect.ValueOf(selector).IsZero() {
		return field.ErrorList{field.Required(path, `an empty clause would select every object in the cluster; if that is meant, write resources: ["*"]`)}
	}
	// The rest is checked as if each wildcard were a name.
	if ptr.Deref(selector.APIGroup, "*") == "*" {
		selector.APIGroup = new("any")
	}
	selector.Resources = slices.Clone(selector.Resources)
	if len(selector.Resources) == 0 {
		selector.Resources = []string{"*"}
	}
	for i, resource := range selector.Resources {
		if resource == "*" {
			selector.Resources[i] = "any"
		}
	}
	return validateObjectSelector(selector, named, path)
}

// BindingPolicyWarnings warns of each KubeStellar field that a spec sets and that has no effect in Copse.
func BindingPolicyWarnings(spec v1alpha1.BindingPolicySpec) (warnings []string) {
	for i, clause := range spec.Downsync {
		ignored := func(name string) {
			warnings = append(warnings, fmt.Sprintf("spec.downsync[%d].%s is not supported and has no effect: Copse collects no status from clusters", i, name))
		}
		if len(clause.StatusCollectors) > 0 {
			ignored("statusCollectors")
		}
		if clause.WantMultiWECReportedState {
			ignored("wantMultiWECReportedState")
		}
	}
	return warnings
}
