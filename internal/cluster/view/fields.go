package view

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
)

// fieldList implements fields.Fields, sorted by name. Each version of a view keeps one, and a map would take several times the memory.
type fieldList []field

type field struct{ name, value string }

func listFields(set fields.Set) fieldList {
	list := make(fieldList, 0, len(set))
	for name, value := range set {
		list = append(list, field{name, value})
	}
	slices.SortFunc(list, func(a, b field) int { return strings.Compare(a.name, b.name) })
	return list
}

// Has implements fields.Fields.
func (l fieldList) Has(name string) bool {
	return slices.ContainsFunc(l, func(f field) bool { return f.name == name })
}

// Get implements fields.Fields.
func (l fieldList) Get(name string) string {
	for _, f := range l {
		if f.name == name {
			return f.value
		}
	}
	return ""
}
