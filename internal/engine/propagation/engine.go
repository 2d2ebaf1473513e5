// Package propagation copies objects down the trees, and says what is in force in each namespace.
package propagation

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/lru"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
)

const (
	// countDelay spaces the writes of the counts in the HierarchyConfig's status.
	countDelay = 3 * time.Second
	// rememberedRecreations bounds Engine.recreated, which shows when recreating a copy has not helped.
	rememberedRecreations = 100_000
)

var configKey = objects.Key{Name: v1alpha1.HierarchyConfigName}

// Config is what the engine needs.
type Config struct {
	Forest       *forest.Forest
	Watches      *watches.Manager
	Configs      watches.Stored[*v1alpha1.HierarchyConfig]
	ConfigClient tenancyclient.HierarchyConfigInterface
	Host         dynamic.Interface
	Namespaces   coreclient.NamespaceInterface
	Events       record.EventRecorder
	Views        *view.Store[*v1alpha1.EffectiveHierarchyConfig]
	// Published is called after an EffectiveHierarchyConfig has been computed.
	Published func(objects.Key)
	// Allowance is how many bytes of copies a tenant may have written at once. Zero means DefaultAllowance.
	Allowance int64
	// ListsVerdict says whether the policies that enforce allow-lists are in place. Without it, views do not wait for them.
	ListsVerdict func() conditions.Verdict
}

// Engine computes views on every replica, and writes on the leader.
type Engine struct {
	Config
	publisher   *view.Publisher[*v1alpha1.EffectiveHierarchyConfig]
	configuring *work.Single
	// spreading enqueues the namespaces below one whose sources have changed.
	spreading            work.Queue[job]
	viewing, withdrawing gathering
	scheduler            *scheduler
	pacer                *pacer
	granting             *work.Single
	writingLarge         work.Locks[tree.Tenant]
	isLeading            atomic.Bool
	reporting            *work.Single
	counts               counts
	contents             *contents
	// recreated maps the UID of each copy that replaced one that could not be updated to the Digest of the step that made it.
	recreated   *lru.Cache
	withdrawals withdrawals
	cutOff      cutOff
	lag         lag
	// accounts is nil until some pull secret calls for that watch. Only followingAccounts writes it.
	accounts          atomic.Pointer[watchedAccounts]
	followingAccounts *work.Single
	// rules has what the config says of each watched type, with no objects, for the watches to read without a lock.
	rules atomic.Pointer[map[schema.GroupResource]copies.PathObjects]
	// watch feeds a cache until stop is called.
	watch func(schema.GroupResource, watches.Sink[*copies.Object]) (stop func())
	// watchAccounts does the same for the ServiceAccounts named default.
	watchAccounts func(watches.Sink[*copies.Account]) (stop func())

	mu         sync.RWMutex // guards the rest
	applied    *v1alpha1.HierarchyConfig
	excluded   selector.Labels
	strip      copies.Stripping
	types      map[schema.GroupResource]watchedType
	failures   map[string]string                   // by namespace: why its last write failed
	reported   map[string]sets.Set[copies.Warning] // by namespace: what has been said in Events
	eventsLeft copies.Allowance
}

type watchedType struct {
	policy v1alpha1.PropagatedResource
	cache  *watches.Cache[copies.Object]
	stop   func()
}

// New returns an engine.
func New(config Config) *Engine {
	e := &Engine{
		Config: config, contents: newContents(), recreated: lru.New(rememberedRecreations),
		viewing:     gathering{allowance: copies.Allowance{Amount: viewUnits, Refill: gatherRefill}},
		withdrawing: gathering{allowance: copies.Allowance{Amount: withdrawnFrom, Refill: gatherRefill}},
		eventsLeft:  copies.Allowance{Amount: eventsAtOnce, Refill: eventsRefill},
		types:       map[schema.GroupResource]watchedType{}, failures: map[string]string{}, reported: map[string]sets.Set[copies.Warning]{},
	}
	e.watch = func(resource schema.GroupResource, sink watches.Sink[*copies.Object]) func() {
		return watches.Subscribe(e.Watches, watches.Target{GroupResource: resource}, watches.FromObject(copies.ObjectOf), sink)
	}
	e.watchAccounts = func(sink watches.Sink[*copies.Account]) func() {
		target := watches.Target{GroupResource: copies.ServiceAccounts, Name: copies.DefaultAccount}
		return watches.Subscribe(e.Watches, target, watches.FromObject(copies.AccountOf), sink)
	}
	e.followingAccounts = work.NewSingle("default_accounts", 0, e.followAccounts)
	e.publisher = view.NewPublisher("effectivehierarchyconfigs", e.Views, func() []objects.Key { return viewKeys(e.Forest.Names()) }, e.Forest.PathOf, e.effective, e.Published)
	e.configuring = work.NewSingle("propagated_types", 0, func(context.Context) error { e.configure(); return nil })
	e.spreading = work.Queue[job]{Name: "sources", Workers: 2, Job: e.spread, Path: func(from job) []string { return e.Forest.Path(from.namespace) }}
	e.spreading.Keys = func() []job {
		e.enqueueAll() // for the changes that came before this queue ran
		return nil
	}
	e.scheduler = newScheduler(e.Forest, e.reconcile)
	e.pacer = newPacer(cmp.Or(config.Allowance, DefaultAllowance), e.scheduler.hasActiveNeighbour)
	e.granting = work.NewSingle("copies_paced", grantDelay, e.grant)
	e.reporting = work.NewSingle("hierarchyconfigs_status", countDelay, e.report)
	return e
}

// ConfigChanged handles the write or deletion of the HierarchyConfig.
func (e *Engine) ConfigChanged(objects.Key) { e.configuring.Trigger() }

