package membership

import (
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

// world is a small cluster, and one user's rights in it. It implements state.
type world struct {
	// parents has "" for a root, and outside for a namespace that is in no tree.
	parents map[string]string
	// mayMoveIn has the namespaces in which the user holds the move right, and "" if they hold it cluster-wide.
	mayMoveIn sets.Set[string]
	// policies has the deletionPolicy of each namespace that a Subnamespace owns.
	policies map[string]v1alpha1.DeletionPolicy
	// mayDelete says whether the user may delete Namespaces.
	mayDelete bool
	// These name a namespace that a source in the root a singles out, one that a foreign binding names, and one with a volume claim.
	singledOut, granted, withClaim string
	isFull                         bool
	// failingRead is the number of the read that fails, counted from 1.
	reads, failingRead int
}

const outside = "-"

var (
	names = []string{"a", "b", "c", "d", "e", "f"}
	rules = tree.NewRules("copse-system", v1alpha1.HierarchyConfigSpec{InheritLabels: []string{"tier"}})
)

// drawWorld gives each namespace a parent earlier in the alphabet, which may be missing or in no tree.
func drawWorld(t *rapid.T) *world {
	w := &world{parents: map[string]string{"a": ""}, mayMoveIn: sets.New[string](), policies: map[string]v1alpha1.DeletionPolicy{}}
	for i, name := range names[1:] {
		if parent := proptest.OneOf(t, "parent", slices.Concat(names[:i+1], names[:i+1], []string{"", outside, "absent"})...); parent != "absent" {
			w.parents[name] = parent
		}
		w.policies[name] = proptest.OneOf(t, "policy", v1alpha1.DeletionPolicyDelete, v1alpha1.DeletionPolicyDelete, v1alpha1.DeletionPolicyRetain, "")
	}
	w.mayMoveIn.Insert(rapid.SliceOfN(rapid.SampledFrom(slices.Concat(names, names, []string{""})), 0, 5).Draw(t, "rights")...)
	w.mayDelete = rapid.Bool().Draw(t, "may delete")
	return w
}

func (w *world) decider() decider { return decider{state: w, rules: rules, user: "tenant"} }

func (w *world) read() error {
	w.reads++
	if w.reads == w.failingRead {
		return undecided(errors.New("the cluster is down"))
	}
	return nil
}

func (w *world) get(name string) *tree.Namespace {
	parent, exists := w.parents[name]
	if !exists {
		return nil
	}
	namespace := &tree.Namespace{Name: name, UID: types.UID(name), Labels: map[string]string{}, Annotations: map[string]string{}}
	if parent != outside {
		namespace.Labels[v1alpha1.ParentLabel] = parent
	}
	if w.policies[name] != "" {
		namespace.Annotations[v1alpha1.SubnamespaceOfAnnotation] = parent
	}
	return namespace
}

func (w *world) namespace(name string) (*tree.Namespace, error) {
	if err := w.read(); err != nil {
		return nil, err
	}
	return w.get(name), nil
}

func (w *world) subnamespace(parent, name string) (*v1alpha1.Subnamespace, error) {
	if err := w.read(); err != nil || w.policies[name] == "" || w.parents[name] != parent {
		return nil, err
	}
	return &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: parent, Name: name}, Spec: v1alpha1.SubnamespaceSpec{DeletionPolicy: w.policies[name]}}, nil
}

func (w *world) children(parents ...string) (children []*tree.Namespace, err error) {
	if err := w.read(); err != nil {
		return nil, err
	}
	for _, name := range names {
		if slices.Contains(parents, w.parents[name]) {
			children = append(children, w.get(name))
		}
	}
	return children, nil
}

func (*world) mayHaveChildren(string) bool { return true }

func (w *world) depthsBelow(_, to tree.Position) (map[string]int, error) {
	return map[string]int{to.Namespace.Name: 0}, w.read()
}

