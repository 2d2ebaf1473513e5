package propagation

import (
	"sync"
	"time"

	"copse.dev/copse/internal/cluster/metrics"
)

// lag measures, on the leader, how long namespaces wait for their writes.
type lag struct {
	mu      sync.Mutex           // guards pending
	pending map[string]time.Time // nil on other replicas
}

func (l *lag) measure(isLeading bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = nil
	if isLeading {
		l.pending = map[string]time.Time{}
	}
}

func (l *lag) waitsSince(since time.Time, namespaces ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, namespace := range namespaces {
		if held, found := l.pending[namespace]; l.pending != nil && (!found || since.Before(held)) {
			l.pending[namespace] = since
		}
	}
}

// begin is called when a namespace's reconcile starts, and end when it is over. A change that comes in between starts a new wait.
func (l *lag) begin(namespace string) (end func(outcome)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	since, found := l.pending[namespace]
	delete(l.pending, namespace)
	if !found {
		since = time.Now()
	}
	return func(result outcome) {
		if result.isBehind || len(result.failures) > 0 {
			l.waitsSince(since, namespace)
		} else if result.hadSteps {
			metrics.PropagationLag.Observe(time.Since(since).Seconds())
		}
	}
}

// OldestPending returns the longest time that any namespace has been waiting for its writes.
func (e *Engine) OldestPending() (longest time.Duration) {
	e.lag.mu.Lock()
	defer e.lag.mu.Unlock()
	for _, since := range e.lag.pending {
		longest = max(longest, time.Since(since))
	}
	return longest
}
