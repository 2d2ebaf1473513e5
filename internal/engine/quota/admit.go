package quota

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// A request that waits for a watch or for etcd is judged again after retryPause, and then ever less often, down to longestRetryPause.
	retryPause, longestRetryPause = 10 * time.Millisecond, 200 * time.Millisecond
	// stuckTime is how long the same reservations must have held requests up before those no longer wait for them.
	stuckTime = 3 * time.Second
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
	Object, Old *accounting.Object
	DryRun      bool
	// Source is set only if Copse itself writes a copy. It is the namespace that the copy comes from.
	Source string
	// IsLenient is set if the write came through a webhook that fails open.
	IsLenient bool
}

// admitter answers admission requests. It works out what a write costs, and submits it until there is a verdict.
type admitter struct {
	*Config
	counters *counter.Set
	batcher  *batcher
	moves    *moves
	// withdraw frees the room of a request that was not admitted.
	withdraw func(id string, path []string)
	native   *nativeQuotas
	// heldUpSince has the time at which each set of reservations first held up a request, by its digest.
	heldUpSince *utilcache.Expiring
}

func newAdmitter(config *Config, counters *counter.Set, writer *writer, native *nativeQuotas, withdraw func(id string, path []string)) *admitter {
	return &admitter{
		Config: config, counters: counters, batcher: newBatcher(config, counters, writer), moves: &moves{Config: config, counters: counters},
		withdraw: withdraw, native: native, heldUpSince: utilcache.NewExpiring(),
	}
}

// Admit reserves room for a write under every quota above it, or under none. The
// error is an API status: 403 if it does not fit, and 429 if only reservations keep it out or ctx ended with no verdict.
func (a *admitter) Admit(ctx context.Context, write Write) error {
	if write.Subresource == "scale" {
		if err := a.expandScale(ctx, &write); err != nil || write.Object == nil {
			return err
		}
	}
	w := &waiter{
		resource: write.Resource.GroupResource(), key: objects.KeyOf(write.Object), isDryRun: write.DryRun,
		source: write.Source, isLenient: write.IsLenient,
		// A review that is sent twice gets two IDs, so that withdrawing one leaves the other's room.
		attempt: ledger.Attempt{ID: string(write.ID) + "." + rand.Text()[:6], UID: write.Object.GetUID()}, object: write.Object, old: write.Old,
	}
	if write.Old != nil {
		w.attempt.Base = objects.Revision(write.Old.GetResourceVersion())
	} else if a.isTaken(ctx, write) {
		return apierrors.NewAlreadyExists(w.resource, w.key.Name)
	}
	return a.admit(ctx, w)
}

// isTaken reports whether a create is bound to fail as a duplicate. If it were admitted, its
// reservation would go on holding the existing object's room after that object is deleted.
func (a *admitter) isTaken(ctx context.Context, write Write) bool {
	key, resource := objects.KeyOf(write.Object), write.Resource.GroupResource()
	isReserved := func(record *ledger.Record) bool {
		account := record.Accounts[resource.String()]
		return account != nil && len(account.Reservations[key.String()].Attempts) > 0
	}
	if !slices.ContainsFunc(a.Ledger.RecordsOn(a.Forest.Path(key.Namespace)).Records, isReserved) && !a.counters.Has(resource, key) {
		return false
	}
	_, err := a.Reader.Object(ctx, write.Resource, key)
	return err == nil
}

func (a *admitter) admit(ctx context.Context, w *waiter) error {
	err := a.awaitVerdict(ctx, w)
	if err != nil && w.mayHoldRoom {
		a.withdraw(w.attempt.ID, a.Forest.Path(w.key.Namespace))
	}
	return err
}

