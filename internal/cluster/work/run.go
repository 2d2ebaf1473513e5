package work

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// run is one run of a Queue.
type run[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]

	mu sync.Mutex // guards due
	// due has, for the keys that were added with a delay, a time by which their job is ready to start.
	due map[K]time.Time
}

func newRun[K comparable](queue workqueue.TypedRateLimitingInterface[K]) *run[K] {
	return &run[K]{TypedRateLimitingInterface: queue, due: map[K]time.Time{}}
}

// addAfter drops an add that an earlier one covers. The library would do that too, but only after waking a goroutine for it.
func (r *run[K]) addAfter(key K, delay time.Duration) {
	if delay > 0 && !r.advance(key, time.Now().Add(delay)) {
		return
	}
	r.AddAfter(key, delay)
}

// advance reports whether a time is earlier than the one that a key is due at, and if so makes the key due then.
func (r *run[K]) advance(key K, to time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if due, isDue := r.due[key]; isDue && !to.Before(due) {
		return false
	}
	r.due[key] = to
	return true
}

// begin notes that a key's job is about to read its inputs, so that it does not cover a later add.
func (r *run[K]) begin(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.due, key)
}
