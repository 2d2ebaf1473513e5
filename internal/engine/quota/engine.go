// Package quota holds each subtree to its TreeQuotas. Admission reserves room in the
// ledger; a watch on each limited type turns reservations into counted usage.
package quota

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// settleDelay gathers changes of the tree, and spaces the tries after a conflict.
	settleDelay = 50 * time.Millisecond
	// etcdTimeout bounds one round trip, so that a batch is not stuck behind a lost one.
	etcdTimeout = 3 * time.Second
)

// Ledger stores the records. *ledger.Etcd explains the methods.
type Ledger interface {
	RecordsOn(paths ...[]string) *ledger.Snapshot
	RecordsNamed(name string) *ledger.Snapshot
	Quotas() []ledger.Quota
	Loaded() bool
	OnChange(func(ledger.Quota))
	Commit(context.Context, *ledger.Snapshot, []*ledger.Record) error
	Create(context.Context, *ledger.Record) error
	Delete(context.Context, types.UID) error
}

// Reader makes consistent reads, for the few decisions that a watch cannot prove.
type Reader interface {
	Object(ctx context.Context, resource schema.GroupVersionResource, key objects.Key) (*unstructured.Unstructured, error)
	TreeQuota(ctx context.Context, key objects.Key) (metav1.Object, error)
}

// Rights asks the cluster what a user may do.
type Rights interface {
	Allows(context.Context, user.Info, access.Right) (bool, error)
}

// Config is what the engine needs.
type Config struct {
	Forest       *forest.Forest
	Watches      *watches.Manager
	Quotas       watches.Stored[*v1alpha1.TreeQuota]
	Views        *view.Store[*v1alpha1.QuotaUsage]
	Ledger       Ledger
	Reader       Reader
	Rights       Rights
	Interception Interception
	// ReservationLife is how long an admitted write may take to land.
	ReservationLife time.Duration
}

// Engine runs on every replica.
type Engine struct {
	Config
	publisher *view.Publisher[*v1alpha1.QuotaUsage]
	settling  work.Queue[objects.Key]
	demand    *work.Single
	ages      ages
	pace      pace
	// withdrawn has the IDs of the attempts that this replica may have written, and then did not admit.
	withdrawn *utilcache.Expiring
	// trees keeps this replica's own writes to one tree from conflicting with each other.
	trees turns
	// etcdIsDown is set while this replica's latest commit has had no answer from etcd.
	etcdIsDown atomic.Bool

	mu sync.Mutex // guards the rest
	// successors have other expressions, and take over once they have listed.
	counters, successors map[schema.GroupResource]*counter
	waiting              map[lane][]*waiter // a key is present while that lane's batches run
	// classes is nil while no quota limits an extended resource.
	classes *deviceClasses
}

// New returns an engine. Call it before the informers start.
func New(config Config) *Engine {
	e := &Engine{
		Config: config, pace: newPace(), trees: newTurns(), waiting: map[lane][]*waiter{},
		counters: map[schema.GroupResource]*counter{}, successors: map[schema.GroupResource]*counter{},
	}
	e.withdrawn = utilcache.NewExpiring()
	e.publisher = view.NewPublisher(e.Views, e.Quotas.Keys, e.usage)
	e.settling = work.Queue[objects.Key]{Name: "settle quota", Workers: 8, Keys: e.keys, Job: e.settle}
	e.demand = work.NewSingle("follow quotas", 0, e.followDemand)

	e.Quotas.OnChange(func(key objects.Key) {
		e.demand.Trigger()
		e.settling.AddAfter(key, 0)
		e.publisher.Enqueue(key)
	})
	e.Ledger.OnChange(e.recordChanged)
	e.Interception.OnChange(func() { e.publisher.Enqueue(e.Quotas.Keys()...) })
	e.Forest.OnChange(func(change forest.Change) {
		if e.Forest.Problem() != nil {
			e.publisher.Enqueue(e.Quotas.Keys()...)
		}
		if change.Moved || e.isArriving(change.Below) {
			e.demand.Trigger()
		}
		if change.Moved {
			e.touch(e.Quotas.KeysIn(change.Above...)...)
			e.touch(e.Quotas.KeysIn(change.Below...)...)
		}
	})
	return e
}

