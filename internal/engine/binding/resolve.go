package binding

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// pausePerObject, times the number of objects, delays a resolution's next version: each is encoded whole for every watcher.
	pausePerObject = 10 * time.Microsecond
	// turnLength is how long one policy may test objects before its tenant's other policies have their turn.
	turnLength = 5 * time.Millisecond
	// patience is how long after a start one policy may keep everyone from listing resolutions. It is then withheld until it is resolved.
	patience = 2 * time.Second

	// bytesPerObject is what a resolution takes for one object. A match in the index takes as much again.
	bytesPerObject = 128
)

// resolution resolves a policy, in as many of its tenant's turns as that takes.
func (e *Engine) resolution(ctx context.Context, key objects.Key) (*v1alpha1.BindingResolution, metav1.Object, error) {
	if e.policy(key) == nil {
		_, _, err := e.follow(key)
		if err == nil { // it has just been created again, and is enqueued
			err = view.ErrNotYet
		}
		return nil, nil, err
	}
	resolving := ctx
	if e.publisher.IsAwaited(key) {
		var cancel context.CancelFunc
		resolving, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	for resolving.Err() == nil {
		var resolution v1alpha1.BindingResolution
		var policy *v1alpha1.BindingPolicy
		var err error
		turnErr := e.Computing.Do(resolving, e.Forest.PathOf(key), func() { resolution.Status, policy, err = e.takeTurn(key) })
		if turnErr == nil && !errors.Is(err, index.ErrUnfinished) {
			return &resolution, policy, err
		}
	}
	e.enqueue(key)
	policy := e.policy(key)
	if policy == nil || ctx.Err() != nil {
		return nil, nil, view.ErrNotYet
	}
	verdict := conditions.Reconciling("Resolving", "Copse is still matching objects against the policy; if this lasts, give the policies in this subtree simpler selectors")
	return &v1alpha1.BindingResolution{Status: v1alpha1.BindingResolutionStatus{Progress: verdict.At(policy.Generation)}}, policy, view.ErrPartial
}

func (e *Engine) clusterResolution(ctx context.Context, key objects.Key) (*v1alpha1.ClusterBindingResolution, metav1.Object, error) {
	resolution, policy, err := e.resolution(ctx, key)
	return (*v1alpha1.ClusterBindingResolution)(resolution), policy, err
}

// takeTurn is one turn of resolution. It returns index.ErrUnfinished if it needs another.
func (e *Engine) takeTurn(key objects.Key) (status v1alpha1.BindingResolutionStatus, policy *v1alpha1.BindingPolicy, err error) {
	began := time.Now()
	policy, f, err := e.follow(key)
	if err != nil {
		return status, nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	around := resolutionInputs{stored: policy.Status, isRemote: e.RemoteInventory != nil}
	changes, states, err := f.selection.DrainWhile(func() bool { return time.Since(began) < turnLength })
	switch {
	case errors.Is(err, index.ErrUnfinished):
		return status, nil, err
	case errors.Is(err, index.ErrNoRoom):
		served := e.servedObjects(policy)
		around.noRoom, around.isServingObjects = err, served > 0
		f.hadNoRoom = true
		f.selection.Hold(bytesPerObject * int64(max(len(f.objects), served)))
		e.enqueueAfter(key, index.RetryInterval)
	case err != nil: // a type is loading, or the policy has changed again
		return status, nil, view.ErrNotYet
	default:
		e.apply(f, changes, states)
	}

	var isWatched bool
	around.clusters, around.inventory, isWatched = e.readClusters()
	if !isWatched || around.inventory.Loading() && len(policy.Spec.ClusterSelectors) > 0 {
		return status, nil, view.ErrNotYet
	}
	if key.Namespace != "" {
		around.position = new(e.Forest.Position(key.Namespace))
	}
	around.labelFailure = e.labeller.failureAmong(f.unlabelled)
	// Only the leader knows why a label was refused, and it has said so in the status.
	if stored := conditions.VerdictOf(policy.Status.Progress); !e.labeller.isRunning.Load() && stored.Reason == reasonLabelRefused {
		around.labelFailure = stored.Message
	}
	f.decisions = *f.lastDecisions
	status, isPartial := f.status(around)
	*f.lastDecisions = f.decisions
	if isPartial {
		return status, policy, view.ErrPartial
	}
	return status, policy, nil
}

// apply merges a drain into a policy's objects. After a time without room, the drain has all of them anew.
func (e *Engine) apply(f *followed, changes []index.Match[facts], states []index.TypeState) {
	if f.hadNoRoom {
		f.hadNoRoom = false
		f.forgetObjects()
		f.selection.Hold(0)
		if f.wantsSingleton() {
			e.labeller.recheckSubtree(f.policy.Namespace)
		}
	}
	e.labeller.objects.Add(f.update(changes, states)...)
	f.pause.Store(int64(pausePerObject) * int64(len(f.objects)))
}

// servedObjects counts the objects in the resolution that is served for a policy, which may be that of an earlier spec.
func (e *Engine) servedObjects(policy *v1alpha1.BindingPolicy) int {
	served, found := e.Views.Get(objects.KeyOf(policy))
	if !found || served.UID != view.UIDOf(policy) {
		return 0
	}
	return len(served.Status.Objects)
}

// readClusters returns the inventory. isWatched is false if the last policy has just been deleted.
func (e *Engine) readClusters() (sorted *[]cluster, state objects.WatchState, isWatched bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.clusters == nil {
		return nil, state, false
	}
	sorted, state = e.clusters.read()
	return sorted, state, true
}
