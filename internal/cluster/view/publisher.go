package view

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

// publishDelay gathers a burst of events into one computation.
const publishDelay = 5 * time.Millisecond

var (
	// ErrGone is returned by a Compute for a key that has no view.
	ErrGone = errors.New("the object that the view describes does not exist")
	// ErrNotYet is returned by a Compute while something is loading. The engine enqueues the key again once that has loaded.
	ErrNotYet = errors.New("still loading")
	// ErrPartial is returned by a Compute with an incomplete view, which must not be served. The view's conditions say why.
	ErrPartial = errors.New("incomplete")
	// ErrBehind is returned by a Compute that has run out of time, with a view to serve meanwhile. The key is computed again.
	ErrBehind = errors.New("not up to date")
)

// Compute returns a view with its status filled in, and its twin: the stored object that the view describes.
type Compute[T any] func(objects.Key) (view T, twin metav1.Object, err error)

// Publisher computes the view of each key that an engine enqueues, and puts it in a Store.
type Publisher[T conditions.Object] struct {
	store     *Store[T]
	compute   func(context.Context, objects.Key) (T, metav1.Object, error)
	published func(objects.Key)
	queue     work.Queue[objects.Key]
	// run is the queue's Run or RunInParallel.
	run func(context.Context)

	mu sync.Mutex // guards the rest
	// unpublished are the keys that existed at the start and have no result yet.
	unpublished sets.Set[objects.Key]
	// refreshes holds a channel for each waiting Refresh. The next computation of its key that gives a result closes it.
	refreshes map[objects.Key][]chan struct{}
}

// NewPublisher returns a publisher, whose queue has the name of the views' resource. The store is synced
// once each of keys has a result. published is called after each view that is stored, even if it has not changed.
func NewPublisher[T conditions.Object](
	resource string, store *Store[T], keys func() []objects.Key, pathOf func(objects.Key) []string, compute Compute[T], published func(objects.Key),
) *Publisher[T] {
	p := NewParallelPublisher(resource, store, keys, func(_ context.Context, key objects.Key) (T, metav1.Object, error) { return compute(key) }, published)
	p.queue.Path, p.run = pathOf, p.queue.Run
	return p
}

// NewParallelPublisher is NewPublisher for views whose cost a tenant decides. Each key is computed
// in a goroutine of its own, so compute must wait for its tenant's turn in a work.Shares.
func NewParallelPublisher[T conditions.Object](
	resource string, store *Store[T], keys func() []objects.Key, compute func(context.Context, objects.Key) (T, metav1.Object, error), published func(objects.Key),
) *Publisher[T] {
	p := &Publisher[T]{store: store, compute: compute, published: published, refreshes: map[objects.Key][]chan struct{}{}}
	p.queue = work.Queue[objects.Key]{Name: resource, Delay: publishDelay, Job: p.publish, Keys: func() []objects.Key {
		initial := keys()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.unpublished = sets.New(initial...)
		p.markIfSynced()
		return initial
	}}
	p.run = p.queue.RunInParallel
	return p
}

// Enqueue asks for views to be computed again.
func (p *Publisher[T]) Enqueue(keys ...objects.Key) { p.queue.Add(keys...) }

// EnqueueAfter is Enqueue with a longer delay.
func (p *Publisher[T]) EnqueueAfter(key objects.Key, delay time.Duration) {
	p.queue.AddAfter(key, max(delay, publishDelay))
}

// Refresh computes a view again at once, and returns when the store has the result of a computation that began after the call.
func (p *Publisher[T]) Refresh(ctx context.Context, key objects.Key) error {
	done := make(chan struct{})
	p.mu.Lock()
	p.refreshes[key] = append(p.refreshes[key], done)
	p.mu.Unlock()
	defer p.dropRefresh(key, done)
	p.queue.AddAfter(key, 0)
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// dropRefresh removes a Refresh call's channel from refreshes, and reports whether it was still there.
func (p *Publisher[T]) dropRefresh(key objects.Key, done chan struct{}) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.Index(p.refreshes[key], done)
	if at < 0 {
		return false
	}
	p.refreshes[key] = slices.Delete(p.refreshes[key], at, at+1)
	if len(p.refreshes[key]) == 0 {
		delete(p.refreshes, key)
	}
	return true
}

// Run publishes until ctx ends. Start it once the twins have been listed.
func (p *Publisher[T]) Run(ctx context.Context) { p.run(ctx) }

func (p *Publisher[T]) publish(ctx context.Context, key objects.Key) error {
	p.mu.Lock()
	refreshes := slices.Clone(p.refreshes[key])
	p.mu.Unlock()
	view, twin, err := p.compute(ctx, key)
	switch {
	case errors.Is(err, ErrNotYet):
		return nil
	case errors.Is(err, ErrGone):
		p.store.Delete(key)
	case errors.Is(err, ErrPartial):
		p.describe(view, key, twin)
		p.store.withhold(view)
		p.published(key)
	case errors.Is(err, ErrBehind):
		refreshes = nil
		p.Enqueue(key)
		p.set(view, key, twin)
	case err != nil:
		return err
	default:
		p.set(view, key, twin)
	}
	for _, done := range refreshes {
		if p.dropRefresh(key, done) {
			close(done)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unpublished.Delete(key)
	p.markIfSynced()
	return nil
}

func (p *Publisher[T]) set(view T, key objects.Key, twin metav1.Object) {
	p.describe(view, key, twin)
	p.store.Set(view, objects.Revision(twin.GetResourceVersion()))
	p.published(key)
}

// IsAwaited reports whether the store cannot be synced until a key has a result.
func (p *Publisher[T]) IsAwaited(key objects.Key) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unpublished.Has(key)
}

func (p *Publisher[T]) markIfSynced() {
	if p.unpublished.Len() == 0 {
		p.store.MarkSynced()
	}
}

func (p *Publisher[T]) describe(view T, key objects.Key, twin metav1.Object) {
	view.SetNamespace(key.Namespace)
	view.SetName(key.Name)
	view.SetUID(UIDOf(twin))
	view.SetGeneration(twin.GetGeneration())
	view.SetCreationTimestamp(twin.GetCreationTimestamp())
	view.SetLabels(withoutWithheldLabel(labelsOf(twin)))

	var previous []metav1.Condition
	if held, found := p.store.Get(key); found && held.GetUID() == view.GetUID() {
		previous = held.GetProgress().Conditions
	} else if stored, ok := twin.(conditions.Object); ok {
		previous = stored.GetProgress().Conditions // so that a restart does not move the times
	}
	conditions.SetTransitionTimes(view.GetProgress(), previous, metav1.Now())
}

// labelsOf returns a twin's labels, less those of deploy tools. Neither a twin nor a view is ever changed, so they share the map if they can.
func labelsOf(twin metav1.Object) map[string]string {
	for key := range twin.GetLabels() {
		if objects.IsOwnership(key) {
			return objects.WithoutOwnership(twin.GetLabels())
		}
	}
	return twin.GetLabels()
}

// UIDOf derives a view's UID from its twin's. The two must differ, because
// the garbage collector tells objects apart by UID alone.
func UIDOf(twin metav1.Object) types.UID {
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte("https://copse.dev/view/"+twin.GetUID())).String())
}
