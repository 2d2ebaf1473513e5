package readiness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// turnLength is how long one check's rules may run before its tenant's other checks have their turn.
const turnLength = 5 * time.Millisecond

// run is the state of a check that has not ended. The check's lock in Engine.turns guards it, apart from selection and changed.
type run struct {
	*tally
	selection *index.Selection[facts]
	// changed is fired when the selection has something new, or has been stopped.
	changed work.Signal
	// backlog has the changes that were drained from the selection at drainedAt, and are yet to be judged.
	backlog []index.Match[facts]
}

// useTally is given a check and its tally, which is nil if the check has ended.
type useTally func(*v1alpha1.ReadinessCheck, *tally)

func hasEnded(check *v1alpha1.ReadinessCheck) bool {
	return gateOf(check) != nil && gateOf(check).Outcome != nil
}

// withCurrent judges a check's changes, in as many of its tenant's turns as that takes, and then calls use. The tally then has every change
// that the index had at since. It returns view.ErrGone, index.ErrLoading, index.ErrNoRoom or the context's error instead.
func (e *Engine) withCurrent(ctx context.Context, key objects.Key, since time.Time, use useTally) error {
	for ctx.Err() == nil {
		var changed <-chan struct{}
		var err error
		take := func() { changed, err = e.takeTurn(ctx, key, since, use) }
		if check, found := e.Checks.Get(key); !found || hasEnded(check) {
			take() // it only frees memory, which must not wait
		} else if err := e.Computing.Do(ctx, e.Forest.PathOf(key), take); err != nil {
			return err
		}
		switch {
		case errors.Is(err, index.ErrUnfinished):
		case errors.Is(err, index.ErrReading):
			e.reads.Add(key)
			select {
			case <-changed:
			case <-ctx.Done():
			}
		default:
			return err
		}
	}
	return ctx.Err()
}

// takeTurn is one turn of withCurrent. changed is closed when another turn may get further.
func (e *Engine) takeTurn(ctx context.Context, key objects.Key, since time.Time, use useTally) (changed <-chan struct{}, err error) {
	unlock, err := e.turns.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	check, found := e.Checks.Get(key)
	switch {
	case !found:
		e.setRun(key, nil)
		return nil, view.ErrGone
	case hasEnded(check):
		e.setRun(key, nil)
		use(check, nil)
		return nil, nil
	}
	r := e.runOf(key)
	if r == nil || r.check.UID != check.UID || r.check.Generation != check.Generation {
		if r, err = e.newRun(check); err != nil {
			return nil, err
		}
		e.setRun(key, r)
	}
	changed = r.changed.Next()
	isResumed := len(r.backlog) > 0
	if err := r.advance(check); err != nil {
		return changed, err
	}
	if isResumed {
		e.publisher.Enqueue(key) // for what has changed since the backlog was drained
	}
	if r.drainedAt.Before(since) {
		return changed, index.ErrUnfinished
	}
	r.surroundings = e.surroundings(ctx)
	use(check, r.tally)
	r.surroundings = nil
	return changed, nil
}

// advance drains and judges changes for one turn. The tally may be read only if it returns nil.
func (r *run) advance(check *v1alpha1.ReadinessCheck) (err error) {
	now, states := time.Now(), r.types
	hasTime := func() bool { return time.Since(now) < turnLength }
	if len(r.backlog) == 0 || !r.selection.IsActive() {
		r.backlog, states, err = r.selection.DrainWhile(hasTime)
		if errors.Is(err, index.ErrNoRoom) {
			r.tally = tallyOf(check, r.rules) // as after a restart, a gate goes on from what it has stored
		}
		if err != nil {
			return err
		}
		r.drainedAt = now
	}
	r.backlog = r.update(gateOf(check), r.backlog, states, now, hasTime)
	r.selection.Hold(r.extraBytes())
	if len(r.backlog) > 0 {
		return index.ErrUnfinished
	}
	r.selection.Release()
	return nil
}

func (e *Engine) newRun(check *v1alpha1.ReadinessCheck) (*run, error) {
	r := &run{tally: newTally(check)}
	clauses := make([]selector.Clause, len(r.rules))
	for i, target := range check.Spec.Targets {
		var err error
		if clauses[i], err = selector.Parse(target.ObjectSelector); err != nil {
			return nil, fmt.Errorf("spec.targets[%d]: %w", i, err)
		}
		clauses[i].Fields = r.rules[i].Fields
	}
	key := objects.KeyOf(check)
	r.selection = e.index.Select(check, clauses, func() {
		r.changed.Fire()
		e.publisher.Enqueue(key)
	})
	if r.isOnce() {
		r.selection.ReportDepartures()
	}
	return r, nil
}

func (e *Engine) runOf(key objects.Key) *run {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.running[key]
}

// setRun replaces a check's run, or with nil removes it. The next one takes over the watches, and the fields that have been read.
func (e *Engine) setRun(key objects.Key, next *run) {
	e.mu.Lock()
	former := e.running[key]
	e.running[key] = next
	if next == nil {
		delete(e.running, key)
	}
	e.mu.Unlock()
	if former == nil {
		return
	}
	if next == nil {
		former.selection.Stop()
	} else {
		next.selection.TakeOver(former.selection)
	}
	former.changed.Fire()
}
