package teardown

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Leaves returns, sorted, the namespaces that may be cleared and deleted now, side by side. parents maps each namespace
// of the subtree that is still there, terminating or not, to its parent.
//
// A parent waits until its children are gone, because its controllers, Secrets and bindings may serve them to the last.
func Leaves(parents map[string]string) []string {
	withChildren := sets.New[string]()
	for _, parent := range parents {
		withChildren.Insert(parent)
	}
	var leaves []string
	for name := range parents {
		if !withChildren.Has(name) {
			leaves = append(leaves, name)
		}
	}
	slices.Sort(leaves)
	return leaves
}
