package work

import (
	"context"
	"sync"

	"k8s.io/client-go/util/workqueue"
)

// RunInParallel is Run with a goroutine for each key that is due, in place of Workers and Path. It is for jobs that wait
// for their tenant's turn in Shares: with a fixed number of workers, one tenant's jobs could be waiting in all of them.
func (q *Queue[K]) RunInParallel(ctx context.Context) {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, lastRetry)
	queue := newRun(workqueue.NewTypedRateLimitingQueueWithConfig(retries, workqueue.TypedRateLimitingQueueConfig[K]{Name: q.Name}))
	q.running.Store(queue)
	defer q.running.Store(nil)
	context.AfterFunc(ctx, queue.ShutDown)

	for _, key := range q.Keys() {
		queue.Add(key)
	}
	var jobs sync.WaitGroup
	defer jobs.Wait()
	for {
		key, stopped := queue.Get()
		if stopped {
			return
		}
		jobs.Go(func() { q.process(ctx, queue, key) })
	}
}
