package copies

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

func secretsOn(levels ...map[string]*Object) PathObjects {
	return PathObjects{
		Resource: Secrets, Levels: levels, Policy: v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate},
		State: objects.WatchState{Type: typeOf(Secrets), Listed: true},
	}
}

func pullSecret() *Object {
	return &Object{isSource: true, isRegistrySecret: true, Reach: reach{asPullSecret: true}}
}

// planWith plans the child shop of the root acme.
func planWith(account *Account, byType ...PathObjects) plan {
	todo := PlanFor(below("acme", "shop"), byType)
	todo.AddAccount(byType, account, objects.WatchState{Listed: true})
	return todo
}

func TestAnAccountHasTheTenantsPullSecretsAndThoseInForce(t *testing.T) {
	names := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b", "c", "d"}), rapid.ID)
	proptest.Check(t, func(t *rapid.T) {
		own := names.Draw(t, "the tenant's entries")
		var entries []any
		for _, name := range own {
			entries = append(entries, map[string]any{"name": name})
		}
		stored := &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{}, "imagePullSecrets": entries}}
		for range 5 {
			above, here, want := map[string]*Object{}, map[string]*Object{}, sets.New(own...)
			for _, name := range names.Draw(t, "in the root") {
				above[name] = pullSecret()
				want.Insert(name)
			}
			for _, name := range names.Draw(t, "in the namespace") {
				here[name] = pullSecret()
				here[name].Reach.asPullSecret = rapid.Bool().Draw(t, "is annotated")
				want.Insert(name)
				if !here[name].Reach.asPullSecret && !slices.Contains(own, name) {
					want.Delete(name)
				}
			}
			if patch := planWith(AccountOf(objects.Type{}, stored), secretsOn(above, here)).Account.Patch; patch != nil {
				before, encodeErr := json.Marshal(stored.Object)
				after, patchErr := jsonpatch.MergePatch(before, patch)
				stored.Object = nil
				if err := errors.Join(encodeErr, patchErr, json.Unmarshal(after, &stored.Object)); err != nil {
					t.Fatal(err)
				}
			}
			got := AccountOf(objects.Type{}, stored)
			if !slices.Equal(slices.Sorted(slices.Values(got.entries)), sets.List(want)) || !slices.Equal(got.entries[:len(own)], own) || got.isLabelled != (want.Len() > len(own)) {
				t.Fatalf("got %v, want %v with %v first", stored, sets.List(want), own)
			}
			if planWith(got, secretsOn(above, here)).Account.IsPending() {
				t.Fatalf("%v would be written again", stored)
			}
		}
	})
}

func TestPullSecretsStayWhileSecretsCannotBeRead(t *testing.T) {
	h := secretsOn(nil, nil)
	h.State.Problem = &objects.WatchProblem{}
	if got := planWith(&Account{entries: []string{"a"}, added: []string{"a"}, isLabelled: true}, h).Account; got.IsPending() {
		t.Errorf("got the patch %s", got.Patch)
	}
}

// Secrets are copied only below team-a. The namespace shop has been moved to team-b, and its former parent x was deleted.
func TestAPullSecretFromAFormerAncestorGoesWhateverTheMode(t *testing.T) {
	for from, stays := range map[string]bool{"x": false, "team-a": false, "shop": false, "team-b": true} {
		h := secretsOn(nil, nil, map[string]*Object{"pull": {IsCopy: true, From: from}})
		h.Policy = v1alpha1.PropagatedResource{Mode: v1alpha1.ModeIgnore, Overrides: []v1alpha1.PropagationOverride{{Subtree: "team-a", Mode: v1alpha1.ModePropagate}}}
		h.AncestorsOf = func(string) []string { return nil }
		todo := PlanFor(below("acme", "team-b", "shop"), []PathObjects{h})
		todo.AddAccount([]PathObjects{h}, &Account{entries: []string{"pull"}, added: []string{"pull"}, isLabelled: true}, objects.WatchState{Listed: true})
		if (len(todo.Steps) == 0) != stays || (todo.Account.Patch == nil) != stays {
			t.Errorf("a copy from %s: got the steps %v and the patch %s; it should stay: %t", from, todo.Steps, todo.Account.Patch, stays)
		}
	}
}

func TestCopiedWorkloadsWaitForThePullSecret(t *testing.T) {
	workloads := secretsOn(map[string]*Object{"setup": {isSource: true}}, nil)
	workloads.Resource, workloads.State.Type = jobs, typeOf(jobs)
	todo := planWith(nil, secretsOn(map[string]*Object{"pull": pullSecret()}, nil), workloads)
	todo.HoldWorkloads(false)
	if !todo.Account.IsPending() || len(todo.Steps) != 1 || todo.Steps[0].Name != "pull" {
		t.Errorf("got %+v and the steps %v", todo.Account, todo.Steps)
	}
}
