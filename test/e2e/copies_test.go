package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

// object is the manifest of a core kind. rest is more YAML at the top level.
func object(kind, metadata, rest string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: %s\n%s\n", kind, metadata, rest)
}

func TestCustomTypeComesAndGoesWhileOthersCarryOn(t *testing.T) {
	resetConfig(t)
	root, group := admin.root(t), unique("custom")+".example.com"
	child := admin.child(t, root)
	admin.grantCopse(t, group)
	admin.configure(t, "{resources: [{group: "+group+", resource: buckets}, {resource: configmaps}]}")
	configs, others := admin.copse.HierarchyConfigs(), []string{}
	othersCarryOn := func() {
		name := fmt.Sprint("map-", len(others))
		admin.kubectl(t, "create", "configmap", name, "-n", root)
		others = append(others, "configmaps/"+name+"@"+root)
		admin.awaitInherited(t, child, others...)
	}
	install := func() {
		admin.installCRD(t, group)
		admin.apply(t, root, bucket(group, "images", "{size: 3}"))
		awaitVerdict(t, configs, "config", "Ready", "Watching")
		admin.awaitInherited(t, child, append(others, "buckets/images@"+root)...)
		check(t, equal(admin.kubectl(t, "get", "buckets."+group, "images", "-n", child, "-o=jsonpath={.spec.size}"), "3"))
	}
	awaitVerdict(t, configs, "config", "Stalled", "TypeNotFound", "buckets."+group)
	othersCarryOn()
	install()
	admin.kubectl(t, "delete", "crd", "buckets."+group)
	awaitVerdict(t, configs, "config", "Stalled", "TypeNotFound", "buckets."+group)
	othersCarryOn()
	install()

	// After a restart without the right to list them, Copse sees no source, and must delete no copy.
	copyUID := func() string {
		return admin.kubectl(t, "get", "buckets."+group, "images", "-n", child, "-o=jsonpath={.metadata.uid}")
	}
	before := copyUID()
	admin.whileKilled(t, func() {
		admin.kubectl(t, "patch", "clusterrole", group, "--type=json", "-p", `[{"op":"replace","path":"/rules/0/verbs","value":["get","patch","delete"]}]`)
		eventually(t, func() error {
			output, _ := admin.as("system:serviceaccount:copse-system:copse").tryKubectl(t.Context(), "", "auth", "can-i", "list", "buckets."+group, "-A")
			return equal(output, "no\n")
		})
	})
	awaitVerdict(t, configs, "config", "Stalled", "TypeForbidden")
	admin.grantCopse(t, group)
	awaitVerdict(t, configs, "config", "Ready", "Watching")
	check(t, equal(copyUID(), before))

	stopped := regexp.MustCompile(`"Watch stopped".*buckets\.` + group)
	hasStopped := func() bool { return stopped.Match(succeeds(os.ReadFile(admin.cluster.LogPath(cluster.Replica(0))))(t)) }
	check(t, equal(hasStopped(), false))
	admin.configure(t, "{resources: [{resource: configmaps}]}")
	eventually(t, func() error { return equal(hasStopped(), true) })
}

func TestChangedRoleRefAndImmutableObjectAreRecreated(t *testing.T) {
	resetConfig(t)
	admin.configure(t, "{resources: [{resource: configmaps}]}")
	root := admin.root(t)
	team := admin.child(t, root)
	shop := admin.child(t, team)
	write := func(role string) {
		admin.kubectl(t, "delete", "rolebinding/team", "configmap/frozen", "-n", root, "--ignore-not-found")
		admin.kubectl(t, "create", "rolebinding", "team", "-n", root, "--clusterrole", role, "--user=someone")
		admin.apply(t, root, object("ConfigMap", "{name: frozen}", "immutable: true\ndata: {role: "+role+"}"))
	}
	write("view")
	for _, namespace := range []string{team, shop} {
		admin.awaitInherited(t, namespace, "configmaps/frozen@"+root, "rolebindings/team@"+root)
	}
	admin.whileKilled(t, func() { write("edit") })

	for _, namespace := range []string{team, shop} {
		awaitObject(t, admin.kube.RbacV1().RoleBindings(namespace), "team", func(b *rbacv1.RoleBinding) error { return equal(b.RoleRef.Name, "edit") })
		awaitObject(t, admin.kube.CoreV1().ConfigMaps(namespace), "frozen", func(c *corev1.ConfigMap) error { return equal(c.Data["role"], "edit") })
	}
	check(t, admin.kube.CoreV1().ConfigMaps(root).Delete(t.Context(), "frozen", remove))
	admin.awaitInherited(t, shop, "rolebindings/team@"+root)
}

