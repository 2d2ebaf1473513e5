package index

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
)

// watchedType holds the objects of one type, and the selections that cover the type.
type watchedType[Facts any] struct {
	index      *Index[Facts]
	resource   schema.GroupResource
	selections sets.Set[*Selection[Facts]]
	routes     selector.Routes[*Selection[Facts]]

	subscription Subscription
	// wantedFields are the fields that the subscription was last asked for, and fields are those that the objects have now.
	wantedFields, fields sets.Set[string]
	state                objects.WatchState
	revision             uint64
	objects              map[string]map[string]*entry[Facts]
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

// subscribe starts the type's subscription, or asks it for the fields that the selections now read.
func (w *watchedType[Facts]) subscribe() {
	w.wantedFields = sets.New[string]()
	for s := range w.selections {
		w.wantedFields.Insert(s.fieldsOf(w.resource)...)
	}
	if w.subscription == nil {
		w.subscription = w.index.subscribe(w.resource, w.wantedFields, w)
	} else {
		w.subscription.SetFields(w.wantedFields)
	}
}

// lock takes the index's mutex for one event of the watch. Unlocking wakes those who wait for the index to catch up.
func (w *watchedType[Facts]) lock() (unlock func()) {
	w.index.mu.Lock()
	return func() {
		w.index.mu.Unlock()
		w.index.advanced.Fire()
	}
}

// Replace implements watches.Sink, as do Set, Delete, Advance and Fail.
func (w *watchedType[Facts]) Replace(list watches.List[*Object[Facts]]) {
	defer w.lock()()
	w.replace(list.Items, !list.IsFirst && w.state.Type == list.Type)
	w.fields, w.state, w.revision = list.Fields, objects.WatchState{Type: list.Type, Listed: true}, list.Revision
}

func (w *watchedType[Facts]) replace(items map[objects.Key]*Object[Facts], isSameForm bool) {
	for _, entries := range w.objects {
		for _, e := range entries {
			if items[e.key] == nil {
				w.remove(e.key, nil)
			}
		}
	}
	// The items are grouped by namespace, so that each namespace is located once, and its map is made at its full size.
	listed := map[string]*[]*entry[Facts]{}
	for key, item := range items {
		if listed[key.Namespace] == nil {
			listed[key.Namespace] = new([]*entry[Facts])
		}
		group := listed[key.Namespace]
		*group = append(*group, &entry[Facts]{of: w, key: key, object: item})
	}
	for namespace, group := range listed {
		at, entries := locate(w.index.forest, namespace), w.entriesIn(namespace, len(*group))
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

func (w *watchedType[Facts]) Set(key objects.Key, item *Object[Facts], revision uint64) {
	defer w.lock()()
	w.put(key, item, locate(w.index.forest, key.Namespace))
	w.revision = revision
}

func (w *watchedType[Facts]) Delete(key objects.Key, last *Object[Facts], revision uint64) {
	defer w.lock()()
	w.remove(key, last)
	w.revision = revision
}

func (w *watchedType[Facts]) Advance(revision uint64) {
	defer w.lock()()
	w.revision = revision
}

func (w *watchedType[Facts]) Fail(problem objects.WatchProblem) {
	defer w.lock()()
	w.state.Problem = &problem
	if problem.Reason == objects.ReasonTypeNotFound {
		w.replace(nil, false)
	}
	w.enqueueAll()
}

func (w *watchedType[Facts]) entriesIn(namespace string, expected int) map[string]*entry[Facts] {
	if w.objects[namespace] == nil {
		w.objects[namespace] = make(map[string]*entry[Facts], expected)
	}
	return w.objects[namespace]
}

// put stores a new version of an object, and tells the selections.
func (w *watchedType[Facts]) put(key objects.Key, item *Object[Facts], at selector.Place) {
	entries := w.entriesIn(key.Namespace, 1)
	if entries[key.Name] == nil {
		entries[key.Name] = &entry[Facts]{of: w, key: key}
	}
	e := entries[key.Name]
	e.object = item
	w.announce(e, item, at)
}

// remove drops a deleted object, and tells the selections. last is the object's last version, or nil if that was not seen.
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

// announce tests a changed object against the selections that select it, and against those that could.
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