// Run computes views until ctx ends. Start it once namespaces and the config have been read.
func (e *Engine) Run(ctx context.Context) {
	e.configure()
	work.Together(ctx, e.configuring.Run, e.followingAccounts.Run, e.spreading.Run, e.publisher.Run)
}

// Lead writes copies, labels and the config's status until ctx ends.
func (e *Engine) Lead(ctx context.Context) {
	work.Together(ctx, e.write, e.reporting.Run)
	e.counts.forget()
}

// write writes copies and labels until ctx ends.
func (e *Engine) write(ctx context.Context) {
	e.isLeading.Store(true)
	e.lag.measure(true)
	work.Together(ctx, e.scheduler.run, e.granting.Run)
	e.lag.measure(false)
	e.isLeading.Store(false)
	e.mu.Lock()
	failed := slices.Collect(maps.Keys(e.failures))
	clear(e.failures)
	e.mu.Unlock()
	e.enqueue(0, slices.Concat(failed, e.pacer.dropWaiters())...)
}

// grant enqueues the waiting namespaces whose turn has come for an allowance of bytes.
func (e *Engine) grant(context.Context) error {
	granted, anyLeft := e.pacer.grant()
	e.scheduler.add(everything, 0, granted...)
	if anyLeft {
		e.granting.Trigger()
	}
	return nil
}

func viewKeys(namespaces []string) []objects.Key {
	keys := make([]objects.Key, len(namespaces))
	for i, name := range namespaces {
		keys[i] = objects.Key{Namespace: name, Name: name}
	}
	return keys
}

// policiesOf returns the config's entries by type. Roles and RoleBindings are added, with the mode Propagate, unless it lists them.
func policiesOf(config *v1alpha1.HierarchyConfig) map[schema.GroupResource]v1alpha1.PropagatedResource {
	always := v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate}
	policies := map[schema.GroupResource]v1alpha1.PropagatedResource{copies.Roles: always, copies.RoleBindings: always}
	for _, entry := range config.Spec.Resources {
		policies[schema.GroupResource{Group: entry.Group, Resource: entry.Resource}] = entry
	}
	return policies
}

// whyRefused says why an entry's type is never copied, or returns "". Validation refuses such entries, but a stored config may predate that.
func whyRefused(resource schema.GroupResource, policy v1alpha1.PropagatedResource) string {
	if !copies.IsCopiedAnywhere(policy) {
		return ""
	}
	return validation.WhyNeverCopied(resource)
}

// configure starts and stops watches to match the config.
func (e *Engine) configure() {
	config, found := e.Configs.Get(configKey)
	if !found {
		config = &v1alpha1.HierarchyConfig{}
	}
	e.mu.Lock()
	isSame := e.applied != nil && e.applied.UID == config.UID && e.applied.Generation == config.Generation &&
		slices.Equal(upgradingTypes(e.applied), upgradingTypes(config))
	e.applied, e.strip = config, copies.NewStripping(config.Spec)
	var err error
	e.excluded, err = selector.ParseLabels(config.Spec.ExcludeObjects)
	utilruntime.HandleError(err) // nil: validation has parsed them
	policies := policiesOf(config)
	maps.DeleteFunc(policies, func(resource schema.GroupResource, policy v1alpha1.PropagatedResource) bool {
		return !copies.IsManagedAnywhere(policy) || whyRefused(resource, policy) != ""
	})
	rules := map[schema.GroupResource]copies.PathObjects{}
	for resource, policy := range policies {
		rules[resource] = copies.PathObjects{Resource: resource, Policy: policy, AncestorsOf: e.ancestorsOf, Excluded: e.excluded}
	}
	e.rules.Store(&rules)
	for resource, watched := range e.types {
		if _, wanted := policies[resource]; !wanted {
			watched.stop()
			delete(e.types, resource)
			e.typeChanged(resource)
		}
	}
	for resource, policy := range policies {
		watched, running := e.types[resource]
		if !running {
			changed := func(key objects.Key, before, after *copies.Object) {
				e.objectChanged(resource, watched.cache, key, copies.Change{Before: before, After: after})
			}
			watched.cache = watches.NewCache(changed, func() {
				e.enqueueAll()
				e.typeChanged(resource)
			})
			watched.stop = e.watch(resource, watched.cache)
		}
		watched.policy = policy
		e.types[resource] = watched
	}
	e.mu.Unlock()
	if !isSame {
		e.enqueueAll()
	}
}

func (e *Engine) ancestorsOf(namespace string) []string {
	return slices.Clone(e.Forest.Position(namespace).Ancestors)
}

// objectsIn returns the cached objects of the namespaces for each watched type, sorted by type, and the config in force.
// If any types are given, it leaves out the others.
func (e *Engine) objectsIn(namespaces []string, only ...schema.GroupResource) ([]copies.PathObjects, *v1alpha1.HierarchyConfig) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	var byType []copies.PathObjects
	upgrading := upgradingTypes(e.applied)
	for _, resource := range slices.SortedFunc(maps.Keys(e.types), objects.CompareResources) {
		if len(only) > 0 && !slices.Contains(only, resource) {
			continue
		}
		h := copies.PathObjects{Resource: resource, Policy: e.types[resource].policy, AncestorsOf: e.ancestorsOf, Excluded: e.excluded, Strip: e.strip}
		h.IsUpgrading = slices.Contains(upgrading, resource.String())
		h.Levels, h.State = e.types[resource].cache.In(namespaces...)
		if h.IsCurrent() && !h.State.Type.Namespaced {
			h.State.Problem = objects.NotNamespaced(resource)
		}
		byType = append(byType, h)
	}
	return byType, e.applied
}
