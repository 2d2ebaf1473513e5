package quota

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

var errTooManyQuotas = fmt.Errorf("more than %d TreeQuotas bind this namespace; merge or delete some", ledger.MaxRecordsPerCommit)

// lane identifies the queue of one tree's requests for one type, which are decided together.
type lane struct {
	root     string
	resource schema.GroupResource
	// isForCopies keeps copies from queueing behind tenants' writes, and from sharing their conflicts.
	isForCopies bool
}

// batcher decides the requests that wait in each lane together, with one commit.
type batcher struct {
	*Config
	counters *counter.Set
	writer   *writer

	mu      sync.Mutex         // guards waiting
	waiting map[lane][]*waiter // a key is present while that lane's batches run
}

func newBatcher(config *Config, counters *counter.Set, writer *writer) *batcher {
	return &batcher{Config: config, counters: counters, writer: writer, waiting: map[lane][]*waiter{}}
}

// submit queues a request in a lane, and waits for one judgement of it.
func (b *batcher) submit(ctx context.Context, in lane, request *waiter) outcome {
	if ctx.Err() != nil {
		return outcome{delay: ctx.Err()}
	}
	w := *request // the batch gets a copy, which it may still read after the caller has given up
	w.abandoned, w.judged = ctx.Done(), make(chan outcome, 1)

	b.mu.Lock()
	queue, running := b.waiting[in]
	b.waiting[in] = append(queue, &w)
	b.mu.Unlock()
	if !running {
		go b.drain(context.WithoutCancel(ctx), in)
	}
	select {
	case result := <-w.judged:
		return result
	case <-ctx.Done():
		return outcome{delay: ctx.Err()}
	}
}

// drain decides a lane's requests, a batch at a time, until none is left.
func (b *batcher) drain(ctx context.Context, in lane) {
	var batch []*waiter
	var rests batchPacer
	for {
		b.mu.Lock()
		batch = slices.DeleteFunc(append(batch, b.waiting[in]...), (*waiter).isAbandoned)
		b.waiting[in] = nil
		if len(batch) == 0 {
			delete(b.waiting, in)
			b.mu.Unlock()
			return
		}
		b.mu.Unlock()

		began := time.Now()
		decided := b.decide(ctx, in, batch)
		batch = batch[decided:]
		if decided == 0 || len(batch) == 0 {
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

// decide judges as many of the batch's first requests as fit in one commit, from one snapshot, and returns their number. It sends the
// outcomes only once etcd has confirmed that snapshot. After a conflict it sends none, and all are judged again.
func (b *batcher) decide(ctx context.Context, in lane, batch []*waiter) (decided int) {
	defer b.writer.lockTree(in.root)()
	outcomes, err := b.judgeAndCommit(ctx, in, batch)
	for isTooMuchForACommit(err) && len(batch) > 1 {
		batch = batch[:len(batch)/2]
		outcomes, err = b.judgeAndCommit(ctx, in, batch)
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

func (b *batcher) judgeAndCommit(ctx context.Context, in lane, batch []*waiter) ([]outcome, error) {
	positions, paths := make([]tree.Position, len(batch)), make([][]string, len(batch))
	for i, w := range batch {
		positions[i] = b.Forest.Position(w.key.Namespace)
		paths[i] = positions[i].Path()
	}
	snapshot := b.Ledger.RecordsOn(paths...)
	if in.isForCopies {
		snapshot = narrowForCopies(snapshot, batch, paths)
	}
	if len(snapshot.Records) > ledger.MaxRecordsPerCommit {
		return nil, errTooManyQuotas
	}
	outcomes := make([]outcome, len(batch))
	var changed []*ledger.Record
	b.counters.Hold(in.resource, func(counts counter.Counts) {
		round := newRound(snapshot.Records, counts)
		for i, position := range positions {
			outcomes[i] = round.judge(batch[i], position)
		}
		changed = round.charged.UnsortedList()
	})
	return outcomes, b.writer.commit(ctx, snapshot, changed)
}
