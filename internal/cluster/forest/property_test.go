package forest

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

const ownNamespace = "copse-system"

var names = []string{"a", "b", "c", "d", "e", "kube-public", ownNamespace} // drawn most often first

// model works every answer out from the namespaces alone.
type model map[string]*tree.Namespace

func (m model) inTree(name string) bool {
	if m[name] == nil || name == ownNamespace || strings.HasPrefix(name, "kube-") {
		return false
	}
	_, labelled := m[name].Labels[v1alpha1.ParentLabel]
	return labelled
}

type place struct {
	Exists, InTree bool
	Parent, Fault  string
	Ancestors      []string
}

func (m model) place(name string) place {
	result := place{Exists: m[name] != nil, InTree: m.inTree(name), Ancestors: []string{}}
	if !result.InTree {
		return result
	}
	result.Parent = m[name].Labels[v1alpha1.ParentLabel]
	above := result.Parent
	for m.inTree(above) && above != name && !slices.Contains(result.Ancestors, above) {
		result.Ancestors = slices.Insert(result.Ancestors, 0, above)
		above = m[above].Labels[v1alpha1.ParentLabel]
	}
	switch {
	case slices.ContainsFunc(result.Ancestors, func(a string) bool { return m[a].DeletionTimestamp != nil }):
		result.Fault = "AncestorTerminating"
	case m.inTree(above):
		result.Fault = "InCycle"
	case above != "":
		result.Fault = "ParentMissing"
	}
	return result
}

func (m model) subtree(top string) []string {
	members := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return name != top && !slices.Contains(m.place(name).Ancestors, top)
	})
	slices.Sort(members)
	return members
}

func (m model) children(parent string) []string {
	children := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return m.place(name).Parent != parent })
	slices.Sort(children)
	return children
}

func (m model) labelsIn(top string) (labels []map[string]string) {
	for _, member := range m.subtree(top) {
		if m[member] != nil {
			labels = append(labels, m[member].Labels)
		}
	}
	return labels
}

func drawNamespace(t *rapid.T, name string) *tree.Namespace {
	namespace := &tree.Namespace{Name: name, Labels: map[string]string{"team": proptest.OneOf(t, "team", "red", "blue")}}
	if parent := proptest.OneOf(t, "parent", slices.Concat([]string{""}, names, []string{"no label"})...); parent != "no label" {
		namespace.Labels[v1alpha1.ParentLabel] = parent
	}
	if rapid.IntRange(0, 9).Draw(t, "terminating") == 5 {
		namespace.DeletionTimestamp = new(metav1.Unix(1, 0))
	}
	return namespace
}

func TestForestAgreesWithItsModel(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var change Change
		forest, now, before := New(ownNamespace, func(c Change) { change = c }), model{}, model{}
		var revision uint64
		digests := map[string]string{}
		set := func(t *rapid.T) {
			name := proptest.OneOf(t, "name", names...)
			now[name] = drawNamespace(t, name)
			forest.Set(objects.Key{Name: name}, now[name], revision)
		}
		t.Repeat(map[string]func(*rapid.T){
			"set":       set,
			"set again": set,
			"delete": func(t *rapid.T) {
				name := proptest.OneOf(t, "name", names...)
				forest.Delete(objects.Key{Name: name}, now[name], revision)
				delete(now, name)
			},
			"list after a gap": func(t *rapid.T) {
				added := proptest.OneOf(t, "added", names...)
				now[added] = drawNamespace(t, added)
				delete(now, proptest.OneOf(t, "deleted", names...))
				items := map[objects.Key]*tree.Namespace{}
				for name, namespace := range now {
					items[objects.Key{Name: name}] = namespace
				}
				forest.Replace(watches.List[*tree.Namespace]{Items: items, Revision: revision})
			},
			"": func(t *rapid.T) {
				for _, name := range names {
					checkPosition(t, forest, now, name)
					// A subtree that is not asked for gathers several changes.
					if rapid.Bool().Draw(t, "asks") {
						checkSubtree(t, forest, now, name, revision, digests)
					}
					checkChange(t, change, before, now, name)
				}
				before, change = maps.Clone(now), Change{}
				revision++
			},
		})
	})
}

func checkPosition(t *rapid.T, forest *Forest, m model, name string) {
	position := forest.Position(name)
	got := place{Exists: position.Namespace != nil, InTree: position.InTree, Parent: position.Parent, Ancestors: position.Ancestors}
	if position.Fault != nil {
		got.Fault = position.Fault.Reason
	}
	if want := m.place(name); !reflect.DeepEqual(got, want) {
		t.Fatalf("position of %s: got %+v, want %+v", name, got, want)
	}
	if children, want := forest.Children(name), m.children(name); !slices.Equal(children, want) {
		t.Fatalf("children of %s: got %v, want %v", name, children, want)
	}
	if listed := slices.Contains(forest.TreeNames(), name); listed != got.InTree {
		t.Fatalf("%s is among the tree names: %t", name, listed)
	}
}

func checkSubtree(t *rapid.T, forest *Forest, m model, name string, revision uint64, digests map[string]string) {
	subtree, at := forest.Subtree(name)
	if want := m.subtree(name); !slices.Equal(subtree.Members, want) || at != revision {
		t.Fatalf("subtree of %s: got %v at %d, want %v at %d", name, subtree.Members, at, want, revision)
	}
	wantCounts := map[string]int{}
	for _, child := range names {
		if parent := m.place(child).Parent; m.inTree(name) && subtree.Has(parent) {
			wantCounts[parent]++
		}
	}
	if counts := forest.ChildCounts(name); !maps.Equal(counts, wantCounts) {
		t.Fatalf("children in the subtree of %s: got %v, want %v", name, counts, wantCounts)
	}
	members := strings.Join(subtree.Members, ",")
	for key, value := range map[string]string{members: subtree.Digest(), subtree.Digest(): members} {
		if known, found := digests[key]; found && known != value {
			t.Fatalf("%s goes with both %s and %s", key, known, value)
		}
		digests[key] = value
	}
}

func checkChange(t *rapid.T, change Change, before, now model, name string) {
	if !reflect.DeepEqual(before.place(name), now.place(name)) && (!change.Moved || !slices.Contains(change.Below, name)) {
		t.Fatalf("the position of %s changed, and %+v does not say so", name, change)
	}
	isNamed := slices.Contains(change.Parents, name) || slices.Contains(change.Below, name)
	if now.inTree(name) && !slices.Equal(before.children(name), now.children(name)) && !isNamed {
		t.Fatalf("the children of %s changed, and %+v does not say so", name, change)
	}
	same := slices.Equal(before.subtree(name), now.subtree(name)) && reflect.DeepEqual(before.labelsIn(name), now.labelsIn(name))
	if !same && !slices.Contains(change.Above, name) {
		t.Fatalf("the subtree of %s changed, and %+v does not say so", name, change)
	}
}
