package watches

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	// stallTimeout is how long a watch may try to open, or wait for the next object of its
	// list. A reflector retries some errors for ever and says nothing, such as the 429 for a
	// type whose conversion webhook is down.
	stallTimeout = 15 * time.Second
	// briefWatchSeconds is how long a watch lasts if its silence must be detected. A quiet type
	// sends no events, but a watch that ends when it was asked to shows that the connection is alive.
	briefWatchSeconds = 10
)

// ErrStalled is why a watch fails that has got no answer.
var ErrStalled = fmt.Errorf("the cluster has not answered for %s; if the type has a conversion webhook, check that the webhook is up", stallTimeout)

// reader runs a reflector for a stream, and is that reflector's store. It passes everything on and keeps nothing.
type reader struct {
	stream *stream
	form   form
	source *cache.ListWatch
	// resumeAt is the resourceVersion from which to watch without listing first. It is empty for a stream's first reader.
	resumeAt string
	// ctx ends when the reflector does, and its cause says why.
	ctx context.Context
	// stop ends the reflector, and waits until it has returned.
	stop func()

	// stall is the timer that ends the reader with ErrStalled. It runs whenever the subscribers are not being kept up to date.
	stall *time.Timer
	// isOpen is set while a watch is open.
	isOpen bool
	// deliverList holds a list back until its watch has opened. If Copse may list but not watch, the list would look current and not be.
	deliverList func()
}

var _ cache.TransformingStore = (*reader)(nil)

// read starts a reader for the stream. If resumeAt is set, the reader watches from that resourceVersion and does not list.
func (s *stream) read(ctx context.Context, form form, resumeAt string) *reader {
	ctx, cancel := context.WithCancelCause(ctx)
	r := &reader{stream: s, form: form, source: s.manager.source(s.of, s.watch.target, form), resumeAt: resumeAt, ctx: ctx}
	r.stall = time.AfterFunc(stallTimeout, func() { cancel(ErrStalled) })
	name := s.watch.target.String()
	reflector := cache.NewReflectorWithOptions(r, nil, r, cache.ReflectorOptions{Name: name, TypeDescription: name, Backoff: backoff()})
	var running sync.WaitGroup
	running.Go(func() { cancel(cmp.Or(reflector.ListAndWatchWithContext(ctx), errExpired)) })
	r.stop = func() {
		cancel(nil)
		running.Wait()
		r.stall.Stop()
	}
	return r
}

// IsWatchListSemanticsUnSupported, if true, makes the reflector list and then watch. A brief watch could end before a list that it streams.
func (r *reader) IsWatchListSemanticsUnSupported() bool {
	return r.stream.watch.target.DetectsSilence || r.resumeAt != ""
}

// List implements cache.ListerWatcher.
func (r *reader) List(options metav1.ListOptions) (runtime.Object, error) {
	r.stall.Reset(stallTimeout)
	if r.resumeAt != "" {
		return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: r.resumeAt}}, nil
	}
	options.ResourceVersion = "" // a reflector's first list may be stale, and would take subscribers back in time
	return r.source.ListWithContext(r.ctx, options)
}

// Watch implements cache.ListerWatcher.
func (r *reader) Watch(options metav1.ListOptions) (watch.Interface, error) {
	if r.isOpen {
		r.stall.Reset(stallTimeout)
	}
	if r.stream.watch.target.DetectsSilence {
		options.TimeoutSeconds = new(int64(briefWatchSeconds))
	}
	if r.stream.isListed() {
		if err := r.stream.manager.Contact.mayResume(r.ctx, r.stream.watch.openedAt); err != nil {
			return nil, err
		}
	}
	asked := time.Now()
	events, err := r.source.WatchWithContext(r.ctx, options)
	r.isOpen = err == nil
	if r.isOpen {
		r.stream.watch.openedAt = asked
		r.opened()
	}
	return events, err
}

func (r *reader) opened() {
	if r.deliverList != nil {
		r.stall.Stop()
		r.deliverList()
		r.deliverList = nil
	}
	switch {
	case !r.stream.isListed():
	case r.stream.watch.target.DetectsSilence:
		r.stall.Reset(stallTimeout) // the cluster ends this watch before then, unless nothing gets through
	default:
		r.stall.Stop()
	}
}

// Transformer projects each object of a streamed list as it arrives, so that the whole objects are not kept.
func (r *reader) Transformer() cache.TransformFunc {
	return func(object any) (any, error) {
		r.stall.Reset(stallTimeout)
		return r.project(object), nil
	}
}

func (r *reader) project(item any) *projected {
	if done, isProjected := item.(*projected); isProjected {
		return done
	}
	return r.stream.project(r.stream.served, item.(metav1.Object))
}

// Replace implements cache.ReflectorStore, as do the methods that follow.
func (r *reader) Replace(listed []any, resourceVersion string) error {
	if r.resumeAt != "" {
		return nil
	}
	r.stall.Stop()
	items := make([]*projected, len(listed))
	for i, object := range listed {
		items[i] = r.project(object)
	}
	r.deliverList = func() { r.stream.replace(items, resourceVersion) }
	if r.isOpen {
		r.opened()
	} else {
		r.stall.Reset(stallTimeout)
	}
	return nil
}

func (r *reader) Add(object any) error { return r.Update(object) }
func (r *reader) Resync() error        { return nil }

func (r *reader) Update(object any) error {
	r.stream.change(object.(metav1.Object), false)
	return nil
}

func (r *reader) Delete(object any) error {
	r.stream.change(object.(metav1.Object), true)
	return nil
}

func (r *reader) Bookmark(resourceVersion string) error {
	r.stream.advance(resourceVersion)
	return nil
}
