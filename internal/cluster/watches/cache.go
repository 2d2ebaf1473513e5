package watches

import (
	"maps"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/objects"
)

// Cache is a Sink that keeps projections by namespace. Its callbacks run with no lock held.
type Cache[T any] struct {
	changed func(key objects.Key, before, after *T)
	reset   func()

	mu    sync.RWMutex // guards the rest
	state objects.WatchState
	items map[string]map[string]*T
}

// NewCache returns a cache that calls changed for each object's change, with a nil before for a new object
// and a nil after for a deleted one. It calls reset when anything may have changed.
func NewCache[T any](changed func(key objects.Key, before, after *T), reset func()) *Cache[T] {
	return &Cache[T]{changed: changed, reset: reset, items: map[string]map[string]*T{}}
}

// Notify calls changed whenever anything in a target may have changed, until stop is called.
func Notify(m *Manager, target Target, changed func()) (stop func()) {
	type nothing struct{}
	return Subscribe(m, target, FromMetadata(func(metav1.Object) *nothing { return &nothing{} }), NewCache(func(objects.Key, *nothing, *nothing) { changed() }, changed))
}

// State returns the state of the watch that feeds the cache.
func (c *Cache[T]) State() objects.WatchState {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.state
}

// Get returns one object's projection, or nil.
func (c *Cache[T]) Get(key objects.Key) *T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.items[key.Namespace][key.Name]
}

// In returns the projections in each of the namespaces, by name, and the state, all from one moment.
func (c *Cache[T]) In(namespaces ...string) ([]map[string]*T, objects.WatchState) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	result := make([]map[string]*T, len(namespaces))
	for i, namespace := range namespaces {
		result[i] = maps.Clone(c.items[namespace])
	}
	return result, c.state
}

// Each calls visit for every object, with the cache locked.
func (c *Cache[T]) Each(visit func(objects.Key, *T)) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for namespace, names := range c.items {
		for name, item := range names {
			visit(objects.Key{Namespace: namespace, Name: name}, item)
		}
	}
}

// Replace implements Sink.
func (c *Cache[T]) Replace(list List[*T]) {
	c.mu.Lock()
	c.state, c.items = objects.WatchState{Type: list.Type, Listed: true}, map[string]map[string]*T{}
	for key, item := range list.Items {
		c.put(key, item)
	}
	c.mu.Unlock()
	c.reset()
}

// Set implements Sink.
func (c *Cache[T]) Set(key objects.Key, item *T, _ uint64) {
	c.mu.Lock()
	before := c.items[key.Namespace][key.Name]
	c.put(key, item)
	c.mu.Unlock()
	c.changed(key, before, item)
}

// Delete implements Sink.
func (c *Cache[T]) Delete(key objects.Key, _ *T, _ uint64) { c.Set(key, nil, 0) }

// Advance implements Sink.
func (c *Cache[T]) Advance(uint64) {}

// Fail implements Sink.
func (c *Cache[T]) Fail(problem objects.WatchProblem) {
	c.mu.Lock()
	c.state.Problem = &problem
	if problem.Reason == objects.ReasonTypeNotFound {
		c.state.Type, c.items = objects.Type{}, map[string]map[string]*T{}
	}
	c.mu.Unlock()
	c.reset()
}

func (c *Cache[T]) put(key objects.Key, item *T) {
	names := c.items[key.Namespace]
	switch {
	case item == nil:
		delete(names, key.Name)
		if len(names) == 0 {
			delete(c.items, key.Namespace)
		}
	case names == nil:
		c.items[key.Namespace] = map[string]*T{key.Name: item}
	default:
		names[key.Name] = item
	}
}
