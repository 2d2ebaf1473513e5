// Package view holds what the engines compute, in memory, and serves it by get, list and watch.
package view

import (
	"container/list"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

// defaultHistory is how many transitions a watcher may fall behind before it gets 410.
const defaultHistory = 8192

// labelBytesPerWeight is how many bytes of labels count as one more transition. Each label takes bytesPerLabel beside its text.
const labelBytesPerWeight, bytesPerLabel = 2 << 10, 48

// Store holds the views of one kind.
//
// Its log has two sorts of event. A transition (a view appears, goes, or changes
// what selectors see) is kept until newer ones push it out. Any other edit is
// kept only until the same view changes again. So a watcher sees every
// transition and the latest content, and needs no state but a revision.
type Store[T conditions.Object] struct {
	empty     T
	ownFields func(T) fields.Set
	// weigh, if not nil, returns how many extra transitions a transition of a large view counts as.
	weigh   func(T) int
	history int
	changed work.Signal

	mu          sync.RWMutex // guards the rest
	synced      bool
	revision    uint64
	oldest      uint64 // the first revision from which the log is complete
	entries     map[string]map[string]*entry[T]
	log         list.List // of *event[T], by revision
	transitions int       // the total weight of the transitions in log
	withheld    map[objects.Key]T
}

type entry[T any] struct {
	version      *version[T]
	twinRevision uint64
	lastEdit     *list.Element
}

// version is one state of a view. It never changes.
type version[T any] struct {
	view     T
	fields   fieldList
	revision uint64
}

type event[T any] struct {
	revision      uint64
	before, after *version[T]
	weight        int // zero for an edit
}

func (e *event[T]) isTransition() bool { return e.before != e.after }

// NewStore returns an empty store that is not synced. ownFields, if not nil,
// gives the fields that a selector may name beside name and namespace.
//
// Revisions count up from now in nanoseconds. A process makes far fewer than one
// change a nanosecond, so its revisions lie above those of any earlier process,
// and apart from those of other replicas.
func NewStore[T conditions.Object](empty T, ownFields func(T) fields.Set, now time.Time) *Store[T] {
	return &Store[T]{
		empty:     empty,
		ownFields: ownFields,
		history:   defaultHistory,
		revision:  uint64(now.UnixNano()),
		entries:   map[string]map[string]*entry[T]{},
		withheld:  map[objects.Key]T{},
	}
}

// New returns an empty object of the view's kind.
func (s *Store[T]) New() T { return s.empty.DeepCopyObject().(T) }

// Fields returns what a field selector sees of a view.
func (s *Store[T]) Fields(view T) fields.Set {
	set := fields.Set{metav1.ObjectNameField: view.GetName(), "metadata.namespace": view.GetNamespace()}
	if s.ownFields != nil {
		maps.Copy(set, s.ownFields(view))
	}
	return set
}

// MarkSynced says that the store is complete. Lists and watches get 503 until then.
func (s *Store[T]) MarkSynced() {
	defer s.changed.Fire()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.synced {
		s.synced, s.oldest = true, s.revision
	}
}

// AwaitSynced returns once lists and watches are answered, or ctx has ended.
func (s *Store[T]) AwaitSynced(ctx context.Context) {
	_ = s.changed.Until(ctx, func() bool { // if ctx ends first, a list reports that the store is not synced
		s.mu.RLock()
		defer s.mu.RUnlock()
		return s.synced
	})
}

// Set stores a view that was computed from its twin at twinRevision. The store then owns the view: do not change it.
func (s *Store[T]) Set(view T, twinRevision uint64) {
	defer s.changed.Fire()
	s.mu.Lock()
	defer s.mu.Unlock()
	key := objects.KeyOf(view)
	delete(s.withheld, key)
	held := s.entries[key.Namespace][key.Name]
	if held != nil && held.version.view.GetUID() != view.GetUID() {
		s.remove(key)
		held = nil
	}
	if held == nil {
		held = &entry[T]{}
		if s.entries[key.Namespace] == nil {
			s.entries[key.Namespace] = map[string]*entry[T]{}
		}
		s.entries[key.Namespace][key.Name] = held
	}
	held.twinRevision = twinRevision

	before := held.version
	if before != nil {
		view.SetResourceVersion(before.view.GetResourceVersion())
		if equality.Semantic.DeepEqual(before.view, view) {
			return
		}
	}
	s.revision++
	view.SetResourceVersion(formatRevision(s.revision))
	held.version = &version[T]{view: view, fields: listFields(s.Fields(view)), revision: s.revision}
	if before != nil && maps.Equal(before.view.GetLabels(), view.GetLabels()) && slices.Equal(before.fields, held.version.fields) {
		before = held.version // selectors cannot tell the two versions apart, so the old content can go
	}
	s.record(held, &event[T]{revision: s.revision, before: before, after: held.version})
}

// Delete removes a view, if there is one.
func (s *Store[T]) Delete(key objects.Key) {
	s.mu.Lock()
	delete(s.withheld, key)
	s.remove(key)
	s.mu.Unlock()
	s.changed.Fire()
}

func (s *Store[T]) remove(key objects.Key) {
	held := s.entries[key.Namespace][key.Name]
	if held == nil {
		return
	}
	delete(s.entries[key.Namespace], key.Name)
	if len(s.entries[key.Namespace]) == 0 {
		delete(s.entries, key.Namespace)
	}
	s.revision++
	s.record(held, &event[T]{revision: s.revision, before: held.version})
}

func (s *Store[T]) record(held *entry[T], change *event[T]) {
	if !s.synced {
		return
	}
	if held.lastEdit != nil {
		s.log.Remove(held.lastEdit)
		held.lastEdit = nil
	}
	element := s.log.PushBack(change)
	if !change.isTransition() {
		held.lastEdit = element
		return
	}
	change.weight = 1 + min(max(s.extraWeight(change.before), s.extraWeight(change.after)), s.history/4)
	for s.transitions += change.weight; s.transitions > s.history; {
		dropped := s.log.Remove(s.log.Front()).(*event[T])
		s.oldest, s.transitions = dropped.revision, s.transitions-dropped.weight
	}
}

// extraWeight returns how many more transitions a large version counts as, so that the log's memory has a bound too.
func (s *Store[T]) extraWeight(v *version[T]) int {
	if v == nil {
		return 0
	}
	var labelBytes int
	for key, value := range v.view.GetLabels() {
		labelBytes += len(key) + len(value) + bytesPerLabel
	}
	weight := labelBytes / labelBytesPerWeight
	if s.weigh != nil {
		weight += s.weigh(v.view)
	}
	return weight
}
