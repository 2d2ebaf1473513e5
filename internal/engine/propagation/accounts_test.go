package propagation

import (
	"testing"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/copies"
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
