package watches

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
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
		for i, step := range strings.Fields(c.steps) {
			switch event, definition, _ := strings.Cut(step, ":"); event {
			case "relist":
				follower.Replace(Type{}, map[Key]string{{Name: buckets.String()}: definition}, 0)
			case "set":
				follower.Set(Key{}, definition, 0)
			case "delete":
				follower.Delete(Key{}, definition, 0)
			case "fail":
				follower.Fail(Problem{Reason: "down"})
			case "stop":
				follower.stop()
			case "list":
				sinks[definition].Replace(Type{}, nil, uint64(i))
			}
		}
		if got := strings.Join(seen.lines, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
