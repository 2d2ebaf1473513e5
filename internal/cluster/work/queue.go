// Package work runs level-triggered jobs: a key says what to look at again, not what changed.
package work

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// Queue calls a job for each key that is added, and again while the job fails.
// It can run many times, as a replica gains and loses the lead. Keys that are
// added between runs are dropped, because each run starts from all keys.
type Queue[K comparable] struct {
	// Name appears in logs, and as the label "name" of the workqueue metrics. No two queues may have the same name.
	Name string
	// Delay gathers a burst of changes to one key into one call.
	Delay time.Duration
	// Workers is how many keys may be worked on at once. Zero means one.
	Workers int
	// Keys lists every key. Each run starts by adding them all.
	Keys func() []K
	// Path gives the path of namespaces that a key belongs to, so that subtrees take turns. It may take no lock but the forest's.
	// Without it, keys are served in the order in which they came.
	Path func(K) []string
	// Job brings one key up to date.
	Job func(context.Context, K) error

	running atomic.Pointer[run[K]]
}

// Add asks for the job to be run on keys.
func (q *Queue[K]) Add(keys ...K) {
	for _, key := range keys {
		q.AddAfter(key, q.Delay)
	}
}

// AddAfter asks for the job to be run on key after delay at the latest.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) {
	if queue := q.running.Load(); queue != nil {
		queue.addAfter(key, delay)
	}
}

// Run processes keys until ctx ends, and returns once every running job has finished.
func (q *Queue[K]) Run(ctx context.Context) {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, lastRetry)
	ready := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Name: q.Name, Queue: &byPath[K]{pathOf: q.Path}})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Name: q.Name, Queue: ready})
	retrying := workqueue.NewTypedRateLimitingQueueWithConfig(retries, workqueue.TypedRateLimitingQueueConfig[K]{Name: q.Name, DelayingQueue: delaying})
	queue := newRun(retrying)
	q.running.Store(queue)
	defer q.running.Store(nil)
	context.AfterFunc(ctx, queue.ShutDown)

	for _, key := range q.Keys() {
		queue.Add(key)
	}
	var workers sync.WaitGroup
	for range max(q.Workers, 1) {
		workers.Go(func() {
			for key, stopped := queue.Get(); !stopped; key, stopped = queue.Get() {
				q.process(ctx, queue, key)
			}
		})
	}
	workers.Wait()
}

// process runs the job on a key that has been taken from the queue.
func (q *Queue[K]) process(ctx context.Context, queue *run[K], key K) {
	defer queue.Done(key)
	if ctx.Err() != nil {
		return // the keys that are left are taken off, so that the queue's depth reads zero
	}

	queue.begin(key)
	err := q.Job(ctx, key)
	if err == nil {
		queue.Forget(key)
		return
	}
	// A conflict means that a watch is behind, which is routine.
	if !apierrors.IsConflict(err) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Job failed and will be tried again", "job", q.Name, "key", key)
	}
	queue.AddRateLimited(key)
}

// byPath makes a Fair the storage of a client-go work queue.
type byPath[K comparable] struct {
	Fair[K]
	pathOf func(K) []string
}

func (*byPath[K]) Touch(K) {}

func (b *byPath[K]) Push(key K) {
	var path []string
	if b.pathOf != nil {
		path = b.pathOf(key)
	}
	b.Fair.Push(path, key)
}

// Single is a Queue for a job that has no keys.
type Single struct{ queue Queue[struct{}] }

// NewSingle returns a Single that gathers changes for delay.
func NewSingle(name string, delay time.Duration, job func(context.Context) error) *Single {
	return &Single{queue: Queue[struct{}]{
		Name:  name,
		Delay: delay,
		Keys:  func() []struct{} { return []struct{}{{}} },
		Job:   func(ctx context.Context, _ struct{}) error { return job(ctx) },
	}}
}

// Trigger asks for the job to be run.
func (s *Single) Trigger() { s.queue.Add(struct{}{}) }

// TriggerAfter asks for the job to be run after delay at the latest.
func (s *Single) TriggerAfter(delay time.Duration) { s.queue.AddAfter(struct{}{}, delay) }

// Run runs the job once, and then when triggered, until ctx ends.
func (s *Single) Run(ctx context.Context) { s.queue.Run(ctx) }

// Together runs loops concurrently, and returns when all of them have returned.
func Together(ctx context.Context, loops ...func(context.Context)) {
	var group sync.WaitGroup
	for _, loop := range loops {
		group.Go(func() { loop(ctx) })
	}
	group.Wait()
}
