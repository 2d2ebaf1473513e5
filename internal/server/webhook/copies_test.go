package webhook

import (
	"testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestScalingIsGuardedIfAnySubtreeManagesTheType(t *testing.T) {
	for mode, want := range map[v1alpha1.PropagationMode]int{v1alpha1.ModePropagate: 1, v1alpha1.ModeIgnore: 0, "": 0} {
		got := scaleGuard([]v1alpha1.PropagatedResource{{
			Group: "apps", Resource: "deployments", Mode: v1alpha1.ModeIgnore, Overrides: []v1alpha1.PropagationOverride{{Subtree: "a", Mode: mode}},
		}})
		if len(got) != want {
			t.Errorf("with an override of the mode %q: got %d webhooks, want %d", mode, len(got), want)
		}
	}
}
