package allow

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Narrows reports whether a list refuses something that the others together allow.
func Narrows(list v1alpha1.AllowList, others []v1alpha1.AllowList) bool {
	var namesakes [][]string
	for _, other := range others {
		if other.Name == list.Name {
			namesakes = append(namesakes, other.Entries)
		}
	}
	name, entries := Name(list.Name), sets.New(list.Entries...)
	isRefused := func(entry string) bool { return !entries.HasAny(name.covering(entry)...) }
	return len(namesakes) == 0 || slices.ContainsFunc(name.intersect(namesakes), isRefused)
}

// intersect returns the entries of one list that allows exactly what each of the given lists allows, sorted.
// Two entries are either apart, or one lies within the other. So these are the entries that every list covers.
func (n Name) intersect(lists [][]string) []string {
	var each []sets.Set[string]
	all := sets.New[string]()
	for _, entries := range lists {
		each = append(each, sets.New(entries...))
		all.Insert(entries...)
	}
	return slices.DeleteFunc(sets.List(all), func(entry string) bool {
		covering := n.covering(entry)
		return slices.ContainsFunc(each, func(list sets.Set[string]) bool { return !list.HasAny(covering...) })
	})
}

// covering returns the entries that allow all that an entry does: itself, and the paths or wildcards above it.
func (n Name) covering(entry string) []string {
	found := []string{entry}
	for at := range len(entry) {
		switch {
		case n == Registries && entry[at] == '/':
			found = append(found, entry[:at])
		case n == Hostnames && entry[at] == '.' && !strings.HasSuffix(entry[:at], "*"):
			found = append(found, "*"+entry[at:])
		}
	}
	return found
}
