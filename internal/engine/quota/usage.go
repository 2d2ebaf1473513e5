package quota

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// usage computes a QuotaUsage. The totals are the ledger's, so they are what admission sees.
func (e *Engine) usage(key objects.Key) (*v1alpha1.QuotaUsage, metav1.Object, error) {
	quota, found := e.Quotas.Get(key)
	if !found {
		return nil, nil, view.ErrGone
	}
	spec := specOf(quota)
	// A quota that binds nothing shows nothing: its target may be another's.
	record, byNamespace := ledger.New(spec), map[string]corev1.ResourceList{}
	verdict, isInert := e.inertVerdict(spec)
	if !isInert {
		var known bool
		record = recordOf(e.Ledger.RecordsNamed(spec.String()), quota)
		if verdict, known = e.verdict(spec, record); !known {
			return nil, nil, view.ErrNotYet
		}
		var unmeasured int
		if byNamespace, unmeasured = e.split(spec, spec.Top()); unmeasured > 0 {
			verdict.Message += fmt.Sprintf("; existing objects that a measure fails on, and that count as zero: %d", unmeasured)
		}
	}
	status := v1alpha1.QuotaUsageStatus{
		Progress:   verdict.At(quota.Generation),
		Hard:       spec.Hard,
		Used:       underEachLimit(record.Used(), spec.Hard),
		Reserved:   underEachLimit(record.Reserved(), spec.Hard),
		Namespaces: []v1alpha1.NamespaceUsage{},
	}
	for _, name := range slices.Sorted(maps.Keys(byNamespace)) {
		status.Namespaces = append(status.Namespaces, v1alpha1.NamespaceUsage{Name: name, Used: byNamespace[name]})
	}
	e.pace.shown(key, len(byNamespace))
	return &v1alpha1.QuotaUsage{Status: status}, quota, nil
}

func (e *Engine) inertVerdict(quota ledger.Quota) (verdict conditions.Verdict, isInert bool) {
	if !e.Forest.Position(quota.Namespace).InTree {
		return conditions.Stalled("NotInTree", fmt.Sprintf("namespace %s is in no tree, so nothing is enforced; give it the label %s",
			quota.Namespace, v1alpha1.ParentLabel)), true
	}
	return conditions.Stalled("TargetNotBelow", fmt.Sprintf("there is no namespace %s below %s, so nothing is enforced; create it, or move it back",
		quota.Target, quota.Namespace)), !quota.Binds(e.Forest.Position(quota.Top()).Path())
}

// verdict reports a type that cannot be watched only once the other types are in force.
func (e *Engine) verdict(quota ledger.Quota, record *ledger.Record) (verdict conditions.Verdict, known bool) {
	if record == nil || record.Quota.Generation != quota.Generation {
		return verdict, false
	}
	if down := e.Forest.Problem(); down != nil {
		return conditions.Stalled(down.Reason, down.Message), true
	}
	var problem *objects.WatchProblem
	types, _ := accounting.Types(quota.TreeQuotaSpec)
	for _, resource := range types {
		state, account := e.tallyOf(resource).state(quota), record.Accounts[resource.String()]
		// A cluster without resource claims has none that could take an extended resource.
		if isAbsent(state) && !accounting.NamesType(&quota.TreeQuotaSpec, resource) {
			continue
		}
		if state.Problem != nil {
			problem = state.Problem
		} else if !state.Listed || account == nil || account.Generation != quota.Generation {
			return verdict, false
		}
	}
	if fault := e.Forest.Position(quota.Top()).Fault; fault != nil {
		return conditions.Stalled(fault.Reason, fault.Message), true
	}
	if verdict, known = e.Interception.Verdict(e.needsOf(quota)...); verdict.Condition == v1alpha1.ConditionReady && problem != nil {
		verdict = conditions.Stalled(problem.Reason, problem.Message)
	}
	return verdict, known
}

// underEachLimit has an amount for each limit, zero if need be.
func underEachLimit(amounts, hard corev1.ResourceList) corev1.ResourceList {
	result := make(corev1.ResourceList, len(hard))
	for name := range hard {
		result[name] = amounts[name]
	}
	return result
}
