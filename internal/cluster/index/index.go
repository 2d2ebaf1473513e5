// Package index keeps, from watches, the objects that each readiness check and binding policy selects.
package index

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
)

// manyNamespaces is how many namespaces a change to the tree may affect before it is simpler for the selections to scan everything again.
const manyNamespaces = 64

// ID names an object by its type, namespace and name.
type ID struct {
	Resource schema.GroupResource
	objects.Key
}

// String formats the ID for a message, as in "deployments.apps shop/web".
func (id ID) String() string {
	if id.Namespace == "" {
		return id.Resource.String() + " " + id.Name
	}
	return id.Resource.String() + " " + id.Key.String()
}

// Compare orders objects by type, namespace and name.
func (id ID) Compare(other ID) int {
	switch {
	case id.Resource != other.Resource:
		return objects.CompareResources(id.Resource, other.Resource)
	case id.Namespace != other.Namespace:
		return strings.Compare(id.Namespace, other.Namespace)
	}
	return strings.Compare(id.Name, other.Name)
}

// Object is what an index keeps of one version of an object. It never changes.
type Object[Facts any] struct {
	ResourceVersion string
	Labels          map[string]string
	// Facts are what the engine that owns the index needs of the object.
	Facts Facts
}

// Subscribe starts to feed a sink with the objects of one type. fields are those that the clauses on that type read.
type Subscribe[Facts any] func(resource schema.GroupResource, fields sets.Set[string], sink watches.Sink[*Object[Facts]]) Subscription

// Subscription is the part of *watches.Subscription that the index uses.
type Subscription interface {
	SetFields(sets.Set[string])
	Stop()
}

// Index watches the types that its selections cover, and keeps each selection up to date.
// An object's event is tested only against the selections that could match it.
type Index[Facts any] struct {
	forest    *forest.Forest
	subscribe Subscribe[Facts]
	advanced  work.Signal

	mu    sync.Mutex // guards the rest, and every selection and watched type
	types map[schema.GroupResource]*watchedType[Facts]
	// treeBound are the selections that depend on the forest, by scope.
	treeBound map[string]sets.Set[*Selection[Facts]]
	wildcards sets.Set[*Selection[Facts]]
	// served lists the types that a wildcard may cover, and says whether each is namespaced. It is nil until known.
	served map[schema.GroupResource]bool
	// events counts the changes of objects, and so gives each change a number.
	events uint64
}

// New returns an empty index. Its owner must pass each change of the forest to ForestChanged.
func New[Facts any](forest *forest.Forest, subscribe Subscribe[Facts]) *Index[Facts] {
	return &Index[Facts]{
		forest: forest, subscribe: subscribe, types: map[schema.GroupResource]*watchedType[Facts]{},
		treeBound: map[string]sets.Set[*Selection[Facts]]{}, wildcards: sets.New[*Selection[Facts]](),
	}
}

