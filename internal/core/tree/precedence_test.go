package tree

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

const (
	enforce        = "pod-security.kubernetes.io/enforce"
	enforceVersion = enforce + "-version"
)

var inheriting = v1alpha1.HierarchyConfigSpec{InheritLabels: []string{enforce, "tier"}}

// ownKeys is what people have set on one namespace. An empty value is an absent key.
type ownKeys struct{ level, version, tier, kept string }

// inForce is the model: it looks at the whole path at once, and knows nothing of layers.
func inForce(path []ownKeys) ownKeys {
	since := func(key string) []ownKeys {
		for i, own := range slices.Backward(path) {
			if own.kept == key {
				return path[i:]
			}
		}
		return path
	}
	strictness := func(own ownKeys) int {
		return 10*slices.Index([]string{"", "privileged", "baseline", "restricted"}, own.level) + slices.Index([]string{"v1.9", "v1.30", ""}, own.version)
	}
	var result ownKeys
	for _, own := range since(enforce) {
		if own.level != "" && strictness(own) > strictness(result) {
			result = own
		}
	}
	result.tier, result.kept = "", ""
	for _, own := range slices.Backward(since("tier")) {
		if own.tier != "" {
			result.tier = own.tier
		}
	}
	return result
}

func TestKeysAgreeWithAModelOfTheWholePath(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		owns, namespaces := make([]ownKeys, 4), make([]*Namespace, 4)
		for i := range namespaces {
			namespaces[i] = &Namespace{Name: strconv.Itoa(i), Labels: keys{v1alpha1.ParentLabel: ""}, Annotations: keys{}}
			if i > 0 {
				namespaces[i].Labels[v1alpha1.ParentLabel] = strconv.Itoa(i - 1)
			}
		}
		rules := NewRules("copse-system", inheriting)
		locate := func(i int) Position {
			return rules.Locate(strconv.Itoa(i), func(name string) *Namespace { return namespaces[name[0]-'0'] })
		}
		for range 8 {
			i := rapid.IntRange(0, 3).Draw(t, "namespace")
			own := ownKeys{
				level: proptest.OneOf(t, "level", "", "privileged", "baseline", "restricted"),
				tier:  proptest.OneOf(t, "tier", "", "gold", "free"), kept: proptest.OneOf(t, "kept", "", "", "", enforce, "tier"),
			}
			if own.level != "" {
				own.version = proptest.OneOf(t, "version", "", "v1.9", "v1.30")
			}
			owns[i], namespaces[i] = own, withoutLayer(namespaces[i], inheritedKeysAnnotation)
			namespaces[i].Annotations[v1alpha1.KeepOwnKeysAnnotation] = own.kept
			for key, value := range (keys{enforce: own.level, enforceVersion: own.version, "tier": own.tier}) {
				delete(namespaces[i].Labels, key)
				if value != "" {
					namespaces[i].Labels[key] = value
				}
			}
			// The leader writes the namespaces in any order.
			for _, j := range rapid.Permutation([]int{0, 1, 2, 3}).Draw(t, "order") {
				namespaces[j] = locate(j).Desired()
				labels := namespaces[j].Labels
				if got, want := (ownKeys{level: labels[enforce], version: labels[enforceVersion], tier: labels["tier"]}), inForce(owns[:j+1]); got != want {
					t.Fatalf("namespace %d of %+v has %+v, want %+v", j, owns, got, want)
				}
				if !SameKeys(locate(j).Desired(), namespaces[j]) {
					t.Fatalf("a second write would change %+v", namespaces[j])
				}
			}
		}
	})
}

