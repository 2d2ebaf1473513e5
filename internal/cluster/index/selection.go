package index

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
)

// maxPassingObjects bounds the departures that a selection keeps for objects that came and went between two drains.
const maxPassingObjects = 1024

// A drain returns one of these errors, or ErrNoRoom, when it has no changes to give.
var (
	// ErrLoading says that a type has not been listed yet. The selection is enqueued when it has been.
	ErrLoading = errors.New("a type is loading")
	// ErrUnfinished says that the drain's time has run out. The next one goes on from there.
	ErrUnfinished = errors.New("some objects are yet to be tested")
	// ErrReading says that the fields of some objects are not known. The owner must read its Gaps.
	ErrReading = errors.New("the fields of some objects are yet to be read")

	errStopped = errors.New("the selection has been stopped")
)

// Match is an object that a selection has gained or that has changed, or, if Object is nil, one that it has lost.
type Match[Facts any] struct {
	ID
	Object *Object[Facts]
	// Content has the fields that the clauses read, as JSON, and may have more. It is nil if they read none. It is also nil if the fields are
	// not known, which can be so for a departure, and while the type has a problem. Unless it has left, the next drain gives that object again.
	Content []byte
	// Clauses are the indexes of the clauses that select the object. The slice is shared: do not change it.
	Clauses []int
	// HasLeft marks a departure: Object is the last version of an object that was deleted or has
	// stopped matching, and Clauses are those that selected it. See ReportDepartures.
	HasLeft bool
}

// TypeState says how far the objects of one type can be trusted.
type TypeState struct {
	Resource schema.GroupResource
	objects.WatchState
	// IsNamed is true if some clause names the resource, and false if only a wildcard covers it.
	IsNamed bool
}

// Selection is the set of objects that one readiness check or binding policy selects. Its owner calls Drain to learn what has changed.
type Selection[Facts any] struct {
	index *Index[Facts]
	// scope, name and created are those of the check or policy.
	scope, name string
	created     time.Time
	clauses     []selector.Clause
	// positions is 0, 1, 2 and so on. A match of a single clause uses a slice of it as its Clauses, which saves an allocation.
	positions []int
	// terms is the sum of the clauses' terms and fields.
	terms                 int
	readsFields, hasMarks bool
	enqueue               func()

	// The index's mutex guards the rest.
	traits map[schema.GroupResource][]selector.Trait
	// selected has a record for each selected object. Those from the index drained onwards have changed since the last drain.
	selected []*selected[Facts]
	drained  int
	// lost holds the objects that were selected at the last drain, and no longer are.
	lost       sets.Set[ID]
	scan       scan[Facts]
	isEnqueued bool
	// lastEvent is the number of the last event that was tested against the selection, so that no event is tested twice.
	lastEvent uint64
	// departures are the objects that have left since the last drain, in order. They are kept only if reportsDepartures is set.
	departures        []Match[Facts]
	reportsDepartures bool
	readProblems      map[schema.GroupResource]*objects.WatchProblem
	// former is the selection that this one takes over from, until this one has tested every object.
	former *Selection[Facts]
	// drains counts the drains, and wraps around. isDraining is set from a drain until Release.
	drains     uint16
	isDraining bool

	// path is that of the scope, and accounts are those of its tenant and its tree.
	path     []string
	accounts []*account[Facts]
	// bytes is all that the selection is charged. Of that, heldBytes is what its owner has said to Hold, departingBytes is
	// for the departures, and drainedBytes is for what only the matches of the last drain still keep in memory.
	bytes, heldBytes, departingBytes, drainedBytes int64
	// refusal is set while the selection must stay empty. retryAt is zero until a drain has reported it.
	refusal error
	retryAt time.Time
}

// ReportDepartures makes each drain begin with the last version of every object that has left,
// even one that came and went since the drain before. An object is lost with no departure if its
// deletion fell in a gap of the watch, or if more than maxPassingObjects came and went.
func (s *Selection[Facts]) ReportDepartures() {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	s.reportsDepartures = true
}

// Stop ends a selection, and the watches that only it needed.
func (s *Selection[Facts]) Stop() {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	s.stop()
	s.index.makeRoom()
}

// TakeOver stops former, which this new selection replaces, but keeps the fields that both read of an object.
// Each object passes from one to the other when this one tests it, so it is not charged twice.
func (s *Selection[Facts]) TakeOver(former *Selection[Facts]) {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	former.stopFormer()
	former.isEnqueued = true // for good
	former.reportsDepartures, former.departures, former.isDraining = false, nil, false
	former.refundOwner()
	s.former = former
	if !s.readsFields || !former.readsFields {
		s.stopFormer()
	}
	s.index.makeRoom()
}

