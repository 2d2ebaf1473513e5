package forest

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/tree"
)

// cachedSubtree is a subtree as it was when it was last asked for. The next version is made from it, so a new namespace costs no walk of its tree.
type cachedSubtree struct {
	last *tree.Subtree
	// moved are the namespaces that may have come or gone since then. A name may be listed more than once.
	moved []string
}

// Subtree returns a namespace with all its descendants, and the revision at which that holds.
// For a namespace in no tree, the subtree is the namespace alone.
func (f *Forest) Subtree(top string) (*tree.Subtree, uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, inTree := f.rules.ParentOf(f.namespaces[top]); !inTree {
		return &tree.Subtree{Members: []string{top}}, f.revision
	}
	cached := f.subtrees[top]
	if cached == nil {
		cached = &cachedSubtree{last: &tree.Subtree{Members: sets.List(f.below(top))}}
		f.subtrees[top] = cached
	}
	if len(cached.moved) > 0 {
		isMember := func(name string) bool { return name == top || slices.Contains(f.position(name).Ancestors, top) }
		*cached = cachedSubtree{last: cached.last.Updated(cached.moved, isMember)}
	}
	return cached.last, f.revision
}

// noteMove tells the cached subtrees above a namespace that it has come, gone or moved, with all that lies below it.
func (f *Forest) noteMove(name string, change Change) {
	delete(f.subtrees, name)
	for _, top := range change.Above {
		cached := f.subtrees[top]
		if cached == nil {
			continue
		}
		// Beyond this a walk is quicker. It also bounds what is kept for a subtree that nobody asks for again.
		if len(cached.moved)+len(change.Below) > len(cached.last.Members) {
			delete(f.subtrees, top)
			continue
		}
		cached.moved = append(cached.moved, change.Below...)
	}
}

// ChildCounts returns the number of children of each namespace in a subtree that has any.
func (f *Forest) ChildCounts(top string) map[string]int {
	subtree, _ := f.Subtree(top)
	f.mu.RLock()
	defer f.mu.RUnlock()
	counts := map[string]int{}
	if _, inTree := f.rules.ParentOf(f.namespaces[top]); !inTree {
		return counts
	}
	// Most namespaces are leaves, so a large subtree has more members than the whole forest has parents.
	if len(f.children) < len(subtree.Members) {
		for parent, children := range f.children {
			if subtree.Has(parent) {
				counts[parent] = len(children)
			}
		}
		return counts
	}
	for _, member := range subtree.Members {
		if children := f.children[member]; len(children) > 0 {
			counts[member] = len(children)
		}
	}
	return counts
}

// Orphans returns the namespaces whose parent is missing or in no tree, and all below them.
func (f *Forest) Orphans() sets.Set[string] {
	f.mu.RLock()
	defer f.mu.RUnlock()
	found := sets.New[string]()
	for parent := range f.children {
		if _, inTree := f.rules.ParentOf(f.namespaces[parent]); parent != "" && !inTree {
			maps.Copy(found, f.below(parent).Delete(parent))
		}
	}
	return found
}

// below returns name and the names of all its descendants.
func (f *Forest) below(name string) sets.Set[string] {
	found := sets.New(name)
	for queue := []string{name}; len(queue) > 0; queue = queue[1:] {
		for _, child := range f.children[queue[0]] {
			if !found.Has(child) {
				found.Insert(child)
				queue = append(queue, child)
			}
		}
	}
	return found
}
