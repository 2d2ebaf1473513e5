package propagation

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
)

// lane is a kind of job. Each lane has queues and allowances of its own.
type lane int

const (
	// everything carries out a namespace's whole plan.
	everything lane = iota
	// onlyWithdrawals carries out just the steps that withdraw access, so that they pass whatever is queued in the other lane.
	onlyWithdrawals
	lanes
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 10 * time.Second
	// watchDelay is the time that a job leaves the watches to deliver the writes of an earlier one, which it would otherwise repeat.
	watchDelay = 50 * time.Millisecond
)

type job struct {
	lane      lane
	namespace string
}

// scheduler decides when each namespace is written. A job gets a turn in the fastest tier for which its tenant has
// allowance left. If the turn is too short for it, the job is queued again, and goes on where it stopped.
type scheduler struct {
	forest *forest.Forest
	// reconcile does the work of one turn.
	reconcile func(context.Context, *turn) error
	tiers     [lanes][]*tier // fastest first
	retries   workqueue.TypedRateLimiter[job]
	// starting counts the slower tiers whose queues do not take keys yet.
	starting sync.WaitGroup
	// besideNeighbour has a lock for each tree. See turn.awaitGap.
	besideNeighbour work.Locks[tree.Tenant]

	mu sync.Mutex // guards the rest, and the tiers' state
	// running has the turn of each namespace that is being written.
	running map[string]*turn
	// passes has the state of each job that has begun and is not finished.
	passes  map[job]*pass
	revoked revocations
	traffic traffic
}

func newScheduler(trees *forest.Forest, reconcile func(context.Context, *turn) error) *scheduler {
	s := &scheduler{
		forest: trees, reconcile: reconcile, running: map[string]*turn{}, passes: map[job]*pass{},
		traffic: traffic{everyday: map[tree.Tenant]everydayWrite{}},
		retries: workqueue.NewTypedItemExponentialFailureRateLimiter[job](firstRetry, lastRetry),
	}
	for l, name := range [lanes]string{everything: "copies", onlyWithdrawals: "withdrawals"} {
		for rank := range tierLimits {
			t := newTier(name, lane(l), rank, &s.traffic)
			t.queue.Path = trees.Path
			t.queue.Job = func(ctx context.Context, namespace string) error {
				s.serve(ctx, t, namespace)
				return nil // the scheduler retries, because the next attempt may belong in another tier
			}
			t.queue.Keys = func() []string {
				if rank == 0 && t.lane == onlyWithdrawals {
					s.recordRevocations()
				}
				if rank == 0 {
					return trees.Names()
				}
				s.starting.Done()
				return nil
			}
			s.tiers[l] = append(s.tiers[l], t)
		}
	}
	return s
}

// run serves all namespaces, and then those that are added, until ctx ends.
func (s *scheduler) run(ctx context.Context) {
	var queues sync.WaitGroup
	for _, tiers := range s.tiers {
		for _, slower := range tiers[1:] {
			s.starting.Add(1)
			queues.Go(func() { slower.queue.Run(ctx) })
		}
	}
	s.starting.Wait()
	work.Together(ctx, s.tiers[onlyWithdrawals][0].queue.Run, s.tiers[everything][0].queue.Run)
	queues.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.passes)
	s.revoked = revocations{}
	for _, tiers := range s.tiers {
		for _, t := range tiers {
			t.dropParked()
		}
	}
}

// add asks for a job in each of the namespaces, after delay at the latest.
func (s *scheduler) add(l lane, delay time.Duration, namespaces ...string) {
	for _, namespace := range namespaces {
		s.mu.Lock()
		if begun := s.passes[job{l, namespace}]; begun != nil {
			begun.isOutdated = true
		}
		s.mu.Unlock()
		s.tiers[l][0].queue.AddAfter(namespace, delay)
	}
}

// recordRevocations is called once the queue for withdrawals takes keys. From then on, each namespace that is recorded also gets its turn.
func (s *scheduler) recordRevocations() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revoked = newRevocations()
}

// addRevoked asks for the withdrawals from one namespace's sources. Until each has had its turn, a backlog of lower ones takes one step at a turn.
func (s *scheduler) addRevoked(from revoker, namespaces []string) {
	for _, namespace := range namespaces {
		s.mu.Lock()
		s.revoked.add(namespace, from)
		s.mu.Unlock()
	}
	s.add(onlyWithdrawals, 0, namespaces...)
}

func (s *scheduler) serve(ctx context.Context, in *tier, namespace string) {
	t := s.begin(in, namespace)
	if t == nil {
		return
	}
	err := s.reconcile(ctx, t)
	// The withdrawal that found this namespace busy has lost its place in the backlog. So this turn plans again, and takes the most urgent step for it.
	if t.isCutShort && in.isLast() && t.holdsUpWithdrawal() {
		t.isCutShort, t.steps = false, 0
		err = s.reconcile(ctx, t)
	}
	// A conflict means that a watch is behind, which is routine.
	if err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Job failed and will be tried again", "job", in.queue.Name, "key", namespace)
	}
	s.end(t, err)
}

// begin returns a turn for a namespace that has come up in a tier's queue. If it returns nil, the namespace will come up again.
func (s *scheduler) begin(in *tier, namespace string) *turn {
	path := s.forest.Path(namespace)
	tenant, now := tree.TenantOf(path), time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	wokenFor, wasWoken := in.takeWoken(namespace)
	isParkedForTree := false
	defer func() {
		// The slot that this namespace was woken for may still be free. If it waits for its tree now, it passes the slot on later.
		if wasWoken && (!isParkedForTree || wokenFor != tenant) {
			in.wake(wokenFor)
		}
	}()

	if !in.hasAllowance(now, tenant) {
		s.tiers[in.lane][in.rank+1].queue.Add(namespace)
		return nil
	}
	if other := s.running[namespace]; other != nil {
		other.isAwaited[in.lane] = true
		return nil
	}
	if full, isFull := in.firstFull(tenant, wasWoken); isFull {
		isParkedForTree = full != tenant
		in.park(full, path, namespace)
		return nil
	}
	in.occupy(tenant)
	own := job{in.lane, namespace}
	if s.passes[own] == nil {
		s.passes[own] = &pass{tried: sets.New[triedStep](), paced: map[copies.Charge][]pacedCopy{}}
	}
	t := &turn{job: own, scheduler: s, tier: in, path: path, tenant: tenant, began: now, pass: s.passes[own], rank: noLevel}
	if in.lane == onlyWithdrawals {
		s.revoked.remove(namespace)
	}
	s.running[namespace] = t
	return t
}

// end frees a turn's slot, and queues whatever has to follow it.
func (s *scheduler) end(t *turn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, t.namespace)
	t.tier.release(t.tenant)
	for l, isAwaited := range t.isAwaited {
		if isAwaited {
			s.tiers[l][0].queue.Add(t.namespace)
		}
	}
	first := &s.tiers[t.lane][0].queue
	if t.isCutShort {
		first.Add(t.namespace)
		return
	}
	delete(s.passes, t.job)
	// A change that came during the pass has queued the namespace, but a later turn of this pass may have used that up.
	if t.pass.isOutdated && t.pass.remaining != nil {
		first.AddAfter(t.namespace, watchDelay)
	}
	switch {
	case err != nil:
		first.AddAfter(t.namespace, s.retries.When(t.job))
	case len(t.pass.paced) == 0: // a copy that waits for bytes may be one that keeps failing
		s.retries.Forget(t.job)
	}
}
