package selector

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/selection"

	"copse.dev/copse/internal/core/tree"
)

// Place is the namespace that an object is in. Name is empty for a cluster-scoped object.
type Place struct {
	Name string
	// Namespace is nil for a cluster-scoped object, or if the forest does not know the namespace.
	Namespace *tree.Namespace
	// Scopes are the namespaces whose selections can reach this place, and "", which stands for the cluster-wide selections.
	Scopes []string
}

type traitKind uint8

const (
	anyObject traitKind = iota
	objectName
	objectLabel
	namespaceName
	namespaceLabel
	traitKinds
)

// Trait is something that an object can be looked up by: its name or a label, or those of its namespace. An empty value stands for any.
type Trait struct {
	kind       traitKind
	key, value string
}

// traits returns the alternative lists of traits that a clause can be indexed under. An object that it selects has a trait from each list.
func (c Clause) traits() (ways [][]Trait) {
	ofNames := func(kind traitKind, among names) (traits []Trait) {
		for _, name := range slices.Sorted(maps.Keys(among)) {
			traits = append(traits, Trait{kind: kind, key: name})
		}
		return traits
	}
	ways = slices.Concat(
		[][]Trait{ofNames(objectName, c.objects)}, c.objectLabels.traits(objectLabel),
		[][]Trait{ofNames(namespaceName, c.namespaces)}, c.namespaceLabels.traits(namespaceLabel))
	return slices.DeleteFunc(ways, func(way []Trait) bool { return way == nil })
}

// traits is Clause.traits for label selectors. Each list takes one requirement from every selector, since any selector may match.
func (l Labels) traits(kind traitKind) (ways [][]Trait) {
	options, most := make([][][]Trait, len(l)), 0
	for i, selector := range l {
		requirements, _ := selector.Requirements()
		for _, requirement := range requirements {
			var traits []Trait
			switch requirement.Operator() {
			case selection.Equals, selection.In:
				for _, value := range requirement.ValuesUnsorted() {
					traits = append(traits, Trait{kind, requirement.Key(), value})
				}
			case selection.Exists:
				traits = []Trait{{kind: kind, key: requirement.Key()}}
			default:
				continue
			}
			options[i] = append(options[i], traits)
		}
		if options[i] == nil {
			return nil
		}
		most = max(most, len(options[i]))
	}
	ways = make([][]Trait, most)
	for turn := range ways {
		for _, own := range options {
			ways[turn] = append(ways[turn], own[turn%len(own)]...)
		}
	}
	return ways
}

// Routes is an index, for one type, from an object's traits to the few owners whose clauses could select the object.
type Routes[Owner comparable] map[string]*traitIndex[Owner] // by scope

// traitIndex holds the owners of one scope by a trait's kind, key and value.
type traitIndex[Owner comparable] [traitKinds]map[string]map[string][]Owner

// Add indexes an owner under those traits of a clause that the fewest other owners share, and returns the traits.
func (r Routes[Owner]) Add(owner Owner, scope string, clause Clause) []Trait {
	if r[scope] == nil {
		r[scope] = &traitIndex[Owner]{}
	}
	byTrait := r[scope]
	mostOwners := func(way []Trait) (most int) {
		for _, t := range way {
			most = max(most, len(byTrait.under(t)))
		}
		return most
	}
	best := []Trait{{kind: anyObject}}
	if ways := clause.traits(); len(ways) > 0 {
		best = slices.MinFunc(ways, func(a, b []Trait) int { return mostOwners(a) - mostOwners(b) })
	}
	for _, t := range best {
		if owners := byTrait.under(t); len(owners) == 0 || owners[len(owners)-1] != owner {
			byTrait.set(t, append(owners, owner))
		}
	}
	return best
}

// Remove takes an owner out of the index, given the traits that Add returned.
func (r Routes[Owner]) Remove(owner Owner, scope string, traits []Trait) {
	byTrait := r[scope]
	for _, t := range traits {
		byTrait.set(t, slices.DeleteFunc(byTrait.under(t), func(other Owner) bool { return other == owner }))
	}
	if !slices.ContainsFunc(byTrait[:], func(keys map[string]map[string][]Owner) bool { return len(keys) > 0 }) {
		delete(r, scope)
	}
}

// Each visits the owners that could select an object, some more than once.
func (r Routes[Owner]) Each(at Place, name string, labels map[string]string, visit func(Owner)) {
	for _, scope := range at.Scopes {
		if byTrait := r[scope]; byTrait != nil {
			visitAll(byTrait.under(Trait{kind: anyObject}), visit)
			visitAll(byTrait.under(Trait{kind: objectName, key: name}), visit)
			visitAll(byTrait.under(Trait{kind: namespaceName, key: at.Name}), visit)
			byTrait.underLabels(objectLabel, labels, visit)
			byTrait.underLabels(namespaceLabel, tree.Labels.Of(at.Namespace), visit)
		}
	}
}

// LabelKeys lists up to limit of the keys by which Each looks up the labels of an object in a place.
func (r Routes[Owner]) LabelKeys(at Place, limit int) (keys []string) {
	for _, scope := range at.Scopes {
		if r[scope] == nil {
			continue
		}
		for key := range r[scope][objectLabel] {
			if len(keys) == limit {
				return keys
			}
			keys = append(keys, key)
		}
	}
	return keys
}

func (f *traitIndex[Owner]) under(t Trait) []Owner { return f[t.kind][t.key][t.value] }

func (f *traitIndex[Owner]) set(t Trait, owners []Owner) {
	if f[t.kind] == nil {
		f[t.kind] = map[string]map[string][]Owner{}
	}
	if f[t.kind][t.key] == nil {
		f[t.kind][t.key] = map[string][]Owner{}
	}
	values := f[t.kind][t.key]
	values[t.value] = owners
	if len(owners) == 0 {
		delete(values, t.value)
	}
	if len(values) == 0 {
		delete(f[t.kind], t.key)
	}
}

// underLabels visits the owners that are indexed under any of the labels. It loops over the indexed keys or the labels, whichever are fewer.
func (f *traitIndex[Owner]) underLabels(kind traitKind, labels map[string]string, visit func(Owner)) {
	under := func(values map[string][]Owner, value string) {
		visitAll(values[value], visit)
		visitAll(values[""], visit)
	}
	if len(labels) < len(f[kind]) {
		for key, value := range labels {
			under(f[kind][key], value)
		}
		return
	}
	for key, values := range f[kind] {
		if value, found := labels[key]; found {
			under(values, value)
		}
	}
}

func visitAll[Owner any](owners []Owner, visit func(Owner)) {
	for _, owner := range owners {
		visit(owner)
	}
}
