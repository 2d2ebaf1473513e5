// Package forest keeps the current place of every namespace, from a watch.
package forest

import (
	"maps"
	"slices"
	"sync"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Forest is the current state of all namespaces. It is safe for concurrent use.
type Forest struct {
	listener func(Change)
	changed  work.Signal
	// announcing is held from a change until the listener has heard of it.
	announcing sync.RWMutex

	mu         sync.RWMutex // guards the rest
	rules      *tree.Rules
	listed     bool
	problem    *objects.WatchProblem
	revision   uint64
	namespaces map[string]*tree.Namespace
	children   map[string][]string       // sorted, by the parent's name, which need not exist; roots are under ""
	subtrees   map[string]*cachedSubtree // those that were asked for, by their top
}

// New returns an empty forest, under the rules of an empty config. It calls listener, which must not block, after each change.
func New(ownNamespace string, listener func(Change)) *Forest {
	return &Forest{
		listener:   listener,
		rules:      tree.NewRules(ownNamespace, v1alpha1.HierarchyConfigSpec{}),
		namespaces: map[string]*tree.Namespace{},
		children:   map[string][]string{},
		subtrees:   map[string]*cachedSubtree{},
	}
}

// Rules returns the rules in force.
func (f *Forest) Rules() *tree.Rules {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.rules
}

// Namespace returns one namespace, or nil.
func (f *Forest) Namespace(name string) *tree.Namespace {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.namespaces[name]
}

// Names lists every namespace, in a tree or not.
func (f *Forest) Names() []string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.Collect(maps.Keys(f.namespaces))
}

// TreeNames lists the namespaces that are in a tree.
func (f *Forest) TreeNames() []string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var names []string
	for _, children := range f.children {
		names = append(names, children...)
	}
	return names
}

// Roots lists the roots, sorted.
func (f *Forest) Roots() []string { return f.Children("") }

// Children lists the namespaces that name this one as their parent, sorted.
func (f *Forest) Children(name string) []string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return append([]string{}, f.children[name]...)
}

// Position returns a namespace's place.
func (f *Forest) Position(name string) tree.Position {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.position(name)
}

// Path returns the names of a namespace's ancestors, root first, and then its own. It is nil if the namespace does not exist.
func (f *Forest) Path(name string) []string { return f.Position(name).Path() }

// PathOf returns the path of an object's namespace. Work queues take turns by it.
func (f *Forest) PathOf(key objects.Key) []string { return f.Path(key.Namespace) }

func (f *Forest) position(name string) tree.Position {
	return f.rules.Locate(name, func(name string) *tree.Namespace { return f.namespaces[name] })
}
