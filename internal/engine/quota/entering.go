package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Entering lists the quotas that a move would put a subtree under, root first, and says why
// not if it does not fit in one. It reserves nothing: objects that are created during the
// move can still leave a quota above its limit.
func (e *Engine) Entering(ctx context.Context, from, to tree.Position) (quotas []v1alpha1.QuotaReference, misfit string, err error) {
	if down := e.Forest.Problem(); down != nil {
		return nil, "", errors.New(down.Message)
	}
	var entered []*ledger.Record
	if err := wait.PollUntilContextCancel(ctx, retryPause, true, func(context.Context) (bool, error) {
		isLoaded := e.Ledger.Loaded()
		entered = slices.DeleteFunc(e.Ledger.RecordsOn(to.Path()).Records, func(record *ledger.Record) bool { return record.Quota.Binds(from.Path()) })
		return isLoaded && !slices.ContainsFunc(entered, func(record *ledger.Record) bool { return e.isLoading(record.Quota) }), nil
	}); err != nil {
		return nil, "", fmt.Errorf("counting what is under %s: %w", to.Namespace.Name, err)
	}
	slices.SortStableFunc(entered, func(a, b *ledger.Record) int {
		return cmp.Compare(slices.Index(to.Path(), a.Quota.Namespace), slices.Index(to.Path(), b.Quota.Namespace))
	})
	for _, record := range entered {
		quotas = append(quotas, v1alpha1.QuotaReference{Namespace: record.Quota.Namespace, Name: record.Quota.Name})
		// A quota whose target is what moves has counted it all along.
		if record.Quota.Enforcement == v1alpha1.EnforcementWarn || record.Quota.Top() == to.Namespace.Name {
			continue
		}
		var usage corev1.ResourceList
		byNamespace, _ := e.split(record.Quota, to.Namespace.Name)
		for _, each := range byNamespace {
			usage = quotamath.Add(usage, each)
		}
		if err := e.withLatestCounts(record).Fits(usage); err != nil {
			misfit = cmp.Or(misfit, fmt.Sprintf("its objects do not fit: %v; remove some, or have the limit raised", err))
		}
	}
	return quotas, misfit, nil
}

// Leaving lists, root first, the quotas that a move takes a subtree out of. Those in unbound then
// bind nothing: what they bind goes along with the subtree, and they stay behind or are in no tree.
func (e *Engine) Leaving(from, to tree.Position) (left, unbound []v1alpha1.QuotaReference) {
	if !from.InTree {
		return nil, nil
	}
	for _, home := range from.Path() {
		keys := e.Quotas.KeysIn(home)
		slices.SortFunc(keys, func(a, b objects.Key) int { return cmp.Compare(a.Name, b.Name) })
		for _, key := range keys {
			stored, found := e.Quotas.Get(key)
			if !found {
				continue
			}
			quota, reference := specOf(stored), v1alpha1.QuotaReference{Namespace: key.Namespace, Name: key.Name}
			topMoves := slices.Contains(e.Forest.Position(quota.Top()).Path(), from.Namespace.Name)
			switch {
			case topMoves && (!to.InTree || !slices.Contains(to.Path(), home)):
				unbound = append(unbound, reference)
			case !topMoves && quota.Binds(from.Path()) && !quota.Binds(to.Path()):
				left = append(left, reference)
			}
		}
	}
	return left, unbound
}

// withLatestCounts settles a copy, as a batch does: in a busy tree the stored counts lag.
func (e *Engine) withLatestCounts(record *ledger.Record) *ledger.Record {
	types, _ := accounting.Types(record.Quota.TreeQuotaSpec)
	for _, resource := range types {
		e.tallyOf(resource).hold(func(count func(ledger.Quota) ledger.Count) {
			if draft, err := ledger.Settle(record, resource.String(), count(record.Quota)); err == nil {
				record = draft.Record
			}
		})
	}
	return record
}

func (e *Engine) isLoading(quota ledger.Quota) bool {
	types, _ := accounting.Types(quota.TreeQuotaSpec)
	return slices.ContainsFunc(types, func(resource schema.GroupResource) bool { return e.tallyOf(resource).state(quota).Loading() })
}

// split gives the usage of every type under a quota's spec, in each namespace of a subtree.
func (e *Engine) split(quota ledger.Quota, top string) (usage map[string]corev1.ResourceList, unmeasured int) {
	usage = map[string]corev1.ResourceList{}
	types, _ := accounting.Types(quota.TreeQuotaSpec)
	for _, resource := range types {
		byNamespace, failures := e.tallyOf(resource).split(quota, top)
		for namespace, each := range byNamespace {
			// A row that is passed on as it is stays shared between versions of a view, and compares at once.
			if others := usage[namespace]; others != nil {
				each = quotamath.Add(others, each)
			}
			usage[namespace] = each
		}
		unmeasured += failures
	}
	return usage, unmeasured
}