func (a *admitter) awaitVerdict(ctx context.Context, w *waiter) error {
	var lastDelay error
	for start, pause := time.Now(), retryPause; ; pause = min(2*pause, longestRetryPause) {
		// A failed watch of namespaces is not waited for, since the client's next try may reach a replica whose watch works.
		if down := a.Forest.Problem(); down != nil {
			if w.isLenient {
				warnUnchecked(ctx, down.Message)
				return nil
			}
			return undecided(errors.New(down.Message))
		}
		position, err := a.locate(ctx, w.key.Namespace) // on each try, since the namespace may move
		if err != nil {
			return undecided(err)
		}
		if !position.InTree {
			return nil
		}
		path := position.Path()
		records := w.recordsAmong(a.Ledger.RecordsOn(path).Records, path)
		if err := a.prepare(ctx, w, records, path); err != nil {
			return err
		}

		result := a.judgeOnce(ctx, w, records, path)
		switch {
		case result.delay != nil:
			if ctx.Err() != nil && lastDelay != nil {
				result.delay = lastDelay // the earlier cause says more than a timeout does
			}
			if isFinal, err := a.answerDelayed(ctx, w, records, path, result); isFinal {
				return err
			}
		case result.refusal == nil:
			for _, text := range result.warnings {
				warning.AddWarning(ctx, "", text)
			}
			return nil
		case !errors.Is(result.refusal, ledger.ErrExceeded) || time.Since(start) >= releaseGrace:
			return apierrors.NewForbidden(w.resource, w.key.Name, result.refusal)
		}
		lastDelay = result.delay
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// answerDelayed returns the answer to a request that got no verdict. isFinal is false if the request should be judged again.
func (a *admitter) answerDelayed(ctx context.Context, w *waiter, records []*ledger.Record, path []string, result outcome) (isFinal bool, err error) {
	problem, isLate, why := a.watchProblem(w, records), ctx.Err() != nil, timedOut
	if result.isOutage || problem != nil || isLate && a.batcher.writer.etcdIsDown.Load() {
		why = outage
	}
	switch {
	case (why == outage || isLate) && a.Ledger.Loaded() && !a.lacksStrictRecord(w, records) && w.mayGoUnchecked(records, path, why):
		warnUnchecked(ctx, result.delay.Error())
		return true, nil
	case errors.Is(result.delay, ledger.ErrUncounted) && problem != nil && problem.Reason == objects.ReasonForbidden:
		return true, apierrors.NewForbidden(w.resource, w.key.Name, fmt.Errorf("%w: %s", result.delay, problem.Message))
	}
	if a.isStuck(result.delay) {
		// It has no Retry-After. Clients would repeat it in place, and a controller that all tenants share would stand still meanwhile.
		return true, apierrors.NewTooManyRequests(result.delay.Error(), 0)
	}
	return isLate, undecided(result.delay)
}

// lacksStrictRecord reports whether the namespace's label tells of a Strict quota on the type that the records do not, as on a replica that is cut off from etcd.
func (a *admitter) lacksStrictRecord(w *waiter, records []*ledger.Record) bool {
	isStrict := func(record *ledger.Record) bool {
		types, _ := accounting.Types(record.Quota.TreeQuotaSpec)
		return record.Quota.Enforcement == v1alpha1.EnforcementStrict && slices.Contains(types, w.resource)
	}
	label := tree.Labels.Of(a.Forest.Namespace(w.key.Namespace))[tree.QuotaLabel(w.resource)]
	return w.source == "" && strings.HasPrefix(label, tree.Strict) && !slices.ContainsFunc(records, isStrict)
}

// isStuck reports whether a delay is due to reservations that do not land, as when something else has refused their writes.
func (a *admitter) isStuck(delay error) bool {
	heldUp, isHeldUp := errors.AsType[*ledger.HeldUp](delay)
	if !isHeldUp {
		return false
	}
	since, found := a.heldUpSince.Get(heldUp.By)
	if !found {
		a.heldUpSince.Set(heldUp.By, time.Now(), a.ReservationLife)
	}
	return found && time.Since(since.(time.Time)) >= stuckTime
}

// watchProblem returns the problem of a watch that the write's verdict depends on, or nil. It ignores a type that
// seems absent: the write shows that the type has just been installed, and its watch is about to find it.
func (a *admitter) watchProblem(w *waiter, records []*ledger.Record) *objects.WatchProblem {
	states := []objects.WatchState{a.counters.State(w.resource, ledger.Quota{})}
	for _, record := range records {
		if request, _, _ := w.requestUnder(record.Quota); w.resource == accounting.ResourceClaims || accounting.HasExtended(request.Attempt.Usage) {
			states = append(states, a.counters.State(accounting.ResourceClaims, record.Quota))
		}
	}
	for _, state := range states {
		if state.Problem != nil && !counter.IsAbsent(state) {
			return state.Problem
		}
	}
	return nil
}

func warnUnchecked(ctx context.Context, why string) {
	warning.AddWarning(ctx, "", "Copse could not check the quota: "+why)
}

func undecided(cause error) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("Copse could not check the quota in time, try again: %v", cause), 1)
}

// prepare works out what a write costs. It first checks the number of quotas, since each may have measures to run.
func (a *admitter) prepare(ctx context.Context, w *waiter, records []*ledger.Record, path []string) error {
	if len(records) > ledger.MaxRecordsPerCommit {
		return apierrors.NewForbidden(w.resource, w.key.Name, errTooManyQuotas)
	}
	if err := w.read(ctx, a.counters, records, path); err != nil {
		return err
	}
	if len(records) > 0 {
		if err := a.native.foresee(ctx, w); err != nil {
			return apierrors.NewForbidden(w.resource, w.key.Name, err)
		}
	}
	if w.resource != accounting.ResourceClaims {
		return nil
	}
	if err := a.priceWrite(ctx, w); err != nil {
		return undecided(err)
	}
	return nil
}

// judgeOnce submits a request to the batcher. If the quotas that a copy is exempt from hold it up, it is submitted again without them.
func (a *admitter) judgeOnce(ctx context.Context, w *waiter, records []*ledger.Record, path []string) outcome {
	w.path, w.records = path, records
	submit := func(ctx context.Context) outcome {
		result := a.batcher.submit(ctx, lane{root: path[0], resource: w.resource, isForCopies: w.source != ""}, w)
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

// locate returns a namespace's position. If the forest has it in no tree, unlike kube-apiserver, it first lets the forest catch up.
func (a *admitter) locate(ctx context.Context, namespace string) (tree.Position, error) {
	if position := a.Forest.Position(namespace); position.InTree {
		return position, nil
	}
	live, err := a.Reader.Object(ctx, namespacesV1, objects.Key{Name: namespace})
	if err == nil {
		err = a.Forest.Await(ctx, objects.Revision(live.GetResourceVersion()))
	}
	if err != nil {
		return tree.Position{}, fmt.Errorf("finding the tree of namespace %s: %w", namespace, err)
	}
	return a.Forest.Position(namespace), nil
}
