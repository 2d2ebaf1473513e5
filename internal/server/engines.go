package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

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
	"copse.dev/copse/internal/engine/readiness"
	"copse.dev/copse/internal/server/etcd"
	"copse.dev/copse/internal/server/webhook"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/generated/clientset/versioned"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
	informers "copse.dev/copse/pkg/generated/informers/externalversions"
)

// reservationLife is kube-apiserver's fixed deadline for a write, 34 s, and a margin.
const reservationLife = 60 * time.Second

type loop = func(context.Context)

// engines is everything that runs behind the API.
type engines struct {
	host      *host
	informers informers.SharedInformerFactory
	store     *etcd.Store
	views     view.Stores
	copies    *propagation.Engine
	isLeader  atomic.Bool
	quota     *quota.Engine
	members   *membership.Engine
	verdicts  *readiness.Engine
	// configure gives the forest the current HierarchyConfig.
	configure func()

	inputs     inputs
	everywhere []loop
	onLeader   []loop
}

// newEngines wires the engines. loopback reaches this server itself, not through the
// aggregation layer, so Copse starts while its APIService is unavailable.
func newEngines(o *Options, h *host, loopback *rest.Config, store *etcd.Store) (*engines, error) {
	records, guard := store.Ledger, store.Guard
	own, ownErr := versioned.NewForConfig(loopback)
	confirmed, err := versioned.NewForConfig(confirmingConfig(loopback, guard))
	if err := errors.Join(ownErr, err); err != nil {
		return nil, fmt.Errorf("making the loopback client: %w", err)
	}
	e := &engines{host: h, informers: informers.NewSharedInformerFactory(confirmed, 0), store: store, views: view.NewStores(time.Now())}
	kinds, client := e.informers.Tenancy().V1alpha1(), own.TenancyV1alpha1()
	configs := watches.Stored[*v1alpha1.HierarchyConfig]{Informer: kinds.HierarchyConfigs().Informer()}
	subnamespaces := watches.Stored[*v1alpha1.Subnamespace]{Informer: kinds.Subnamespaces().Informer()}
	quotas := watches.Stored[*v1alpha1.TreeQuota]{Informer: kinds.TreeQuotas().Informer()}
	checks := watches.Stored[*v1alpha1.ReadinessCheck]{Informer: kinds.ReadinessChecks().Informer()}
	policies := watches.Stored[*v1alpha1.BindingPolicy]{Informer: kinds.BindingPolicies().Informer()}
	clusterPolicies := watches.Stored[*v1alpha1.ClusterBindingPolicy]{Informer: kinds.ClusterBindingPolicies().Informer()}
	for _, informer := range []cache.SharedIndexInformer{configs.Informer, subnamespaces.Informer, quotas.Informer, checks.Informer, policies.Informer, clusterPolicies.Informer} {
		tellOfWrites(guard, informer)
	}
	e.inputs = newInputs(map[string]func() bool{
		"store-identity":         guard.HasSynced,
		"namespaces":             h.forest.Listed,
		"quota-ledger":           records.Loaded,
		"hierarchyconfigs":       configs.Informer.HasSynced,
		"subnamespaces":          subnamespaces.Informer.HasSynced,
		"treequotas":             quotas.Informer.HasSynced,
		"readinesschecks":        checks.Informer.HasSynced,
		"bindingpolicies":        policies.Informer.HasSynced,
		"clusterbindingpolicies": clusterPolicies.Informer.HasSynced,
	})

	var configuring sync.Mutex
	e.configure = func() {
		configuring.Lock()
		defer configuring.Unlock()
		config, _ := configs.Get(objects.Key{Name: v1alpha1.HierarchyConfigName})
		h.forest.Configure(cmp.Or(config, &v1alpha1.HierarchyConfig{}).Spec)
	}
	configs.OnChange(func(objects.Key) { e.configure() })

	registrar := webhook.NewRegistrar(h.typed, h.watches, h.forest, configs, o.namespace, h.user)
	e.copies = propagation.New(propagation.Config{
		Forest: h.forest, Watches: h.watches, Configs: configs, Views: e.views.Hierarchy,
		ConfigClient: client.HierarchyConfigs(), Host: h.dynamic, Namespaces: h.typed.CoreV1().Namespaces(), Events: h.events,
	})
	e.quota = quota.New(quota.Config{
		Forest: h.forest, Watches: h.watches, Quotas: quotas, Views: e.views.Quota,
		Ledger: records, Reader: reader{h.dynamic, client}, Rights: h.rights, Interception: registrar, ReservationLife: reservationLife,
	})
	e.members = membership.New(membership.Config{
		Forest: h.forest, Watches: h.watches, Subnamespaces: subnamespaces, Effective: e.views.Hierarchy, Checks: e.views.Readiness,
		Host: h.typed, Own: client, Rights: h.rights, Intents: store.Intents, Copies: e.copies, Budgets: e.quota,
		StoreLoss: guard.Loss,
	})
	e.verdicts = readiness.New(readiness.Config{Forest: h.forest, Watches: h.watches, Checks: checks, Client: client, Views: e.views.Readiness})
	resolutions := binding.New(binding.Config{
		Forest: h.forest, Watches: h.watches, Policies: policies, ClusterPolicies: clusterPolicies,
		Views: e.views.Binding, ClusterViews: e.views.ClusterBinding, Host: h.metadata, LabelledTypes: store.SingletonTypes,
		Inventory: o.inventory, InventoryNamespace: o.inventoryNamespace, Excluded: o.excluded(),
	})

	e.everywhere = []loop{registrar.Run, e.copies.Run, e.members.Run, e.quota.Run, e.verdicts.Run, resolutions.Run}
	e.onLeader = []loop{
		registrar.Lead, e.copies.Lead, e.members.Lead, e.verdicts.Lead, resolutions.Lead,
		view.MirrorStatus(e.views.Quota, quotas, client.TreeQuotas, nil),
		view.MirrorStatus(e.views.Readiness, checks, client.ReadinessChecks, nil),
		view.MirrorStatus(e.views.Binding, policies, client.BindingPolicies,
			func(r *v1alpha1.BindingResolution, p *v1alpha1.BindingPolicy) {
				binding.NoteSources(r.Status, &p.Status)
			}),
		view.MirrorStatus(e.views.ClusterBinding, clusterPolicies, func(string) tenancyclient.ClusterBindingPolicyInterface { return client.ClusterBindingPolicies() },
			func(r *v1alpha1.ClusterBindingResolution, p *v1alpha1.ClusterBindingPolicy) {
				binding.NoteSources(r.Status, &p.Status)
			}),
	}
	return e, nil
}

// run works until ctx ends. Start it once the server is listening.
func (e *engines) run(ctx context.Context, namespace, identity string) {
	e.host.forest.Follow(e.host.watches)
	e.informers.Start(ctx.Done())
	work.Together(ctx, e.store.Run, func(ctx context.Context) {
		if e.inputs.await(ctx) != nil {
			return
		}
		e.configure() // the informer's handler may not have run yet
		work.Together(ctx, append(e.everywhere, func(ctx context.Context) { e.campaign(ctx, namespace, identity) })...)
	})
}

// campaign stands aside while the store is lost: a leader would take what is missing from it out of the cluster.
func (e *engines) campaign(ctx context.Context, namespace, identity string) {
	if e.store.Guard.Loss() != nil {
		return
	}
	ctx, stop := until(ctx, e.store.Guard.Changed())
	defer stop()
	e.host.campaign(ctx, namespace, identity, func(ctx context.Context) {
		e.isLeader.Store(true)
		defer e.isLeader.Store(false)
		work.Together(ctx, e.onLeader...)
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