func TestALevelThatVersion1HidComesBackAndIsRecordedInVersion2(t *testing.T) {
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: "", enforce: "baseline"}}
	for hidden, want := range map[string][2]string{
		"restricted": {"restricted", ""},
		"privileged": {"baseline", `{"version":2,"hides":{"labels":{"` + enforce + `":"privileged"}},"wrote":{"` + enforce + `":"baseline"}}`},
	} {
		child := &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme", enforce: "baseline"},
			Annotations: keys{inheritedKeysAnnotation: fmt.Sprintf(`{"version":1,"hides":{"labels":{%q:%q}}}`, enforce, hidden)}}
		got := positionUnder(inheriting, root, child).Desired()
		if diff := cmp.Diff(want, [2]string{got.Labels[enforce], got.Annotations[inheritedKeysAnnotation]}); diff != "" {
			t.Errorf("%s (-want +got):\n%s", hidden, diff)
		}
	}
}

func TestARaisedLevelIsKeptAndALoweredAncestorIsFollowed(t *testing.T) {
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: "", enforce: "baseline"}}
	inherited := positionUnder(inheriting, root, &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme"}}).Desired()
	raised := withOwnMaps(inherited)
	raised.Labels[enforce], root.Labels[enforce] = "restricted", "privileged"
	for want, child := range map[string]*Namespace{"restricted": raised, "privileged": inherited} {
		if got := positionUnder(inheriting, root, child).Desired().Labels[enforce]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestUnderAFaultKeysAreOnlyAdded(t *testing.T) {
	spec := v1alpha1.HierarchyConfigSpec{InheritLabels: []string{enforce}, TenantLabels: []string{"env"}, HNCLabels: true}
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: "", enforce: "restricted"}}
	bare := &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme"}}
	sub := &v1alpha1.Subnamespace{ObjectMeta: Namespace{Namespace: "acme"}, Spec: v1alpha1.SubnamespaceSpec{Labels: keys{"env": "prod"}}}
	whole := positionUnder(spec, root, bare).DesiredAs(sub)

	missing := &Namespace{Name: "other"}
	broken := positionUnder(spec, missing, whole)
	for _, got := range []*Namespace{broken.Desired(), broken.DesiredAs(&v1alpha1.Subnamespace{ObjectMeta: sub.ObjectMeta})} {
		if diff := cmp.Diff(whole, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	if diff := cmp.Diff(keys{v1alpha1.ParentLabel: "acme", "env": "prod"}, positionUnder(spec, missing, bare).DesiredAs(sub).Labels); diff != "" {
		t.Errorf("a new namespace (-want +got):\n%s", diff)
	}
}

func TestOneWriteCanExemptAKeyAndSetIt(t *testing.T) {
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: "", "tier": "gold", enforce: "restricted"}}
	inherited := positionUnder(inheriting, root, &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme", "tier": "hidden"}}).Desired()
	inherited.Annotations[v1alpha1.KeepOwnKeysAnnotation] = "tier," + enforce
	edited := withOwnMaps(inherited)
	edited.Labels["tier"], edited.Labels[enforce] = "tin", "baseline"
	for want, child := range map[[2]string]*Namespace{{"hidden", ""}: inherited, {"tin", "baseline"}: edited} {
		labels := positionUnder(inheriting, root, child).Desired().Labels
		if got := [2]string{labels["tier"], labels[enforce]}; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestASubnamespaceCannotChangeAKeptKey(t *testing.T) {
	spec := v1alpha1.HierarchyConfigSpec{InheritLabels: []string{enforce}, TenantLabels: []string{enforce}}
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: "", enforce: "restricted"}}
	asking := func(labels keys) *v1alpha1.Subnamespace {
		return &v1alpha1.Subnamespace{Spec: v1alpha1.SubnamespaceSpec{Labels: labels}}
	}
	child := positionUnder(spec, root, &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme"}}).DesiredAs(asking(keys{enforce: "baseline"}))
	child.Annotations[v1alpha1.KeepOwnKeysAnnotation] = " tier, " + enforce
	for _, labels := range []keys{{enforce: "baseline"}, {enforce: "privileged"}, nil} {
		child = positionUnder(spec, root, child).DesiredAs(asking(labels))
		if got := child.Labels[enforce]; got != "baseline" {
			t.Errorf("asking for %v: got %q", labels, got)
		}
	}
}
