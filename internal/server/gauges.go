package server

import (
	"cmp"
	"crypto/tls"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"copse.dev/copse/internal/cluster/metrics"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/server/webhook"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func single(name, help string, read func() float64) metrics.Gauge {
	return metrics.Gauge{Name: name, Help: help, Read: func(emit metrics.Emit) { emit(read()) }}
}

func boolGauge(name, help string, holds func() bool) metrics.Gauge {
	return single(name, help, func() float64 {
		if holds() {
			return 1
		}
		return 0
	})
}

func (e *engines) gauges(certificate dynamiccertificates.CertKeyContentProvider) []metrics.Gauge {
	return []metrics.Gauge{
		e.quotaGauge("copse_quota_hard", "A TreeQuota's limits.", func(s v1alpha1.QuotaUsageStatus) corev1.ResourceList { return s.Hard }),
		e.quotaGauge("copse_quota_used", "A TreeQuota's usage by the objects that exist.", func(s v1alpha1.QuotaUsageStatus) corev1.ResourceList { return s.Used }),
		e.quotaGauge("copse_quota_reserved", "The amount of a TreeQuota that is reserved for writes in flight.", func(s v1alpha1.QuotaUsageStatus) corev1.ResourceList { return s.Reserved }),
		{
			Name: "copse_quota_used_by_namespace", Help: "Each namespace's usage of a TreeQuota.", Labels: []string{"namespace", "quota", "resource", "user_namespace"},
			Read: func(emit metrics.Emit) {
				for _, usage := range e.views.Quota.All() {
					for _, part := range usage.Status.Namespaces {
						emitAmounts(emit, usage, part.Used, part.Name)
					}
				}
			},
		},
		{Name: "copse_quota_not_enforced", Help: "1 for each Strict TreeQuota that is not Ready, and so may not be enforced.", Labels: []string{"namespace", "quota", "reason"}, Read: e.emitUnenforced},
		single("copse_tree_roots", "The number of trees.", func() float64 { return float64(len(e.host.forest.Roots())) }),
		{Name: "copse_tree_namespaces", Help: "Namespaces in trees, by the state of their path to the root.", Labels: []string{"state"}, Read: e.emitNamespaces},
		{Name: "copse_views", Help: "Views, by the condition that is true.", Labels: []string{"kind", "condition"}, Read: func(emit metrics.Emit) {
			emitViews(emit, "EffectiveHierarchyConfig", e.views.Hierarchy)
			emitViews(emit, "QuotaUsage", e.views.Quota)
			emitViews(emit, "ReadinessStatus", e.views.Readiness)
			emitViews(emit, "BindingResolution", e.views.Binding)
			emitViews(emit, "ClusterBindingResolution", e.views.ClusterBinding)
		}},
		{Name: "copse_watches", Help: "Watches on the cluster, by state.", Labels: []string{"state"}, Read: func(emit metrics.Emit) {
			emitCounts(emit, slices.Collect(maps.Values(e.host.watches.States())),
				watches.StateCurrent, watches.StateLoading, objects.ReasonTypeNotFound, objects.ReasonForbidden, objects.ReasonUnavailable)
		}},
		{Name: "copse_watch_down", Help: "The types that cannot be watched.", Labels: []string{"resource", "reason"}, Read: e.emitWatchesDown},
		single("copse_propagation_paced_namespaces", "Namespaces with copies that wait for their tenant's allowance of bytes, on the leader.", func() float64 { return float64(e.propagation.PacedNamespaces()) }),
		single("copse_propagation_oldest_pending_seconds", "How long a namespace has waited for its copies, on the leader.", func() float64 { return e.propagation.OldestPending().Seconds() }),
		single("copse_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", func() float64 {
			pair, err := tls.X509KeyPair(certificate.CurrentCertKeyContent())
			if err != nil {
				return 0
			}
			return float64(pair.Leaf.NotAfter.Unix())
		}),
		boolGauge("copse_store_lost", "Whether Copse's etcd has lost data, and waits for an admin to recover it.", e.store.Guard.IsLost),
		boolGauge("copse_etcd_reachable", "Whether Copse's etcd answered the latest check.", e.store.Guard.IsReachable),
		boolGauge("copse_etcd_writable", "Whether Copse's etcd accepted the latest test write.", func() bool { return e.store.Space.Latest().WriteErr == nil }),
		boolGauge("copse_etcd_full", "Whether Copse's etcd has raised its NOSPACE alarm.", func() bool { return e.store.Space.Latest().IsFull }),
		{Name: "copse_etcd_bytes", Help: "The data size, file size and size limit of the fullest member of Copse's etcd.", Labels: []string{"state"}, Read: e.emitEtcdSize},
		boolGauge("copse_counts_following", "Whether this replica can keep quota usage up to date.", func() bool { return e.countsProblem() == nil }),
		single("copse_host_restore_timestamp_seconds", "When Copse last recounted the quotas because the cluster's etcd may have been restored, or 0.", func() float64 {
			return float64(max(e.store.History.RestoredAt().Unix(), 0))
		}),
		{
			Name: "copse_registration_contested", Help: "Whether something else keeps changing the webhook configuration or an admission policy of Copse's, on the leader.",
			Labels: []string{"kind", "name"}, Read: e.emitContests,
		},
		boolGauge("copse_leader", "Whether this replica is the leader.", e.isLeader.Load),
	}
}

