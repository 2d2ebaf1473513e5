package server

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// This file has every event that passes from one part of the server to another. They flow one way, from the sources to the statuses:
//
//	stored kinds, forest, ledger ─▶ every engine that they concern ─▶ status of the stored kinds
//	propagation's views ─▶ membership
//	quota's demand and counters ─▶ webhooks ─▶ quota's views
//	the policies for allow-lists ─▶ propagation's views
//
// A handler notes what is out of date and enqueues it, and makes no request. What a worker writes comes back through a watch.

func (e *engines) routeStoredKinds() {
	e.kinds.configs.SendTo(e.configureForest, e.webhooks.ConfigChanged, e.propagation.ConfigChanged)
	e.kinds.subnamespaces.SendTo(e.membership.SubnamespaceChanged)
	e.kinds.quotas.SendTo(e.quota.QuotaChanged)
	e.kinds.checks.SendTo(e.readiness.CheckChanged)
	e.kinds.policies.SendTo(e.binding.PolicyChanged)
	e.kinds.clusterPolicies.SendTo(e.binding.PolicyChanged)
}

func (e *engines) configureForest(objects.Key) {
	e.configuring.Lock()
	defer e.configuring.Unlock()
	config, _ := e.kinds.configs.Get(objects.Key{Name: v1alpha1.HierarchyConfigName})
	e.host.forest.Configure(cmp.Or(config, &v1alpha1.HierarchyConfig{}).Spec)
}

func (e *engines) forestChanged(change forest.Change) {
	e.propagation.ForestChanged(change)
	e.quota.ForestChanged(change)
	e.membership.ForestChanged(change)
	e.readiness.ForestChanged(change)
	e.binding.ForestChanged(change)
}

func (e *engines) recordChanged(quota ledger.Quota)         { e.quota.RecordChanged(quota) }
func (e *engines) effectiveConfigPublished(key objects.Key) { e.membership.EffectiveConfigChanged(key) }
func (e *engines) usagePublished(key objects.Key)           { e.quotaStatus.Add(key) }
func (e *engines) reportPublished(key objects.Key)          { e.checkStatus.Add(key) }

func (e *engines) listsVerdictChanged() { e.propagation.ListsVerdictChanged() }

func (e *engines) interceptionChanged(resources sets.Set[schema.GroupResource]) {
	e.quota.InterceptionChanged(resources)
}

func (e *engines) resolutionPublished(key objects.Key) {
	if key.Namespace == "" {
		e.clusterPolicyStatus.Add(key)
	} else {
		e.policyStatus.Add(key)
	}
}
