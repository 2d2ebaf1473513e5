package copies

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

// The namespace d lies below a, b and c. It may also hold a copy from its former parent old, which lies below a.
func TestOverridesAgreeWithAWalkUpFromEachSource(t *testing.T) {
	parents, path := map[string]string{"b": "a", "c": "b", "d": "c", "old": "a"}, []string{"a", "b", "c", "d"}
	modes := []v1alpha1.PropagationMode{v1alpha1.ModePropagate, v1alpha1.ModeAllowPropagate, v1alpha1.ModeRemove, v1alpha1.ModeIgnore, ""}
	conflicts := []v1alpha1.ConflictPolicy{v1alpha1.ConflictReport, v1alpha1.ConflictOverwrite, ""}
	proptest.Check(t, func(t *rapid.T) {
		for range 20 {
			entry := v1alpha1.PropagatedResource{Mode: proptest.OneOf(t, "mode", modes[:4]...), OnConflict: proptest.OneOf(t, "conflict", conflicts[:2]...)}
			bySubtree := map[string]v1alpha1.PropagationOverride{}
			for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b", "c", "d", "old", "absent"}), rapid.ID).Draw(t, "subtrees") {
				bySubtree[name] = v1alpha1.PropagationOverride{Subtree: name, Mode: proptest.OneOf(t, "mode", modes...), OnConflict: proptest.OneOf(t, "conflict", conflicts...)}
				entry.Overrides = append(entry.Overrides, bySubtree[name])
			}
			rules := func(home string) (v1alpha1.PropagationMode, v1alpha1.ConflictPolicy) {
				for home != "" && bySubtree[home].Subtree == "" {
					home = parents[home]
				}
				return cmp.Or(bySubtree[home].Mode, entry.Mode), cmp.Or(bySubtree[home].OnConflict, entry.OnConflict)
			}

			h := PathObjects{Resource: configMaps, Policy: entry, State: objects.WatchState{Type: typeOf(configMaps), Listed: true}}
			h.AncestorsOf = func(string) []string { return []string{"a"} }
			winner := ""
			for _, home := range path[:3] {
				level, kind := map[string]*Object{}, proptest.OneOf(t, "source", "none", "plain", "opted in")
				if kind != "none" {
					level["x"] = &Object{isSource: true, Body: digest{1}, Reach: reach{all: kind == "opted in"}}
				}
				h.Levels = append(h.Levels, level)
				mode, _ := rules(home)
				if mode == v1alpha1.ModePropagate && kind != "none" || mode == v1alpha1.ModeAllowPropagate && kind == "opted in" {
					winner = cmp.Or(winner, home)
				}
			}
			// Any copy is out of date, so a plan with no step has left it alone.
			own, held := map[string]*Object{}, proptest.OneOf(t, "held", "nothing", "own", "a", "b", "c", "old")
			if held == "own" {
				own["x"] = &Object{}
			} else if held != "nothing" {
				own["x"] = &Object{IsCopy: true, From: held}
			}
			h.Levels = append(h.Levels, own)

			heldMode, _ := rules(held)
			_, onConflict := rules(winner)
			isCopy := held != "nothing" && held != "own"
			want := "copy from " + winner
			switch {
			case isCopy && held != "old" && heldMode == v1alpha1.ModeIgnore && (winner == "" || slices.Contains(path[:slices.Index(path, winner)], held)):
				want = ""
			case isCopy && winner == "":
				want = "withdraw"
			case winner == "":
				want = ""
			case held == "own" && onConflict == v1alpha1.ConflictReport:
				want = "Conflict"
			}
			todo, got := PlanFor(below(path...), []PathObjects{h}), ""
			for _, s := range todo.Steps {
				if s.Source == nil {
					got += "withdraw"
				} else {
					got += "copy from " + s.From
				}
			}
			for _, warning := range todo.Warnings {
				got += warning.Reason
			}
			if got != want {
				t.Fatalf("with %+v, holding %s: got %q, want %q", entry, held, got, want)
			}
		}
	})
}

func TestAnUnreadableTypeHoldsUpOnlyTheSubtreesThatUseIt(t *testing.T) {
	h := PathObjects{
		Resource: Secrets, Levels: make([]map[string]*Object, 2),
		Policy: v1alpha1.PropagatedResource{Mode: v1alpha1.ModeIgnore, Overrides: []v1alpha1.PropagationOverride{{Subtree: "a", Mode: v1alpha1.ModePropagate}}},
		State:  objects.WatchState{Problem: &objects.WatchProblem{Reason: objects.ReasonForbidden}},
	}
	for root, want := range map[string]bool{"a": true, "b": false} {
		todo := PlanFor(below(root, "shop"), []PathObjects{h})
		isStalled := VerdictFor(todo, []PathObjects{h}, "", nil).Reason == objects.ReasonForbidden
		if isStalled != want || todo.Access.mayHideSources != want {
			t.Errorf("below %s: stalled is %v and access waits is %v, want %v", root, isStalled, todo.Access.mayHideSources, want)
		}
	}
}
