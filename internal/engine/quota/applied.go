package quota

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Applied lists the quotas that bind a namespace, by name; for "", those of every namespace.
// It reads the ledger, so a quota is listed from the moment that it is in force.
func (r *reporter) Applied(ctx context.Context, namespace string) ([]v1alpha1.AppliedQuota, error) {
	if !r.Forest.Listed() || !r.Ledger.Loaded() {
		return nil, view.NotSynced()
	}
	namespaces := []string{namespace}
	if namespace == "" {
		namespaces = slices.Sorted(slices.Values(r.Forest.TreeNames()))
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	applied := []v1alpha1.AppliedQuota{}
	for _, name := range namespaces {
		position := r.Forest.Position(name)
		for _, record := range r.Ledger.RecordsOn(position.Path()).Records {
			quota := record.Quota
			if twin, found := r.Quotas.Get(keyOf(quota)); !position.InTree || !found || twin.UID != quota.UID {
				continue
			}
			usage, err := r.Views.Await(ctx, keyOf(quota), 0, func(usage *v1alpha1.QuotaUsage) bool { return usage.Generation >= quota.Generation })
			if err != nil {
				return nil, view.NotSynced()
			}
			shared := appliedTo(name, usage, quota.TreeQuotaSpec)
			applied = append(applied, *shared.DeepCopy())
		}
	}
	return applied, nil
}

func appliedTo(namespace string, usage *v1alpha1.QuotaUsage, spec v1alpha1.TreeQuotaSpec) v1alpha1.AppliedQuota {
	var here corev1.ResourceList
	rows := usage.Status.Namespaces
	if i, found := slices.BinarySearchFunc(rows, namespace, func(row v1alpha1.NamespaceUsage, name string) int { return cmp.Compare(row.Name, name) }); found {
		here = rows[i].Used
	}
	return v1alpha1.AppliedQuota{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: usage.Namespace + "." + usage.Name, Labels: usage.Labels,
			UID:             view.UIDOf(&metav1.ObjectMeta{UID: usage.UID + types.UID(namespace)}),
			ResourceVersion: usage.ResourceVersion, CreationTimestamp: usage.CreationTimestamp,
		},
		Status: v1alpha1.AppliedQuotaStatus{
			Enforcement: spec.Enforcement, Hard: usage.Status.Hard, Used: usage.Status.Used, Reserved: usage.Status.Reserved,
			UsedHere: underEachLimit(here, usage.Status.Hard), Scopes: spec.Scopes, ScopeSelector: spec.ScopeSelector, Measures: spec.Measures,
			Available: underEachLimit(quotamath.SubtractWithNonNegativeResult(usage.Status.Hard, quotamath.Add(usage.Status.Used, usage.Status.Reserved)), usage.Status.Hard),
		},
	}
}