func (s *Selection[Facts]) stopFormer() {
	if s.former != nil {
		s.former.stop()
	}
	s.former = nil
}

func (s *Selection[Facts]) stop() {
	x := s.index
	s.stopFormer()
	s.isEnqueued = true // for good
	s.refuse(errStopped)
	s.setPath(nil)
	x.setTypes(s, nil)
	x.wildcards.Delete(s)
	if x.treeBound[s.scope].Delete(s).Len() == 0 {
		delete(x.treeBound, s.scope)
	}
}

// Drain returns what has changed since the last drain, and the state of each type, sorted, all from one moment.
func (s *Selection[Facts]) Drain() (changes []Match[Facts], types []TypeState, err error) {
	return s.DrainWhile(func() bool { return true })
}

// DrainWhile is Drain for as long as hasTime allows. It unlocks the index between steps of a fraction of a millisecond.
func (s *Selection[Facts]) DrainWhile(hasTime func() bool) (changes []Match[Facts], types []TypeState, err error) {
	for {
		changes, types, err = s.drainStep()
		if !errors.Is(err, ErrUnfinished) || !hasTime() {
			return changes, types, err
		}
	}
}

func (s *Selection[Facts]) drainStep() (changes []Match[Facts], types []TypeState, err error) {
	x := s.index
	defer x.forest.Hold()()
	x.mu.Lock()
	defer x.mu.Unlock()
	s.isEnqueued = false
	if err := s.retryIfDue(); err != nil {
		s.stopFormer()
		x.makeRoom()
		return nil, nil, err
	}
	if s.isLoading() {
		return nil, nil, ErrLoading
	}
	if !s.scanStep() {
		return nil, nil, ErrUnfinished
	}
	s.stopFormer()
	x.makeRoom()
	if err := s.retryIfDue(); err != nil { // the scan may have run out of room
		return nil, nil, err
	}
	if len(s.lacking(func(of *watchedType[Facts]) bool { return s.problemOf(of) != nil })) > 0 {
		return nil, nil, ErrReading
	}
	return s.takeChanges(), s.types(), nil
}

func (s *Selection[Facts]) takeChanges() []Match[Facts] {
	s.drains++
	changes := make([]Match[Facts], 0, len(s.departures)+len(s.lost)+len(s.selected)-s.drained)
	changes = append(changes, s.departures...)
	for id := range s.lost {
		changes = append(changes, Match[Facts]{ID: id})
	}
	var lacking []*selected[Facts]
	changed := s.selected[s.drained:]
	for i, t := range changed {
		if i%Batch == 0 {
			ReadAhead(changed[i:min(i+Batch, len(changed))], func(t **selected[Facts]) string { return (*t).entry.key.Name })
		}
		json, isLacking := t.contentIn(t.entry.content)
		changes = append(changes, Match[Facts]{ID: t.entry.id(), Object: t.entry.object, Content: json, Clauses: t.clauses})
		t.isKnown = true
		if json != nil {
			t.contentDrain = s.drains
		}
		if isLacking {
			lacking = append(lacking, t)
		}
	}
	// The set is made anew, since a cleared one would keep the memory of its largest burst.
	s.drained, s.departures, s.lost = len(s.selected), nil, sets.New[ID]()
	for _, t := range lacking {
		t.update(t.clauses)
	}
	s.charge(-s.drainedBytes)
	s.isDraining, s.drainedBytes, s.departingBytes = true, s.departingBytes, 0
	return changes
}

func (s *Selection[Facts]) isLoading() bool {
	for resource := range s.traits {
		if s.index.types[resource].state.Loading() {
			return true
		}
	}
	return s.index.served == nil && s.index.wildcards.Has(s)
}

func (s *Selection[Facts]) types() (types []TypeState) {
	for _, resource := range slices.SortedFunc(maps.Keys(s.traits), objects.CompareResources) {
		watched := s.index.types[resource]
		state := watched.state
		state.Problem = s.problemOf(watched)
		isNamed := slices.ContainsFunc(s.clauses, func(c selector.Clause) bool { return c.NamesResources() && c.Covers(resource) })
		types = append(types, TypeState{resource, state, isNamed})
	}
	return types
}

func (s *Selection[Facts]) problemOf(watched *watchedType[Facts]) *objects.WatchProblem {
	if watched.state.Problem == nil && !watched.state.Type.Namespaced && s.scope != "" {
		return objects.NotNamespaced(watched.resource)
	}
	return cmp.Or(watched.state.Problem, s.readProblems[watched.resource])
}

func (s *Selection[Facts]) enqueueOnce() {
	if !s.isEnqueued {
		s.isEnqueued = true
		s.enqueue()
	}
}