// Select starts a selection of what the clauses match in the subtree of the namespace scope or, for "", in the whole
// cluster. enqueue is called, with the index locked, when there is something new to drain.
func (x *Index[Facts]) Select(scope string, clauses []selector.Clause, enqueue func()) *Selection[Facts] {
	s := &Selection[Facts]{
		index: x, scope: scope, clauses: clauses, enqueue: enqueue, traits: map[schema.GroupResource][]selector.Trait{},
		lost: sets.New[ID](), dirtyNamespaces: sets.New[string](), dirtyTypes: sets.New[schema.GroupResource](),
	}
	for i := range clauses {
		s.positions = append(s.positions, i)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if slices.ContainsFunc(clauses, selector.Clause.HasWildcard) {
		x.wildcards.Insert(s)
	}
	if scope != "" || slices.ContainsFunc(clauses, selector.Clause.ReadsNamespaceLabels) {
		if x.treeBound[scope] == nil {
			x.treeBound[scope] = sets.New[*Selection[Facts]]()
		}
		x.treeBound[scope].Insert(s)
	}
	x.setTypes(s, x.typesOf(clauses))
	return s
}

// SetServed sets the types that wildcards cover, and whether each is namespaced. A nil map means that they are not known.
func (x *Index[Facts]) SetServed(isNamespaced map[schema.GroupResource]bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if (x.served == nil) == (isNamespaced == nil) && maps.Equal(x.served, isNamespaced) {
		return
	}
	x.served = isNamespaced
	for s := range x.wildcards {
		x.setTypes(s, x.typesOf(s.clauses))
		s.enqueueOnce()
	}
}

// Marks returns an object (nil if absent), its type, and whether a clause with IsMarked selects it. isKnown is false if it is too early to say.
func (x *Index[Facts]) Marks(id ID) (object *Object[Facts], of objects.Type, isMarked, isKnown bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.types[id.Resource].get(id.Key)
	if e == nil {
		return nil, of, false, true
	}
	at := locate(x.forest, id.Namespace)
	e.of.routes.Each(at, id.Name, e.object.Labels, func(s *Selection[Facts]) {
		isMarked = isMarked || slices.ContainsFunc(s.matching(e, at), func(i int) bool { return s.clauses[i].IsMarked })
	})
	return e.object, e.of.state.Type, isMarked, isMarked || (id.Namespace == "" || at.Namespace != nil) && (x.served != nil || x.wildcards.Len() == 0)
}

func (x *Index[Facts]) typesOf(clauses []selector.Clause) sets.Set[schema.GroupResource] {
	resources := sets.New[schema.GroupResource]()
	for _, clause := range clauses {
		resources.Insert(clause.Types(x.served)...)
	}
	return resources
}

// setTypes sets the types that a selection covers, and starts and stops the watches that only this selection needs.
func (x *Index[Facts]) setTypes(s *Selection[Facts], resources sets.Set[schema.GroupResource]) {
	for _, t := range slices.Clone(s.selected) {
		if !resources.Has(t.entry.of.resource) {
			t.update(nil)
		}
	}
	for resource, traits := range s.traits {
		if watched := x.types[resource]; !resources.Has(resource) {
			watched.routes.Remove(s, s.scope, traits)
			delete(s.traits, resource)
			if watched.selections.Delete(s).Len() == 0 {
				watched.subscription.Stop()
				delete(x.types, resource)
			}
		}
	}
	for resource := range resources {
		if s.traits[resource] != nil {
			continue
		}
		if x.types[resource] == nil {
			x.types[resource] = &watchedType[Facts]{
				index: x, resource: resource, routes: selector.Routes[*Selection[Facts]]{},
				selections: sets.New[*Selection[Facts]](), objects: map[string]map[string]*entry[Facts]{},
			}
		}
		watched := x.types[resource]
		watched.selections.Insert(s)
		for _, clause := range s.clauses {
			if clause.Covers(resource) {
				s.traits[resource] = append(s.traits[resource], watched.routes.Add(s, s.scope, clause)...)
			}
		}
		if len(watched.objects) > 0 {
			s.dirtyTypes.Insert(resource)
		}
		if watched.subscription == nil || !watched.wantedFields.HasAll(s.fieldsOf(resource)...) {
			watched.subscribe()
		}
	}
}

// ForestChanged marks the namespaces that a change may have moved into or out of a selection, so that its next drain retests their objects.
func (x *Index[Facts]) ForestChanged(change forest.Change) {
	if len(change.Above) == 0 {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	var concerned []*Selection[Facts]
	for scope := range sets.New(change.Above...).Insert("") {
		concerned = slices.AppendSeq(concerned, maps.Keys(x.treeBound[scope]))
	}
	if len(change.Below) > manyNamespaces {
		for _, s := range concerned {
			s.dirtyTypes = s.dirtyTypes.Union(sets.KeySet(s.traits))
			s.enqueueOnce()
		}
		return
	}
	for _, namespace := range change.Below {
		var present []schema.GroupResource
		for resource, watched := range x.types {
			if len(watched.objects[namespace]) > 0 {
				present = append(present, resource)
			}
		}
		for _, s := range concerned {
			if slices.ContainsFunc(present, func(resource schema.GroupResource) bool { return s.traits[resource] != nil }) {
				s.dirtyNamespaces.Insert(namespace)
				s.enqueueOnce()
			}
		}
	}
}
