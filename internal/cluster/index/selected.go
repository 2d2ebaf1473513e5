package index

import (
	"slices"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
)

// entry is one object of a watched type.
type entry[Facts any] struct {
	of  *watchedType[Facts]
	key objects.Key
	// object is nil while the selections are being told of its deletion.
	object     *Object[Facts]
	selectedBy []*selected[Facts]
}

func (e *entry[Facts]) id() ID { return ID{e.of.resource, e.key} }

func (e *entry[Facts]) selectedIn(s *Selection[Facts]) *selected[Facts] {
	for _, t := range e.selectedBy {
		if t.selection == s {
			return t
		}
	}
	return nil
}

// selected records that a selection selects an object. Both of them point to it, so that neither has to look the other up by name.
type selected[Facts any] struct {
	selection *Selection[Facts]
	entry     *entry[Facts]
	clauses   []int
	// position is this record's index in selection.selected.
	position int32
	// isKnown is set if an earlier drain gave the selection's owner some version of the object.
	isKnown bool
}

func (s *Selection[Facts]) add(e *entry[Facts], clauses []int) {
	t := &selected[Facts]{selection: s, entry: e, clauses: clauses, position: int32(len(s.selected))}
	if len(s.lost) > 0 {
		t.isKnown = s.lost.Has(e.id())
		s.lost.Delete(e.id())
	}
	s.selected, e.selectedBy = append(s.selected, t), append(e.selectedBy, t)
}

// follow calls update after an object or its namespace has changed, and records any departure. last is nil if its last version was not seen.
func (t *selected[Facts]) follow(last *Object[Facts], clauses []int) {
	s := t.selection
	hasRoom := len(s.departures) < len(s.lost)+maxPassingObjects
	if clauses == nil && last != nil && s.reportsDepartures && hasRoom {
		s.departures = append(s.departures, Match[Facts]{ID: t.entry.id(), Object: last, Clauses: t.clauses, HasLeft: true})
	}
	t.update(clauses)
}

// update sets the clauses that select the object, and includes it in the next drain. With no clauses, it drops the object from the selection.
func (t *selected[Facts]) update(clauses []int) {
	s := t.selection
	t.clauses = clauses
	if int(t.position) < s.drained {
		s.drained--
		t.moveTo(s.drained)
	}
	if clauses != nil {
		return
	}
	last := len(s.selected) - 1
	t.moveTo(last)
	s.selected = slices.Delete(s.selected, last, last+1)
	t.entry.selectedBy = slices.DeleteFunc(t.entry.selectedBy, func(other *selected[Facts]) bool { return other == t })
	// Only an object that the owner knows is reported as lost. Otherwise those that come and go between two drains would pile up.
	if t.isKnown {
		s.lost.Insert(t.entry.id())
	}
}

func (t *selected[Facts]) moveTo(position int) {
	all := t.selection.selected
	other := all[position]
	all[t.position], all[position] = other, t
	t.position, other.position = other.position, t.position
}

func locate(forest *forest.Forest, name string) selector.Place {
	position := forest.Position(name)
	return selector.Place{Name: name, Namespace: position.Namespace, Scopes: append(position.Path(), "")}
}
