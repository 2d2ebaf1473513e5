package readiness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
)

// rereadPause is how long a check waits to read fields again that it still lacks. That happens while the watch is behind the read.
const rereadPause = 50 * time.Millisecond

// fieldsOf returns the function that gives the index an object's fields, as rules see them.
func fieldsOf(object *unstructured.Unstructured) index.Extract {
	return func(fields []string) []byte {
		before, _ := beforeDeletion(object)
		content, err := json.Marshal(health.Input(before.Object, fields))
		utilruntime.Must(err) // it came from JSON
		return content
	}
}

// readFields reads the objects that a check selects and whose fields the index lacks.
func (e *Engine) readFields(ctx context.Context, key objects.Key) (err error) {
	// The checks of one namespace often lack the same fields, and one read then serves them all.
	unlock, err := e.filling.Lock(ctx, key.Namespace)
	if err != nil {
		return err
	}
	defer unlock()
	r := e.runOf(key)
	if r == nil {
		return nil
	}
	problems := map[schema.GroupResource]*objects.WatchProblem{}
	gaps, types := r.selection.Gaps(), sets.New[objects.Type]()
	for _, gap := range gaps {
		types.Insert(gap.Type)
	}
	lister := e.listerFor(key)
	lister.Begin(ctx, key.Namespace, types.UnsortedList()...)
	for _, gap := range gaps {
		resource := gap.Type.GroupResource()
		if problems[resource] != nil || !r.selection.IsActive() {
			continue
		}
		listErr := lister.EachObject(ctx, gap.Type, gap.Target, func(object *unstructured.Unstructured) {
			e.index.Fill(index.ID{Resource: resource, Key: objects.KeyOf(object)}, object.GetResourceVersion(), fieldsOf(object))
		})
		if listErr != nil {
			problems[resource] = &objects.WatchProblem{Reason: objects.ReasonUnavailable, Message: fmt.Sprintf("Copse cannot read the fields that the check's rules need: %v", listErr)}
			err = errors.Join(err, listErr)
		}
	}
	if err == nil && len(r.selection.Gaps()) > 0 {
		time.Sleep(rereadPause)
	}
	r.selection.FinishReading(problems)
	return err
}