// Run works until ctx ends. Start it once namespaces, quotas and the ledger have been read.
func (e *Engine) Run(ctx context.Context) {
	work.Together(ctx, e.demand.Run, e.settling.Run, e.publisher.Run)
}

func keyOf(quota ledger.Quota) objects.Key {
	return objects.Key{Namespace: quota.Namespace, Name: quota.Name}
}

func specOf(quota *v1alpha1.TreeQuota) ledger.Quota {
	return ledger.Quota{Namespace: quota.Namespace, Name: quota.Name, UID: quota.UID, Generation: quota.Generation, TreeQuotaSpec: quota.Spec}
}

// keys includes the records whose quota is gone.
func (e *Engine) keys() []objects.Key {
	keys := e.Quotas.Keys()
	for _, quota := range e.Ledger.Quotas() {
		keys = append(keys, keyOf(quota))
	}
	return keys
}

// tallyOf gives one that is still loading for a type that this replica has yet to watch.
func (e *Engine) tallyOf(resource schema.GroupResource) tally {
	switch resource {
	case accounting.Namespaces:
		return descendants{e.Forest}
	case accounting.ResourceClaims:
		return e.devices()
	}
	return e.counterOf(resource)
}

func (e *Engine) counterOf(resource schema.GroupResource) *counter {
	e.mu.Lock()
	defer e.mu.Unlock()
	if running := e.counters[resource]; running != nil {
		return running
	}
	return newCounter(e.Forest, resource, nil, nil)
}

// followDemand watches and intercepts a type only while some quota needs it.
func (e *Engine) followDemand(context.Context) error {
	needs, uids, wanted := sets.New[Need](), sets.New[types.UID](), map[schema.GroupResource]sets.Set[string]{}
	limitsExtended := false
	for _, key := range e.Quotas.Keys() {
		if quota, found := e.Quotas.Get(key); found {
			limitsExtended = limitsExtended || accounting.LimitsExtended(&quota.Spec)
			needs.Insert(e.needsOf(specOf(quota))...)
			uids.Insert(quota.UID)
			_, expressions := accounting.Types(quota.Spec)
			for resource, some := range expressions {
				wanted[resource] = wanted[resource].Union(sets.New(some...))
			}
		}
	}
	delete(wanted, accounting.Namespaces)
	e.Interception.Cover(needs)

	for _, running := range e.count(wanted) {
		running.keepOnly(uids)
	}
	e.followClasses(limitsExtended)
	return nil
}

// count brings the counters in line with the expressions that each type needs, and returns them.
func (e *Engine) count(wanted map[schema.GroupResource]sets.Set[string]) map[schema.GroupResource]*counter {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, counters := range []map[schema.GroupResource]*counter{e.counters, e.successors} {
		for resource, running := range counters {
			if _, isWanted := wanted[resource]; !isWanted {
				running.stop()
				delete(counters, resource)
			}
		}
	}
	for resource, expressions := range wanted {
		start := func() *counter {
			started := newCounter(e.Forest, resource, expressions, e.objectsChanged)
			// Tenants write the measures, and must not hold up the watch that copies depend on.
			target := watches.Target{GroupResource: resource, IsSlow: expressions.Len() > 0}
			started.stop = watches.Subscribe(e.Watches, target, started.projection(), started)
			return started
		}
		if next := e.successors[resource]; next != nil && !next.state(ledger.Quota{}).Loading() {
			e.counters[resource].stop()
			e.counters[resource] = next
			delete(e.successors, resource)
			e.touch(e.Quotas.Keys()...)
		}
		// Objects are not kept, so another set of expressions takes another list. The other quotas must not wait for it.
		if running := e.counters[resource]; running == nil {
			e.counters[resource] = start()
		} else if e.successors[resource] == nil && !expressions.Equal(running.expressions) {
			e.successors[resource] = start()
		}
	}
	return maps.Clone(e.counters)
}