func TestExceptionsAndExclusionsNarrowWhatTravels(t *testing.T) {
	resetConfig(t)
	root := admin.root(t)
	team := admin.child(t, root)
	shop := admin.namespace(t, unique("shop"), map[string]string{v1alpha1.ParentLabel: team, "env": "prod"})
	secret := func(name, annotations, rest string) string {
		return object("Secret", "{name: "+name+", annotations: {"+annotations+"}}", rest)
	}
	const all = `propagate.copse.dev/all: "true"`
	admin.apply(t, root, secret("private", "", "")+secret("all", all, "")+
		secret("prod", "propagate.copse.dev/select: env=prod", "")+
		secret("hnc", `propagate.hnc.x-k8s.io/treeSelect: "`+team+", !"+shop+`"`, "")+
		secret("release", all, "type: helm.sh/release.v1")+
		secret("token", all+", kubernetes.io/service-account.name: default", "type: kubernetes.io/service-account-token")+
		object("ServiceAccount", "{name: ci}", "secrets: [{name: token}]\nimagePullSecrets: [{name: all}]")+
		object("ServiceAccount", `{name: local, annotations: {propagate.copse.dev/none: "true"}}`, ""))
	admin.kubectl(t, "create", "rolebinding", "everywhere", "-n", root, "--clusterrole=view", "--user=someone")
	admin.kubectl(t, "label", "rolebinding", "everywhere", "-n", root, "made-by="+root)
	const types = "resources: [{resource: secrets, mode: AllowPropagate}, {resource: serviceaccounts}], "
	admin.configure(t, "{"+types+"excludeObjects: [{matchLabels: {made-by: "+root+"}}]}")

	admin.awaitInherited(t, team, "secrets/all@"+root, "secrets/hnc@"+root, "serviceaccounts/ci@"+root)
	admin.awaitInherited(t, shop, "secrets/all@"+root, "secrets/prod@"+root, "serviceaccounts/ci@"+root)
	account := succeeds(admin.kube.CoreV1().ServiceAccounts(shop).Get(t.Context(), "ci", get))(t)
	check(t, errors.Join(equal(len(account.Secrets), 0), equal(len(account.ImagePullSecrets), 1)))

	admin.kubectl(t, "label", "namespace", shop, "env-")
	admin.kubectl(t, "annotate", "secret", "all", "-n", root, v1alpha1.TreeSelectAnnotation+"=a,,b")
	admin.awaitInherited(t, shop, "serviceaccounts/ci@"+root)
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(root), root, "Stalled", "BadException", `secrets "all"`, "treeSelect")
	admin.awaitEvent(t, root, "all", "BadException")

	admin.configure(t, "{"+types+"excludeNamespaces: ["+shop[:8]+"*]}")
	awaitGone(t, admin.copse.EffectiveHierarchyConfigs(shop), shop)
	awaitGone(t, admin.kube.CoreV1().ServiceAccounts(shop), "ci")
}

func TestOverwriteAndHNCsCopiesAreReplacedInPlace(t *testing.T) {
	resetConfig(t)
	root := admin.root(t)
	team := admin.child(t, root)
	admin.apply(t, team, object("ConfigMap", "{name: settings}", "data: {key: own}")+
		object("Secret", "{name: pull, labels: {hnc.x-k8s.io/inherited-from: "+root+", app.kubernetes.io/managed-by: hnc.x-k8s.io}}", ""))
	admin.apply(t, root, object("ConfigMap", "{name: settings}", "data: {key: root}")+object("Secret", "{name: pull}", ""))
	uids := func() string {
		return admin.kubectl(t, "get", "configmap/settings", "secret/pull", "-n", team, "-o=jsonpath={.items[*].metadata.uid}")
	}
	before := uids()

	admin.configure(t, "{resources: [{resource: configmaps, onConflict: Overwrite}, {resource: secrets}]}")
	admin.awaitInherited(t, team, "configmaps/settings@"+root, "secrets/pull@"+root)
	check(t, errors.Join(
		equal(uids(), before),
		equal(succeeds(admin.kube.CoreV1().ConfigMaps(team).Get(t.Context(), "settings", get))(t).Data["key"], "root"),
		equal(succeeds(admin.kube.CoreV1().Secrets(team).Get(t.Context(), "pull", get))(t).Labels,
			map[string]string{v1alpha1.InheritedFromLabel: root, "velero.io/exclude-from-backup": "true"}),
	))
}

func TestInheritedAndTenantKeysComeAndGoExactly(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{inheritLabels: ["example.com/*"], tenantLabels: ["example.com/*"], tenantAnnotations: [note], hncLabels: true}`)
	root := admin.root(t)
	adopted := admin.namespace(t, unique("adopted"), map[string]string{v1alpha1.ParentLabel: root, "example.com/tier": "own"})
	tenant, team := admin.tenant(t, "admin", root), unique("team")
	tenant.apply(t, root, own("Subnamespace", team, "{labels: {example.com/env: test}, annotations: {note: hello}}"))
	shop := tenant.subnamespace(t, team)
	has := func(namespace, key, want string) {
		t.Helper()
		awaitObject(t, admin.kube.CoreV1().Namespaces(), namespace, func(n *corev1.Namespace) error { return equal(n.Labels[key]+n.Annotations[key], want) })
	}
	has(team, "note", "hello")
	has(shop, "example.com/env", "test")
	has(shop, root+".tree.hnc.x-k8s.io/depth", "2")

	admin.kubectl(t, "label", "namespace", root, "example.com/tier=gold")
	has(shop, "example.com/tier", "gold")
	has(adopted, "example.com/tier", "gold")
	output, _ := tenant.tryKubectl(t.Context(), own("Subnamespace", team, "{labels: {example.com/tier: free}}"), "apply", "-n", root, "-f", "-")
	check(t, contains(output, "spec.labels[example.com/tier]", "inherited from an ancestor"))

	admin.kubectl(t, "label", "namespace", root, "example.com/tier-")
	tenant.apply(t, root, own("Subnamespace", team, "{}"))
	admin.configure(t, `{inheritLabels: ["example.com/*"]}`)
	has(adopted, "example.com/tier", "own")
	has(team, "note", "")
	for _, key := range []string{"example.com/tier", "example.com/env", root + ".tree.hnc.x-k8s.io/depth"} {
		has(shop, key, "")
	}
}
