package view

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// sample is the one view that has a field of its own to select on.
type sample = v1alpha1.EffectiveHierarchyConfig

var (
	started = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	shop    = objects.Key{Namespace: "team", Name: "shop"}
	blog    = objects.Key{Namespace: "team", Name: "blog"}
)

// content is a view's identity, a label, a field, and something that no selector sees.
type content struct {
	UID          types.UID
	Team, Parent string
	Edit         int64
}

func (c content) at(key objects.Key) *sample {
	return &sample{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: c.UID, Generation: c.Edit, Labels: map[string]string{"team": c.Team}},
		Status:     v1alpha1.EffectiveHierarchyConfigStatus{Parent: c.Parent},
	}
}

func contentOf(view *sample) content {
	return content{UID: view.UID, Team: view.Labels["team"], Parent: view.Status.Parent, Edit: view.Generation}
}

func newStore() *Store[*sample] { return NewStores(started).Hierarchy }

func newSyncedStore() *Store[*sample] {
	store := newStore()
	store.MarkSynced()
	return store
}

func mustWatch(t *testing.T, store *Store[*sample], options WatchOptions) watch.Interface {
	t.Helper()
	stream, err := store.Watch(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

// poll returns the event that a watcher in this synctest bubble is ready to send, if any.
func poll(stream watch.Interface) (event watch.Event, found bool) {
	synctest.Wait()
	select {
	case event, found = <-stream.ResultChan():
	default:
	}
	return event, found
}

// elapse moves a synctest bubble's clock past every delay and retry of a queue.
func elapse() {
	time.Sleep(time.Minute)
	synctest.Wait()
}
