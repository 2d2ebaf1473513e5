package quota

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// restPerRow, times the number of namespaces, is the pause between versions of a QuotaUsage, each of which is built and encoded whole.
const restPerRow = 100 * time.Microsecond

// reporter computes the views of the quotas.
type reporter struct {
	*Config
	counters *counter.Set
	// interception says whether a quota's writes reach Copse.
	interception func(*v1alpha1.TreeQuota) (verdict conditions.Verdict, known bool)
	publisher    *view.Publisher[*v1alpha1.QuotaUsage]
	// notBefore has, by quota, the time before which its view is not computed again.
	notBefore *utilcache.Expiring
}

func newReporter(config *Config, counters *counter.Set, interception func(*v1alpha1.TreeQuota) (conditions.Verdict, bool)) *reporter {
	r := &reporter{Config: config, counters: counters, interception: interception, notBefore: utilcache.NewExpiring()}
	r.publisher = view.NewPublisher("quotausages", r.Views, r.Quotas.Keys, r.Forest.PathOf, r.usage, r.Published)
	return r
}

// reportAfter enqueues a quota's view after a delay, or at its time in notBefore if that is later.
func (r *reporter) reportAfter(key objects.Key, delay time.Duration) {
	if until, found := r.notBefore.Get(key); found {
		delay = max(delay, time.Until(until.(time.Time)))
	}
	r.publisher.EnqueueAfter(key, delay)
}

// usage computes a QuotaUsage. The totals are the ledger's, so they are what admission sees.
func (r *reporter) usage(key objects.Key) (*v1alpha1.QuotaUsage, metav1.Object, error) {
	quota, found := r.Quotas.Get(key)
	if !found {
		return nil, nil, view.ErrGone
	}
	spec := specOf(quota)
	// A quota that binds nothing shows no usage: its target may belong to another tenant.
	record, byNamespace := ledger.New(spec), map[string]corev1.ResourceList{}
	verdict, isInert := r.inertVerdict(spec)
	if !isInert {
		var known bool
		record = recordOf(r.Ledger.RecordsNamed(spec.String()), quota)
		verdict, known = r.verdict(quota, record)
		if !known && len(spec.Measures) > 0 {
			r.publisher.EnqueueAfter(key, counter.QuietMeasuring)
		}
		if !known {
			return nil, nil, view.ErrNotYet
		}
		if verdict.Reason == reasonSettingAside {
			r.publisher.EnqueueAfter(key, settleDelay)
		}
		var unmeasured int
		byNamespace, unmeasured = r.counters.Usage(spec)
		if unmeasured > 0 {
			verdict.Message += fmt.Sprintf("; number of existing objects that count as zero because a measure fails on them: %d", unmeasured)
		}
	}
	status := v1alpha1.QuotaUsageStatus{
		Progress:         verdict.At(quota.Generation),
		Hard:             spec.Hard,
		Used:             underEachLimit(record.Used(), spec.Hard),
		Reserved:         underEachLimit(record.Reserved(), spec.Hard),
		Guaranteed:       spec.Guaranteed,
		UnusedGuarantees: record.Unused(),
		Namespaces:       []v1alpha1.NamespaceUsage{},
	}
	for _, name := range slices.Sorted(maps.Keys(byNamespace)) {
		status.Namespaces = append(status.Namespaces, v1alpha1.NamespaceUsage{Name: name, Used: byNamespace[name]})
	}
	rest := time.Duration(len(byNamespace)) * restPerRow
	r.notBefore.Set(key, time.Now().Add(rest), rest)
	return &v1alpha1.QuotaUsage{Status: status}, quota, nil
}

func (r *reporter) inertVerdict(quota ledger.Quota) (verdict conditions.Verdict, isInert bool) {
	if !r.Forest.Position(quota.Namespace).InTree {
		return conditions.Stalled("NotInTree", fmt.Sprintf("namespace %s is in no tree, so nothing is enforced; give it the label %s",
			quota.Namespace, v1alpha1.ParentLabel)), true
	}
	message := fmt.Sprintf("there is no namespace %s below %s, so nothing is enforced; create it, or move it back", quota.Target, quota.Namespace)
	if len(quota.Guaranteed) > 0 {
		message += ". Its guarantee stays set aside until you delete this quota"
	}
	return conditions.Stalled("TargetNotBelow", message), !quota.Binds(r.Forest.Position(quota.Top()).Path())
}

// verdict computes a quota's conditions; known is false until it is counted. A type that cannot be watched shows only once the rest is in force.
func (r *reporter) verdict(stored *v1alpha1.TreeQuota, record *ledger.Record) (verdict conditions.Verdict, known bool) {
	quota := specOf(stored)
	if record == nil || record.Quota.Generation != quota.Generation {
		return verdict, false
	}
	if down := r.Forest.Problem(); down != nil {
		return conditions.Stalled(down.Reason, down.Message), true
	}
	var problem *objects.WatchProblem
	types, _ := accounting.Types(quota.TreeQuotaSpec)
	for _, resource := range types {
		state, account := r.counters.State(resource, quota), record.Accounts[resource.String()]
		// A cluster without resource claims has none that could take an extended resource.
		if counter.IsAbsent(state) && !accounting.NamesType(&quota.TreeQuotaSpec, resource) {
			continue
		}
		if state.Problem != nil && state.Problem.Reason == counter.ReasonMeasuring {
			return conditions.Reconciling(state.Problem.Reason, state.Problem.Message), true
		}
		if state.Problem != nil {
			problem = state.Problem
		} else if !state.Listed || account == nil || account.Generation != quota.Generation {
			return verdict, false
		}
	}
	if fault := r.Forest.Position(quota.Top()).Fault; fault != nil {
		return conditions.Stalled(fault.Reason, fault.Message), true
	}
	verdict, known = r.interception(stored)
	if verdict.Condition == v1alpha1.ConditionReady && problem != nil {
		verdict = conditions.Stalled(problem.Reason, problem.Message)
	}
	if other, isKept := r.guaranteeVerdict(quota); verdict.Condition == v1alpha1.ConditionReady && !isKept {
		verdict = other
	}
	return verdict, known
}

// underEachLimit returns an amount for each name in hard, which is zero if amounts has none.
func underEachLimit(amounts, hard corev1.ResourceList) corev1.ResourceList {
	result := make(corev1.ResourceList, len(hard))
	for name := range hard {
		result[name] = amounts[name]
	}
	return result
}
