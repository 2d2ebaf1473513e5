package watches

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/core/objects"
)

// projected is a listed object, reduced to one column for each subscriber.
type projected struct {
	key     objects.Key
	columns []any
}

// GetObjectMeta names it to the reflector. To embed the metadata would take four times the room.
func (p *projected) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: p.key.Namespace, Name: p.key.Name}
}

// fanOut is the store of a reflector. It passes everything on and keeps nothing.
type fanOut struct {
	of      objects.Type
	session *session
	// stall runs whenever the subscribers are not being kept up to date.
	stall *time.Timer
	// isOpen is set while a watch is. listed is set once the subscribers have the objects.
	isOpen, listed bool
	// held delivers a list that came before its watch. Without the right to watch, it would look current and not be.
	held func()
}

func (f *fanOut) opening() {
	if f.isOpen {
		f.stall.Reset(stallTimeout)
	}
	f.isOpen = false
}

func (f *fanOut) opened() {
	f.isOpen = true
	if f.held != nil {
		f.held()
		f.held = nil
	}
	switch {
	case f.listed && f.session.watch.target.DetectsSilence:
		f.stall.Reset(stallTimeout) // the cluster ends this watch before then, unless nothing gets through
	case f.listed:
		f.stall.Stop()
	}
}

var _ cache.TransformingStore = (*fanOut)(nil)

// Transformer lets a streamed list drop each object as it arrives.
func (f *fanOut) Transformer() cache.TransformFunc {
	return func(object any) (any, error) {
		f.stall.Reset(stallTimeout)
		return f.project(object), nil
	}
}

func (f *fanOut) project(item any) *projected {
	if done, ok := item.(*projected); ok {
		return done
	}
	object := item.(metav1.Object)
	result := &projected{key: objects.KeyOf(object)}
	for _, s := range f.session.subscribers {
		result.columns = append(result.columns, s.project(f.of, object))
	}
	return result
}

func (f *fanOut) Replace(listed []any, resourceVersion string) error {
	f.stall.Stop()
	items := make([]*projected, len(listed))
	for i, object := range listed {
		items[i] = f.project(object)
	}
	f.held = func() {
		f.listed = true
		f.session.replace(f.of, items, objects.Revision(resourceVersion))
	}
	if f.isOpen {
		f.opened()
	} else {
		f.stall.Reset(stallTimeout)
	}
	return nil
}

func (f *fanOut) change(object any, deleted bool) error {
	f.session.deliver(func(s subscriber) { s.change(f.of, object.(metav1.Object), deleted) })
	return nil
}

func (f *fanOut) Add(object any) error    { return f.change(object, false) }
func (f *fanOut) Update(object any) error { return f.change(object, false) }
func (f *fanOut) Delete(object any) error { return f.change(object, true) }
func (f *fanOut) Resync() error           { return nil }

func (f *fanOut) Bookmark(resourceVersion string) error {
	f.session.deliver(func(s subscriber) { s.advance(objects.Revision(resourceVersion)) })
	return nil
}
