package forest

import (
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Change names the namespaces that one event affects.
type Change struct {
	// Below are the namespace itself and, if it moved or its labels or annotations changed, all its descendants.
	Below []string
	// Above are the namespaces whose subtree gained, lost or relabelled a member, that member included.
	Above []string
	// Moved is set if some namespace's position changed.
	Moved bool
	// Parents are the namespaces that may have gained or lost a child. They are left out if Below has every namespace.
	Parents []string
}

// Hold blocks changes until release is called, so the forest stays as its listener last heard of it. The listener must not call Hold.
func (f *Forest) Hold() (release func()) {
	f.announcing.RLock()
	return f.announcing.RUnlock
}

// Follow feeds the forest from the cluster until stop is called.
func (f *Forest) Follow(manager *watches.Manager) (stop func()) {
	target := watches.Target{GroupResource: schema.GroupResource{Resource: "namespaces"}, DetectsSilence: true}
	return watches.Subscribe(manager, target, watches.FromMetadata(project), f)
}

func project(object metav1.Object) *tree.Namespace {
	namespace := tree.NamespaceOf(object)
	namespace.Labels = tree.WithSharedKeys(namespace.Labels)
	return namespace
}

// Configure puts a HierarchyConfig in force.
func (f *Forest) Configure(spec v1alpha1.HierarchyConfigSpec) {
	f.announcing.Lock()
	defer f.announcing.Unlock()
	f.mu.Lock()
	rules := f.rules.With(spec)
	if rules == f.rules {
		f.mu.Unlock()
		return
	}
	f.rules = rules
	change := f.rebuild(slices.Collect(maps.Values(f.namespaces)))
	f.mu.Unlock()
	f.notify(change)
}

// Listed reports whether the namespaces have been read in full.
func (f *Forest) Listed() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.listed
}

// Problem returns why the watch of namespaces is down, or nil if it is up. While it is down, any namespace may have moved unseen.
func (f *Forest) Problem() *objects.WatchProblem {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.problem
}

// Await returns once the forest is listed and has seen every change up to revision.
func (f *Forest) Await(ctx context.Context, revision uint64) error {
	return f.changed.Until(ctx, func() bool {
		f.mu.RLock()
		defer f.mu.RUnlock()
		return f.listed && f.revision >= revision
	})
}

// AwaitCensus returns once the forest has caught up with a census, which sums up a consistent list of all namespaces.
func (f *Forest) AwaitCensus(ctx context.Context, census watches.Census) error {
	return f.changed.Until(ctx, func() bool {
		f.mu.RLock()
		defer f.mu.RUnlock()
		return f.revision >= census.Revision || f.revision >= census.Newest && len(f.namespaces) == census.Count
	})
}

// AwaitChange returns once the forest has seen a namespace change from the given revision. Revision zero means that it did not exist.
func (f *Forest) AwaitChange(ctx context.Context, name string, revision uint64) error {
	return f.changed.Until(ctx, func() bool {
		f.mu.RLock()
		defer f.mu.RUnlock()
		return f.revision >= revision && tree.RevisionOf(f.namespaces[name]) != revision
	})
}

// Replace implements watches.Sink.
func (f *Forest) Replace(list watches.List[*tree.Namespace]) {
	f.announcing.Lock()
	defer f.announcing.Unlock()
	f.mu.Lock()
	change := f.rebuild(slices.Collect(maps.Values(list.Items)))
	f.listed, f.revision, f.problem = true, list.Revision, nil
	f.mu.Unlock()
	f.notify(change)
}

func (f *Forest) rebuild(namespaces []*tree.Namespace) Change {
	names := sets.KeySet(f.namespaces)
	clear(f.namespaces)
	clear(f.children)
	clear(f.subtrees)
	// In this order, each child goes at the end of its parent's list.
	slices.SortFunc(namespaces, func(a, b *tree.Namespace) int { return strings.Compare(a.Name, b.Name) })
	for _, namespace := range namespaces {
		f.put(namespace.Name, namespace)
		names.Insert(namespace.Name)
	}
	return Change{Below: names.UnsortedList(), Above: names.UnsortedList(), Moved: true}
}

// Set implements watches.Sink.
func (f *Forest) Set(key objects.Key, namespace *tree.Namespace, revision uint64) {
	f.announcing.Lock()
	defer f.announcing.Unlock()
	f.mu.Lock()
	before := f.position(key.Name)
	f.put(key.Name, namespace)
	after := f.position(key.Name)
	f.revision = revision

	change := Change{Below: []string{key.Name}}
	change.Moved = before.Namespace == nil || namespace == nil ||
		before.InTree != after.InTree || before.Parent != after.Parent ||
		!before.Namespace.DeletionTimestamp.Equal(namespace.DeletionTimestamp)
	if change.Moved || !maps.Equal(before.Namespace.Labels, namespace.Labels) {
		change.Above = slices.Concat(before.Ancestors, after.Ancestors, change.Below)
	}
	if change.Above != nil || !maps.Equal(before.Namespace.Annotations, namespace.Annotations) {
		change.Below = f.below(key.Name).UnsortedList()
	}
	if change.Moved {
		change.Parents = slices.DeleteFunc([]string{before.Parent, after.Parent}, func(parent string) bool { return parent == "" })
		f.noteMove(key.Name, change)
	}
	f.mu.Unlock()
	f.notify(change)
}

// Delete implements watches.Sink.
func (f *Forest) Delete(key objects.Key, _ *tree.Namespace, revision uint64) {
	f.Set(key, nil, revision)
}

// Advance implements watches.Sink.
func (f *Forest) Advance(revision uint64) {
	f.mu.Lock()
	f.revision = revision
	f.mu.Unlock()
	f.changed.Fire()
}

// Fail implements watches.Sink. The forest stays as it was last seen, and the listener gets a change that names no namespace.
func (f *Forest) Fail(problem objects.WatchProblem) {
	f.announcing.Lock()
	defer f.announcing.Unlock()
	f.mu.Lock()
	f.problem = &problem
	f.mu.Unlock()
	f.notify(Change{})
}

func (f *Forest) put(name string, namespace *tree.Namespace) {
	former, wasInTree := f.rules.ParentOf(f.namespaces[name])
	parent, inTree := f.rules.ParentOf(namespace)
	f.namespaces[name] = namespace
	if namespace == nil {
		delete(f.namespaces, name)
	}
	if wasInTree == inTree && former == parent {
		return
	}
	if wasInTree {
		at, _ := slices.BinarySearch(f.children[former], name)
		f.children[former] = slices.Delete(f.children[former], at, at+1)
		if len(f.children[former]) == 0 {
			delete(f.children, former)
		}
	}
	if inTree {
		at, _ := slices.BinarySearch(f.children[parent], name)
		f.children[parent] = slices.Insert(f.children[parent], at, name)
	}
}

func (f *Forest) notify(change Change) {
	f.changed.Fire()
	f.listener(change)
}
