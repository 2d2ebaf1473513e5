package selector

import (
	"slices"

	"copse.dev/copse/internal/watches"
)

// entry is one object of a watched type.
type entry[Facts any] struct {
	of  *watchedType[Facts]
	key watches.Key
	// object is nil while its deletion is being passed on.
	object *Object[Facts]
	ties   []*tie[Facts]
}

func (e *entry[Facts]) id() ID { return ID{e.of.resource, e.key} }

func (e *entry[Facts]) tieTo(s *Selection[Facts]) *tie[Facts] {
	for _, t := range e.ties {
		if t.selection == s {
			return t
		}
	}
	return nil
}

// tie says that a selection selects an object. Both sides list it, so that neither has to look the other up by name.
type tie[Facts any] struct {
	selection *Selection[Facts]
	entry     *entry[Facts]
	clauses   []int
	// position is in the selection's ties.
	position int32
	// isKnown is set if the selection's owner holds some version of the object.
	isKnown bool
}

func (s *Selection[Facts]) gain(e *entry[Facts], clauses []int) {
	t := &tie[Facts]{selection: s, entry: e, clauses: clauses, position: int32(len(s.ties))}
	if len(s.lost) > 0 {
		t.isKnown = s.lost.Has(e.id())
		s.lost.Delete(e.id())
	}
	s.ties, e.ties = append(s.ties, t), append(e.ties, t)
}

// follow is update after a change to the object or its namespace. last is nil if the object's end was not seen.
func (t *tie[Facts]) follow(last *Object[Facts], clauses []int) {
	s := t.selection
	hasRoom := len(s.departures) < len(s.lost)+maxPassingObjects
	if clauses == nil && last != nil && s.reportsDepartures && hasRoom {
		s.departures = append(s.departures, Match[Facts]{ID: t.entry.id(), Object: last, Clauses: t.clauses, HasLeft: true})
	}
	t.update(clauses)
}

// update makes a tie part of the next drain or, with no clauses, cuts it.
func (t *tie[Facts]) update(clauses []int) {
	s := t.selection
	if t.clauses = clauses; int(t.position) < s.drained {
		s.drained--
		t.moveTo(s.drained)
	}
	if clauses != nil {
		return
	}
	last := len(s.ties) - 1
	t.moveTo(last)
	s.ties = slices.Delete(s.ties, last, last+1)
	t.entry.ties = slices.DeleteFunc(t.entry.ties, func(other *tie[Facts]) bool { return other == t })
	// Or objects that come and go between two drains would pile up.
	if t.isKnown {
		s.lost.Insert(t.entry.id())
	}
}

func (t *tie[Facts]) moveTo(position int) {
	ties := t.selection.ties
	other := ties[position]
	ties[t.position], ties[position] = other, t
	t.position, other.position = other.position, t.position
}
