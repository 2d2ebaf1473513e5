package selector

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/selection"

	"copse.dev/copse/internal/core/tree"
)

// Place is where an object is. The name is empty for a cluster-scoped one.
type Place struct {
	Name string
	// Namespace is nil if the forest does not know it.
	Namespace *tree.Namespace
	// Scopes are the namespaces whose selections reach it, and "" for those of the whole cluster.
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

// Trait is one thing that an object may have, such as a label. An empty value stands for any.
type Trait struct {
	kind       traitKind
	key, value string
}

// traits lists the ways to narrow a clause down: an object that it selects has one trait of each list.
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

// traits takes one requirement from each selector, since any of them may match.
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

// Routes finds, for an object of one type, the few owners that could select it.
type Routes[Owner comparable] map[string]*traitIndex[Owner] // by scope

// traitIndex has owners by a trait's kind, key and value.
type traitIndex[Owner comparable] [traitKinds]map[string]map[string][]Owner

// Add files an owner under the traits of a clause that the fewest others share, and returns them.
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

// underLabels goes through the filed keys or through the labels, whichever are fewer.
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