func (w *world) allows(right access.Right) (bool, error) {
	if err := w.read(); err != nil {
		return false, err
	}
	if right.Resource == namespaces {
		return w.mayDelete, nil
	}
	return right == moveRight(right.Namespace) && w.has(right.Namespace), nil
}

func (w *world) singlesOut(home, name string) (bool, error) {
	return home == "a" && name == w.singledOut, w.read()
}

func (w *world) isGrantedOutside(_, name string) (bool, error) { return name == w.granted, w.read() }

func (w *world) entering(_, _ tree.Position) ([]v1alpha1.QuotaReference, string, error) {
	if w.isFull {
		return nil, "it does not fit", nil
	}
	return nil, "", w.read()
}

func (w *world) volumeClaimIn(namespace string) (string, error) {
	if namespace == w.withClaim {
		return "data", nil
	}
	return "", w.read()
}

// The rest is the model. It follows "Who may do what" in docs/concepts/trees.md, and shares no code with the decisions.

func (w *world) has(namespace string) bool { return w.mayMoveIn.HasAny(namespace, "") }

func (w *world) isInTree(name string) bool {
	parent, exists := w.parents[name]
	return exists && parent != outside
}

// up lists a namespace and those above it, nearest first. isWhole is false if that ends before a root.
func (w *world) up(name string) (path []string, isWhole bool) {
	for ; name != ""; name = w.parents[name] {
		if !w.isInTree(name) {
			return path, false
		}
		path = append(path, name)
	}
	return path, true
}

func (w *world) below(top string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		path, _ := w.up(name)
		return name == top || !slices.Contains(path, top)
	})
}

// mayPlace says whether the user may give a namespace, which need not exist, another parent.
func (w *world) mayPlace(name, parent string) bool {
	_, exists := w.parents[name]
	oldPath, wasWhole := w.up(w.parents[name])
	newPath, isWhole := w.up(parent)
	isAwaited := !w.isInTree(name) && slices.Contains(slices.Collect(maps.Values(w.parents)), name)
	switch {
	case parent == name || slices.ContainsFunc(newPath, func(above string) bool { return w.parents[above] == name }):
		return false // a cycle
	case parent == "" || !isWhole || w.isInTree(name) && !wasWhole || isAwaited:
		return w.has("")
	case !exists:
		return w.has(parent)
	case !w.isInTree(name):
		return w.has(parent) && w.has(name)
	}
	for _, ancestor := range newPath {
		if slices.Contains(oldPath, ancestor) {
			return w.has(ancestor)
		}
	}
	oldRoot := name
	if len(oldPath) > 0 {
		oldRoot = oldPath[len(oldPath)-1]
	}
	return w.has(oldRoot) && w.has(parent)
}

// mayCreate says whether a Subnamespace is accepted. moveFrom is nil without the annotation copse.dev/move-from.
func (w *world) mayCreate(name, parent string, moveFrom *string) bool {
	held, exists := w.parents[name]
	_, isWhole := w.up(parent)
	switch {
	case !w.isInTree(parent):
		return false
	case !exists:
		// The right to create the Subnamespace is kube-apiserver's to check, and stands in for the move right.
		isAwaited := slices.Contains(slices.Collect(maps.Values(w.parents)), name)
		path, _ := w.up(parent)
		isCycle := w.parents[path[len(path)-1]] == name
		return !isCycle && (isWhole && !isAwaited || w.has(""))
	case (w.policies[name] == "" || held == outside) && !w.mayDelete:
		return false
	case held == parent:
		return true
	}
	return w.mayPlace(name, parent) && (held == outside || moveFrom != nil && *moveFrom == held)
}

// mayDeleteNamespace says whether a Namespace may be deleted.
func (w *world) mayDeleteNamespace(name string, cascades bool) bool {
	for _, member := range w.below(name) {
		if !cascades || w.policies[member] == "" || w.policies[member] == v1alpha1.DeletionPolicyRetain && !w.has("") {
			return false
		}
	}
	return true
}
