package tree

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

type keys = map[string]string

func positionUnder(spec v1alpha1.HierarchyConfigSpec, root, child *Namespace) Position {
	return NewRules("copse-system", spec).Locate(child.Name, func(name string) *Namespace {
		return map[string]*Namespace{root.Name: root, child.Name: child}[name]
	})
}

// Namespaces in running clusters and in backups hold these annotations, so every later release must read them.
func TestLayersAreStoredInVersion1AndComeOffWhole(t *testing.T) {
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: "", "tier": "gold", "kubernetes.io/metadata.name": "acme"},
		Annotations: keys{"owner": "finance", v1alpha1.NamePrefixAnnotation: "acme-", "argocd.argoproj.io/tracking-id": "x"}}
	child := &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme", "tier": "own", "env": "own"}}
	sub := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: "acme"}, Spec: v1alpha1.SubnamespaceSpec{
		Labels: keys{"env": "test", v1alpha1.ParentLabel: "elsewhere"},
	}}
	everything := []string{"*"}
	layered := positionUnder(v1alpha1.HierarchyConfigSpec{InheritLabels: everything, InheritAnnotations: everything, TenantLabels: everything}, root, child).DesiredAs(sub)
	want := &Namespace{Name: "shop",
		Labels: keys{v1alpha1.ParentLabel: "acme", "acme.tree.copse.dev/depth": "1", "shop.tree.copse.dev/depth": "0", "tier": "gold", "env": "test"},
		Annotations: keys{
			"owner":                     "finance",
			"copse.dev/subnamespace-of": "acme",
			"copse.dev/tenant-keys":     `{"version":1,"hides":{"labels":{"env":"own"}}}`,
			"copse.dev/inherited-keys":  `{"version":1,"hides":{"annotations":{"owner":null},"labels":{"tier":"own"}}}`,
		},
	}
	if diff := cmp.Diff(want, layered); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}

	own, asked := Own(want)
	if diff := cmp.Diff([]keys{{"tier": "own", "env": "own"}, {}, {"env": "test"}, {}}, []keys{own.Labels, own.Annotations, asked.Labels, asked.Annotations}); diff != "" {
		t.Errorf("its own keys, and its Subnamespace's (-want +got):\n%s", diff)
	}

	bare := positionUnder(v1alpha1.HierarchyConfigSpec{}, root, want).DesiredAs(sub)
	if bare.Labels["tier"] != "own" || bare.Labels["env"] != "own" || len(bare.Annotations) != 1 {
		t.Errorf("with the layers off: %v %v", bare.Labels, bare.Annotations)
	}
}

func TestHNCsOwnDepthLabelsStayUnlessCopseWritesThem(t *testing.T) {
	const stale = "old.tree.hnc.x-k8s.io/depth"
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: ""}}
	child := &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme", stale: "1"}}
	for hncLabels, want := range map[bool][2]string{false: {"1", ""}, true: {"", "1"}} {
		labels := positionUnder(v1alpha1.HierarchyConfigSpec{HNCLabels: hncLabels}, root, child).Desired().Labels
		if got := [2]string{labels[stale], labels["acme.tree.hnc.x-k8s.io/depth"]}; got != want {
			t.Errorf("hncLabels %t: got %q, want %q", hncLabels, got, want)
		}
	}
}

func TestGlobsAreTextButForTheStar(t *testing.T) {
	rules := NewRules("copse-system", v1alpha1.HierarchyConfigSpec{TenantLabels: []string{"example.com/*"}})
	for key, want := range map[string]bool{"example.com/env": true, "exampleXcom/env": false, "my.example.com/env": false, "": false} {
		if got := rules.TenantMaySet(Labels, key); got != want {
			t.Errorf("%q: got %t", key, got)
		}
	}
}

func TestKeysThatHNCWroteGoWithTheirSource(t *testing.T) {
	spec := v1alpha1.HierarchyConfigSpec{InheritLabels: []string{"tier", "zone"}, TenantLabels: []string{"env"}}
	root := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: "", "tier": "gold", "zone": "eu"}}
	bareRoot := &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: ""}}
	bareSub := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: "acme"}}
	sub := bareSub.DeepCopy()
	sub.Spec.Labels = keys{"env": "test"}
	for included, want := range map[string][3]string{"true": {"", "", "own"}, "": {"gold", "test", "own"}} {
		child := &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme", hncIncludedLabel: included, "tier": "gold", "env": "test", "zone": "own"}}
		for range 2 {
			child = positionUnder(spec, root, child).DesiredAs(sub)
		}
		labels := positionUnder(spec, bareRoot, child).DesiredAs(bareSub).Labels
		if got := [3]string{labels["tier"], labels["env"], labels["zone"]}; got != want {
			t.Errorf("included %q: got %q, want %q", included, got, want)
		}
	}
}
