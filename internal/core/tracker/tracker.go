// Package tracker waits until every key of a set is ready, where keys may become ready before the whole set is known.
package tracker

import "sync"

// Unlimited is a number of retries that never runs out.
const Unlimited = -1

// Tracker waits for a set of keys. It is satisfied once the set is closed and no key is outstanding; it then
// stays satisfied, and forgets the keys. Until the set is closed, other calls on a key may come before
// its Expect. It is safe for concurrent use.
type Tracker[K comparable] struct {
	retries int

	mu          sync.Mutex // guards the rest
	isClosed    bool
	entries     map[K]entry // nil once satisfied
	outstanding int
}

type entry struct {
	isExpected, isObserved, isRequired, isAbandoned bool
	failures                                        int
}

func (e entry) isOutstanding() bool {
	return e.isExpected && !e.isObserved && !e.isAbandoned
}

// New returns an open tracker that abandons a key at failure number retries + 1.
func New[K comparable](retries int) *Tracker[K] {
	return &Tracker[K]{retries: retries, entries: map[K]entry{}}
}

// Expect adds a key to the set, unless the set is closed. It reports whether the key is in the set.
func (t *Tracker[K]) Expect(key K) bool {
	return t.change(key, func(e *entry) { e.isExpected = true }).isExpected
}

// Require marks a key as one that is never abandoned, however often it fails or has failed.
func (t *Tracker[K]) Require(key K) {
	t.change(key, func(e *entry) { e.isRequired, e.isAbandoned = true, false })
}

// Observe records that a key is ready.
func (t *Tracker[K]) Observe(key K) { t.change(key, func(e *entry) { e.isObserved = true }) }

// Retract records that a key is no longer ready.
func (t *Tracker[K]) Retract(key K) { t.change(key, func(e *entry) { e.isObserved = false }) }

// Retry records a failure, which spends one of the key's retries. With none left, the key is abandoned and no longer waited for.
func (t *Tracker[K]) Retry(key K) (isAbandoned bool) {
	return t.change(key, func(e *entry) {
		e.failures++
		e.isObserved = false
		e.isAbandoned = !e.isRequired && t.retries != Unlimited && e.failures > t.retries
	}).isAbandoned
}

// Close declares the set complete, and forgets what was recorded about keys outside it.
func (t *Tracker[K]) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isClosed {
		return
	}
	t.isClosed = true
	for key, e := range t.entries {
		if !e.isExpected {
			delete(t.entries, key)
		}
	}
	t.latch()
}

// IsSatisfied reports whether the set is closed and there has been a moment with nothing outstanding.
func (t *Tracker[K]) IsSatisfied() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.entries == nil
}

// IsOutstanding reports whether a key is being waited for.
func (t *Tracker[K]) IsOutstanding(key K) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.entries[key].isOutstanding()
}

func (t *Tracker[K]) change(key K, edit func(*entry)) entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, isKnown := t.entries[key]
	if t.isClosed && !isKnown {
		return e
	}
	if e.isOutstanding() {
		t.outstanding--
	}
	edit(&e)
	if e.isOutstanding() {
		t.outstanding++
	}
	t.entries[key] = e
	t.latch()
	return e
}

func (t *Tracker[K]) latch() {
	if t.isClosed && t.outstanding == 0 {
		t.entries = nil
	}
}
