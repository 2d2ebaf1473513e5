package quota

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

const (
	// maxBatchBytes bounds the records that a batch writes, and maxBatchChecks the number of times that it checks a request against one.
	maxBatchBytes  = 128 << 10
	maxBatchChecks = 512
	// A request whose part of a commit passes freeBytes pays for it from its tenant's share of the time, at a price that makes 4 MiB a second.
	freeBytes = 8 << 10
	byteCost  = 60 * time.Nanosecond
)

var errTooManyQuotas = fmt.Errorf("more than %d TreeQuotas apply to this namespace; merge or delete some of them", ledger.MaxRecordsPerCommit)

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
	shares   work.Shares

	mu      sync.Mutex                   // guards the rest
	waiting map[lane]*work.Fair[*waiter] // a key is present while that lane's batches run
	// gathering has, for each lane that pauses for more requests, the function that ends the pause.
	gathering map[lane]context.CancelFunc
}

func newBatcher(config *Config, counters *counter.Set, writer *writer) *batcher {
	return &batcher{Config: config, counters: counters, writer: writer, waiting: map[lane]*work.Fair[*waiter]{}, gathering: map[lane]context.CancelFunc{}}
}

// submit queues a request in a lane, and waits for one judgement of it.
func (b *batcher) submit(ctx context.Context, in lane, request *waiter) outcome {
	if ctx.Err() != nil {
		return outcome{delay: ctx.Err()}
	}
	if !in.isForCopies {
		if err := b.shares.Charge(ctx, request.path, 0); err != nil {
			return outcome{delay: fmt.Errorf("this subtree's writes update too much quota data each second; merge or shorten its TreeQuotas: %w", err)}
		}
	}
	w := *request // the batch gets a copy, which it may still read after the caller has given up
	w.abandoned, w.judged = ctx.Done(), make(chan outcome, 1)

	b.mu.Lock()
	_, running := b.waiting[in]
	if !running {
		b.waiting[in] = &work.Fair[*waiter]{}
	}
	b.waiting[in].Push(w.path, &w)
	b.endGatheringIfEnough(in)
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
	var left []*waiter
	var rests batchPacer
	for {
		waiting := b.take(in, left)
		if len(waiting) == 0 {
			return
		}
		began := time.Now()
		decided := b.decide(ctx, in, waiting[:batchSize(waiting)])
		left = waiting[decided:]
		if decided == 0 || len(left) == 0 {
			pause := rests.after(decided, time.Since(began))
			forRivals := rests.partForRivals(pause)
			time.Sleep(forRivals)
			b.gather(in, pause-forRivals)
		}
	}
}

// take empties a lane, and returns its requests with those left from the last batch, in the order of their subtrees' turns. If there are none, it ends the lane.
func (b *batcher) take(in lane, left []*waiter) (waiting []*waiter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all work.Fair[*waiter]
	for _, w := range left {
		all.Push(w.path, w)
	}
	for arrived := b.waiting[in]; arrived.Len() > 0; {
		w := arrived.Pop()
		all.Push(w.path, w)
	}
	for all.Len() > 0 {
		if w := all.Pop(); !w.isAbandoned() {
			waiting = append(waiting, w)
		}
	}
	if len(waiting) == 0 {
		delete(b.waiting, in)
	}
	return waiting
}

// batchSize says how many of the first requests to decide together. All of them wait for one commit, so a request
// joins only while the batch stays small. One that brings no record of its own adds no bytes, however large the others are.
func batchSize(waiting []*waiter) int {
	included := sets.New[types.UID]()
	var bytes, checks int
	for i, w := range waiting {
		before := bytes
		for _, record := range w.records {
			if !included.Has(record.Quota.UID) {
				included.Insert(record.Quota.UID)
				bytes += record.Size()
			}
		}
		checks += len(w.records)
		if i > 0 && (bytes > before && bytes > maxBatchBytes || checks > maxBatchChecks || included.Len() > ledger.MaxRecordsPerCommit) {
			return i
		}
	}
	return len(waiting)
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
	defer b.writer.lockTree([]string{in.root})()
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
		round := newRound(snapshot.Records, counts, b.Forest)
		for i, position := range positions {
			outcomes[i] = round.judge(batch[i], position)
		}
		changed = round.charged.UnsortedList()
	})
	if !in.isForCopies {
		b.chargeFor(changed, paths)
	}
	return outcomes, b.writer.commit(ctx, snapshot, changed)
}

// chargeFor spreads the bytes of a commit over its requests. Their subtrees' next requests wait until that is paid.
func (b *batcher) chargeFor(written []*ledger.Record, paths [][]string) {
	var bytes int
	for _, record := range written {
		bytes += record.Size()
	}
	if each := bytes / max(len(paths), 1); each > freeBytes {
		for _, path := range paths {
			b.shares.Owe(path, time.Duration(each)*byteCost)
		}
	}
}
