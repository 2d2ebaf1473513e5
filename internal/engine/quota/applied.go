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
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Applied lists the quotas that bind a namespace, by name; for "", those of every namespace.
// It reads the ledger, so a quota is listed from the moment that it is in force.
func (r *reporter) Applied(ctx context.Context, namespace string) ([]v1alpha1.AppliedQuota, error) {
	return r.AppliedIf(ctx, namespace, func(*metav1.ObjectMeta) bool { return true })
}

// AppliedIf is Applied for only the AppliedQuotas that isWanted accepts, by their namespace, name and labels. The others are never computed.
func (r *reporter) AppliedIf(ctx context.Context, namespace string, isWanted func(*metav1.ObjectMeta) bool) ([]v1alpha1.AppliedQuota, error) {
	if !r.Forest.Listed() || !r.Ledger.Loaded() {
		return nil, view.NotSynced()
	}
	namespaces := []string{namespace}
	if namespace == "" {
		namespaces = slices.Sorted(slices.Values(r.Forest.TreeNames()))
	}
	waiting, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	applied := []v1alpha1.AppliedQuota{}
	candidate := &metav1.ObjectMeta{}
	for _, name := range namespaces {
		if err := view.Abandoned(ctx); err != nil {
			return nil, err
		}
		position := r.Forest.Position(name)
		if !position.InTree {
			continue
		}
		path := position.Path()
		binding, err := r.viewsOn(waiting, path)
		if err != nil {
			return nil, err
		}
		for _, each := range binding {
			candidate.Namespace, candidate.Name, candidate.Labels = name, appliedName(each.usage), each.usage.Labels
			if !isWanted(candidate) {
				continue
			}
			shared := appliedTo(name, each.usage, each.TreeQuotaSpec)
			shared.Status.Available = each.availableAt(path, binding)
			applied = append(applied, *shared.DeepCopy())
		}
	}
	return applied, nil
}

// viewsOn returns the quotas that bind the last namespace of a path, once their views have caught up with the ledger. The views are shared.
func (r *reporter) viewsOn(ctx context.Context, path []string) ([]viewed, error) {
	records := r.Ledger.RecordsOn(path).Records
	binding := make([]viewed, 0, len(records))
	for _, record := range records {
		quota := &record.Quota
		if twin, found := r.Quotas.Get(keyOf(*quota)); !found || twin.UID != quota.UID {
			continue
		}
		usage, err := r.Views.Await(ctx, keyOf(*quota), 0, func(usage *v1alpha1.QuotaUsage) bool { return usage.Generation >= quota.Generation })
		if err != nil {
			return nil, view.NotSynced()
		}
		binding = append(binding, viewed{quota, usage})
	}
	return binding, nil
}

// viewed is a quota with its view.
type viewed struct {
	*ledger.Quota
	usage *v1alpha1.QuotaUsage
}

// left returns what remains of some amounts beside all that the quota's subtree is charged.
func (v viewed) left(of corev1.ResourceList) corev1.ResourceList {
	status := v.usage.Status
	return quotamath.SubtractWithNonNegativeResult(of, quotamath.Add(quotamath.Add(status.Used, status.Reserved), status.UnusedGuarantees))
}

// availableAt returns how much more the last namespace of a path can take under the quota: what is free,
// and what is spare in the guarantees between the two. binding has all the quotas on that path.
func (v viewed) availableAt(path []string, binding []viewed) corev1.ResourceList {
	status := v.usage.Status
	available := underEachLimit(v.left(status.Hard), status.Hard)
	if len(status.UnusedGuarantees) == 0 {
		return available
	}
	for _, top := range path[slices.Index(path, v.Top())+1:] {
		var spare corev1.ResourceList
		for _, below := range binding {
			if below.Top() == top {
				spare = quotamath.Max(spare, accounting.WithSynonyms(below.left(below.Guaranteed)))
			}
		}
		available = quotamath.Add(available, spare)
	}
	// A limit that is too low for its guarantees holds all the same.
	withinLimit := quotamath.SubtractWithNonNegativeResult(status.Hard, quotamath.Add(status.Used, status.Reserved))
	beyondLimit := quotamath.SubtractWithNonNegativeResult(available, withinLimit)
	return underEachLimit(quotamath.Subtract(available, beyondLimit), status.Hard)
}

func appliedName(usage *v1alpha1.QuotaUsage) string { return usage.Namespace + "." + usage.Name }

func appliedTo(namespace string, usage *v1alpha1.QuotaUsage, spec v1alpha1.TreeQuotaSpec) v1alpha1.AppliedQuota {
	var here corev1.ResourceList
	rows := usage.Status.Namespaces
	if i, found := slices.BinarySearchFunc(rows, namespace, func(row v1alpha1.NamespaceUsage, name string) int { return cmp.Compare(row.Name, name) }); found {
		here = rows[i].Used
	}
	return v1alpha1.AppliedQuota{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: appliedName(usage), Labels: usage.Labels,
			UID:             view.UIDOf(&metav1.ObjectMeta{UID: usage.UID + types.UID(namespace)}),
			ResourceVersion: usage.ResourceVersion, CreationTimestamp: usage.CreationTimestamp,
		},
		Status: v1alpha1.AppliedQuotaStatus{
			Enforcement: spec.Enforcement, Hard: usage.Status.Hard, Used: usage.Status.Used, Reserved: usage.Status.Reserved,
			UsedHere: underEachLimit(here, usage.Status.Hard), Scopes: spec.Scopes, ScopeSelector: spec.ScopeSelector, Measures: spec.Measures,
			Guaranteed: usage.Status.Guaranteed, UnusedGuarantees: usage.Status.UnusedGuarantees,
		},
	}
}
