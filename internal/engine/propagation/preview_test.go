package propagation

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

type warnings struct{ strings.Builder }

func (w *warnings) AddWarning(_, text string) { w.WriteString(text) }

func TestAMoveWarnsOfTheCopiesThatAnIgnoredTypeLeavesBehind(t *testing.T) {
	ignored := v1alpha1.PropagatedResource{Resource: "secrets", Mode: v1alpha1.ModeIgnore}
	overridden := ignored
	overridden.Overrides = []v1alpha1.PropagationOverride{{Subtree: "b", Mode: v1alpha1.ModePropagate}}
	for name, c := range map[string]struct {
		entry               v1alpha1.PropagatedResource
		moved, parent, want string
	}{
		"it loses an ancestor":   {ignored, "c", "e", "keep any copies of secrets from b, because"},
		"it only gains one":      {ignored, "e", "b", ""},
		"Copse watches the type": {overridden, "c", "e", ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld()
				w.model.config.Resources = []v1alpha1.PropagatedResource{c.entry}
				w.applyConfig()
				moved, parent := w.forest.Position(c.moved), w.forest.Position(c.parent)
				moved.Parent, moved.Ancestors = c.parent, parent.Path()
				moved.Above = append(slices.Clone(parent.Above), parent.Namespace)

				var got warnings
				_, _, err := w.engine.Preview(warning.WithWarningRecorder(t.Context(), &got), []tree.Position{moved})
				if err != nil || !strings.Contains(got.String(), c.want) || (got.Len() == 0) != (c.want == "") {
					t.Errorf("got %q and %v, want %q", got.String(), err, c.want)
				}
			})
		})
	}
}
