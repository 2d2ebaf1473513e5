package membership

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// patchCounter is a cluster that only counts the patches of namespaces.
type patchCounter struct {
	kubernetes.Interface
	coreclient.CoreV1Interface
	coreclient.NamespaceInterface
	patches int
}

func (c *patchCounter) CoreV1() coreclient.CoreV1Interface { return c }

func (c *patchCounter) Namespaces() coreclient.NamespaceInterface { return c }

func (c *patchCounter) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*corev1.Namespace, error) {
	c.patches++
	return &corev1.Namespace{}, nil
}

// Otherwise every namespace with a Subnamespace would get round the pacing of an ancestor's lists.
func TestASubnamespaceWritesItsNamespaceOnlyForItsOwnKeys(t *testing.T) {
	listing := func(entries string) map[string]string { return map[string]string{allow.Registries.Key(): entries} }
	all := map[string]*tree.Namespace{
		"acme": {Name: "acme", Labels: map[string]string{v1alpha1.ParentLabel: ""}, Annotations: listing("a.io")},
		"shop": {Name: "shop", Labels: map[string]string{v1alpha1.ParentLabel: "acme"}},
	}
	locate := func() tree.Position {
		return tree.NewRules("copse-system", v1alpha1.HierarchyConfigSpec{}).Locate("shop", func(name string) *tree.Namespace { return all[name] })
	}
	setting := func(entries string) *v1alpha1.Subnamespace {
		return &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "shop"}, Spec: v1alpha1.SubnamespaceSpec{Annotations: listing(entries)}}
	}
	all["shop"] = locate().DesiredAs(setting("a.io/shop"))
	all["acme"].Annotations = listing("a.io, b.io")
	for entries, want := range map[string]int{"a.io/shop": 0, "a.io/cart": 1} {
		host := &patchCounter{}
		e := &Engine{Config: Config{Host: host}}
		if err := e.writeKeys(t.Context(), setting(entries), locate()); err != nil || host.patches != want {
			t.Errorf("with the list %s: got %d patches and %v, want %d", entries, host.patches, err, want)
		}
	}
}
