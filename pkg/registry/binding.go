package registry

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

func addBinding(g *group, views view.Stores) {
	policies := addPolicy(g, storedKind[*v1alpha1.BindingPolicy]{
		names: names{"BindingPolicy", "bindingpolicies", "bpol"}, validate: validation.ValidateBindingPolicy,
	})
	addView(g, viewKind[*v1alpha1.BindingResolution]{
		names: names{"BindingResolution", "bindingresolutions", "bres"}, store: views.Binding, twin: policies.twin,
		columns: resolutionColumns(func(r *v1alpha1.BindingResolution) v1alpha1.BindingResolutionStatus { return r.Status }),
	})

	clusterPolicies := addPolicy(g, storedKind[*v1alpha1.ClusterBindingPolicy]{
		names: names{"ClusterBindingPolicy", "clusterbindingpolicies", "cbpol"}, clusterScoped: true, validate: validation.ValidateClusterBindingPolicy,
	})
	addView(g, viewKind[*v1alpha1.ClusterBindingResolution]{
		names: names{"ClusterBindingResolution", "clusterbindingresolutions", "cbres"}, clusterScoped: true, store: views.ClusterBinding, twin: clusterPolicies.twin,
		columns: resolutionColumns(func(r *v1alpha1.ClusterBindingResolution) v1alpha1.BindingResolutionStatus { return r.Status }),
	})
}

func addPolicy[T conditions.Object](g *group, kind storedKind[T]) *stored {
	kind.warnings = func(policy T) []string { return validation.BindingPolicyWarnings(selector.AsPolicy(policy).Spec) }
	kind.columns = []column[T]{
		text("Selectors", "The cluster selectors. A cluster must match at least one.", func(policy T) string {
			return brief(selector.AsPolicy(policy).Spec.ClusterSelectors, func(s metav1.LabelSelector) string {
				if len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
					return "<all>"
				}
				return "{" + metav1.FormatLabelSelector(&s) + "}"
			})
		}),
		text("Types", "The types that the policy selects.", selectedTypes[T]),
	}
	return addStored(g, kind)
}

func resolutionColumns[T any](statusOf func(T) v1alpha1.BindingResolutionStatus) []column[T] {
	return []column[T]{
		text("Clusters", "The selected clusters.", func(r T) string {
			return brief(statusOf(r).Decisions, func(d v1alpha1.ClusterDecision) string { return d.ClusterName })
		}),
		number("Objects", "The number of selected objects.", func(r T) int { return int(statusOf(r).ObjectCount) }),
		text("Digest", "A value that changes whenever the clusters or the objects do.", func(r T) string { return statusOf(r).Digest }).wide(),
	}
}
