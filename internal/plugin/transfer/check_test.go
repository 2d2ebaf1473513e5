package transfer

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// The snapshot holds team and its child shop, and is restored below acme.
func TestAnOverrideInTheTargetDecidesWhetherCopiesAreLost(t *testing.T) {
	shop := &place{saved: &snapshot.Namespace{Name: "shop"}, parent: new("team"), depth: 1}
	p := &plan{byName: map[string]*place{"team": {saved: &snapshot.Namespace{Name: "team"}, parent: new("acme")}, "shop": shop}}
	effective := &v1alpha1.EffectiveHierarchyConfig{ObjectMeta: metav1.ObjectMeta{Name: "acme"}}
	for subtree, want := range map[string]bool{"acme": true, "team": true, "shop": false, "elsewhere": false} {
		config := v1alpha1.HierarchyConfigSpec{Resources: []v1alpha1.PropagatedResource{{
			Resource: "secrets", Mode: v1alpha1.ModeIgnore, Overrides: []v1alpha1.PropagationOverride{{Subtree: subtree, Mode: v1alpha1.ModePropagate}},
		}}}
		if got := p.copiesTo(shop, schema.GroupResource{Resource: "secrets"}, effective, config); got != want {
			t.Errorf("with an override for %s: got %v", subtree, got)
		}
	}
}
