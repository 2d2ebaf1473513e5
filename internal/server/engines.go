package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/binding"
	"copse.dev/copse/internal/engine/membership"
	"copse.dev/copse/internal/engine/propagation"
	"copse.dev/copse/internal/engine/quota"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/readiness"
	"copse.dev/copse/internal/server/etcd"
	"copse.dev/copse/internal/server/webhook"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/generated/clientset/versioned"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
	informers "copse.dev/copse/pkg/generated/informers/externalversions"
)

// engines holds everything that runs behind the API. events.go routes the events between its parts.
type engines struct {
	host      *host
	store     *etcd.Store
	informers informers.SharedInformerFactory
	kinds     storedKinds
	views     view.Stores
	inputs    inputs
	isLeader  atomic.Bool
	// remoteInventory watches the API server in --inventory-kubeconfig. It is nil without that flag.
	remoteInventory *watches.Manager

	webhooks    *webhook.Registrar
	propagation *propagation.Engine
	quota       *quota.Engine
	membership  *membership.Engine
	readiness   *readiness.Engine
	binding     *binding.Engine
	// These queues copy the conditions of views to the stored kinds.
	quotaStatus, checkStatus, policyStatus, clusterPolicyStatus *work.Queue[objects.Key]

	configuring sync.Mutex // is held while the forest is given the HierarchyConfig
}

// storedKinds has an informer for each kind in Copse's store.
type storedKinds struct {
	configs         watches.Stored[*v1alpha1.HierarchyConfig]
	subnamespaces   watches.Stored[*v1alpha1.Subnamespace]
	quotas          watches.Stored[*v1alpha1.TreeQuota]
	checks          watches.Stored[*v1alpha1.ReadinessCheck]
	policies        watches.Stored[*v1alpha1.BindingPolicy]
	clusterPolicies watches.Stored[*v1alpha1.ClusterBindingPolicy]
}

// build makes the engines. loopback reaches this server itself, not through the
// aggregation layer, so Copse starts while its APIService is unavailable.
func (e *engines) build(o *Options, h *host, loopback *rest.Config, store *etcd.Store) error {
	own, ownErr := versioned.NewForConfig(loopback)
	confirmed, err := versioned.NewForConfig(confirmingConfig(loopback, store.Guard))
	if err := errors.Join(ownErr, err); err != nil {
		return fmt.Errorf("making the loopback client: %w", err)
	}
	e.host, e.store, e.informers, e.views = h, store, informers.NewSharedInformerFactory(confirmed, 0), view.NewStores(time.Now())
	e.watchStoredKinds()
	client, kinds := own.TenancyV1alpha1(), e.kinds

	e.quotaStatus = view.MirrorStatus("treequotas", e.views.Quota, kinds.quotas, h.forest.PathOf, client.TreeQuotas, nil)
	e.checkStatus = view.MirrorStatus("readinesschecks", e.views.Readiness, kinds.checks, h.forest.PathOf, client.ReadinessChecks, nil)
	e.policyStatus = view.MirrorStatus("bindingpolicies", e.views.Binding, kinds.policies, h.forest.PathOf, client.BindingPolicies,
		func(r *v1alpha1.BindingResolution, p *v1alpha1.BindingPolicy) {
			binding.NoteSources(r.Status, &p.Status)
		})
	e.clusterPolicyStatus = view.MirrorStatus("clusterbindingpolicies", e.views.ClusterBinding, kinds.clusterPolicies, h.forest.PathOf,
		func(string) tenancyclient.ClusterBindingPolicyInterface { return client.ClusterBindingPolicies() },
		func(r *v1alpha1.ClusterBindingResolution, p *v1alpha1.ClusterBindingPolicy) {
			binding.NoteSources(r.Status, &p.Status)
		})

	e.webhooks = webhook.NewRegistrar(webhook.RegistrarConfig{
		Host: h.typed, Watches: h.watches, Forest: h.forest, Configs: kinds.configs, Namespace: o.namespace, User: h.user, VerdictChanged: e.interceptionChanged,
		ConfirmQuotas: func(ctx context.Context) error { return e.quota.ConfirmQuotas(ctx) }, ListsVerdictChanged: e.listsVerdictChanged,
	})
	e.propagation = propagation.New(propagation.Config{
		Forest: h.forest, Watches: h.watches, Configs: kinds.configs, Views: e.views.Hierarchy, Published: e.effectiveConfigPublished,
		ConfigClient: client.HierarchyConfigs(), Host: h.dynamic, Namespaces: h.typed.CoreV1().Namespaces(), Events: h.events, Allowance: o.copyAllowance.Value(),
		ListsVerdict: e.webhooks.ListsVerdict,
	})
	e.quota = quota.New(quota.Config{
		Forest: h.forest, Watches: counter.ClusterWatches{Manager: h.watches}, Quotas: kinds.quotas, Views: e.views.Quota, Published: e.usagePublished,
		Ledger: store.Ledger, Reader: reader{h.watches, h.dynamic, client}, Namespaces: h.typed.CoreV1().Namespaces(),
		Rights: h.rights, Interception: e.webhooks, ReservationLife: objects.LongestWrite,
	})
	e.membership = membership.New(membership.Config{
		Forest: h.forest, Watches: h.watches, Subnamespaces: kinds.subnamespaces, Effective: e.views.Hierarchy, Checks: e.views.Readiness,
		Host: h.typed, Own: client, Rights: h.rights, Intents: store.Intents, Copies: e.propagation, Budgets: e.quota, StoreLoss: store.Guard.Loss,
		RevisionSeen: e.webhooks.RevisionSeen, StoreAcceptedAt: store.Guard.AcceptedAt, ProbeRenewals: e.probeRenewals, OwnUser: h.user, Teardown: h.teardown,
	})
	computing, treeBytes := &work.Shares{}, o.selectionMemory.Value()
	e.readiness = readiness.New(readiness.Config{
		Forest: h.forest, Watches: h.watches, Checks: kinds.checks, Client: client, Views: e.views.Readiness, Published: e.reportPublished,
		Quotas: e.quota, Computing: computing, TreeBytes: treeBytes,
	})
	e.binding = binding.New(binding.Config{
		Forest: h.forest, Watches: h.watches, Policies: kinds.policies, ClusterPolicies: kinds.clusterPolicies,
		Views: e.views.Binding, ClusterViews: e.views.ClusterBinding, Published: e.resolutionPublished,
		Host: h.metadata, LabelledTypes: store.SingletonTypes, Inventory: o.inventory, InventoryNamespace: o.inventoryNamespace, Excluded: o.excluded(),
		RemoteInventory: e.remoteInventory, Computing: computing, TreeBytes: treeBytes,
	})
	e.routeStoredKinds()
	return nil
}

