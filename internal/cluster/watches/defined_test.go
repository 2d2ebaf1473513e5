package watches

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/objects"
)

func TestObjectsFollowTheirDefinition(t *testing.T) {
	buckets := schema.GroupResource{Group: "example.com", Resource: "buckets"}
	// A step is a definition's event, or a list for the subscription that was made for the given definition.
	for name, c := range map[string]struct{ steps, want string }{
		"a change that does not matter": {"set:a set:a list:a", "start:a list@2"},
		"new rules":                     {"set:a list:a set:b list:a list:b", "start:a list@1 TypeUnavailable start:b stop:a list@4"},
		"no definition, then one":       {"relist: set:a", "start: TypeUnavailable start:a stop:"},
		"the definition is deleted":     {"relist:a delete:a", "start:a TypeUnavailable start: stop:a"},
		"its watch is down for a while": {"set:a fail: list:a relist:a list:a", "start:a stop:a down start:a list@4"},
		"a change during the stop":      {"set:a stop: set:b", "start:a stop:a TypeUnavailable start:b stop:b"},
	} {
		var seen diary
		sinks := map[string]Sink[int]{}
		follower := &definitionFollower[string, int]{resource: buckets, sink: &seen, subscribe: func(definition string, sink Sink[int]) func() {
			sinks[definition] = sink
			seen.note("start:" + definition)
			return func() { seen.note("stop:" + definition) }
		}}
		refresh := func() {}
		definitions := NewCache(func(objects.Key, *string, *string) { refresh() }, func() { refresh() })
		definitions.Replace(objects.Type{}, nil, 0)
		refresh = func() { follower.refresh(definitions) }
		key := objects.Key{Name: buckets.String()}
		for i, step := range strings.Fields(c.steps) {
			switch event, definition, _ := strings.Cut(step, ":"); event {
			case "relist":
				definitions.Replace(objects.Type{}, map[objects.Key]*string{key: &definition}, 0)
			case "set":
				definitions.Set(key, &definition, 0)
			case "delete":
				definitions.Delete(key, &definition, 0)
			case "fail":
				definitions.Fail(objects.WatchProblem{Reason: "down"})
			case "stop":
				follower.stop()
			case "list":
				sinks[definition].Replace(objects.Type{}, nil, uint64(i))
			}
		}
		if got := strings.Join(seen.lines, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTypesShareOneWatchOfDefinitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Manager{watches: map[Target]*shared{}, start: func(*shared) context.CancelFunc { return func() {} }}
		definitions := NewDefinitionWatch(m, (*unstructured.Unstructured).GetResourceVersion)
		var seen diary
		follow := func(resource string) (stop func()) {
			defer synctest.Wait()
			subscribe := func(definition string, _ Sink[int]) func() {
				seen.note(resource + ":" + definition)
				return func() {}
			}
			return SubscribeByDefinition(definitions, schema.GroupResource{Group: "example.com", Resource: resource}, subscribe, &seen)
		}
		stopBuckets := follow("buckets")
		watch := m.watches[Target{GroupResource: Definitions}]
		watch.subscribers[0].replace(objects.Type{}, []*projected{{key: objects.Key{Name: "queues.example.com"}, columns: []any{new("1")}}}, 0, 1, false)
		synctest.Wait()
		stopQueues := follow("queues")
		if len(m.watches) != 1 || len(watch.subscribers) != 1 {
			t.Errorf("got the watches %v and %d subscribers, want one of each", m.States(), len(watch.subscribers))
		}

		stopBuckets()
		crd := &unstructured.Unstructured{}
		crd.SetName("queues.example.com")
		crd.SetResourceVersion("2")
		watch.subscribers[0].change(objects.Type{}, crd, false)
		synctest.Wait()
		if got, want := strings.Join(seen.lines, " "), "buckets: queues:1 TypeUnavailable queues:2"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}

		stopQueues()
		if len(m.watches) != 0 || definitions.cache != nil {
			t.Errorf("after the last stop, got the watches %v and the cache %v", m.States(), definitions.cache)
		}
	})
}
