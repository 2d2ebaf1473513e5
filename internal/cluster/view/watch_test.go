package view

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"copse.dev/copse/internal/core/objects"
)

func TestRevisionOfAnotherProcessIsGone(t *testing.T) {
	for name, offset := range map[string]time.Duration{"started earlier": -time.Second, "started later": time.Second} {
		t.Run(name, func(t *testing.T) {
			other := NewStores(started.Add(offset)).Hierarchy
			other.Set(content{}.at(shop), 0)
			view, _ := other.Get(shop)

			stream := mustWatch(t, newSyncedStore(), WatchOptions{Revision: objects.Revision(view.ResourceVersion), Bookmarks: true})
			event := <-stream.ResultChan()
			if status, ok := event.Object.(*metav1.Status); !ok || event.Type != watch.Error || status.Code != http.StatusGone {
				t.Fatalf("got %+v, want an error event with 410", event)
			}
			if event, open := <-stream.ResultChan(); open {
				t.Errorf("got %+v after the 410", event)
			}
		})
	}
}

func TestInitialEventsAreNeverOlderThanAsked(t *testing.T) {
	store := newSyncedStore()
	_, err := store.Watch(t.Context(), WatchOptions{InitialEvents: true, Revision: store.revision + 1})
	if !storage.IsTooLargeResourceVersion(err) {
		t.Errorf("got %v, want a resource version that is too large", err)
	}
}

func TestUnavailableUntilSynced(t *testing.T) {
	store := newStore()
	store.Set(content{}.at(shop), 0)
	if _, _, err := store.List(Filter{}); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("list: got %v, want 503", err)
	}
	for _, options := range []WatchOptions{{}, {InitialEvents: true}, {Revision: store.revision}} {
		if _, err := store.Watch(t.Context(), options); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("watch with %+v: got %v, want 503", options, err)
		}
	}
}

func TestInitialEventsOfAnEmptySetEndWithABookmark(t *testing.T) {
	store := newSyncedStore()
	store.Set(content{}.at(shop), 0)
	event := <-mustWatch(t, store, WatchOptions{Filter: Filter{Namespace: "empty"}, InitialEvents: true, Bookmarks: true}).ResultChan()
	mark := event.Object.(*sample)
	if event.Type != watch.Bookmark || mark.Annotations[metav1.InitialEventsAnnotationKey] != "true" || mark.ResourceVersion != formatRevision(store.revision) {
		t.Errorf("got %s %+v, want the closing bookmark at revision %d", event.Type, mark.ObjectMeta, store.revision)
	}
}

func TestBookmarksPassHiddenChangesForThoseWhoAsk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newSyncedStore()
		with := mustWatch(t, store, WatchOptions{Filter: Filter{Namespace: "empty"}, Bookmarks: true})
		without := mustWatch(t, store, WatchOptions{Filter: Filter{Namespace: "empty"}, InitialEvents: true})
		for edit := range int64(2) {
			store.Set(content{Edit: edit}.at(shop), 0)
			time.Sleep(bookmarkInterval)
			event, _ := poll(with)
			if event.Type != watch.Bookmark || event.Object.(*sample).ResourceVersion != formatRevision(store.revision) {
				t.Errorf("got %+v, want a bookmark at revision %d", event, store.revision)
			}
			if event, found := poll(without); found {
				t.Errorf("a watch without bookmarks got %+v", event)
			}
		}
	})
}

func TestWatchFromNowSkipsWhatExists(t *testing.T) {
	store := newSyncedStore()
	store.Set(content{}.at(shop), 0)
	stream := mustWatch(t, store, WatchOptions{})
	store.Set(content{}.at(blog), 0)
	if event := <-stream.ResultChan(); event.Type != watch.Added || event.Object.(*sample).Name != blog.Name {
		t.Errorf("got %+v, want blog added", event)
	}
}
