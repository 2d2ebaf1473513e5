package snapshot

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"copse.dev/copse/test/proptest"
)

func inShop(objects ...Object) *Snapshot {
	s := &Snapshot{Namespaces: []Namespace{{Name: "shop", UID: "uid-shop"}}, Objects: objects}
	s.Sort()
	return s
}

func secret(name string) Object {
	return Object{Manifest: manifest(`apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: ` + name + `}`)}
}

// The model is the last state that each object was seen to have.
func TestNoSeriesOfRetriesLosesState(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var saved *Snapshot
		model := map[string]int64{}
		for run := range int64(rapid.IntRange(1, 6).Draw(t, "runs")) {
			var objects []Object
			for _, name := range []string{"a", "b", "c"} {
				switch status := proptest.OneOf(t, name, "gone", "", "status: {state: null}", "status: {state: {}, resources: []}", "full"); status {
				case "gone":
				case "full":
					model[name] = run
					objects = append(objects, secret(name), extension("Extension", name, "",
						fmt.Sprintf("status: {state: {run: %d}, resources: [{resourceRef: {kind: Secret, name: %s}}]}", run, name)))
				default:
					objects = append(objects, extension("Extension", name, "", status))
				}
			}
			earlier, live := saved, inShop(objects...)
			before := must(live.Encode())
			saved = must(Merge(earlier, live))
			if err := saved.validate(); err != nil || !cmp.Equal(before, must(live.Encode())) || earlier != nil && Lost(earlier, saved) != nil {
				t.Fatalf("the merge is invalid (%v), changed its input, or lost something", err)
			}
			got := map[string]int64{}
			for _, object := range saved.Extensions() {
				if state, _ := statusField(object, "state").(map[string]any); len(state) > 0 && len(saved.Referenced(object)) == 1 {
					got[object.GetName()] = state["run"].(int64)
				}
			}
			if diff := cmp.Diff(model, got); diff != "" {
				t.Fatalf("(-want +got):\n%s", diff)
			}
		}
	})
}

func TestMergeKeepsAPlainObjectOnlyIfItsGoingWasNotMeant(t *testing.T) {
	removing := inShop(secret("a"))
	removing.RemovingSource = true
	for name, c := range map[string]struct {
		earlier, later *Snapshot
		want           int
	}{
		"deleted":                  {inShop(secret("a")), inShop(), 0},
		"its namespace has gone":   {inShop(secret("a")), &Snapshot{}, 1},
		"the source is on its way": {removing, inShop(), 1},
	} {
		if got := must(Merge(c.earlier, c.later)); len(got.Objects) != c.want || got.validate() != nil || got.RemovingSource != c.earlier.RemovingSource {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestStateIsNeverGivenToAnother(t *testing.T) {
	earlier := inShop(extension("OperatingSystemConfig", "a", "purpose: provision", "status: {state: {k: v}}"))
	namesake, elsewhere := extension("OperatingSystemConfig", "a", "purpose: provision", ""), inShop()
	namesake.Manifest.SetUID("another")
	elsewhere.Namespaces[0].UID = "another"
	for name, later := range map[string]*Snapshot{
		"another purpose":   inShop(extension("OperatingSystemConfig", "a", "purpose: reconcile", "")),
		"no purpose":        inShop(extension("OperatingSystemConfig", "a", "", "")),
		"a namesake":        inShop(namesake),
		"another namespace": elsewhere,
	} {
		if _, err := Merge(earlier, later); err == nil || !strings.Contains(err.Error(), "an earlier") {
			t.Errorf("%s: got %v", name, err)
		}
		if diff := cmp.Diff([]string{"OperatingSystemConfig shop/a"}, Lost(earlier, later)); diff != "" {
			t.Errorf("%s: lost (-want +got):\n%s", name, diff)
		}
	}
}
