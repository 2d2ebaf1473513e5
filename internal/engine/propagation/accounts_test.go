package propagation

import (
	"errors"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestAccountsAreWatchedOnlyOnceAPullSecretAsks(t *testing.T) {
	w, running := newWorld(), 0
	w.engine.watchAccounts = func(watches.Sink[*copies.Account]) func() {
		running++
		return func() { running-- }
	}
	expect := func(when string, want int) {
		t.Helper()
		if err := w.engine.followAccounts(t.Context()); err != nil || running != want {
			t.Fatalf("%s: %d watches run, want %d; the error is %v", when, running, want, err)
		}
	}
	w.model.config.Resources = []v1alpha1.PropagatedResource{{Resource: "secrets", Mode: v1alpha1.ModePropagate}}
	w.applyConfig()
	secret := objectWith(map[string]any{"name": "x"})
	secret.Object["type"] = "kubernetes.io/dockerconfigjson"
	w.put(keyIn(copies.Secrets, "a"), secret)
	expect("with a plain Secret", 0)

	secret.SetAnnotations(map[string]string{v1alpha1.DefaultPullSecretAnnotation: "true"})
	w.put(keyIn(copies.Secrets, "a"), secret)
	expect("with a pull secret", 1)
	expect("asked again", 1)

	w.model.config.Resources = nil
	w.applyConfig()
	expect("once Secrets are not listed", 0)
}

// The tree is a > b > c > d. Both a and c have a Deployment and a RoleBinding that d has yet to get.
func TestWhatWaitsForAPullSecret(t *testing.T) {
	deployments := schema.GroupResource{Group: "apps", Resource: "deployments"}
	refused := apierrors.NewBadRequest("metadata.annotations: Too long")
	for name, c := range map[string]struct {
		// secretsIn has the namespaces with a pull secret, each named after its namespace. Copse has added those in added already.
		secretsIn, added string
		isInUse          bool
		patchErr         error
		arrivesFrom      string
	}{
		"the root's":                           {"a", "", false, nil, ""},
		"the root's, in use":                   {"a", "", true, nil, ""},
		"the root's, in use, with a conflict":  {"a", "", true, errConflict, ""},
		"the root's, refused":                  {"a", "", false, refused, ""},
		"the root's, in use and refused":       {"a", "", true, refused, "a c"},
		"a lower ancestor's":                   {"c", "", false, nil, "a"},
		"the root's and a lower ancestor's":    {"a c", "", false, nil, ""},
		"the namespace's own, refused":         {"d", "", false, refused, "a c"},
		"its own, when it has the root's":      {"a d", "a", false, refused, "a c"},
		"only the removal of an entry is left": {"a", "a gone", false, refused, "a c"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.model.config.Resources = []v1alpha1.PropagatedResource{
				{Resource: "secrets", Mode: v1alpha1.ModePropagate}, {Group: "apps", Resource: "deployments", Mode: v1alpha1.ModePropagate},
			}
			w.applyConfig()
			for home := range strings.FieldsSeq(c.secretsIn) {
				secret := objectWith(map[string]any{"name": home, "annotations": map[string]any{v1alpha1.DefaultPullSecretAnnotation: "true"}})
				secret.Object["type"] = "kubernetes.io/dockerconfigjson"
				w.put(keyOf(copies.Secrets, home, home), secret)
			}
			for _, home := range []string{"a", "c"} {
				w.put(keyOf(deployments, home, home), objectWith(map[string]any{"name": home}))
				w.bind(home, home, "")
			}
			if c.isInUse {
				w.bind("d", "own", "")
			}
			w.watchAccountIn(t, "d", strings.Fields(c.added))
			w.refuses = func(key objectKey) error {
				if key.resource == copies.ServiceAccounts {
					return c.patchErr
				}
				return nil
			}

			err := w.reconcile(t.Context(), "d")
			if (err == nil) != (c.patchErr == nil) || errors.Is(c.patchErr, refused) && !errors.Is(err, refused) {
				t.Errorf("got the error %v, want %v", err, c.patchErr)
			}
			for _, home := range []string{"a", "c"} {
				want := slices.Contains(strings.Fields(c.arrivesFrom), home)
				for _, resource := range []schema.GroupResource{deployments, copies.RoleBindings} {
					if got := w.objects[keyOf(resource, "d", home)] != nil; got != want {
						t.Errorf("the copy of %s from %s has arrived: %t, want %t", resource, home, got, want)
					}
				}
			}
		})
	}
}

// watchAccountIn gives a namespace a ServiceAccount default to which Copse has added some pull secrets. The watch shows no later change.
func (w *world) watchAccountIn(t *testing.T, namespace string, added []string) {
	t.Helper()
	key, account := keyOf(copies.ServiceAccounts, namespace, copies.DefaultAccount), objectWith(map[string]any{"name": copies.DefaultAccount})
	var entries []any
	for _, name := range added {
		entries = append(entries, map[string]any{"name": name})
	}
	account.Object["imagePullSecrets"] = entries
	objects.Annotate(account, objects.AddedPullSecretsKey, objects.EncodeAddedPullSecrets(added))
	w.put(key, account)
	w.engine.watchAccounts = func(sink watches.Sink[*copies.Account]) func() {
		sink.Replace(watches.List[*copies.Account]{Items: map[objects.Key]*copies.Account{key.Key: copies.AccountOf(objects.Type{}, account)}, Revision: w.revision})
		return func() {}
	}
	if err := w.engine.followAccounts(t.Context()); err != nil {
		t.Fatal(err)
	}
}
