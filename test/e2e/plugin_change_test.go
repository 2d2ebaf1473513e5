package e2e

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (a *actor) isGoing(t *testing.T, name string) bool {
	t.Helper()
	namespace, err := a.kube.CoreV1().Namespaces().Get(t.Context(), name, get)
	return apierrors.IsNotFound(err) || succeeds(namespace, err)(t).Status.Phase == corev1.NamespaceTerminating
}

func TestPluginCreatesAndDeletesSubnamespaces(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	cart, kept := c.shop+"-cart", c.shop+"-kept"
	expect(t, contains(c.lead.plugin(t, "create", cart, "-n", c.shop, "--dry-run", "-o", "yaml"), "kind: Subnamespace", "deletionPolicy: Delete"))
	expect(t, equal(admin.isGoing(t, cart), true))
	expect(t, c.says(c.lead.plugin(t, "create", cart, "-n", c.shop), "namespace/SHOP-cart created in SHOP\n"))
	check(t, c.lead.createPod(t, cart, "web"))
	c.lead.apply(t, cart, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
	expect(t, contains(c.lead.pluginFails(t, "create", "Bad_Name", "-n", c.a), "metadata.name"))
	expect(t, contains(c.lead.pluginFails(t, "create", kept, "-n", c.a, "--labels", "env=prod"), "spec.labels[env]", "tenantLabels"))

	refused := c.lead.pluginFails(t, "delete", c.shop, "-n", c.a, "--yes")
	expect(t, c.says(refused, "SHOP subnamespaces.tenancy.copse.dev SHOP-cart\n SHOP-cart persistentvolumeclaims data\n pods web\n", "To delete them too, pass --allow-cascading-deletion"))
	expect(t, lacks(refused, "rolebindings", "serviceaccounts", "Warning"))
	cascade := []string{"delete", c.shop, "-n", c.a, "--allow-cascading-deletion"}
	expect(t, contains(c.lead.plugin(t, append(cascade, "--dry-run", "-o", "json")...), `"deleted": false`, `"data"`))
	expect(t, contains(c.lead.pluginFails(t, cascade...), "[y/N]", "nothing was deleted", "--yes"))
	sub := succeeds(admin.copse.Subnamespaces(c.a).Get(t.Context(), c.shop, get))(t)
	expect(t, equal(sub.Spec.AllowCascadingDeletion || admin.isGoing(t, c.shop), false))
	output, _, err := c.lead.tryPlugin(t, "y\n", cascade...)
	expect(t, errors.Join(err, c.says(output, "subnamespace/SHOP deleted from A\n")))
	expect(t, errors.Join(admin.lacksNamespace(t, cart), admin.lacksNamespace(t, c.shop)))

	c.lead.plugin(t, "create", kept, "-n", c.a, "--deletion-policy", "Retain")
	expect(t, contains(c.lead.plugin(t, "delete", kept, "-n", c.a, "-y"), "Only the Subnamespace will be deleted"))
	expect(t, equal(admin.isGoing(t, kept), false))
	expect(t, contains(c.lead.pluginFails(t, "delete", kept, "-n", c.a), "kubectl delete namespace"))
}

func TestPluginPreviewsAndMakesMoves(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	boss := admin.tenant(t, "admin", c.acme, c.a, c.b, c.shop)
	admin.kubectl(t, "create", "role", "of-b", "-n", c.b, "--verb", "get", "--resource", "pods")
	check(t, admin.createQuota(t, c.b, "pods", "5"))
	parentOf := func(name string) string {
		return succeeds(admin.kube.CoreV1().Namespaces().Get(t.Context(), name, get))(t).Labels[v1alpha1.ParentLabel]
	}

	expect(t, c.says(c.lead.pluginFails(t, "set-parent", c.shop, c.b), "ask an admin of ACME"))
	expect(t, c.says(boss.plugin(t, "set-parent", c.shop, c.b, "--dry-run"), "lost SHOP rolebindings.rbac.authorization.k8s.io/"+c.lead.config.Impersonate.UserName+" A\n",
		"gained SHOP roles.rbac.authorization.k8s.io/of-b B\n", "The quota B/budget starts to apply.", "namespace/SHOP is under B (dry run)"))
	expect(t, equal(parentOf(c.shop), c.a))
	for range 2 {
		boss.plugin(t, "set-parent", c.shop, c.b)
		expect(t, errors.Join(equal(parentOf(c.shop), c.b), errorOf(admin.kube.RbacV1().Roles(c.shop).Get(t.Context(), "of-b", get))))
		awaitVerdict(t, admin.copse.Subnamespaces(c.b), c.shop, "Ready", "Propagated")
	}
	awaitGone(t, admin.copse.Subnamespaces(c.a), c.shop)

	stray := admin.namespace(t, unique("stray"), nil)
	admin.kubectl(t, "create", "rolebinding", "own", "-n", stray, "--clusterrole", "admin", "--user", c.lead.config.Impersonate.UserName)
	eventually(t, func() error { return errorOf(c.lead.kube.CoreV1().Pods(stray).List(t.Context(), list)) })
	expect(t, equal(len(decoded[v1alpha1.NamespaceMove](t, c.lead.plugin(t, "set-parent", stray, c.a, "-o", "json")).Status.Gained), 2))

	expect(t, contains(boss.pluginFails(t, "set-root", c.shop), "ask a cluster admin"))
	expect(t, contains(admin.pluginFails(t, "set-parent", c.shop, ""), "use kubectl copse set-root"))
	expect(t, c.says(admin.plugin(t, "set-root", c.shop), "namespace/SHOP is a root\n"))
	awaitGone(t, admin.copse.Subnamespaces(c.b), c.shop)
	expect(t, errors.Join(equal(parentOf(c.shop), ""), equal(admin.isGoing(t, c.shop), false)))
}
