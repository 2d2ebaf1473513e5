package watches

import (
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"copse.dev/copse/internal/core/objects"
)

// Definitions is the resource of CustomResourceDefinitions.
var Definitions = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}

// DefinitionWatch keeps a projection D of each CustomResourceDefinition, for as long as some subscriber needs one.
type DefinitionWatch[D comparable] struct {
	manager *Manager
	read    func(*unstructured.Unstructured) D

	mu sync.Mutex // guards the rest
	// listeners has the name of the definition that each one follows. cache and stop are set while there are any.
	listeners map[*definitionListener[D]]string
	cache     *Cache[D]
	stop      func()
}

// definitionListener is called on a goroutine of its own, so that a busy one holds up no other.
type definitionListener[D any] func(*Cache[D])

// NewDefinitionWatch returns a watch that starts with its first subscriber.
func NewDefinitionWatch[D comparable](m *Manager, read func(*unstructured.Unstructured) D) *DefinitionWatch[D] {
	return &DefinitionWatch[D]{manager: m, read: read, listeners: map[*definitionListener[D]]string{}}
}

// SubscribeByDefinition is for a subscriber whose projection depends on the type's CustomResourceDefinition.
// It calls subscribe with the definition's projection, and again whenever that changes. A type that has
// no definition gets the zero D. While the definition cannot be watched, neither can the type.
func SubscribeByDefinition[D comparable, T any](
	definitions *DefinitionWatch[D], resource schema.GroupResource, subscribe func(D, Sink[T]) (stop func()), sink Sink[T],
) (stop func()) {
	if !strings.Contains(resource.Group, ".") || scheme.Scheme.IsGroupRegistered(resource.Group) {
		var none D
		return subscribe(none, sink)
	}
	follower := &definitionFollower[D, T]{resource: resource, subscribe: subscribe, sink: sink}
	stopListening := definitions.listen(resource.String(), follower.refresh)
	return func() {
		stopListening()
		follower.stop()
	}
}

// listen calls listener at the start, and whenever the named definition may have changed. It does not block.
func (w *DefinitionWatch[D]) listen(name string, listener definitionListener[D]) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.listeners) == 0 {
		w.start()
	}
	w.listeners[&listener] = name
	go listener(w.cache)

	return sync.OnceFunc(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.listeners, &listener)
		if len(w.listeners) == 0 {
			w.stop()
			w.cache, w.stop = nil, nil
		}
	})
}

func (w *DefinitionWatch[D]) start() {
	changed := func(key objects.Key, _, _ *D) { w.notify(key.Name) }
	reset := func() { w.notify("") }
	w.cache = NewCache(changed, reset)
	projection := FromObject(func(_ objects.Type, crd *unstructured.Unstructured) *D { return new(w.read(crd)) })
	w.stop = Subscribe(w.manager, Target{GroupResource: Definitions}, projection, w.cache)
}

// notify calls the listeners of one definition, or all of them if name is empty.
func (w *DefinitionWatch[D]) notify(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for listener, followed := range w.listeners {
		if name == "" || name == followed {
			go (*listener)(w.cache)
		}
	}
}

// definitionFollower follows one definition. It keeps one subscription to that type's objects.
type definitionFollower[D comparable, T any] struct {
	resource  schema.GroupResource
	subscribe func(D, Sink[T]) (stop func())
	sink      Sink[T]

	// refreshing is held from reading the definition to acting on it, so that an older reading never comes last.
	refreshing sync.Mutex

	// delivering is held while sink is called. It guards the next three fields.
	delivering sync.Mutex
	definition D
	// isSubscribed is false until the definition has been read, and while its watch is down.
	isSubscribed bool
	// epoch numbers the subscriptions. One that has been stopped may still be delivering, and is ignored.
	epoch int

	// stopping guards the rest. It is apart from delivering, because a sink may hold its own lock when it stops.
	stopping    sync.Mutex
	stopObjects func()
	isStopped   bool
}

// refresh brings the follower up to what is known of its definition.
func (f *definitionFollower[D, T]) refresh(definitions *Cache[D]) {
	f.refreshing.Lock()
	defer f.refreshing.Unlock()
	state := definitions.State()
	var definition D
	if found := definitions.Get(objects.Key{Name: f.resource.String()}); found != nil {
		definition = *found
	}
	switch {
	case state.Problem != nil:
		f.fail(*state.Problem)
	case state.Listed:
		f.follow(definition)
	}
}

func (f *definitionFollower[D, T]) fail(problem objects.WatchProblem) {
	f.delivering.Lock()
	defer f.delivering.Unlock()
	f.isSubscribed = false
	f.epoch++
	f.replaceSubscription(nil)
	f.sink.Fail(problem)
}

func (f *definitionFollower[D, T]) follow(definition D) {
	f.delivering.Lock()
	defer f.delivering.Unlock()
	if f.isSubscribed && definition == f.definition {
		return
	}
	// Until the new list has come, the sink holds projections that no longer apply.
	if f.isSubscribed {
		f.sink.Fail(objects.WatchProblem{Reason: objects.ReasonUnavailable, Message: fmt.Sprintf("the CustomResourceDefinition %s has changed, and Copse is reading its objects again", f.resource)})
	}
	f.definition, f.isSubscribed = definition, true
	f.epoch++
	f.replaceSubscription(f.subscribe(definition, epochSink[D, T]{f, f.epoch}))
}

// replaceSubscription stops the present subscription, and takes the stop function of the next one, or nil.
func (f *definitionFollower[D, T]) replaceSubscription(stopNext func()) {
	f.stopping.Lock()
	defer f.stopping.Unlock()
	if f.stopObjects != nil {
		f.stopObjects()
	}
	f.stopObjects = stopNext
	if f.isStopped && stopNext != nil {
		stopNext()
	}
}

func (f *definitionFollower[D, T]) stop() {
	f.stopping.Lock()
	f.isStopped = true
	f.stopping.Unlock()
	f.replaceSubscription(nil)
}

// epochSink passes on the objects of one subscription, for as long as that is the latest.
type epochSink[D comparable, T any] struct {
	follower *definitionFollower[D, T]
	epoch    int
}

func (s epochSink[D, T]) deliver(to func(Sink[T])) {
	s.follower.delivering.Lock()
	defer s.follower.delivering.Unlock()
	if s.follower.epoch == s.epoch {
		to(s.follower.sink)
	}
}

func (s epochSink[D, T]) Replace(of objects.Type, items map[objects.Key]T, revision uint64) {
	of.DefinitionEpoch = s.epoch
	s.deliver(func(sink Sink[T]) { sink.Replace(of, items, revision) })
}

func (s epochSink[D, T]) Set(key objects.Key, item T, revision uint64) {
	s.deliver(func(sink Sink[T]) { sink.Set(key, item, revision) })
}

func (s epochSink[D, T]) Delete(key objects.Key, last T, revision uint64) {
	s.deliver(func(sink Sink[T]) { sink.Delete(key, last, revision) })
}

func (s epochSink[D, T]) Advance(revision uint64) {
	s.deliver(func(sink Sink[T]) { sink.Advance(revision) })
}

func (s epochSink[D, T]) Fail(problem objects.WatchProblem) {
	s.deliver(func(sink Sink[T]) { sink.Fail(problem) })
}
