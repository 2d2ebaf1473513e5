package membership

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/test/proptest"
)

// The model reads every binding for each question.
func TestTheIndexOfGrantsAgreesWithReadingEveryBinding(t *testing.T) {
	names := rapid.SampledFrom([]string{
		"ann", "anna", "system:serviceaccount:a:x", "system:serviceaccount:a:y", "system:serviceaccount:ab:x", "system:serviceaccounts:a", "system:serviceaccounts:ab",
	})
	subjects := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) grantee {
		return grantee{rapid.Bool().Draw(t, "isGroup"), names.Draw(t, "name")}
	}), 0, 3)
	proptest.Check(t, func(t *rapid.T) {
		g, held := newGrants(), map[objects.Key]*grantees{}
		g.clusterWide.cache.Replace(watches.List[*grantees]{})
		g.namespaced.cache.Replace(watches.List[*grantees]{})
		where := func(matches func(grantee) bool) sets.Set[string] {
			found := sets.New[string]()
			for key, binding := range held {
				if slices.ContainsFunc(*binding, matches) {
					found.Insert(key.Namespace)
				}
			}
			return found
		}
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			key := objects.Key{Namespace: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "namespace"), Name: rapid.SampledFrom([]string{"one", "two"}).Draw(t, "binding")}
			switch step := rapid.SampledFrom([]string{"write", "write", "delete", "list without it"}).Draw(t, "step"); step {
			case "write":
				held[key] = new(grantees(subjects.Draw(t, "subjects")))
				g.namespaced.cache.Set(key, held[key], 0)
			case "delete":
				delete(held, key)
				g.namespaced.cache.Delete(key, nil, 0)
			default:
				delete(held, key)
				g.namespaced.cache.Replace(watches.List[*grantees]{Items: maps.Clone(held)})
			}

			who := &user.DefaultInfo{Name: names.Draw(t, "user"), Groups: []string{names.Draw(t, "group")}}
			want := where(func(s grantee) bool { return s.isGroup && s.name == who.Groups[0] || !s.isGroup && s.name == who.Name })
			if got, err := g.naming(t.Context(), who); err != nil || !got.Equal(want) {
				t.Fatalf("%v is named in %v (%v), want %v", who, got, err, want)
			}
			outside := where(func(s grantee) bool {
				return s.isGroup && s.name == "system:serviceaccounts:a" || !s.isGroup && strings.HasPrefix(s.name, "system:serviceaccount:a:")
			}).Delete("a")
			if got, err := g.reachAccountsIn(t.Context(), "a", &tree.Subtree{Members: []string{"a"}}); err != nil || got != (len(outside) > 0) {
				t.Fatalf("got %t and %v, but the accounts are named in %v", got, err, outside)
			}
		}
	})
}

func TestBindingsThatCannotBeListedAreNotTakenForNone(t *testing.T) {
	g := newGrants()
	g.namespaced.cache.Fail(objects.WatchProblem{Reason: objects.ReasonForbidden, Message: "no right to list"})
	if _, err := g.naming(t.Context(), &user.DefaultInfo{Name: "ann"}); err == nil || err.Error() != "no right to list" {
		t.Errorf("got %v", err)
	}
}