func (e *engines) quotaGauge(name, help string, amounts func(v1alpha1.QuotaUsageStatus) corev1.ResourceList) metrics.Gauge {
	return metrics.Gauge{Name: name, Help: help, Labels: []string{"namespace", "quota", "resource"}, Read: func(emit metrics.Emit) {
		for _, usage := range e.views.Quota.All() {
			emitAmounts(emit, usage, amounts(usage.Status))
		}
	}}
}

func (e *engines) emitUnenforced(emit metrics.Emit) {
	for _, key := range e.kinds.quotas.Keys() {
		quota, exists := e.kinds.quotas.Get(key)
		if !exists || quota.Spec.Enforcement != v1alpha1.EnforcementStrict {
			continue
		}
		usage, isShown := e.views.Quota.Get(key)
		if !isShown || usage.Generation != quota.Generation {
			emit(1, key.Namespace, key.Name, "Counting")
		} else if verdict := conditions.VerdictOf(usage.Status.Progress); verdict.Condition != v1alpha1.ConditionReady {
			emit(1, key.Namespace, key.Name, verdict.Reason)
		}
	}
}

func emitAmounts(emit metrics.Emit, usage *v1alpha1.QuotaUsage, amounts corev1.ResourceList, more ...string) {
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		amount := amounts[name]
		emit(amount.AsFloat64Slow(), append([]string{usage.Namespace, usage.Name, string(name)}, more...)...)
	}
}

// emitCounts emits how often each value occurs in found. It emits zeros too, so that alerts end.
func emitCounts(emit metrics.Emit, found []string, values ...string) {
	counts := map[string]float64{}
	for _, value := range found {
		counts[value]++
	}
	for _, value := range values {
		emit(counts[value], value)
	}
}

func (e *engines) emitNamespaces(emit metrics.Emit) {
	sound := &tree.Fault{Reason: "Sound"}
	var states []string
	for _, name := range e.host.forest.TreeNames() {
		states = append(states, cmp.Or(e.host.forest.Position(name).Fault, sound).Reason)
	}
	emitCounts(emit, states, sound.Reason, tree.ReasonParentMissing, tree.ReasonInCycle, tree.ReasonAncestorTerminating, tree.ReasonTooDeep)
}

func emitViews[T conditions.Object](emit metrics.Emit, kind string, store *view.Store[T]) {
	var entries []string
	for _, one := range store.All() {
		entries = append(entries, conditions.VerdictOf(*one.GetProgress()).Condition)
	}
	emitCounts(func(count float64, condition ...string) { emit(count, kind, condition[0]) },
		entries, v1alpha1.ConditionReady, v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled)
}

func (e *engines) emitWatchesDown(emit metrics.Emit) {
	reasons := map[string]string{} // one type may have several watches
	states := e.host.watches.States()
	if e.remoteInventory != nil {
		maps.Copy(states, e.remoteInventory.States())
	}
	for target, state := range states {
		if state != watches.StateCurrent && state != watches.StateLoading {
			reasons[target.String()] = state
		}
	}
	for resource, reason := range reasons {
		emit(1, resource, reason)
	}
}

func (e *engines) emitContests(emit metrics.Emit) {
	for _, object := range webhook.Registrations {
		var value float64
		if e.webhooks.IsContested(object) {
			value = 1
		}
		emit(value, object.Kind, object.Name)
	}
}

func (e *engines) emitEtcdSize(emit metrics.Emit) {
	if members := e.store.Space.Latest().Members; len(members) > 0 {
		emit(float64(members[0].InUse), "InUse")
		emit(float64(members[0].Allocated), "Allocated")
		emit(float64(members[0].Limit), "Limit")
	}
}
