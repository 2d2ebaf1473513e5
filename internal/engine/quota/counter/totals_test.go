package counter

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/accounting"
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

func TestQuotasWithTheSameLimitsShareANamespacesRow(t *testing.T) {
	c, running := newAcmeCounter(), podFacts(t, map[string]any{})
	check := func(when string, want int64) {
		above, _ := c.usage(budget("acme", ninePods), "acme")
		own, _ := c.usage(budget("shop", ninePods), "shop")
		row := own["shop"]
		if row.Pods().Value() != want || reflect.ValueOf(row).Pointer() != reflect.ValueOf(above["shop"]).Pointer() {
			t.Errorf("%s: the rows are %v and %v, want one row with %d pods", when, above["shop"], row, want)
		}
	}
	c.Set(objects.Key{Namespace: "shop", Name: "first"}, &Object{Facts: running}, 11)
	check("at the first count", 1)
	c.Set(objects.Key{Namespace: "shop", Name: "second"}, &Object{Facts: running}, 12)
	check("after an event", 2)
}

func TestDescendantsAreChargedToTheirParents(t *testing.T) {
	names := []string{"acme", "shop", "blog", "lab", "guest"}
	name := rapid.SampledFrom(names)
	rapid.Check(t, func(t *rapid.T) {
		trees := forest.New("copse-system", func(forest.Change) {})
		for range rapid.IntRange(0, 8).Draw(t, "writes") {
			place(trees, name.Draw(t, "namespace"), rapid.SampledFrom(append([]string{""}, names...)).Draw(t, "parent"), 1)
		}
		quota, top := budget(name.Draw(t, "quota"), nil), name.Draw(t, "top")
		want, got := map[string]int64{}, map[string]int64{}
		subtree, _ := trees.Subtree(top)
		for _, member := range subtree.Members {
			if member != quota.Top() {
				want[trees.Position(member).Parent]++
			}
		}
		rows, _ := descendants{trees}.usage(quota, top)
		for parent, row := range rows {
			count := row[accounting.Descendants]
			got[parent] = count.Value()
		}
		if !maps.Equal(got, want) {
			t.Fatalf("below %s, under %s: got %v, want %v", top, quota, got, want)
		}
	})
}
