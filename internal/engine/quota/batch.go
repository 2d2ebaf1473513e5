package quota

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
)

var errTooManyQuotas = fmt.Errorf("more than %d TreeQuotas bind this namespace; merge or delete some", ledger.MaxRecordsPerCommit)

// lane is one tree's requests for one type. They are decided together.
type lane struct {
	root     string
	resource schema.GroupResource
	// isForCopies keeps copies from queueing behind tenants' writes, and from sharing their conflicts.
	isForCopies bool
}

// submit has a request judged once.
func (e *Engine) submit(ctx context.Context, in lane, request *waiter) outcome {
	if ctx.Err() != nil {
		return outcome{delay: ctx.Err()}
	}
	w := *request // its own copy, which the batch may still read after the caller has given up
	w.abandoned, w.judged = ctx.Done(), make(chan outcome, 1)

	e.mu.Lock()
	queue, running := e.waiting[in]
	e.waiting[in] = append(queue, &w)
	e.mu.Unlock()
	if !running {
		go e.drain(context.WithoutCancel(ctx), in)
	}
	select {
	case result := <-w.judged:
		return result
	case <-ctx.Done():
		return outcome{delay: ctx.Err()}
	}
}

// drain decides a lane's requests, a batch at a time, until none is left.
func (e *Engine) drain(ctx context.Context, in lane) {
	var batch []*waiter
	var rests gathering
	for {
		e.mu.Lock()
		batch = slices.DeleteFunc(append(batch, e.waiting[in]...), (*waiter).isAbandoned)
		e.waiting[in] = nil
		if len(batch) == 0 {
			delete(e.waiting, in)
			e.mu.Unlock()
			return
		}
		e.mu.Unlock()

		began := time.Now()
		decided := e.decide(ctx, in, batch)
		if batch = batch[decided:]; decided == 0 || len(batch) == 0 {
			time.Sleep(rests.after(decided, time.Since(began)))
		}
	}
}

func (w *waiter) isAbandoned() bool {
	select {
	case <-w.abandoned:
		return true
	default:
		return false
	}
}

// decide judges a start of the batch from one snapshot, and gives out the outcomes only once etcd
// has confirmed that snapshot. After a conflict it gives none, and all are judged again from the start.
func (e *Engine) decide(ctx context.Context, in lane, batch []*waiter) (decided int) {
	defer e.trees.take(in.root)()
	outcomes, err := e.judgeAndCommit(ctx, in, batch)
	for isTooMuchForACommit(err) && len(batch) > 1 {
		batch = batch[:len(batch)/2]
		outcomes, err = e.judgeAndCommit(ctx, in, batch)
	}
	if errors.Is(err, ledger.ErrConflict) {
		return 0
	}
	for i, w := range batch {
		switch {
		case isTooMuchForACommit(err):
			w.judged <- outcome{refusal: err}
		case err != nil:
			w.judged <- outcome{delay: err, isOutage: true}
		default:
			w.judged <- outcomes[i]
		}
	}
	return len(batch)
}

func isTooMuchForACommit(err error) bool {
	return errors.Is(err, errTooManyQuotas) || errors.Is(err, ledger.ErrTooLarge)
}

func (e *Engine) judgeAndCommit(ctx context.Context, in lane, batch []*waiter) ([]outcome, error) {
	positions, paths := make([]tree.Position, len(batch)), make([][]string, len(batch))
	for i, w := range batch {
		positions[i] = e.Forest.Position(w.key.Namespace)
		paths[i] = positions[i].Path()
	}
	snapshot := e.Ledger.RecordsOn(paths...)
	if in.isForCopies {
		snapshot = narrowForCopies(snapshot, batch, paths)
	}
	if len(snapshot.Records) > ledger.MaxRecordsPerCommit {
		return nil, errTooManyQuotas
	}
	outcomes := make([]outcome, len(batch))
	var changed []*ledger.Record
	e.holdRound(in.resource, snapshot.Records, func(round *round) {
		for i, position := range positions {
			outcomes[i] = round.judge(batch[i], position)
		}
		changed = round.charged.UnsortedList()
	})
	return outcomes, e.commit(ctx, snapshot, changed)
}

// holdRound calls use with a round whose counts do not change until use returns.
func (e *Engine) holdRound(resource schema.GroupResource, records []*ledger.Record, use func(*round)) {
	if resource == accounting.Pods || resource == accounting.ResourceClaims {
		e.devices().holdRound(resource, records, use)
		return
	}
	e.tallyOf(resource).hold(func(count func(ledger.Quota) ledger.Count) { use(newRound(records, count)) })
}

// commit also notes whether etcd answers. The time starts here, so that a slow batch does not pass for an outage.
func (e *Engine) commit(ctx context.Context, read *ledger.Snapshot, records []*ledger.Record) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	err := e.Ledger.Commit(ctx, read, records)
	if !errors.Is(err, ledger.ErrTooLarge) {
		e.etcdIsDown.Store(err != nil && !errors.Is(err, ledger.ErrConflict))
	}
	return err
}
