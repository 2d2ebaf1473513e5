package e2e

import (
	"errors"
	"testing"
)

// hncPair makes a parent and its child as HNC leaves them, and returns HNC's objects as they would be kept in Git.
func hncPair(t *testing.T, resources string) (parent, child string, saved *hncWorld) {
	t.Helper()
	parent, child, saved = admin.namespace(t, unique("parent"), nil), admin.namespace(t, unique("child"), nil), &hncWorld{}
	saved.addOwn("HierarchyConfiguration", child, "hierarchy", "", "spec: {parent: "+parent+"}")
	saved.addOwn("HNCConfiguration", "", "config", "", "spec: {resources: ["+resources+"]}")
	return parent, child, saved
}

func TestImportSpreadsNothingThatHNCLeftUncopied(t *testing.T) {
	resetConfig(t)
	parent, child, saved := hncPair(t, "{resource: secrets}, {resource: pods}, {group: coordination.k8s.io, resource: leases}")
	lead := admin.tenant(t, "admin", parent)
	lead.apply(t, parent, `
---
{apiVersion: v1, kind: Secret, metadata: {name: private, finalizers: [example.com/keep]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: shared}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: private, finalizers: [example.com/keep]}}
`)
	exceptions := func() string {
		return lead.kubectl(t, "get", "secrets,roles", "-n", parent, "-o", `jsonpath={range .items[*]}{.metadata.name}={.metadata.annotations.propagate\.copse\.dev/none} {end}`)
	}
	run := func(more ...string) string {
		stdout, stderr, err := admin.tryPlugin(t, saved.String(), append([]string{"import", "hnc", "-f", "-", "--apply"}, more...)...)
		check(t, err)
		return stdout + stderr
	}

	manifests, refusal, err := admin.tryPlugin(t, saved.String(), "import", "hnc", "-f", "-")
	expect(t, errors.Join(equal(err != nil, true), equal(manifests, ""), contains(refusal, "no manifests are printed", "secrets "+parent+"/private\n")))
	expect(t, contains(run("--dry-run"), "Secret "+parent+"/private annotated (dry run)", "secrets "+parent+"/private: HNC does not copy it",
		"pods is left out, because Copse cannot copy that type", "leases.coordination.k8s.io is left out"))
	expect(t, equal(exceptions(), "private= shared= private= "))
	expect(t, contains(run(), "Secret "+parent+"/private annotated", "Role "+parent+"/private annotated"))
	admin.awaitInherited(t, child, "secrets/shared@"+parent, "rolebindings/"+lead.config.Impersonate.UserName+"@"+parent)

	// A source that gets a finalizer under Copse keeps its copies, also when the import is run again.
	lead.kubectl(t, "patch", "secret", "shared", "-n", parent, "-p", `{"metadata":{"finalizers":["example.com/keep"]}}`)
	expect(t, errors.Join(lacks(run(), " annotated\n"), equal(exceptions(), "private=true shared= private=true ")))

	// The manifests are safe now, and keep what Copse was configured with since.
	admin.kubectl(t, "patch", "hierarchyconfigs.tenancy.copse.dev", "config", "--type=merge", "-p", `{"spec":{"excludeNamespaces":["bank"]}}`)
	manifests, _, err = admin.tryPlugin(t, saved.String(), "import", "hnc", "-f", "-")
	expect(t, errors.Join(err, contains(manifests, "excludeNamespaces:\n  - bank\n", "resource: secrets")))
}

func TestImportFailsWhileAQuotaIsNotInForce(t *testing.T) {
	resetConfig(t)
	parent, _, saved := hncPair(t, "")
	group := parent + ".example.com" // Copse is not granted its types
	admin.installCRD(t, group)
	saved.addOwn("HierarchicalResourceQuota", parent, "budget", "", "spec: {hard: {count/buckets."+group+": 1}}")
	_, report, err := admin.tryPlugin(t, saved.String(), "import", "hnc", "-f", "-", "--apply")
	expect(t, errors.Join(equal(err != nil, true), contains(report, "these quotas are not enforced", "TreeQuota "+parent+"/budget", "Keep HNC's ResourceQuotas")))
	check(t, admin.copse.TreeQuotas(parent).Delete(t.Context(), "budget", remove))
}
