package membership

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

// agree checks a decision against the model, and that it is left open whichever one of its reads fails.
func agree(t *rapid.T, w *world, isAllowed bool, decide func(decider) (decision, error)) decision {
	result, err := decide(w.decider())
	if (err == nil) != isAllowed || apierrors.IsTooManyRequests(err) {
		t.Fatalf("in %+v: got %v, and the model says allowed: %t", w, err, isAllowed)
	}
	for failing := range w.reads {
		broken := *w
		broken.reads, broken.failingRead = 0, failing+1
		_, err := decide(broken.decider())
		if _, isStatus := err.(apierrors.APIStatus); !isStatus || !apierrors.IsTooManyRequests(err) { // the API server library does not unwrap
			t.Fatalf("in %+v: with read %d failing, got %v, want 429", w, failing+1, err)
		}
	}
	return result
}

// check runs a property several times over: most drawn writes are refused for a dull reason.
func check(t *testing.T, property func(*rapid.T, *world)) {
	proptest.Check(t, func(t *rapid.T) {
		for range 10 {
			property(t, drawWorld(t))
		}
	})
}

func TestLabellingANamespaceTakesTheRightsInTheTable(t *testing.T) {
	check(t, func(t *rapid.T, w *world) {
		name, parent := proptest.OneOf(t, "name", names...), proptest.OneOf(t, "parent", append([]string{"", outside}, names...)...)
		old := w.get(name)
		next := withParent(cmp.Or(old, &tree.Namespace{Name: name}), parent)
		if parent == outside {
			delete(next.Labels, v1alpha1.ParentLabel)
		}
		held, exists := w.parents[name]
		isUnchanged := exists && held == parent || !exists && parent == outside
		result := agree(t, w, isUnchanged || w.mayPlace(name, parent), func(d decider) (decision, error) { return d.decideWrite(old, next) })
		if isAllowedChange := !isUnchanged && w.mayPlace(name, parent); result.reshapes != isAllowedChange || result.isMove() != (isAllowedChange && exists) {
			t.Fatalf("in %+v, putting %s under %q gave %+v", w, name, parent, result)
		}
	})
}

func TestANamespaceMoveTakesTheSameRights(t *testing.T) {
	check(t, func(t *rapid.T, w *world) {
		name, parent := proptest.OneOf(t, "name", names...), proptest.OneOf(t, "parent", append([]string{""}, names...)...)
		held, exists := w.parents[name]
		agree(t, w, exists && (held == parent || w.mayPlace(name, parent)), func(d decider) (decision, error) { return d.decideMove(name, parent) })
	})
}

func TestASubnamespaceClaimsOnlyWhatItsAuthorCouldMoveAndDelete(t *testing.T) {
	check(t, func(t *rapid.T, w *world) {
		sub := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Name: proptest.OneOf(t, "name", names...), Namespace: proptest.OneOf(t, "parent", names...)}}
		moveFrom := proptest.OneOf(t, "move-from", nil, new(w.parents[sub.Name]), new("a"))
		if moveFrom != nil {
			sub.Annotations = map[string]string{v1alpha1.MoveFromAnnotation: *moveFrom}
		}
		agree(t, w, w.mayCreate(sub.Name, sub.Namespace, moveFrom), func(d decider) (decision, error) { return d.decideCreate(sub) })
	})
}

func TestADeleteTakesOrCutsOffOnlyWhatItsSenderMay(t *testing.T) {
	check(t, func(t *rapid.T, w *world) {
		name, cascades := proptest.OneOf(t, "name", slices.Sorted(maps.Keys(w.parents))...), rapid.Bool().Draw(t, "cascades")
		result := agree(t, w, w.mayDeleteNamespace(name, cascades), func(d decider) (decision, error) {
			return d.decideDelete(w.get(name), cascades, errSetCascading)
		})
		if !result.reshapes {
			return
		}
		for _, member := range w.below(name) {
			path, _ := w.up(member)
			survives := slices.ContainsFunc(path[:slices.Index(path, name)], func(above string) bool { return w.policies[above] == v1alpha1.DeletionPolicyRetain })
			if slices.Contains(result.survivors, member) != survives || slices.Contains(result.deleted, member) == survives {
				t.Fatalf("in %+v, deleting %s gave %+v", w, name, result)
			}
		}
	})
}

