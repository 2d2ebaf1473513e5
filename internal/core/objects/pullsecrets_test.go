package objects

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The first record is stored in users' clusters, so it must stay readable.
func TestAddedPullSecretsAreReadByVersion(t *testing.T) {
	for record, want := range map[string]struct {
		names   []string
		isNewer bool
	}{
		`{"version":1,"names":["a","b"]}`: {names: []string{"a", "b"}},
		`{"version":2,"names":{"a":1}}`:   {isNewer: true},
		`{"version":1,"names":7}`:         {},
		`a,b`:                             {},
	} {
		names, isNewer := AddedPullSecrets(map[string]string{AddedPullSecretsKey: record})
		if !slices.Equal(names, want.names) || isNewer != want.isNewer {
			t.Errorf("%s: got %v and %v", record, names, isNewer)
		}
	}
}

func TestASnapshotHoldsOnlyTheTenantsPullSecrets(t *testing.T) {
	account := func(entries ...any) *unstructured.Unstructured {
		item := Ref(schema.GroupVersionKind{Version: "v1", Kind: "ServiceAccount"}, "shop", "default")
		item.SetLabels(map[string]string{AddedPullSecretsKey: "true"})
		Annotate(item, AddedPullSecretsKey, EncodeAddedPullSecrets([]string{"added"}))
		item.Object["imagePullSecrets"] = append(entries, map[string]any{"name": "added"})
		return item
	}
	if !IsDefaultServiceAccount(account()) {
		t.Errorf("an account that only Copse has changed is saved as %v", Portable(account()))
	}
	saved := Entries(Portable(account(map[string]any{"name": "own"})).Object, "imagePullSecrets")
	if len(saved) != 1 || saved[0]["name"] != "own" {
		t.Errorf("got %v", saved)
	}
}
