package index

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
)

// maxPassingObjects bounds the departures that a selection keeps for objects that came and went between two drains.
const maxPassingObjects = 1024

// Match is an object that a selection has gained or that has changed, or, if Object is nil, one that it has lost.
type Match[Facts any] struct {
	ID
	Object *Object[Facts]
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
	index   *Index[Facts]
	scope   string
	clauses []selector.Clause
	// positions is 0, 1, 2 and so on. A match of a single clause uses a slice of it as its Clauses, which saves an allocation.
	positions []int
	enqueue   func()

	// The index's mutex guards the rest.
	traits map[schema.GroupResource][]selector.Trait
	// selected has a record for each selected object. Those from the index drained onwards have changed since the last drain.
	selected []*selected[Facts]
	drained  int
	// lost holds the objects that were selected at the last drain, and no longer are.
	lost            sets.Set[ID]
	dirtyNamespaces sets.Set[string]
	dirtyTypes      sets.Set[schema.GroupResource]
	isEnqueued      bool
	// lastEvent is the number of the last event that was tested against the selection, so that no event is tested twice.
	lastEvent uint64
	// departures are the objects that have left since the last drain, in order. They are kept only if reportsDepartures is set.
	departures        []Match[Facts]
	reportsDepartures bool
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
	x := s.index
	x.mu.Lock()
	defer x.mu.Unlock()
	x.setTypes(s, nil)
	x.wildcards.Delete(s)
	if x.treeBound[s.scope].Delete(s).Len() == 0 {
		delete(x.treeBound, s.scope)
	}
}

// Drain returns what has changed since the last drain, and the state of each type, sorted, all from
// one moment. While a type is loading it returns nothing, and isComplete is false.
func (s *Selection[Facts]) Drain() (changes []Match[Facts], types []TypeState, isComplete bool) {
	x := s.index
	defer x.forest.Hold()()
	x.mu.Lock()
	defer x.mu.Unlock()
	s.isEnqueued = false
	types, isComplete = s.types()
	if !isComplete {
		return nil, nil, false
	}

	s.retestDirty()
	changes = make([]Match[Facts], 0, len(s.departures)+len(s.lost)+len(s.selected)-s.drained)
	changes = append(changes, s.departures...)
	s.departures = nil
	for id := range s.lost {
		changes = append(changes, Match[Facts]{ID: id})
	}
	for _, t := range s.selected[s.drained:] {
		changes = append(changes, Match[Facts]{ID: t.entry.id(), Object: t.entry.object, Clauses: t.clauses})
		t.isKnown = true
	}
	// The sets are made anew, since a cleared set would keep the memory of its largest burst.
	s.drained, s.lost, s.dirtyNamespaces, s.dirtyTypes = len(s.selected), sets.New[ID](), sets.New[string](), sets.New[schema.GroupResource]()
	return changes, types, true
}

func (s *Selection[Facts]) types() (types []TypeState, isComplete bool) {
	if s.index.served == nil && s.index.wildcards.Has(s) {
		return nil, false
	}
	for _, resource := range slices.SortedFunc(maps.Keys(s.traits), objects.CompareResources) {
		watched := s.index.types[resource]
		state := watched.state
		if state.Loading() || state.Problem == nil && !watched.fields.HasAll(s.fieldsOf(resource)...) {
			return nil, false
		}
		if state.Problem == nil && !state.Type.Namespaced && s.scope != "" {
			state.Problem = objects.NotNamespaced(resource)
		}
		isNamed := slices.ContainsFunc(s.clauses, func(c selector.Clause) bool { return c.NamesResources() && c.Covers(resource) })
		types = append(types, TypeState{resource, state, isNamed})
	}
	return types, true
}

// retestDirty tests each object that a change to the types or the tree may have moved in or out.
func (s *Selection[Facts]) retestDirty() {
	for resource := range s.traits {
		watched, namespaces := s.index.types[resource], s.dirtyNamespaces
		if s.dirtyTypes.Has(resource) {
			namespaces = namespaces.Union(s.namespacesToScan(watched))
		}
		for namespace := range namespaces {
			if entries := watched.objects[namespace]; len(entries) > 0 {
				s.retest(entries, locate(s.index.forest, namespace))
			}
		}
	}
}

// namespacesToScan returns the namespaces in which the selection has objects of a type, or could select some.
func (s *Selection[Facts]) namespacesToScan(watched *watchedType[Facts]) sets.Set[string] {
	namespaces, candidates := sets.New[string](), maps.Keys(watched.objects)
	for _, t := range s.selected {
		if t.entry.of == watched {
			namespaces.Insert(t.entry.key.Namespace)
		}
	}
	if s.scope != "" {
		subtree, _ := s.index.forest.Subtree(s.scope)
		candidates = slices.Values(subtree.Members)
	}
	for namespace := range candidates {
		if len(watched.objects[namespace]) == 0 {
			continue
		}
		if at := locate(s.index.forest, namespace); slices.ContainsFunc(s.clauses, func(c selector.Clause) bool { return c.MatchesNamespace(at) }) {
			namespaces.Insert(namespace)
		}
	}
	return namespaces
}

func (s *Selection[Facts]) retest(entries map[string]*entry[Facts], at selector.Place) {
	for _, e := range entries {
		switch held, clauses := e.selectedIn(s), s.matching(e, at); {
		case held == nil && clauses != nil:
			s.add(e, clauses)
		case held != nil && !slices.Equal(held.clauses, clauses):
			held.follow(e.object, clauses)
		}
	}
}

func (s *Selection[Facts]) matching(e *entry[Facts], at selector.Place) (clauses []int) {
	if e.object == nil || !slices.Contains(at.Scopes, s.scope) {
		return nil
	}
	for i := range s.clauses {
		switch clause := &s.clauses[i]; {
		case !clause.MatchesObject(e.key.Name, e.object.Labels) || !clause.MatchesNamespace(at) || !clause.Covers(e.of.resource):
		case clauses == nil:
			clauses = s.positions[i : i+1 : i+1]
		default:
			clauses = append(clauses, i)
		}
	}
	return clauses
}

func (s *Selection[Facts]) fieldsOf(resource schema.GroupResource) (fields []string) {
	for _, clause := range s.clauses {
		if clause.Covers(resource) {
			fields = append(fields, clause.Fields...)
		}
	}
	return fields
}

func (s *Selection[Facts]) enqueueOnce() {
	if !s.isEnqueued {
		s.isEnqueued = true
		s.enqueue()
	}
}
