package tree

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"copse.dev/copse/test/proptest"
)

func TestVersionsOfASubtreeAgreeWithSets(t *testing.T) {
	someNames := rapid.SliceOf(rapid.SampledFrom([]string{"a", "ab", "b", "c", "d", "e"}))
	proptest.Check(t, func(t *rapid.T) {
		versions, models := []*Subtree{{}}, []sets.Set[string]{{}}
		for last := range 4 {
			asked, members := someNames.Draw(t, "asked"), sets.New(someNames.Draw(t, "members")...)
			versions = append(versions, versions[last].Updated(asked, members.Has))
			models = append(models, models[last].Clone().Delete(asked...).Union(members.Intersection(sets.New(asked...))))
		}
		for i, version := range versions {
			if want := sets.List(models[i]); !slices.Equal(version.Members, want) {
				t.Fatalf("version %d has %v, want %v", i, version.Members, want)
			}
			for j, other := range versions {
				got, want := slices.Collect(version.Without(other)), sets.List(models[i].Difference(models[j]))
				if !slices.Equal(got, want) {
					t.Fatalf("version %d without version %d is %v, want %v", i, j, got, want)
				}
			}
		}
	})
}