// watchStoredKinds makes the informers, and lists what must be read before the engines start.
func (e *engines) watchStoredKinds() {
	isRead := map[string]func() bool{"store-identity": e.store.Guard.HasSynced, "namespaces": e.host.forest.Listed, "quota-ledger": e.store.Ledger.Loaded}
	watch := func(resource string) cache.SharedIndexInformer {
		generic, err := e.informers.ForResource(v1alpha1.SchemeGroupVersion.WithResource(resource))
		utilruntime.Must(err) // it fails only for a resource that is not generated
		reportWritesToGuard(e.store.Guard, generic.Informer())
		isRead[resource] = generic.Informer().HasSynced
		return generic.Informer()
	}
	e.kinds.configs.Informer = watch("hierarchyconfigs")
	e.kinds.subnamespaces.Informer = watch("subnamespaces")
	e.kinds.quotas.Informer = watch("treequotas")
	e.kinds.checks.Informer = watch("readinesschecks")
	e.kinds.policies.Informer = watch("bindingpolicies")
	e.kinds.clusterPolicies.Informer = watch("clusterbindingpolicies")
	e.inputs = newInputs(isRead)
}

// run runs the store and the engines until ctx ends, and returns once every worker has stopped. Start it once the server is listening.
func (e *engines) run(ctx context.Context, namespace, identity string) {
	defer e.host.forest.Follow(e.host.watches)()
	e.informers.Start(ctx.Done())
	work.Together(ctx, e.store.Run, func(ctx context.Context) {
		if e.inputs.await(ctx) != nil {
			return
		}
		e.configureForest(objects.Key{}) // the informer's handler may not have run yet
		work.Together(ctx, e.webhooks.Run, e.propagation.Run, e.membership.Run, e.quota.Run, e.readiness.Run, e.binding.Run,
			func(ctx context.Context) { e.campaign(ctx, namespace, identity) })
	})
}

// campaign runs the leader election, unless the store is lost: a leader would remove from the cluster what is missing from the store.
func (e *engines) campaign(ctx context.Context, namespace, identity string) {
	if e.store.Guard.Loss() != nil {
		return
	}
	ctx, stop := until(ctx, e.store.Guard.Changed())
	defer stop()
	campaign(ctx, e.host.typed.CoordinationV1(), namespace, identity, func(ctx context.Context) {
		e.isLeader.Store(true)
		defer e.isLeader.Store(false)
		work.Together(ctx, e.webhooks.Lead, e.propagation.Lead, e.membership.Lead, e.quota.Lead, e.readiness.Lead, e.binding.Lead,
			e.quotaStatus.Run, e.checkStatus.Run, e.policyStatus.Run, e.clusterPolicyStatus.Run)
	})
}

// until returns a context that also ends when a channel is closed.
func until(ctx context.Context, closed <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-closed:
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
