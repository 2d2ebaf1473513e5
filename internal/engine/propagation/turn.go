package propagation

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
)

const (
	// A turn ends after this many steps or this much time, whichever comes first.
	turnSteps = 64
	turnTime  = 200 * time.Millisecond
	// noLevel lies below every level of a tree.
	noLevel = math.MaxInt
)

// pass is one attempt at each step that a namespace's plan had when its job began. Every turn makes a new plan, so none acts
// on what has been revoked since. But steps that are new or have failed wait for the next pass, so they cannot keep the others out.
// Only a withdrawal of access from a higher source joins a pass that has begun.
type pass struct {
	outcome
	// remaining has the steps that are still to be tried. It is nil in the first turn, when all are.
	remaining sets.Set[stepName]
	// lastRank is the greatest rank of the withdrawals in remaining, and tried has those that the pass has attempted.
	lastRank int
	tried    sets.Set[triedStep]
	// paced has the copies that wait for each allowance of bytes.
	paced map[copies.Charge][]pacedCopy
	// isOutdated says that something has changed since the pass began. The scheduler's mutex guards it.
	isOutdated bool
}

type stepName struct {
	resource schema.GroupResource
	name     string
	removes  bool
}

func nameOf(s copies.Step) stepName { return stepName{s.Type.GroupResource(), s.Name, s.Source == nil} }

// triedStep names a step that withdraws access from one version of a copy.
type triedStep struct {
	stepName
	resourceVersion string
}

func triedStepOf(s copies.Step) triedStep { return triedStep{nameOf(s), s.Existing.ResourceVersion} }

// turn is the right to write one namespace for a short time.
type turn struct {
	job
	scheduler *scheduler
	tier      *tier
	path      []string
	tenant    tree.Tenant
	pass      *pass
	began     time.Time
	steps     int
	// rank is the least of the turn's withdrawals so far, or noLevel.
	rank int
	// isCutShort says that the pass needs another turn.
	isCutShort bool
	// isAwaited says which lanes have a job that waits for this turn to end. The scheduler's mutex guards it.
	isAwaited [lanes]bool
}

// isDue reports whether a step belongs to this turn's lane and pass.
func (t *turn) isDue(s copies.Step) bool {
	isInPass := t.pass.remaining == nil || t.pass.remaining.Has(nameOf(s))
	if !s.WithdrawsAccess() {
		return t.lane == everything && isInPass
	}
	return isInPass || s.Rank < t.pass.lastRank && !t.pass.tried.Has(triedStepOf(s))
}

// isOver reports whether the turn must end before its next step. Each turn may take one, so that every job gets on.
func (t *turn) isOver(next copies.Step) bool {
	if t.steps == 0 {
		return false
	}
	if t.holdsUpWithdrawal() {
		return true
	}
	if t.tier.isLast() && next.WithdrawsAccess() && t.mayHoldUpHigher(next.Rank) {
		return true
	}
	now := time.Now()
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	isLong := t.steps >= turnSteps || now.Sub(t.began) >= turnTime
	return isLong || !t.tier.hasAllowance(now, t.tenant) || t.tier.isOverfull(t.tenant)
}

// mayHoldUpHigher reports whether a namespace that waits for the backlog's one slot may have a withdrawal from above some rank to make.
// That is likely if this turn has made one. It may also be so if the turn has not, because the other lane has made it here already.
func (t *turn) mayHoldUpHigher(rank int) bool {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	return t.rank < rank || t.scheduler.revoked.isAnyFrom(t.path[:min(rank, len(t.path))])
}

func (t *turn) holdsUpWithdrawal() bool {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	return t.lane == everything && t.isAwaited[onlyWithdrawals]
}

// leave keeps those of the steps that are due for the next turn.
func (t *turn) leave(rest []copies.Step) {
	remaining := sets.New[stepName]()
	lastRank := 0
	for _, s := range rest {
		if !t.isDue(s) {
			continue
		}
		remaining.Insert(nameOf(s))
		if s.WithdrawsAccess() {
			lastRank = max(lastRank, s.Rank)
		}
	}
	t.pass.remaining, t.pass.lastRank = remaining, lastRank
}

// spend charges work to every tier of the lane, so that a tenant stays in the slowest for as long as its backlog lasts.
// A withdrawal is charged to both lanes, since either may carry it out.
func (t *turn) spend(cost int64) { t.spendIn(len(tierLimits)-1, cost) }

// spendIn charges work to so many tiers, from the fastest.
func (t *turn) spendIn(count int, cost int64) {
	now := time.Now()
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	for _, tiers := range t.scheduler.tiers[:t.lane+1] {
		for _, charged := range tiers[:count] {
			charged.allowance.Spend(now, t.tenant, cost)
		}
	}
}

// beginStep charges a step that sends size bytes, and pauses if others have the right of way. The first withdrawal of a pass takes
// nothing from the allowance for rollouts, so the revocation of one source is no backlog, however many namespaces it reaches.
func (t *turn) beginStep(s copies.Step, size int64) {
	t.steps++
	charged := len(tierLimits) - 1
	if s.WithdrawsAccess() {
		if t.pass.tried.Len() == 0 && size <= copies.LargeCopy {
			charged = 1
		}
		t.pass.tried.Insert(triedStepOf(s))
		t.rank = min(t.rank, s.Rank)
	}
	t.spendIn(charged, writeCost+writeCost*size/copies.LargeCopy)
	t.giveWay()
}

// giveWay records that a write is about to begin, and pauses if a faster tier has just begun one.
func (t *turn) giveWay() {
	t.scheduler.mu.Lock()
	pause := t.scheduler.traffic.beginWrite(time.Now(), t.tier, t.tenant)
	t.scheduler.mu.Unlock()
	time.Sleep(pause)
}

// trySlot takes one more of the tenant's slots, for a write in parallel, if no other namespace is waiting for it.
func (t *turn) trySlot() (release func(), isTaken bool) {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	if _, isFull := t.tier.firstFull(t.tenant, false); isFull {
		return nil, false
	}
	t.tier.occupy(t.tenant)
	return func() {
		t.scheduler.mu.Lock()
		defer t.scheduler.mu.Unlock()
		t.tier.release(t.tenant)
	}, true
}

// costOfPlan returns the units of work that a plan or a view of these objects takes.
func costOfPlan(byType []copies.PathObjects) int64 {
	cost := planCost
	for _, h := range byType {
		for _, level := range h.Levels {
			cost += len(level)
		}
	}
	return int64(cost)
}
