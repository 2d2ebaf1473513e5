package watches

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/objects"
)

// gatherTime is how long after a watch's start a new subscriber may still cut its list short. The engines start together.
const gatherTime = time.Second

// shared is the watch of one target. It keeps no objects, so a new subscriber takes a new
// session. The one before serves the others until that has listed, and they miss nothing.
type shared struct {
	target Target
	stop   context.CancelFunc
	joined chan struct{}
	state  atomic.Value // of string
	// subscribers is guarded by the manager's mutex.
	subscribers []subscriber

	delivering sync.Mutex // guards serving, and each subscription's progress
	serving    *session
}

// session feeds a fixed set of subscribers.
type session struct {
	watch       *shared
	subscribers []subscriber
	stop        context.CancelFunc
	// answered is closed at its first list or failure.
	answered chan struct{}
	answer   func()
	// answeredAt is set before that. isDropped is guarded by the watch's lock.
	answeredAt time.Time
	isDropped  bool
}

func (w *shared) newSession(subscribers []subscriber, stop context.CancelFunc) *session {
	s := &session{watch: w, subscribers: subscribers, stop: stop, answered: make(chan struct{})}
	s.answer = sync.OnceFunc(func() {
		s.answeredAt = time.Now()
		close(s.answered)
	})
	return s
}

func (m *Manager) run(ctx context.Context, watch *shared) {
	logger := klog.FromContext(ctx).WithValues("resource", watch.target.String())
	logger.V(1).Info("Watch started")
	defer logger.V(1).Info("Watch stopped")

	for gathered := time.Now().Add(gatherTime); ctx.Err() == nil; {
		feeding, stop := context.WithCancel(klog.NewContext(ctx, logger))
		m.mu.Lock()
		select {
		case <-watch.joined:
		default:
		}
		next, began := watch.newSession(slices.Clone(watch.subscribers), stop), time.Now()
		m.mu.Unlock()
		go m.feed(feeding, next)

		await(ctx, watch.joined)
		if time.Now().After(gathered) && await(ctx, next.answered) && next.isServing() {
			// However often tenants ask for new fields, the cluster lists at most half of the time.
			await(ctx, time.After(time.Until(next.answeredAt.Add(min(next.answeredAt.Sub(began), stallTimeout)))))
		}
		next.stopUnlessServing()
	}
}

func await[T any](ctx context.Context, event <-chan T) (hasCome bool) {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *session) isServing() bool {
	s.watch.delivering.Lock()
	defer s.watch.delivering.Unlock()
	return s.watch.serving == s
}

func (s *session) stopUnlessServing() {
	s.watch.delivering.Lock()
	defer s.watch.delivering.Unlock()
	if s.isDropped = s.watch.serving != s; s.isDropped {
		s.stop()
	}
}

// replace delivers a list, and with the first takes over from the session before.
func (s *session) replace(of objects.Type, items []*projected, revision uint64) {
	w := s.watch
	w.delivering.Lock()
	defer w.delivering.Unlock()
	if s.isDropped {
		return
	}
	isHandover := w.serving != nil && w.serving != s
	if isHandover {
		w.serving.isDropped = true
		w.serving.stop()
	}
	w.serving = s
	w.state.Store(StateCurrent)
	for column, subscriber := range s.subscribers {
		subscriber.replace(of, items, column, revision, isHandover)
	}
	s.answer()
}

func (s *session) deliver(to func(subscriber)) {
	s.watch.delivering.Lock()
	defer s.watch.delivering.Unlock()
	if s.watch.serving == s {
		for _, subscriber := range s.subscribers {
			to(subscriber)
		}
	}
}

// fail leaves out those that another session still serves.
func (s *session) fail(problem objects.WatchProblem) {
	w := s.watch
	w.delivering.Lock()
	defer w.delivering.Unlock()
	for _, subscriber := range s.subscribers {
		if !s.isDropped && (w.serving == nil || w.serving == s || !slices.Contains(w.serving.subscribers, subscriber)) {
			w.state.Store(problem.Reason)
			subscriber.fail(problem)
		}
	}
	s.answer()
}
