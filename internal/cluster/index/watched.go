package index

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
)

// watchedType is the objects of one type, and the selections that cover it.
type watchedType[Facts any] struct {
	index      *Index[Facts]
	resource   schema.GroupResource
	selections sets.Set[*Selection[Facts]]
	routes     selector.Routes[*Selection[Facts]]

	// feed serves until next, which has more fields, has answered. source is the one that the objects came from.
	feed, next, source *feed[Facts]
	state              objects.WatchState
	revision           uint64
	objects            map[string]map[string]*entry[Facts]
	// lastChange is the revision of the latest event. A new feed's list can be older than that.
	lastChange uint64
}

// isRewound reports whether the objects are older than some that selections have been given already.
func (w *watchedType[Facts]) isRewound() bool {
	return w.revision < w.lastChange && w.state.Problem == nil
}

func (w *watchedType[Facts]) enqueueAll() {
	for s := range w.selections {
		s.enqueueOnce()
	}
}

func (w *watchedType[Facts]) get(key objects.Key) *entry[Facts] {
	if w == nil {
		return nil
	}
	return w.objects[key.Namespace][key.Name]
}

// feed is one subscription to a type, for some fields.
type feed[Facts any] struct {
	of     *watchedType[Facts]
	fields sets.Set[string]
	stop   func()
}

// widen takes a new list if the objects in hand lack some field. One at a time, so that each comes to its end.
func (x *Index[Facts]) widen(watched *watchedType[Facts]) {
	if watched.next != nil {
		return
	}
	next := &feed[Facts]{of: watched, fields: sets.New[string]()}
	for s := range watched.selections {
		next.fields.Insert(s.fieldsOf(watched.resource)...)
	}
	if watched.feed == nil || !watched.feed.fields.IsSuperset(next.fields) {
		watched.next, next.stop = next, x.watch(watched.resource, sets.List(next.fields), next)
	}
}

func (w *watchedType[Facts]) stop() {
	for _, f := range []*feed[Facts]{w.feed, w.next} {
		if f != nil {
			f.stop()
		}
	}
	w.feed, w.next = nil, nil
}

func (f *feed[Facts]) locked(change func(*watchedType[Facts])) {
	f.of.index.mu.Lock()
	if w := f.of; w.next == f {
		w.next = nil
		w.stop()
		w.feed = f
		f.of.index.widen(w)
	}
	if f.of.feed == f { // a stopped feed may still be delivering
		wasRewound := f.of.isRewound()
		change(f.of)
		if wasRewound && !f.of.isRewound() {
			f.of.enqueueAll()
		}
	}
	f.of.index.mu.Unlock()
	f.of.index.advanced.Fire()
}

func (f *feed[Facts]) Replace(of objects.Type, items map[objects.Key]*Object[Facts], revision uint64) {
	f.locked(func(w *watchedType[Facts]) {
		f.replace(items, w.source == f && w.state.Type == of)
		if w.source == f {
			w.lastChange = 0 // one feed goes back in time only if the cluster did
		}
		w.source, w.state, w.revision = f, objects.WatchState{Type: of, Listed: true}, revision
	})
}

func (f *feed[Facts]) replace(items map[objects.Key]*Object[Facts], isSameForm bool) {
	w := f.of
	for _, entries := range w.objects {
		for _, e := range entries {
			if items[e.key] == nil {
				w.remove(e.key, nil)
			}
		}
	}
	// A namespace at a time, so that it is located once, and its map is made at its full size.
	listed := map[string]*[]*entry[Facts]{}
	for key, item := range items {
		if listed[key.Namespace] == nil {
			listed[key.Namespace] = new([]*entry[Facts])
		}
		group := listed[key.Namespace]
		*group = append(*group, &entry[Facts]{of: w, key: key, object: item})
	}
	for namespace, group := range listed {
		at, entries := locate(f.of.index.forest, namespace), w.entriesIn(namespace, len(*group))
		for _, next := range *group {
			if held := entries[next.key.Name]; held == nil {
				entries[next.key.Name] = next
				w.announce(next, next.object, at)
			} else if !isSameForm || held.object.ResourceVersion != next.object.ResourceVersion {
				held.object = next.object
				w.announce(held, held.object, at)
			}
		}
	}
	w.enqueueAll()
}

func (f *feed[Facts]) Set(key objects.Key, item *Object[Facts], revision uint64) {
	f.locked(func(w *watchedType[Facts]) {
		w.put(key, item, locate(f.of.index.forest, key.Namespace))
		w.revision, w.lastChange = revision, max(w.lastChange, revision)
	})
}

func (f *feed[Facts]) Delete(key objects.Key, last *Object[Facts], revision uint64) {
	f.locked(func(w *watchedType[Facts]) {
		w.remove(key, last)
		w.revision, w.lastChange = revision, max(w.lastChange, revision)
	})
}

func (f *feed[Facts]) Advance(revision uint64) {
	f.locked(func(w *watchedType[Facts]) { w.revision = revision })
}

func (f *feed[Facts]) Fail(problem objects.WatchProblem) {
	f.locked(func(w *watchedType[Facts]) {
		if w.state.Problem = &problem; problem.Reason == objects.ReasonTypeNotFound {
			f.replace(nil, false)
		}
		w.enqueueAll()
	})
}

func (w *watchedType[Facts]) entriesIn(namespace string, expected int) map[string]*entry[Facts] {
	if w.objects[namespace] == nil {
		w.objects[namespace] = make(map[string]*entry[Facts], expected)
	}
	return w.objects[namespace]
}

// put takes a new version of an object.
func (w *watchedType[Facts]) put(key objects.Key, item *Object[Facts], at selector.Place) {
	entries := w.entriesIn(key.Namespace, 1)
	if entries[key.Name] == nil {
		entries[key.Name] = &entry[Facts]{of: w, key: key}
	}
	e := entries[key.Name]
	e.object = item
	w.announce(e, item, at)
}

// remove takes a deletion. last is the object's last version, or nil if that was not seen.
func (w *watchedType[Facts]) remove(key objects.Key, last *Object[Facts]) {
	e := w.get(key)
	if e == nil {
		return
	}
	e.object = nil
	w.announce(e, last, selector.Place{Name: key.Namespace})
	delete(w.objects[key.Namespace], key.Name)
	if len(w.objects[key.Namespace]) == 0 {
		delete(w.objects, key.Namespace)
	}
}

// announce shows a changed object to the selections that hold it, and to those that could.
func (w *watchedType[Facts]) announce(e *entry[Facts], last *Object[Facts], at selector.Place) {
	w.index.events++
	event := w.index.events
	for _, t := range slices.Backward(e.selectedBy) {
		s := t.selection
		s.lastEvent = event
		t.follow(last, s.matching(e, at))
		s.enqueueOnce()
	}
	if e.object == nil {
		return
	}
	w.routes.Each(at, e.key.Name, e.object.Labels, func(s *Selection[Facts]) {
		if s.lastEvent == event {
			return
		}
		s.lastEvent = event
		if clauses := s.matching(e, at); clauses != nil {
			s.add(e, clauses)
			s.enqueueOnce()
		}
	})
}
