package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"copse.dev/copse/internal/core/conditions"
)

const bookmarkInterval = time.Minute

// Filter narrows a list or a watch. Its zero value passes everything.
type Filter struct {
	Namespace string
	Labels    labels.Selector
	Fields    fields.Selector
}

func passes[T conditions.Object](v *version[T], filter Filter) bool {
	return v != nil &&
		(filter.Namespace == "" || filter.Namespace == v.view.GetNamespace()) &&
		(filter.Labels == nil || filter.Labels.Matches(labels.Set(v.view.GetLabels()))) &&
		(filter.Fields == nil || filter.Fields.Matches(&v.fields))
}

// WatchOptions says what a watch covers and where it starts.
type WatchOptions struct {
	Filter
	// Revision is where to resume; zero is now. With InitialEvents, the state must be at least this new.
	Revision uint64
	// InitialEvents starts the watch with the current state.
	InitialEvents bool
	// Bookmarks allows bookmarks, among them the one that ends the initial events.
	Bookmarks bool
}

// Watch streams changes until ctx ends or the watch is stopped. If the log does not reach the watch's
// revision, now or later, the watch gets 410 as an error event, which is where clients expect it.
func (s *Store[T]) Watch(ctx context.Context, options WatchOptions) (watch.Interface, error) {
	var initial []*version[T]
	from := options.Revision
	if options.InitialEvents || from == 0 {
		var err error
		if initial, from, err = s.snapshot(options.Filter); err != nil {
			return nil, err
		}
		if options.Revision > from {
			return nil, storage.NewTooLargeResourceVersionError(options.Revision, from, 1)
		}
	} else if _, _, err := s.since(from); apierrors.IsServiceUnavailable(err) {
		return nil, err
	}

	ctx, stop := context.WithCancel(ctx)
	w := &watcher[T]{store: s, options: options, revision: from, events: make(chan watch.Event), stop: stop}
	go func() {
		defer close(w.events)
		if options.InitialEvents {
			w.sendInitial(ctx, initial)
		}
		w.follow(ctx)
	}()
	return w, nil
}

// since returns the events after a revision, and the revision that they lead to.
func (s *Store[T]) since(revision uint64) ([]*event[T], uint64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.synced {
		return nil, 0, NotSynced()
	}
	if revision < s.oldest || revision > s.revision {
		return nil, 0, apierrors.NewResourceExpired(
			fmt.Sprintf("resource version %d is too old, or is from another Copse process; list again", revision))
	}
	var events []*event[T]
	for element := s.log.Back(); element != nil && element.Value.(*event[T]).revision > revision; element = element.Prev() {
		events = append(events, element.Value.(*event[T]))
	}
	slices.Reverse(events)
	return events, s.revision, nil
}

type watcher[T conditions.Object] struct {
	store    *Store[T]
	options  WatchOptions
	revision uint64
	events   chan watch.Event
	stop     context.CancelFunc
}

func (w *watcher[T]) ResultChan() <-chan watch.Event { return w.events }
func (w *watcher[T]) Stop()                          { w.stop() }

func (w *watcher[T]) sendInitial(ctx context.Context, initial []*version[T]) {
	// The views go out by revision, so that a client that is cut off and resumes from its last event misses none.
	slices.SortFunc(initial, func(a, b *version[T]) int { return cmp.Compare(a.revision, b.revision) })
	for _, v := range initial {
		w.send(ctx, watch.Event{Type: watch.Added, Object: copyAt(v.view, v.revision)})
	}
	w.bookmark(ctx, map[string]string{metav1.InitialEventsAnnotationKey: "true"})
}

func (w *watcher[T]) follow(ctx context.Context) {
	bookmarks := time.NewTicker(bookmarkInterval)
	defer bookmarks.Stop()
	for ctx.Err() == nil {
		changed := w.store.changed.Next()
		events, revision, err := w.store.since(w.revision)
		if status, failed := errors.AsType[*apierrors.StatusError](err); failed {
			w.send(ctx, watch.Event{Type: watch.Error, Object: &status.ErrStatus})
			return
		}
		for _, e := range events {
			switch was, is := passes(e.before, w.options.Filter), passes(e.after, w.options.Filter); {
			case was && is:
				w.send(ctx, watch.Event{Type: watch.Modified, Object: copyAt(e.after.view, e.revision)})
			case is:
				w.send(ctx, watch.Event{Type: watch.Added, Object: copyAt(e.after.view, e.revision)})
			case was:
				w.send(ctx, watch.Event{Type: watch.Deleted, Object: copyAt(e.before.view, e.revision)})
			}
		}
		w.revision = revision

		select {
		case <-changed:
		case <-bookmarks.C:
			w.bookmark(ctx, nil)
		case <-ctx.Done():
		}
	}
}

func (w *watcher[T]) bookmark(ctx context.Context, annotations map[string]string) {
	if w.options.Bookmarks {
		mark := copyAt(w.store.New(), w.revision)
		mark.SetAnnotations(annotations)
		w.send(ctx, watch.Event{Type: watch.Bookmark, Object: mark})
	}
}

func (w *watcher[T]) send(ctx context.Context, e watch.Event) {
	// Once an event has been dropped no later one may follow, and the select below picks at random if both cases are ready.
	if ctx.Err() != nil {
		return
	}
	select {
	case w.events <- e:
	case <-ctx.Done():
	}
}
