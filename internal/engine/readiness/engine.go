// Package readiness says whether everything that a ReadinessCheck selects is up, and if not, what blocks it.
package readiness

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
)

// Config is what the engine needs.
type Config struct {
	Forest  *forest.Forest
	Watches *watches.Manager
	Checks  watches.Stored[*v1alpha1.ReadinessCheck]
	Client  tenancyclient.ReadinessChecksGetter
	Views   *view.Store[*v1alpha1.ReadinessStatus]
	// Quotas explains why a workload is short of pods. It may be nil.
	Quotas Quotas
	// Published is called after a ReadinessStatus has been computed.
	Published func(objects.Key)
	// Computing gives each tenant its turns to judge objects. Other engines may draw on the same shares. If it is nil, the engine has its own.
	Computing *work.Shares
	// TreeBytes is the index's cap for each tree. Zero means the default.
	TreeBytes int64
}

// Engine computes ReadinessStatuses on every replica, and writes the gates on the leader.
type Engine struct {
	Config
	index     *index.Index[facts]
	publisher *view.Publisher[*v1alpha1.ReadinessStatus]
	// gates has the checks whose stored gate may be out of date, and reads those that lack fields.
	gates, reads work.Queue[objects.Key]
	gatePace     view.StatusPace[*v1alpha1.ReadinessCheck]
	// requests gives each tenant its turns to list objects and write its gates.
	requests work.Shares
	// turns has a lock for each check, which guards its run.
	turns work.Locks[objects.Key]
	// These have a lock for each namespace, so that its checks make one consistent read at a time, and one read of fields.
	catchingUp, filling work.Locks[string]
	limitRanges         limitRanges

	mu      sync.Mutex // guards running
	running map[objects.Key]*run
}

// New returns an engine.
func New(config Config) *Engine {
	config.Computing = cmp.Or(config.Computing, &work.Shares{})
	e := &Engine{Config: config, running: map[objects.Key]*run{}}
	e.gates = work.Queue[objects.Key]{Name: "readiness_gates", Keys: e.Checks.Keys, Path: e.Forest.PathOf, Job: e.reconcileGate}
	e.gatePace = view.NewStatusPace[*v1alpha1.ReadinessCheck](&e.gates)
	e.reads = work.Queue[objects.Key]{Name: "readiness_fields", Keys: e.runningKeys, Job: e.readFields}
	e.publisher = view.NewParallelPublisher("readinessstatuses", e.Views, e.Checks.Keys, e.status, func(key objects.Key) {
		e.gates.Add(key)
		e.Published(key)
	})
	definitions := watches.NewDefinitionWatch(e.Watches, health.DefinitionOf)
	subscribe := func(resource schema.GroupResource, sink watches.Sink[*index.Object[facts]]) (stop func()) {
		return watches.SubscribeByDefinition(definitions, resource, e.projection, sink)
	}
	e.index = index.New(e.Forest, subscribe, index.Options{TreeBytes: e.TreeBytes, BytesPerMatch: bytesPerSubject, Lingers: true})
	return e
}

// projection judges the objects of a type by its definition's rules. Of each, it keeps the fields that are read by the checks which select it.
func (e *Engine) projection(definition health.Definition) watches.Projection[*index.Object[facts]] {
	typeRules := health.NewTypeRules(definition)
	projection := watches.FromObject(func(of objects.Type, object *unstructured.Unstructured) *index.Object[facts] {
		item := project(object, typeRules, of.HasStatus)
		e.index.AddContent(index.ID{Resource: of.GroupResource(), Key: objects.KeyOf(object)}, item, fieldsOf(object))
		return item
	})
	projection.IsSlow = definition.HasRules()
	return projection
}

func (e *Engine) runningKeys() []objects.Key {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.running))
}

// CheckChanged enqueues a ReadinessCheck that was written or deleted.
func (e *Engine) CheckChanged(key objects.Key) { e.publisher.Enqueue(key) }

// ForestChanged passes a change to the namespaces on to the index.
func (e *Engine) ForestChanged(change forest.Change) { e.index.ForestChanged(change) }

// Run computes ReadinessStatuses until ctx ends. Start it once namespaces and checks have been read.
func (e *Engine) Run(ctx context.Context) { work.Together(ctx, e.publisher.Run, e.reads.RunInParallel) }

// Lead writes status.gate of the checks in the mode Once, until ctx ends.
func (e *Engine) Lead(ctx context.Context) { e.gates.RunInParallel(ctx) }

// reconcileGate writes the next state of a check's gate to its status. Every replica, this one too, then reads the gate from there.
func (e *Engine) reconcileGate(ctx context.Context, key objects.Key) error {
	listed, found := e.Checks.Get(key)
	if !found || listed.Spec.Mode != v1alpha1.ReadinessOnce && listed.Status.Gate == nil {
		return nil
	}
	caughtUp, listErr := e.catchUpForStart(ctx, key)
	var stored, updated *v1alpha1.ReadinessCheck
	// If the tally cannot be had now, its next view enqueues the gate again.
	_ = e.withCurrent(ctx, key, time.Now(), func(check *v1alpha1.ReadinessCheck, t *tally) {
		if t == nil || check.UID != listed.UID || check.Generation != listed.Generation {
			return
		}
		var next *v1alpha1.ReadinessGate
		var comeBack time.Time
		if t.isOnce() {
			next, comeBack = t.nextGate(caughtUp, time.Now())
		}
		if !equality.Semantic.DeepEqual(next, check.Status.Gate) {
			stored, updated = check, check.DeepCopy()
			updated.Status.Gate = next
		} else if !comeBack.IsZero() {
			e.gates.AddAfter(key, time.Until(comeBack))
		}
	})
	if updated == nil {
		return listErr
	}
	var writeErr error
	turnErr := e.requests.Do(ctx, e.Forest.PathOf(key), func() {
		writeErr = view.WriteStatus(ctx, e.gatePace.Wrap(e.Client.ReadinessChecks(key.Namespace)), stored, updated)
	})
	return cmp.Or(turnErr, writeErr, listErr)
}
