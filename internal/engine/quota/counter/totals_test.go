package counter

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/objects"
)

func TestTotalsAgreeWithARecount(t *testing.T) {
	names := []string{"acme", "shop", "blog", "lab", "guest"}
	name, running := rapid.SampledFrom(names), podFacts(t, map[string]any{})
	rapid.Check(t, func(t *rapid.T) {
		c, revision := newAcmeCounter(), uint64(10)
		existing, generations := map[objects.Key]bool{}, map[string]int64{}
		t.Repeat(map[string]func(*rapid.T){
			"write or delete a pod": func(t *rapid.T) {
				key := objects.Key{Namespace: name.Draw(t, "namespace"), Name: fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "pod"))}
				revision++
				if rapid.Bool().Draw(t, "exists") {
					existing[key] = true
					c.Set(key, &Object{Facts: running}, revision)
				} else {
					delete(existing, key)
					c.Delete(key, &Object{}, revision)
				}
			},
			"move": func(t *rapid.T) {
				at := rapid.IntRange(0, len(names)-1).Draw(t, "namespace")
				revision++
				place(c.forest, names[at], rapid.SampledFrom(append([]string{""}, names[:at]...)).Draw(t, "parent"), revision)
			},
			"edit a quota":    func(t *rapid.T) { generations[name.Draw(t, "quota")]++ },
			"drop the quotas": func(*rapid.T) { c.keepOnly(nil) },
			// Not after every step, so that several changes can lie between two counts. A top of its own is a move's preview.
			"count": func(t *rapid.T) {
				quota, top := budget(name.Draw(t, "quota"), ninePods), name.Draw(t, "top")
				quota.Generation = generations[quota.Namespace]
				want, got := map[string]int64{}, map[string]int64{}
				var all int64
				for key := range existing {
					path := c.forest.Position(key.Namespace).Path()
					if slices.Contains(path, top) {
						want[key.Namespace]++
					}
					if slices.Contains(path, quota.Namespace) {
						all++
					}
				}
				rows, _ := c.usage(quota, top)
				for namespace, used := range rows {
					got[namespace] = used.Pods().Value()
				}
				if c.forest.Position(top).InTree && !maps.Equal(got, want) {
					t.Fatalf("below %s: got %v, want %v", top, got, want)
				}
				if used := c.count(quota).Used; c.forest.Position(quota.Namespace).InTree && used.Pods().Value() != all {
					t.Fatalf("%s uses %s pods, want %d", quota, used.Pods(), all)
				}
			},
		})
	})
}
