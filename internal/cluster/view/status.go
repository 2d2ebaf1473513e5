package view

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

// statusDelay bounds the etcd writes that a busy view causes.
const statusDelay = 100 * time.Millisecond

// StatusClient is the part of a typed client that writes status.
type StatusClient[T any] interface {
	UpdateStatus(context.Context, T, metav1.UpdateOptions) (T, error)
}

// MirrorStatus returns a loop, for the leader, that copies each view's conditions to its stored twin.
// also, if not nil, adds to the twin's status from a view that is served.
func MirrorStatus[View, Twin conditions.Object, Client StatusClient[Twin]](
	views *Store[View], twins watches.Stored[Twin], clientIn func(namespace string) Client, also func(View, Twin),
) func(context.Context) {
	queue := &work.Queue[objects.Key]{Name: "write status", Delay: statusDelay, Workers: 4, Keys: twins.Keys}
	queue.Job = func(ctx context.Context, key objects.Key) error {
		twin, found := twins.Get(key)
		if !found {
			return nil
		}
		view, isWithheld, found := views.latest(key)
		if !found || view.GetUID() != UIDOf(twin) || view.GetGeneration() != twin.GetGeneration() {
			return nil
		}
		next := view.GetProgress().DeepCopy()
		conditions.Stamp(next, twin.GetProgress().Conditions, metav1.Now())
		updated := twin.DeepCopyObject().(Twin)
		*updated.GetProgress() = *next
		if also != nil && !isWithheld {
			also(view, updated)
		}
		if equality.Semantic.DeepEqual(updated, twin) {
			return nil
		}
		if _, err := clientIn(key.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("updating the status of %T: %w", twin, err)
		}
		return nil
	}
	views.OnSet(func(key objects.Key) { queue.Add(key) })
	return queue.Run
}
