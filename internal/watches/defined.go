package watches

import (
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Definitions is the resource of CustomResourceDefinitions.
var Definitions = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}

// SubscribeByDefinition is for a subscriber whose projection depends on the type's CustomResourceDefinition.
// It calls subscribe with what read finds there, and again whenever that changes. A type that has
// no definition gets the zero D. While the definition cannot be watched, neither can the type.
func SubscribeByDefinition[D comparable, T any](
	m *Manager, resource schema.GroupResource, read func(*unstructured.Unstructured) D, subscribe func(D, Sink[T]) (stop func()), sink Sink[T],
) (stop func()) {
	if !strings.Contains(resource.Group, ".") || scheme.Scheme.IsGroupRegistered(resource.Group) {
		var none D
		return subscribe(none, sink)
	}
	follower := &definitionFollower[D, T]{resource: resource, subscribe: subscribe, sink: sink}
	projection := FromObject(func(_ Type, crd *unstructured.Unstructured) D { return read(crd) })
	stopDefinition := Subscribe(m, Target{GroupResource: Definitions, Name: resource.String()}, projection, follower)
	return func() {
		stopDefinition()
		follower.stop()
	}
}

// definitionFollower is the Sink of one definition. It keeps one subscription to that type's objects.
type definitionFollower[D comparable, T any] struct {
	resource  schema.GroupResource
	subscribe func(D, Sink[T]) (stop func())
	sink      Sink[T]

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

func (f *definitionFollower[D, T]) Replace(_ Type, items map[Key]D, _ uint64) {
	f.follow(items[Key{Name: f.resource.String()}])
}

func (f *definitionFollower[D, T]) Set(_ Key, definition D, _ uint64) { f.follow(definition) }

func (f *definitionFollower[D, T]) Delete(Key, D, uint64) {
	var none D
	f.follow(none)
}

func (f *definitionFollower[D, T]) Advance(uint64) {}

func (f *definitionFollower[D, T]) Fail(problem Problem) {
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
		f.sink.Fail(Problem{ReasonUnavailable, fmt.Sprintf("the CustomResourceDefinition %s has changed, and Copse is reading its objects again", f.resource)})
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

func (s epochSink[D, T]) Replace(of Type, items map[Key]T, revision uint64) {
	of.DefinitionEpoch = s.epoch
	s.deliver(func(sink Sink[T]) { sink.Replace(of, items, revision) })
}

func (s epochSink[D, T]) Set(key Key, item T, revision uint64) {
	s.deliver(func(sink Sink[T]) { sink.Set(key, item, revision) })
}

func (s epochSink[D, T]) Delete(key Key, last T, revision uint64) {
	s.deliver(func(sink Sink[T]) { sink.Delete(key, last, revision) })
}

func (s epochSink[D, T]) Advance(revision uint64) {
	s.deliver(func(sink Sink[T]) { sink.Advance(revision) })
}

func (s epochSink[D, T]) Fail(problem Problem) {
	s.deliver(func(sink Sink[T]) { sink.Fail(problem) })
}
