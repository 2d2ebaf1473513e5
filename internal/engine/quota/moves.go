package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// moves says what a move would mean for the quotas.
type moves struct {
	*Config
	counters *counter.Set
}

// Entering lists the quotas that a move would put a subtree under, root first. misfit gives the reason if the
// subtree does not fit in one. It reserves nothing: objects that are created during the
// move can still leave a quota above its limit.
func (m *moves) Entering(ctx context.Context, from, to tree.Position) (quotas []v1alpha1.QuotaReference, misfit string, err error) {
	if down := m.Forest.Problem(); down != nil {
		return nil, "", errors.New(down.Message)
	}
	var entered []*ledger.Record
	if err := wait.PollUntilContextCancel(ctx, retryPause, true, func(context.Context) (bool, error) {
		isLoaded := m.Ledger.Loaded()
		entered = slices.DeleteFunc(m.Ledger.RecordsOn(to.Path()).Records, func(record *ledger.Record) bool { return record.Quota.Binds(from.Path()) })
		return isLoaded && !slices.ContainsFunc(entered, func(record *ledger.Record) bool { return m.isLoading(record.Quota) }), nil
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
		byNamespace, err := m.counters.UsageIfMoved(ctx, record.Quota, to.Namespace.Name)
		if err != nil {
			return nil, "", fmt.Errorf("counting what is under %s: %w", to.Namespace.Name, err)
		}
		usage := corev1.ResourceList{}
		for _, each := range byNamespace {
			ledger.AddTo(usage, each)
		}
		latest := m.withLatestCounts(record)
		unused := m.unusedIfMoved(latest, to, byNamespace)
		if err := latest.Fits(usage, unused); err != nil {
			what := "its objects"
			if !quotamath.IsZero(quotamath.SubtractWithNonNegativeResult(unused, latest.Unused())) {
				what = "its objects and guarantees"
			}
			misfit = cmp.Or(misfit, fmt.Sprintf("%s do not fit: %v; delete some of the objects, or ask for a higher limit", what, err))
		}
	}
	return quotas, misfit, nil
}

// checkAwaited returns an error if a guarantee awaits a new namespace, and does not fit in the quotas that lie between
// the two. Those above the guarantee's own namespace have set it aside already.
func (m *moves) checkAwaited(position tree.Position) error {
	guarantors, _ := m.Ledger.Guarantors()
	isAwaited := false
	for _, guarantor := range guarantors.ByUID {
		isAwaited = isAwaited || guarantor.Target == position.Namespace.Name && guarantor.Namespace != position.Parent && guarantor.Binds(position.Path())
	}
	if !isAwaited {
		return nil
	}
	for _, record := range m.Ledger.RecordsOn(position.Ancestors).Records {
		latest := m.withLatestCounts(record)
		if err := latest.Fits(nil, m.unusedIfMoved(latest, position, nil)); err != nil && record.Quota.Enforcement != v1alpha1.EnforcementWarn {
			return fmt.Errorf("a TreeQuota above guarantees this namespace a share, which does not fit: %w; ask for a lower guarantee or a higher limit", err)
		}
	}
	return nil
}

// unusedIfMoved gives what the guarantees below a quota leave unused once a subtree has come under it. moved is that subtree's usage by namespace.
func (m *moves) unusedIfMoved(record *ledger.Record, to tree.Position, moved map[string]corev1.ResourceList) corev1.ResourceList {
	guarantors, _ := m.Ledger.Guarantors()
	if len(guarantors.ByUID)+len(record.Pledges()) == 0 || !record.Quota.KeepsGuarantees() {
		return nil
	}
	var all []guarantees.Guarantee
	for _, guarantor := range guarantors.ByUID {
		all = append(all, guarantor.Guarantee())
	}
	for _, pledge := range record.Pledges() {
		if pledge.Guarantor != nil {
			all = append(all, pledge.Guarantor.Guarantee())
		}
	}
	pathOnceMoved := func(namespace string) []string {
		if namespace == to.Namespace.Name {
			return to.Path() // it may be new
		}
		path := m.Forest.Path(namespace)
		if at := slices.Index(path, to.Namespace.Name); at >= 0 {
			return slices.Concat(to.Ancestors, path[at:])
		}
		return path
	}
	byNamespace, _ := m.counters.Usage(record.Quota)
	for namespace, usage := range moved {
		if !slices.Contains(pathOnceMoved(namespace), to.Namespace.Name) {
			namespace = to.Parent // the Namespace object at the top counts as its parent's
		}
		byNamespace[namespace] = quotamath.Add(byNamespace[namespace], usage)
	}
	return record.Quota.Limited(guarantees.Arrange(record.Quota.Top(), all, nil, pathOnceMoved).Unused(nil, maps.All(byNamespace)).Total())
}

// Leaving lists, root first, the quotas that a move takes a subtree out of. unbound are the quotas that then bind
// nothing: their whole subtree moves, and either they stay behind or it leaves every tree.
func (m *moves) Leaving(from, to tree.Position) (left, unbound []v1alpha1.QuotaReference) {
	if !from.InTree {
		return nil, nil
	}
	for _, home := range from.Path() {
		keys := m.Quotas.KeysIn(home)
		slices.SortFunc(keys, func(a, b objects.Key) int { return cmp.Compare(a.Name, b.Name) })
		for _, key := range keys {
			stored, found := m.Quotas.Get(key)
			if !found {
				continue
			}
			quota, reference := specOf(stored), v1alpha1.QuotaReference{Namespace: key.Namespace, Name: key.Name}
			topMoves := slices.Contains(m.Forest.Position(quota.Top()).Path(), from.Namespace.Name)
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

// withLatestCounts returns a copy of the record settled with this replica's counts, as in a batch. In a busy tree the stored counts lag.
func (m *moves) withLatestCounts(record *ledger.Record) *ledger.Record {
	types, _ := accounting.Types(record.Quota.TreeQuotaSpec)
	for _, resource := range types {
		m.counters.Hold(resource, func(counts counter.Counts) {
			if draft := openDraft(record, resource, counts); draft.Uncounted == nil {
				record = draft.Record
			}
		})
	}
	return record
}

func (m *moves) isLoading(quota ledger.Quota) bool {
	types, _ := accounting.Types(quota.TreeQuotaSpec)
	return slices.ContainsFunc(types, func(resource schema.GroupResource) bool { return m.counters.State(resource, quota).Loading() })
}
