package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

func addQuota(g *group, views *view.Store[*v1alpha1.QuotaUsage]) {
	type quota = *v1alpha1.TreeQuota
	quotas := addStored(g, storedKind[quota]{
		names:          names{"TreeQuota", "treequotas", "tq"},
		validate:       validation.ValidateTreeQuota,
		validateChange: validation.ValidateTreeQuotaUpdate,
		columns: []column[quota]{
			text("Target", "The descendant whose subtree the quota applies to, if that is not the quota's own subtree.", func(q quota) string { return q.Spec.Target }),
			text("Enforcement", "What happens to a write that would exceed a limit.", func(q quota) string { return string(q.Spec.Enforcement) }),
			text("Hard", "The limits.", func(q quota) string { return amounts(q.Spec.Hard) }),
			text("Guaranteed", "The amount that the quotas above set aside for this quota's subtree.", func(q quota) string { return amounts(q.Spec.Guaranteed) }).wide(),
		},
	})
	g.storage[quotas.plural] = awaited[quota]{quotas, g.storeLoss, func(ctx context.Context, q quota) string { return awaitEnforced(ctx, views, q) }}

	type usage = *v1alpha1.QuotaUsage
	addView(g, viewKind[usage]{
		names: names{"QuotaUsage", "quotausages", "qu"},
		store: views,
		twin:  quotas.twin,
		columns: append(usageColumns(func(u usage) (used, hard corev1.ResourceList) { return u.Status.Used, u.Status.Hard }),
			text("Reserved", "The amount for writes that are admitted, but not yet counted as used.", func(u usage) string { return amounts(quotamath.RemoveZeros(u.Status.Reserved)) }).wide(),
			text("Unused-Guarantees", "The amount that is guaranteed to subtrees below, and that they do not use yet.", func(u usage) string {
				return amounts(quotamath.RemoveZeros(u.Status.UnusedGuarantees))
			}).wide(),
			text("Namespaces", "The namespaces that use the quota.", func(u usage) string {
				return brief(u.Status.Namespaces, func(n v1alpha1.NamespaceUsage) string { return n.Name })
			}).wide(),
		),
	})
}

// usageColumns returns the two columns of kubectl get resourcequota: Limit for the limits.* names, and Request for the rest.
func usageColumns[T any](of func(T) (used, hard corev1.ResourceList)) []column[T] {
	cell := func(wantsLimits bool) func(T) string {
		return func(object T) string {
			used, hard := of(object)
			hard = maps.Clone(hard)
			maps.DeleteFunc(hard, func(name corev1.ResourceName, _ resource.Quantity) bool {
				return strings.HasPrefix(string(name), "limits.") != wantsLimits
			})
			return eachAmount(hard, func(name corev1.ResourceName, limit resource.Quantity) string {
				amount := used[name]
				return amount.String() + "/" + limit.String()
			})
		}
	}
	return []column[T]{text("Request", "The usage and the hard limit for requests and object counts.", cell(false)), text("Limit", "The usage and the hard limit for the names that start with limits, such as limits.cpu.", cell(true))}
}

func amounts(list corev1.ResourceList) string {
	return eachAmount(list, func(_ corev1.ResourceName, amount resource.Quantity) string { return amount.String() })
}

func eachAmount(list corev1.ResourceList, show func(corev1.ResourceName, resource.Quantity) string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(list)) {
		parts = append(parts, fmt.Sprintf("%s: %s", name, show(name, list[name])))
	}
	return strings.Join(parts, ", ")
}

func awaitEnforced(ctx context.Context, views *view.Store[*v1alpha1.QuotaUsage], quota *v1alpha1.TreeQuota) (missing string) {
	// On a timeout the last view says what is missing.
	usage, _ := views.Await(ctx, objects.KeyOf(quota), objects.Revision(quota.ResourceVersion), func(u *v1alpha1.QuotaUsage) bool {
		return conditions.VerdictOf(u.Status.Progress).Condition != v1alpha1.ConditionReconciling
	})
	if usage == nil {
		return "its objects are still being counted"
	}
	if verdict := conditions.VerdictOf(usage.Status.Progress); verdict.Condition != v1alpha1.ConditionReady {
		return verdict.Message
	}
	return ""
}
