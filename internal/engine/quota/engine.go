// Package quota holds each subtree to its TreeQuotas. Admission reserves room in the
// ledger; a watch on each limited type turns reservations into counted usage.
package quota

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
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
	Guarantors() (*ledger.Guarantors, int64)
	Loaded() bool
	AwaitSpecs(context.Context) error
	Commit(context.Context, *ledger.Snapshot, []*ledger.Record) error
	Create(context.Context, *ledger.Record) error
	Delete(context.Context, ledger.Quota) error
}

// Reader makes consistent reads, for the few decisions that cannot rest on a watch.
type Reader interface {
	counter.Reader
	// Served lists the types that the cluster serves.
	Served() (map[schema.GroupResource]bool, error)
	Resolve(context.Context, schema.GroupResource) (objects.Type, error)
	Object(ctx context.Context, resource schema.GroupVersionResource, key objects.Key) (*unstructured.Unstructured, error)
	TreeQuota(ctx context.Context, key objects.Key) (*v1alpha1.TreeQuota, error)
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
	Namespaces   coreclient.NamespaceInterface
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
	*moves
	*reporter
	demand    *demand
	counters  *counter.Set
	types     *limitedTypes
	proofs    *proofs
	settler   *settler
	busy      busyTrees
	standings standings
}

// New returns an engine.
func New(config Config) *Engine {
	e := &Engine{Config: &config, busy: newBusyTrees(), standings: standings{byUID: map[types.UID]standing{}}}
	writer, native := &writer{Config: e.Config}, &nativeQuotas{Config: e.Config}
	e.counters = counter.NewSet(config.Forest, config.Watches, config.Reader, e.guarantors, e.objectsChanged)
	e.demand = newDemand(e.Config, func() { e.types.job.Trigger() }, func(c *claim) { e.proofs.subtreeChanged(c) })
	e.proofs = newProofs(e.Config, e.demand, func(key objects.Key) { e.publisher.Enqueue(key) })
	e.types = newLimitedTypes(e.Config, e.demand, e.counters, native, e.proofs.labeller)
	e.settler = newSettler(e.Config, e.counters, writer, e.busy)
	e.admitter = newAdmitter(e.Config, e.counters, writer, native, e.settler.withdraw)
	e.moves = e.admitter.moves
	e.reporter = newReporter(e.Config, e.counters, e.proofs.verdict)
	return e
}

func (c *Config) guarantors() (*ledger.Guarantors, int64) { return c.Ledger.Guarantors() }

// Run works until ctx ends. Start it once namespaces, quotas and the ledger have been read.
func (e *Engine) Run(ctx context.Context) {
	work.Together(ctx, e.types.run, e.counters.Run, e.proofs.run, e.settler.queue.Run, e.publisher.Run)
}

// Lead writes the namespaces' quota labels until ctx ends.
func (e *Engine) Lead(ctx context.Context) {
	if e.demand.await(ctx) == nil {
		e.proofs.labeller.writing.Run(ctx)
	}
}

// QuotaLabels returns the labels that the last namespace of a path needs, or nil while the cluster has no quota. It waits until the quotas have been read.
func (e *Engine) QuotaLabels(ctx context.Context, path []string) (tree.QuotaLabels, error) {
	if err := e.demand.await(ctx); err != nil {
		return nil, err
	}
	return e.demand.labelsOn(path), nil
}

// ConfirmQuotas returns an error unless this replica knows every quota that has a record.
func (e *Engine) ConfirmQuotas(ctx context.Context) error {
	return e.demand.confirm(ctx, e.Ledger.Quotas)
}

// AdmitStored is Admit for the create of one of Copse's own kinds, which no webhook sees.
func (e *Engine) AdmitStored(ctx context.Context, write Write) error {
	if !e.demand.isLimited(write.Resource.GroupResource()) {
		return nil
	}
	return e.Admit(ctx, write)
}

// QuotaChanged enqueues a TreeQuota that was written or deleted.
func (e *Engine) QuotaChanged(key objects.Key) {
	if gone := e.demand.follow(key); gone != nil {
		e.counters.Forget(gone.UID)
	}
	e.proofs.queue.Add(key)
	e.settler.queue.Add(key)
	e.publisher.Enqueue(key)
}

// RecordChanged enqueues the quota of a ledger record that was created, changed or removed.
func (e *Engine) RecordChanged(quota ledger.Quota) {
	if _, exists := e.Quotas.Get(keyOf(quota)); !exists {
		e.counters.Forget(quota.UID) // a batch may have built its sums again since it was deleted
	}
	e.followGuarantees(quota)
	// A new spec gets no delay: its view waits for the record, and its author waits for the view.
	if shown, found := e.Views.Get(keyOf(quota)); !found || shown.Generation != quota.Generation {
		e.settler.queue.Add(keyOf(quota))
		e.publisher.Enqueue(keyOf(quota))
		return
	}
	delay := e.busy.delayAt(e.Forest.Path(quota.Namespace))
	e.enqueue(keyOf(quota), delay, delay)
}

// InterceptionChanged enqueues the views of the quotas on some types, because Interception may give other verdicts for those now.
func (e *Engine) InterceptionChanged(resources sets.Set[schema.GroupResource]) {
	for _, c := range e.demand.claimsNaming(resources) {
		e.publisher.Enqueue(keyOf(c.Quota))
	}
}

// ForestChanged enqueues the quotas that a change to the namespaces affects.
func (e *Engine) ForestChanged(change forest.Change) {
	if e.Forest.Problem() != nil {
		e.publisher.Enqueue(e.Quotas.Keys()...)
	}
	if change.Above != nil {
		e.proofs.namespacesChanged(change.Below, change.Above)
	}
	if change.Moved || change.Above != nil && e.Interception.IsAltered() {
		for _, key := range e.Quotas.KeysIn(slices.Concat(change.Above, change.Below)...) {
			e.enqueue(key, settleDelay, 0)
		}
	}
}

// objectsChanged enqueues the quotas that a counter's change concerns.
func (e *Engine) objectsChanged(change counter.Change) {
	switch {
	case change.IsRevisionOnly:
		e.settler.wake(change.Resource)
	case change.Namespace == "":
		e.Interception.TypesChanged()
		for _, c := range e.demand.claimsNaming(sets.New(change.Resource)) {
			e.enqueue(keyOf(c.Quota), settleDelay, 0)
		}
	default:
		path := e.Forest.Path(change.Namespace)
		e.busy.objectChanged(path)
		delay := e.busy.delayAt(path)
		for _, record := range e.Ledger.RecordsOn(path).Records {
			e.enqueue(keyOf(record.Quota), delay, delay)
		}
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