// line has the root a, its child b and its grandchild c.
func line(rights ...string) *world {
	policy := v1alpha1.DeletionPolicyDelete
	return &world{parents: map[string]string{"a": "", "b": "a", "c": "b"}, mayMoveIn: sets.New(rights...), policies: map[string]v1alpha1.DeletionPolicy{"b": policy, "c": policy}}
}

// withTier is a world whose root has the inherited label tier.
type withTier struct{ *world }

func (w withTier) namespace(name string) (*tree.Namespace, error) {
	namespace, err := w.world.namespace(name)
	if name == "a" {
		namespace.Labels["tier"] = "gold"
	}
	return namespace, err
}

func TestChangingAKeyTakesTheRightInTheTable(t *testing.T) {
	const anyone, clusterWide = "nowhere", ""
	for name, c := range map[string]struct {
		namespace  string
		part       tree.Part
		key, value string
		keeps      bool
		needs      string
	}{
		"a key of its own":            {"c", tree.Labels, "app", "shop", false, anyone},
		"a copse.dev key":             {"c", tree.Annotations, v1alpha1.NamePrefixAnnotation, "c-", false, "b"},
		"a copse.dev key on a root":   {"a", tree.Annotations, v1alpha1.NamePrefixAnnotation, "a-", false, clusterWide},
		"a depth label":               {"c", tree.Labels, "x" + v1alpha1.DepthLabelSuffix, "1", false, clusterWide},
		"an inherited key":            {"c", tree.Labels, "tier", "tin", false, clusterWide},
		"an exemption":                {"c", tree.Annotations, v1alpha1.KeepOwnKeysAnnotation, "tier", false, clusterWide},
		"a key that an exemption has": {"c", tree.Labels, "tier", "tin", true, clusterWide},
	} {
		for _, held := range []string{anyone, "a", "b", "c", clusterWide} {
			w := line(held)
			old := w.get(c.namespace)
			if c.keeps {
				old.Annotations[v1alpha1.KeepOwnKeysAnnotation] = "tier"
			}
			next := old.DeepCopy()
			c.part.Of(next)[c.key] = c.value
			_, err := decider{state: withTier{w}, rules: rules}.decideWrite(old, next)
			if isAllowed := c.needs == anyone || w.has(c.needs); (err == nil) != isAllowed {
				t.Errorf("%s, with the move right in %q: got %v", name, held, err)
			}
		}
	}
}

func TestRefusalsThatDoNotComeFromTheTable(t *testing.T) {
	create := func(d decider) (decision, error) {
		return d.decideCreate(&v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: "b", Name: "d"}})
	}
	release := func(d decider) (decision, error) {
		sub, _ := d.subnamespace("b", "c")
		return d.decideRelease(sub)
	}
	move := func(d decider) (decision, error) { return d.decideMove("c", "a") }
	for name, c := range map[string]struct {
		change  func(*world)
		decide  func(decider) (decision, error)
		refusal string
		// exempt is the namespace whose admins may do it all the same, or "" for cluster admins.
		exempt *string
	}{
		"a name that a source singles out":    {func(w *world) { w.singledOut = "d" }, create, "has an exception for a namespace named d", new("a")},
		"a name that a foreign binding names": {func(w *world) { w.granted = "d" }, create, "grants rights to ServiceAccounts", new("")},
		"a namespace with a volume claim":     {func(w *world) { w.withClaim = "c" }, release, "holds the PersistentVolumeClaim data", nil},
		"a move into a full quota":            {func(w *world) { w.isFull, w.mayMoveIn = true, sets.New("") }, move, "it does not fit", nil},
	} {
		w := line("b")
		c.change(w)
		if _, err := c.decide(w.decider()); err == nil || !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
		w.mayMoveIn = sets.New(ptr.Deref(c.exempt, ""))
		if _, err := c.decide(w.decider()); (err == nil) != (c.exempt != nil) {
			t.Errorf("%s, with the move right in %v: got %v", name, sets.List(w.mayMoveIn), err)
		}
	}
}
