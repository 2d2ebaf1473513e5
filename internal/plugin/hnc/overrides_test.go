package hnc

import (
	"fmt"
	"testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestMergeKeepsOverridesAndNotesThoseOfImportedSubtrees(t *testing.T) {
	plan, err := translate(false, under("b", "a"))
	if err != nil {
		t.Fatal(err)
	}
	merged, notes := plan.MergeConfig(v1alpha1.HierarchyConfigSpec{Resources: []v1alpha1.PropagatedResource{{
		Resource: "secrets", Mode: v1alpha1.ModeIgnore,
		Overrides: []v1alpha1.PropagationOverride{{Subtree: "a", Mode: v1alpha1.ModePropagate}, {Subtree: "elsewhere", Mode: v1alpha1.ModePropagate}},
	}}})
	const want = "[HierarchyConfig config: secrets has the mode Propagate in the subtree a, by an override; HNC's was Ignore]"
	if got := fmt.Sprint(notes); got != want || len(merged.Resources[0].Overrides) != 2 {
		t.Errorf("got %v with the notes %s", merged.Resources, got)
	}
}
