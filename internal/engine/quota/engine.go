// Package quota holds each subtree to its TreeQuotas. Admission reserves room in the
// ledger; a watch on each limited type turns reservations into counted usage.
package quota

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// etcdTimeout bounds one round trip, so that a batch is not stuck behind a lost one.
const etcdTimeout = 3 * time.Second

// Ledger stores the quotas' records. Its methods are documented on *ledger.Etcd.
type Ledger interface {
	RecordsOn(paths ...[]string) *ledger.Snapshot
	RecordsNamed(name string) *ledger.Snapshot
	Quotas() []ledger.Quota
	Loaded() bool
	Commit(context.Context, *ledger.Snapshot, []*ledger.Record) error
	Create(context.Context, *ledger.Record) error
	Delete(context.Context, types.UID) error
}

// Reader makes consistent reads, for the few decisions that cannot rest on a watch.
type Reader interface {
	Resolve(context.Context, schema.GroupResource) (objects.Type, error)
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
	Watches      counter.Watches
	Quotas       watches.Stored[*v1alpha1.TreeQuota]
	Views        *view.Store[*v1alpha1.QuotaUsage]
	Ledger       Ledger
	Reader       Reader
	Rights       Rights
	Interception Interception
	// Published is called after a QuotaUsage has been computed.
	Published func(objects.Key)
	// ReservationLife is how long an admitted write may take to land.
	ReservationLife time.Duration
}

// Engine runs on every replica. It puts the parts together, and passes each event to those that it concerns.
type Engine struct {
	*Config
	*admitter
	*demand
	*moves
	*reporter
	settler *settler
	busy    busyTrees
}

// New returns an engine.
func New(config Config) *Engine {
	e := &Engine{Config: &config, busy: newBusyTrees()}
	counters, writer := counter.NewSet(config.Forest, config.Watches, e.objectsChanged), &writer{Config: e.Config}
	e.settler = newSettler(e.Config, counters, writer, e.busy)
	e.admitter = &admitter{Config: e.Config, counters: counters, batcher: newBatcher(e.Config, counters, writer), withdraw: e.settler.withdraw}
	e.demand = newDemand(e.Config, counters)
	e.moves = &moves{Config: e.Config, counters: counters}
	e.reporter = newReporter(e.Config, counters)
	return e
}

// Run works until ctx ends. Start it once namespaces, quotas and the ledger have been read.
func (e *Engine) Run(ctx context.Context) {
	work.Together(ctx, e.runDemand, e.settler.queue.Run, e.publisher.Run)
}

// QuotaChanged enqueues a TreeQuota that was written or deleted.
func (e *Engine) QuotaChanged(key objects.Key) {
	e.demandJob.Trigger()
	e.settler.queue.Add(key)
	e.publisher.Enqueue(key)
}

// RecordChanged enqueues the quota of a ledger record that was created, changed or removed.
func (e *Engine) RecordChanged(quota ledger.Quota) {
	if _, exists := e.Quotas.Get(keyOf(quota)); !exists {
		e.demandJob.Trigger() // this drops any total that a counter has built for the record since its quota was deleted
	}
	// A new spec gets no delay: its view waits for the record, and its author waits for the view.
	if shown, found := e.Views.Get(keyOf(quota)); !found || shown.Generation != quota.Generation {
		e.settler.queue.Add(keyOf(quota))
		e.publisher.Enqueue(keyOf(quota))
		return
	}
	delay := e.busy.delayAt(e.Forest.Position(quota.Namespace).Path())
	e.enqueue(keyOf(quota), delay, delay)
}

// InterceptionChanged enqueues every quota's view, because Interception may give other verdicts now.
func (e *Engine) InterceptionChanged() { e.publisher.Enqueue(e.Quotas.Keys()...) }

// ForestChanged enqueues the quotas that a change to the namespaces affects.
func (e *Engine) ForestChanged(change forest.Change) {
	if e.Forest.Problem() != nil {
		e.publisher.Enqueue(e.Quotas.Keys()...)
	}
	if change.Moved || e.isArriving(change.Below) {
		e.demandJob.Trigger()
	}
	if change.Moved {
		for _, key := range e.Quotas.KeysIn(slices.Concat(change.Above, change.Below)...) {
			e.enqueue(key, settleDelay, 0)
		}
	}
}

// objectsChanged enqueues the quotas that bind a namespace in which a counter has seen a change. For "" it enqueues all.
func (e *Engine) objectsChanged(namespace string) {
	if namespace == "" {
		e.Interception.TypesChanged()
		for _, key := range e.Quotas.Keys() {
			e.enqueue(key, settleDelay, 0)
		}
		return
	}
	path := e.Forest.Position(namespace).Path()
	e.busy.objectChanged(path)
	delay := e.busy.delayAt(path)
	for _, record := range e.Ledger.RecordsOn(path).Records {
		e.enqueue(keyOf(record.Quota), delay, delay)
	}
}

// enqueue schedules the settling of a quota and the computing of its view, each after its own delay.
func (e *Engine) enqueue(key objects.Key, settleAfter, reportAfter time.Duration) {
	e.settler.queue.AddAfter(key, settleAfter)
	e.reportAfter(key, reportAfter)
}

func keyOf(quota ledger.Quota) objects.Key {
	return objects.Key{Namespace: quota.Namespace, Name: quota.Name}
}

func specOf(quota *v1alpha1.TreeQuota) ledger.Quota {
	return ledger.Quota{Namespace: quota.Namespace, Name: quota.Name, UID: quota.UID, Generation: quota.Generation, TreeQuotaSpec: quota.Spec}
}
