package lifecycle

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/test/proptest"
)

var extensionKind = schema.GroupVersionKind{Group: "extensions.gardener.cloud", Version: "v1alpha1", Kind: "Extension"}

// world is one object and its controller, which knows what the object cannot show: whom a report answers.
type world struct {
	object *unstructured.Unstructured
	now    time.Time
	skew   time.Duration
	// due is set while the controller owes an attempt. hasTaken is set once it has removed the request under test.
	due, isWorking, hasTaken bool
	// isOwn says that the report answers that request, and hasOwnError that the last error does.
	isOwn, hasOwnError bool
}

func (w *world) report(state string) {
	at := w.now.Add(w.skew).Format(time.RFC3339)
	status := statusOf(w.object)
	status["lastOperation"], w.isOwn = map[string]any{"type": "Reconcile", "state": state, "lastUpdateTime": at}, w.hasTaken
	switch state {
	case "Error":
		status["lastError"], w.hasOwnError = map[string]any{"description": "no room", "lastUpdateTime": at}, w.hasTaken
	case "Succeeded":
		delete(status, "lastError")
		w.hasOwnError = false
	}
}

// step makes the controller's next write, or someone's unrelated one.
func (w *world) step(t *rapid.T) {
	w.now = w.now.Add(proptest.OneOf(t, "pause", 0, time.Millisecond, 400*time.Millisecond, 3*time.Second))
	switch {
	case proptest.OneOf(t, "unrelated", false, false, true):
		statusOf(w.object)["conditions"] = []any{map[string]any{"lastUpdateTime": w.now.Format(time.RFC3339Nano)}}
	case w.isWorking:
		state := proptest.OneOf(t, "outcome", "Succeeded", "Error")
		w.report(state)
		w.isWorking, w.due = false, state == "Error"
	case objects.Operation(w.object) != "" && (!w.due || rapid.Bool().Draw(t, "sees the request")):
		unstructured.RemoveNestedField(w.object.Object, "metadata", "annotations", objects.OperationAnnotation)
		w.hasTaken, w.due = true, true
	case w.due:
		w.report("Processing")
		w.isWorking, w.due = true, false
	}
}

// request draws a past, and then stamps as Reconcile does.
func request(t *rapid.T, skews ...time.Duration) (*world, string) {
	w := &world{object: objects.Ref(extensionKind, "shop", "dns"), now: time.Date(2026, 1, 1, 10, 0, 0, 0, time.UTC), skew: proptest.OneOf(t, "skew", skews...), due: true}
	w.object.Object["status"] = map[string]any{}
	for range rapid.IntRange(0, 8).Draw(t, "past") {
		w.step(t)
	}
	stamp, delay := nextStamp(w.object, w.now)
	w.now = w.now.Add(delay)
	if delay > time.Second {
		t.Fatalf("the request is delayed by %s", delay)
	}
	objects.Annotate(w.object, objects.OperationAnnotation, objects.Reconcile)
	objects.Annotate(w.object, objects.TimestampAnnotation, stamp)
	return w, stamp
}

func (w *world) hasSucceeded() bool { return w.isOwn && !w.isWorking && !w.due }

func TestAWaitThatSawItsRequestIsExactWhateverTheClocks(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		w, stamp := request(t, 0, time.Hour, -time.Hour, 600*time.Millisecond, -600*time.Millisecond)
		j := &judge{goal: ready, hasStatus: true, stamp: stamp}
		for range 20 {
			got := j.observe(w.object.DeepCopy())
			if got.isDone != w.hasSucceeded() || got.isErring != w.hasOwnError || got.fatal != nil {
				t.Fatalf("got %+v for %+v", got, w)
			}
			w.step(t)
		}
	})
}

// A wait that starts later has only the timestamps. They are enough if the controller was idle, and its clock is not behind.
func TestAWaitThatStartsLaterGoesByTheStamp(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		w, _ := request(t, 0, 600*time.Millisecond, time.Hour)
		if w.isWorking || w.due {
			return
		}
		for range 12 {
			if got := (&judge{goal: ready, hasStatus: true}).observe(w.object.DeepCopy()); got.isDone != w.hasSucceeded() {
				t.Fatalf("got %+v for %+v", got, w)
			}
			w.step(t)
		}
	})
}
