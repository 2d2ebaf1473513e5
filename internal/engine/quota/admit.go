package quota

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
)

const (
	// retryPause is how long a request waits for a watch or for etcd before it is judged again.
	retryPause = 25 * time.Millisecond
	// releaseGrace is how long a request that does not fit waits for deletes that are still on their way.
	releaseGrace = 200 * time.Millisecond
)

var namespacesV1 = accounting.Namespaces.WithVersion("v1")

// Write is a create or an update that kube-apiserver is about to make.
type Write struct {
	// ID is unique to the admission request.
	ID          types.UID
	Resource    schema.GroupVersionResource
	Subresource string
	// Old is nil for a create.
	Object, Old *unstructured.Unstructured
	DryRun      bool
	// Source is set only if Copse itself writes a copy. It is the namespace that the copy comes from.
	Source string
	// IsLenient is set if the write came by a webhook that fails open.
	IsLenient bool
}

// Admit reserves room for a write under every quota above it, or under none. The
// error is an API status: 403 if it does not fit, 429 if ctx ended with no verdict.
func (e *Engine) Admit(ctx context.Context, write Write) error {
	if write.Subresource == "scale" {
		if err := e.expandScale(ctx, &write); err != nil || write.Object == nil {
			return err
		}
	}
	w := &waiter{
		resource: write.Resource.GroupResource(), key: objects.KeyOf(write.Object), isDryRun: write.DryRun,
		source: write.Source, isLenient: write.IsLenient,
		// A review that is sent twice gets two IDs, so that withdrawing one leaves the other's room.
		attempt: ledger.Attempt{ID: string(write.ID) + "." + rand.Text()[:6], UID: write.Object.GetUID()}, object: write.Object.Object,
	}
	if write.Old != nil {
		w.attempt.Base, w.old = objects.Revision(write.Old.GetResourceVersion()), write.Old.Object
	} else if e.isTaken(ctx, write) {
		return apierrors.NewAlreadyExists(w.resource, w.key.Name)
	}
	return e.admit(ctx, w)
}

// isTaken reports whether a create is bound to fail as a duplicate. Admitted, it
// would hold a reservation, and with it the room of the original once that is deleted.
func (e *Engine) isTaken(ctx context.Context, write Write) bool {
	key, resource := objects.KeyOf(write.Object), write.Resource.GroupResource()
	isReserved := func(record *ledger.Record) bool {
		account := record.Accounts[resource.String()]
		return account != nil && len(account.Reservations[key.String()].Attempts) > 0
	}
	if !slices.ContainsFunc(e.Ledger.RecordsOn(e.Forest.Position(key.Namespace).Path()).Records, isReserved) && !e.counterOf(resource).has(key) {
		return false
	}
	_, err := e.Reader.Object(ctx, write.Resource, key)
	return err == nil
}

func (e *Engine) admit(ctx context.Context, w *waiter) error {
	err := e.awaitVerdict(ctx, w)
	if err != nil && w.mayHoldRoom {
		e.withdraw(w)
	}
	return err
}

func (e *Engine) awaitVerdict(ctx context.Context, w *waiter) error {
	for start, last := time.Now(), (outcome{}); ; {
		if down := e.Forest.Problem(); down != nil {
			return w.withoutForest(ctx, down)
		}
		position, err := e.locate(ctx, w.key.Namespace) // each time, as it may move
		if err != nil {
			return undecided(err)
		}
		if !position.InTree {
			return nil
		}
		path := position.Path()
		records := w.recordsAmong(e.Ledger.RecordsOn(path).Records, path)
		if err := e.prepare(ctx, w, records, path); err != nil {
			return err
		}
		result := e.judgeOnce(ctx, w, records, path)
		if ctx.Err() != nil && result.delay != nil && last.delay != nil {
			result.delay = last.delay // it says more than that the time is up
		}
		var problem *objects.WatchProblem
		if result.delay != nil {
			problem = e.watchProblem(w, records)
		}
		isDown := result.isOutage || ctx.Err() != nil && e.etcdIsDown.Load() || problem != nil
		switch {
		case result.delay == nil && result.refusal == nil:
			for _, text := range result.warnings {
				warning.AddWarning(ctx, "", text)
			}
			return nil
		case result.delay == nil && (!errors.Is(result.refusal, ledger.ErrExceeded) || time.Since(start) >= releaseGrace):
			return apierrors.NewForbidden(w.resource, w.key.Name, result.refusal)
		case result.delay == nil:
		case (isDown || ctx.Err() != nil) && e.Ledger.Loaded() && w.mayGoUnchecked(records, path, isDown):
			warning.AddWarning(ctx, "", fmt.Sprintf("Copse could not check the quota: %v", result.delay))
			return nil
		case errors.Is(result.delay, ledger.ErrUncounted) && problem != nil && problem.Reason == objects.ReasonForbidden:
			return apierrors.NewForbidden(w.resource, w.key.Name, fmt.Errorf("%w: %s", result.delay, problem.Message))
		case ctx.Err() != nil:
			return undecided(result.delay)
		}
		last = result
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
		}
	}
}

// prepare works out what a write costs. It counts the quotas first, since each may have measures to run.
func (e *Engine) prepare(ctx context.Context, w *waiter, records []*ledger.Record, path []string) error {
	if len(records) > ledger.MaxRecordsPerCommit {
		return apierrors.NewForbidden(w.resource, w.key.Name, errTooManyQuotas)
	}
	if err := w.read(records, path); err != nil {
		return apierrors.NewBadRequest("reading the object: " + err.Error())
	}
	if w.resource != accounting.ResourceClaims {
		return nil
	}
	if err := e.priceWrite(ctx, w); err != nil {
		return undecided(err)
	}
	return nil
}

// judgeOnce submits a request. A copy that the quotas it is exempt from would hold up is submitted again without them.
func (e *Engine) judgeOnce(ctx context.Context, w *waiter, records []*ledger.Record, path []string) outcome {
	submit := func(ctx context.Context) outcome {
		result := e.submit(ctx, lane{root: path[0], resource: w.resource, isForCopies: w.source != ""}, w)
		w.mayHoldRoom = w.mayHoldRoom || result.isOutage || ctx.Err() != nil
		return result
	}
	if !slices.ContainsFunc(records, func(record *ledger.Record) bool { return w.isExemptFrom(record.Quota, path) }) {
		return submit(ctx)
	}
	brief, cancel := context.WithTimeout(ctx, exemptChargeTime)
	defer cancel()
	result := submit(brief)
	isHeldUp := result.isOutage || result.delay != nil && brief.Err() != nil || isTooMuchForACommit(result.refusal)
	if !isHeldUp {
		return result
	}
	w.leavesOutExempt = true
	return submit(ctx)
}

// locate finds a namespace that kube-apiserver takes to be in a tree, which may be news to this replica.
func (e *Engine) locate(ctx context.Context, namespace string) (tree.Position, error) {
	if position := e.Forest.Position(namespace); position.InTree {
		return position, nil
	}
	live, err := e.Reader.Object(ctx, namespacesV1, objects.Key{Name: namespace})
	if err == nil {
		err = e.Forest.Await(ctx, objects.Revision(live.GetResourceVersion()))
	}
	if err != nil {
		return tree.Position{}, fmt.Errorf("finding the tree of namespace %s: %w", namespace, err)
	}
	return e.Forest.Position(namespace), nil
}
