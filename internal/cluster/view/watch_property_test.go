package view

import (
	"fmt"
	"maps"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/test/proptest"
)

func TestWatcherEndsWithTheStateOfTheStore(t *testing.T) {
	received := map[watch.EventType]int{}
	proptest.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			s := newWatchStory(t, received)
			defer s.disconnect()
			t.Repeat(map[string]func(*rapid.T){
				"write":   s.write,
				"edit":    s.edit,
				"delete":  s.delete,
				"receive": func(t *rapid.T) { s.receive(t) },
				"resume":  s.resume,
				"restart": s.start,
				"idle": func(t *rapid.T) {
					if rapid.IntRange(0, 3).Draw(t, "busy") == 0 {
						s.catchUp(t)
						time.Sleep(bookmarkInterval)
					}
				},
				// The watcher runs until it blocks after every step, so a story has one outcome.
				"": func(*rapid.T) { synctest.Wait() },
			})
			s.catchUp(t)
		})
	})
	for _, kind := range []watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Bookmark, watch.Error} {
		if received[kind] == 0 {
			t.Errorf("no story had an event of type %s", kind)
		}
	}
}

// watchStory is a store, a plain map of what it should hold, and one client.
type watchStory struct {
	store    *Store[*sample]
	truth    map[objects.Key]content
	serial   int64
	received map[watch.EventType]int

	namespace, team, parent string // the client's filter; empty is any
	stream                  watch.Interface
	held                    map[objects.Key]content
	revision                uint64
	// transitions counts those since the client was last up to date.
	transitions int
	// initial is set until the initial events end.
	initial bool
	// partial is set if they were cut off. The client then lacks views that existed at
	// its revision, so until it has caught up it may hear of changes to those.
	partial bool
}

func newWatchStory(t *rapid.T, received map[watch.EventType]int) *watchStory {
	s := &watchStory{store: newStore(), truth: map[objects.Key]content{}, received: received}
	s.store.history = proptest.OneOf(t, "history", 1, 3, 8, defaultHistory)
	s.namespace, s.team, s.parent = proptest.OneOf(t, "namespace", "", "a"), proptest.OneOf(t, "team", "", "red"), proptest.OneOf(t, "parent", "", "x")
	for range rapid.IntRange(0, 4).Draw(t, "writes before sync") {
		s.write(t)
	}
	s.store.MarkSynced()
	s.start(t)
	return s
}

func drawKey(t *rapid.T) objects.Key {
	return objects.Key{Namespace: proptest.OneOf(t, "namespace", "a", "b"), Name: proptest.OneOf(t, "name", "one", "two", "three")}
}

func (s *watchStory) write(t *rapid.T) {
	key := drawKey(t)
	s.serial++
	next := content{UID: s.truth[key].UID, Team: proptest.OneOf(t, "team", "red", "blue"), Parent: proptest.OneOf(t, "parent", "x", "y"), Edit: s.serial}
	if next.UID == "" || rapid.IntRange(0, 3).Draw(t, "recreate") == 3 {
		next.UID = types.UID(fmt.Sprint("uid-", s.serial))
	}
	switch before, found := s.truth[key]; {
	case found && before.UID != next.UID:
		s.transitions += 2
	case before.Team != next.Team || before.Parent != next.Parent:
		s.transitions++
	}
	s.truth[key] = next
	s.store.Set(next.at(key), 0)
}

func (s *watchStory) edit(t *rapid.T) {
	key := drawKey(t)
	if next, found := s.truth[key]; found {
		s.serial++
		next.Edit = s.serial
		s.truth[key] = next
		s.store.Set(next.at(key), 0)
	}
}

func (s *watchStory) delete(t *rapid.T) {
	key := drawKey(t)
	if _, found := s.truth[key]; found {
		s.transitions++
	}
	delete(s.truth, key)
	s.store.Delete(key)
}

