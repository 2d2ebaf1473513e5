package index

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
)

// A watch lasts at least lingerFactor times as long as its first list took, up to longestLinger. So a tenant who keeps
// creating and deleting the only selection of a type has the whole cluster listed for a tenth of the time at most.
const (
	lingerFactor  = 10
	longestLinger = 5 * time.Minute
)

// watchedType holds the objects of one type, and the selections that cover the type.
type watchedType[Facts any] struct {
	index      *Index[Facts]
	resource   schema.GroupResource
	selections sets.Set[*Selection[Facts]]
	routes     selector.Routes[*Selection[Facts]]

	// readers counts the selections that read fields, of this type or another.
	readers int

	stop      func()
	startedAt time.Time
	// keptUntil is when the watch may end if no selection needs it. linger then ends it.
	keptUntil time.Time
	linger    *time.Timer

	state    objects.WatchState
	revision uint64
	objects  map[string]map[string]*entry[Facts]
	count    int
	// unstoredBytes is the size of the contents that were made since the last event, as for a list that is under way. No lock guards it.
	unstoredBytes atomic.Int64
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

// stopIfUnused ends the watch if no selection covers the type, now or once it has lasted long enough.
func (w *watchedType[Facts]) stopIfUnused() {
	x := w.index
	mayLinger := x.Lingers && w.state.Problem == nil
	switch wait := time.Until(w.keptUntil); {
	case w.selections.Len() > 0 || x.types[w.resource] != w:
	case mayLinger && w.state.Loading(): // the list or the failure calls this again
	case mayLinger && wait > 0 && w.linger != nil:
	case mayLinger && wait > 0:
		w.linger = time.AfterFunc(wait, func() {
			x.mu.Lock()
			defer x.mu.Unlock()
			w.stopIfUnused()
		})
	default:
		w.stop()
		delete(x.types, w.resource)
	}
}

// lock takes the index's mutex for one event of the watch. Unlocking wakes those who wait for the index to catch up.
func (w *watchedType[Facts]) lock() (unlock func()) {
	w.index.mu.Lock()
	w.unstoredBytes.Store(0)
	return func() {
		w.index.makeRoom()
		w.stopIfUnused()
		w.index.mu.Unlock()
		w.index.advanced.Fire()
	}
}

// Replace implements watches.Sink, as do Set, Delete, Advance and Fail.
func (w *watchedType[Facts]) Replace(list watches.List[*Object[Facts]]) {
	defer w.lock()()
	w.replace(list.Items, !list.IsFirst && w.state.Type == list.Type)
	if w.state.Loading() {
		w.keptUntil = time.Now().Add(min(lingerFactor*time.Since(w.startedAt), longestLinger))
	}
	w.state, w.revision = objects.WatchState{Type: list.Type, Listed: true}, list.Revision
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
	for namespace, group := range byNamespace(items) {
		w.replaceIn(namespace, *group, isSameForm)
	}
	w.enqueueAll()
}

// replaceIn stores the listed objects of one namespace. Their entries share the namespace's name.
func (w *watchedType[Facts]) replaceIn(namespace string, items []listedObject[Facts], isSameForm bool) {
	at, entries := locate(w.index.forest, namespace), w.entriesIn(namespace, len(items))
	keys := w.routes.LabelKeys(at, keysReadAhead)
	for batch := range slices.Chunk(items, Batch) {
		readNamesAndLabels(batch, keys)
		for _, item := range batch {
			switch held := entries[item.key.Name]; {
			case held == nil:
				held = &entry[Facts]{of: w, key: objects.Key{Namespace: namespace, Name: item.key.Name}}
				entries[item.key.Name] = held
				w.count++
				w.change(held, item.object, at, termsPerListedObject)
			case !isSameForm || held.object.ResourceVersion != item.object.ResourceVersion:
				w.change(held, item.object, at, termsPerListedObject)
			}
			w.index.makeRoom()
		}
	}
}

func (w *watchedType[Facts]) Set(key objects.Key, item *Object[Facts], revision uint64) {
	defer w.lock()()
	entries := w.entriesIn(key.Namespace, 1)
	if entries[key.Name] == nil {
		entries[key.Name] = &entry[Facts]{of: w, key: key}
		w.count++
	}
	w.change(entries[key.Name], item, locate(w.index.forest, key.Namespace), termsPerEvent)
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

// change stores a new version of an object, and tells the selections. Only new labels can change which of them select it.
func (w *watchedType[Facts]) change(e *entry[Facts], item *Object[Facts], at selector.Place, left allowance) {
	isRelabelled := e.object == nil || !maps.Equal(e.object.Labels, item.Labels)
	kept := item.takeContent()
	e.setContent(nil)
	e.object = item
	for _, t := range e.selectedBy {
		t.update(t.clauses)
		t.selection.enqueueOnce()
	}
	if isRelabelled {
		w.rematch(e, kept, at, left)
	}
	e.setContent(kept)
}

// rematch tests an object against the selections that select it, and against those that could.
func (w *watchedType[Facts]) rematch(e *entry[Facts], kept *content[Facts], at selector.Place, left allowance) {
	w.index.events++
	event := w.index.events
	mayTest := func(s *Selection[Facts]) bool {
		if s.lastEvent == event || s.refusal != nil {
			return false
		}
		s.lastEvent = event
		hasTime := spend(&left, s)
		if !hasTime {
			s.markDirty(e.key.Namespace)
		}
		return hasTime
	}
	for _, t := range slices.Clone(e.selectedBy) {
		if !mayTest(t.selection) {
			continue
		}
		clauses := t.selection.matching(w, e.key.Name, e.object, at)
		if clauses == nil {
			t.depart(e.object, kept)
		}
		t.update(clauses)
	}
	w.routes.Each(at, e.key.Name, e.object.Labels, func(s *Selection[Facts]) {
		if !mayTest(s) {
			return
		}
		if clauses := s.matching(w, e.key.Name, e.object, at); clauses != nil {
			s.add(e, clauses)
			s.enqueueOnce()
		}
	})
}

// remove drops a deleted object, and tells the selections. last is the object's last version, or nil if that was not seen.
func (w *watchedType[Facts]) remove(key objects.Key, last *Object[Facts]) {
	e := w.get(key)
	if e == nil {
		return
	}
	kept := last.takeContent()
	e.setContent(nil)
	e.object = nil
	for _, t := range slices.Backward(e.selectedBy) {
		t.depart(last, kept)
		t.update(nil)
		t.selection.enqueueOnce()
	}
	w.count--
	delete(w.objects[key.Namespace], key.Name)
	if len(w.objects[key.Namespace]) == 0 {
		delete(w.objects, key.Namespace)
	}
}
