// Package watches keeps one watch on the host cluster for each type that some
// engine needs, for as long as one does. The watch holds no objects: each
// subscriber names the fields it needs, and keeps only those.
package watches

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/objects"
)

// Target is what a watch covers: a type, or the part of it with one namespace, name or label selector.
type Target struct {
	schema.GroupResource
	Namespace, Name, Labels string
	// DetectsSilence makes the watch fail within stallTimeout if it stays open and delivers nothing, at
	// the price of a new request every briefWatchSeconds.
	DetectsSilence bool
	// IsSlow keeps subscribers whose projections can take long on a watch apart, where they hold up no others.
	IsSlow bool
}

// Sink receives one subscriber's projections, in the cluster's order and one at a time.
type Sink[T any] interface {
	// Replace gives the whole state. It comes first, and again after any gap.
	Replace(of objects.Type, items map[objects.Key]T, revision uint64)
	Set(key objects.Key, item T, revision uint64)
	Delete(key objects.Key, last T, revision uint64)
	// Advance says that nothing has changed up to revision.
	Advance(revision uint64)
	// Fail says that the watch is down. It is retried, and Replace follows if it recovers.
	Fail(problem objects.WatchProblem)
}

// Manager shares watches among subscribers.
type Manager struct {
	discovery discovery.DiscoveryInterface
	objects   dynamic.Interface
	metadata  metadata.Interface
	builtIn   rest.Interface
	// start runs a watch until it or the manager is stopped.
	start func(*shared) context.CancelFunc

	mu      sync.Mutex // guards watches, and each one's subscribers
	watches map[Target]*shared
}

// NewManager returns a manager whose watches end with ctx.
func NewManager(ctx context.Context, host *rest.Config) (*Manager, error) {
	m := &Manager{watches: map[Target]*shared{}}
	brief := rest.CopyConfig(host)
	brief.Timeout = 10 * time.Second
	var err error
	if m.discovery, err = discovery.NewDiscoveryClientForConfig(brief); err != nil {
		return nil, fmt.Errorf("making the discovery client: %w", err)
	}
	if m.objects, err = dynamic.NewForConfig(host); err != nil {
		return nil, fmt.Errorf("making the dynamic client: %w", err)
	}
	if m.metadata, err = metadata.NewForConfig(host); err != nil {
		return nil, fmt.Errorf("making the metadata client: %w", err)
	}
	if m.builtIn, err = newBuiltInClient(host); err != nil {
		return nil, fmt.Errorf("making the protobuf client: %w", err)
	}
	m.start = func(watch *shared) context.CancelFunc {
		ctx, stop := context.WithCancel(ctx)
		go m.run(ctx, watch)
		return stop
	}
	return m, nil
}

// Subscribe feeds sink until stop is called. It does not block. A watch that
// is already running lists again, since it holds nothing to replay.
func Subscribe[T any](m *Manager, target Target, projection Projection[T], sink Sink[T]) (stop func()) {
	added := &subscription[T]{projection: projection, sink: sink}

	m.mu.Lock()
	defer m.mu.Unlock()
	watch := m.watches[target]
	if watch == nil {
		watch = &shared{target: target, joined: make(chan struct{}, 1)}
		watch.state.Store(StateLoading)
		watch.stop = m.start(watch)
		m.watches[target] = watch
	}
	watch.subscribers = append(watch.subscribers, added)
	select {
	case watch.joined <- struct{}{}:
	default:
	}

	return sync.OnceFunc(func() {
		added.stopped.Store(true)
		m.mu.Lock()
		defer m.mu.Unlock()
		watch.subscribers = slices.DeleteFunc(watch.subscribers, func(s subscriber) bool { return s == added })
		if len(watch.subscribers) == 0 {
			watch.stop()
			delete(m.watches, target)
		}
	})
}

// The states of a watch, beside the reasons of a problem.
const (
	StateLoading = "Loading"
	StateCurrent = "Current"
)

// States gives the state of each watch.
func (m *Manager) States() map[Target]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	states := make(map[Target]string, len(m.watches))
	for target, watch := range m.watches {
		states[target] = watch.state.Load().(string)
	}
	return states
}

// subscriber hides a subscription's type, so that one watch can feed several.
type subscriber interface {
	needs() form
	project(of objects.Type, object metav1.Object) any
	replace(of objects.Type, items []*projected, column int, revision uint64, isHandover bool)
	change(of objects.Type, object metav1.Object, deleted bool)
	advance(revision uint64)
	fail(problem objects.WatchProblem)
}

type subscription[T any] struct {
	projection Projection[T]
	sink       Sink[T]
	stopped    atomic.Bool

	// of and revision are what it was last given. It has had everything up to ahead from an earlier session.
	of              objects.Type
	revision, ahead uint64
}

func (s *subscription[T]) needs() form { return s.projection.form }

func (s *subscription[T]) project(of objects.Type, object metav1.Object) any {
	return s.projection.project(of, object)
}

func (s *subscription[T]) replace(of objects.Type, items []*projected, column int, revision uint64, isHandover bool) {
	if s.ahead = 0; isHandover && of == s.of && s.revision > revision {
		s.ahead = s.revision
	}
	if s.of = of; !s.takes(revision) {
		return
	}
	byKey := make(map[objects.Key]T, len(items))
	for _, item := range items {
		byKey[item.key] = item.columns[column].(T)
	}
	s.sink.Replace(of, byKey, revision)
}

func (s *subscription[T]) takes(revision uint64) bool {
	if s.stopped.Load() || s.ahead > 0 && revision <= s.ahead {
		return false
	}
	s.revision = revision
	return true
}

func (s *subscription[T]) change(of objects.Type, object metav1.Object, deleted bool) {
	if !s.takes(objects.Revision(object.GetResourceVersion())) {
		return
	}
	deliver := s.sink.Set
	if deleted {
		deliver = s.sink.Delete
	}
	deliver(objects.KeyOf(object), s.projection.project(of, object), objects.Revision(object.GetResourceVersion()))
}

func (s *subscription[T]) advance(revision uint64) {
	if s.takes(revision) {
		s.sink.Advance(revision)
	}
}

func (s *subscription[T]) fail(problem objects.WatchProblem) {
	if s.revision = 0; !s.stopped.Load() {
		s.sink.Fail(problem)
	}
}
