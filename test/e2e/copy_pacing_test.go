package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// With an allowance of 1Mi, a tenant may write three copies of 340 KB at once, but only one that is not for a new namespace.
// The next of those is due after more than a minute.
func TestLargeCopiesWaitForTheirAllowanceAndNothingElseDoes(t *testing.T) {
	resetConfig(t)
	admin.whileKilled(t, func() { admin.cluster.Flags = []string{"--copy-allowance=1Mi"} })
	defer admin.whileKilled(t, func() { admin.cluster.Flags = nil })
	admin.configure(t, "{resources: [{resource: configmaps}]}")
	root := admin.root(t)
	noisy, quiet := admin.child(t, root), admin.child(t, root)
	shop := admin.child(t, quiet)
	tenant := admin.tenant(t, "admin", noisy)
	big := func(version string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "big"}, Data: map[string]string{"version": version, "padding": strings.Repeat("x", 340_000)}}
	}
	holds := func(namespace, version string) {
		t.Helper()
		awaitObject(t, admin.kube.CoreV1().ConfigMaps(namespace), "big", func(held *corev1.ConfigMap) error { return equal(held.Data["version"], version) })
	}
	succeeds(tenant.kube.CoreV1().ConfigMaps(noisy).Create(t.Context(), big("1"), create))(t)
	below := tenant.subnamespace(t, noisy)
	holds(below, "1")
	succeeds(tenant.kube.CoreV1().ConfigMaps(noisy).Update(t.Context(), big("2"), metav1.UpdateOptions{}))(t)
	holds(below, "2")
	succeeds(tenant.kube.CoreV1().ConfigMaps(noisy).Update(t.Context(), big("3"), metav1.UpdateOptions{}))(t)
	isPaced := func() {
		t.Helper()
		awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(below), below, "Reconciling", "CopiesPaced", `configmaps "big"`, ": "+noisy+" or its whole tree has used up its allowance of bytes for large copies")
	}
	isPaced()

	succeeds(admin.kube.CoreV1().ConfigMaps(quiet).Create(t.Context(), big("1"), create))(t)
	holds(shop, "1")
	holds(tenant.subnamespace(t, noisy), "3")
	tenant.kubectl(t, "create", "rolebinding", "readers", "-n", noisy, "--clusterrole=view", "--user=someone")
	eventually(t, func() error {
		return errorOf(tenant.kube.RbacV1().RoleBindings(below).Get(t.Context(), "readers", get))
	})
	check(t, tenant.kube.RbacV1().RoleBindings(noisy).Delete(t.Context(), "readers", remove))
	awaitGone(t, tenant.kube.RbacV1().RoleBindings(below), "readers")
	isPaced()
	holds(below, "2")

	check(t, tenant.kube.CoreV1().ConfigMaps(noisy).Delete(t.Context(), "big", remove))
	awaitGone(t, tenant.kube.CoreV1().ConfigMaps(below), "big")
	awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(below), below, "Ready", "Propagated")
}