func (s *watchStory) filter() Filter {
	filter := Filter{Namespace: s.namespace}
	if s.team != "" {
		filter.Labels = labels.SelectorFromSet(labels.Set{"team": s.team})
	}
	if s.parent != "" {
		filter.Fields = fields.OneTermEqualSelector("status.parent", s.parent)
	}
	return filter
}

func (s *watchStory) isHidden(key objects.Key, c content) bool {
	differs := func(wanted, value string) bool { return wanted != "" && wanted != value }
	return differs(s.namespace, key.Namespace) || differs(s.team, c.Team) || differs(s.parent, c.Parent)
}

func (s *watchStory) start(t *rapid.T) {
	s.held, s.revision, s.transitions, s.partial = map[objects.Key]content{}, 0, 0, false
	s.initial = rapid.Bool().Draw(t, "initial events")
	if !s.initial {
		views, revision, err := s.store.List(s.filter())
		if err != nil {
			t.Fatal(err)
		}
		for _, view := range views {
			s.held[objects.KeyOf(view)] = contentOf(view)
		}
		s.revision = revision
		s.checkState(t)
	}
	s.connect(t)
}

func (s *watchStory) resume(t *rapid.T) {
	if s.initial && s.revision > 0 {
		s.initial, s.partial = false, true
	}
	s.connect(t)
}

func (s *watchStory) connect(t *rapid.T) {
	s.disconnect()
	var err error
	s.stream, err = s.store.Watch(t.Context(), WatchOptions{Filter: s.filter(), Revision: s.revision, InitialEvents: s.initial, Bookmarks: true})
	if err != nil {
		t.Fatal(err)
	}
}

func (s *watchStory) disconnect() {
	if s.stream != nil {
		s.stream.Stop()
	}
}

// receive takes one event, and reports whether there was one.
func (s *watchStory) receive(t *rapid.T) bool {
	event, found := poll(s.stream)
	if !found {
		return false
	}
	s.received[event.Type]++
	if event.Type == watch.Error {
		if code := event.Object.(*metav1.Status).Code; code != http.StatusGone {
			t.Fatalf("got status %d, want 410", code)
		}
		if !s.partial && s.transitions < s.store.history {
			t.Fatalf("got 410 only %d transitions behind, with a history of %d", s.transitions, s.store.history)
		}
		s.start(t)
		return true
	}

	view := event.Object.(*sample)
	key, revision := objects.KeyOf(view), objects.Revision(view.ResourceVersion)
	if revision < s.revision || revision == s.revision && event.Type != watch.Bookmark {
		t.Fatalf("%s %s has revision %d, after %d", event.Type, key, revision, s.revision)
	}
	s.revision = revision
	if event.Type == watch.Bookmark {
		if ends := view.Annotations[metav1.InitialEventsAnnotationKey] == "true"; ends != s.initial {
			t.Fatalf("bookmark ends the initial events: %t, want %t", ends, s.initial)
		}
		s.initial = false
		return true
	}

	before, holds := s.held[key]
	if !s.partial && (holds == (event.Type == watch.Added) || holds && before.UID != view.UID) {
		t.Fatalf("got %s for %s with UID %s, while holding %+v", event.Type, key, view.UID, s.held)
	}
	if s.isHidden(key, contentOf(view)) {
		t.Fatalf("got %s for %s as %+v, which the filter hides", event.Type, key, contentOf(view))
	}
	s.held[key] = contentOf(view)
	if event.Type == watch.Deleted {
		delete(s.held, key)
	}
	return true
}

func (s *watchStory) catchUp(t *rapid.T) {
	for s.receive(t) {
	}
	s.checkState(t)
	// A filtered client's revision trails the store's, so it may be further behind than it has seen.
	if s.revision == s.store.revision {
		s.transitions, s.partial = 0, false
	}
}

func (s *watchStory) checkState(t *rapid.T) {
	want := maps.Clone(s.truth)
	maps.DeleteFunc(want, s.isHidden)
	if diff := cmp.Diff(want, s.held); diff != "" {
		t.Fatalf("the client's state (-want +got):\n%s", diff)
	}
}
