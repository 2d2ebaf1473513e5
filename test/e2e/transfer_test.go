package e2e

import (
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

// TestTransfer shares one second control plane among all that need it.
func TestTransfer(t *testing.T) {
	t.Parallel()
	target := ownCluster(t, 1, func(c *cluster.Cluster) { c.Server = plainServer(t) })
	targetSide := succeeds(target.runController(t.Context(), "target"))(t)
	tests := map[string]func(*testing.T, *voyage){
		"as a tenant":                         transfersAsATenant,
		"as a cluster admin":                  transfersAsAClusterAdmin,
		"as the admin of the top alone":       transfersWithoutRightsAbove,
		"a whole tree":                        transfersARoot,
		"an unfit target":                     findsAnUnfitTarget,
		"foreign objects":                     leavesForeignObjectsAlone,
		"a quota that is not in force":        enforcesQuotasBeforeMigrating,
		"what would be lost":                  refusesToLoseThings,
		"a source that loses its state":       keepsSavedState,
		"a target that fails, and a rollback": rollsBack,
		"a kill after each write":             survivesAKillAfterEachWrite,
	}
	for _, step := range transferSteps {
		tests["a kill before "+step] = func(t *testing.T, v *voyage) { survivesAKillBefore(t, v, step) }
	}
	// Much of each is spent waiting for namespaces to go, so more run at once than there may be cores.
	var running errgroup.Group
	running.SetLimit(3)
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		running.Go(func() error {
			t.Run(name, func(t *testing.T) { tests[name](t, newVoyage(t, target, targetSide)) })
			return nil
		})
	}
	check(t, running.Wait())

	// These install types that change what every transfer checks, so they run alone.
	t.Run("Gardener's Cluster", func(t *testing.T) { needsGardenersCluster(t, newVoyage(t, target, targetSide)) })
	t.Run("Gardener's Worker", func(t *testing.T) { refusesAWorker(t, newVoyage(t, target, targetSide)) })
}

func transfersAsATenant(t *testing.T, v *voyage) {
	expect(t, contains(v.tenant.plugin(t, v.args(t, "--dry-run", "--delete-source")...), "Secret "+v.leaf+"/database-credentials", "(dry run)"))
	v.expectUntouched(t)
	expect(t, equal(v.target.phase(t, v.top), "absent"))

	expect(t, contains(v.tenant.plugin(t, v.args(t)...), "Transferred 2 namespaces and 7 objects (2 with extension state)", "holds the subtree's Secrets"))
	v.expectArrived(t)
	expect(t, equal(succeeds(os.Stat(v.file))(t).Mode(), 0o600))
	expect(t, equal(admin.phase(t, v.leaf), "Active"))

	// The file is a safety net: the clusters themselves say how far it has come.
	check(t, os.Remove(v.file))
	// A generated password arrives with its content, although a controller owns it.
	owner := succeeds(v.tenant.kube.CoreV1().ConfigMaps(v.top).Get(t.Context(), "settings", get))(t)
	v.tenant.apply(t, v.top, `{"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "generated"}, "metadata": {"name": "generated",
		"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "settings", "controller": true, "uid": "`+string(owner.UID)+`"}]}}`)
	type report struct {
		Namespaces    []string
		Snapshot      string
		SourceDeleted bool
	}
	expect(t, equal(decoded[report](t, v.tenant.plugin(t, v.args(t, "--delete-source", "-o", "json")...)), report{[]string{v.top, v.leaf}, v.file, true}))
	v.expectRemoved(t)
	v.tenant.plugin(t, v.args(t, "--delete-source")...)
	arrived := v.target.kube.CoreV1().Secrets(v.top)
	expect(t, equal(string(succeeds(arrived.Get(t.Context(), "generated", get))(t).Data["password"]), "generated"))
	check(t, arrived.Delete(t.Context(), "generated", remove))
	v.expectArrived(t)
}

func transfersAsAClusterAdmin(t *testing.T, v *voyage) {
	adopted := admin.namespace(t, v.prefix+"-adopted", map[string]string{v1alpha1.ParentLabel: v.leaf, "team": "shop"})
	check(t, admin.patchNamespace(t, v.top, `{"labels":{"cost-centre":"7"},"annotations":{"copse.dev/name-prefix":"newer-"}}`))
	admin.kubectl(t, "patch", "subnamespace", v.top, "-n", v.sourceRoot, "--type=merge", "-p", `{"spec":{"deletionPolicy":"Retain"}}`)
	admin.kubectl(t, "patch", "serviceaccount", "default", "-n", adopted, "-p", `{"imagePullSecrets":[{"name":"pull"}]}`)
	admin.apply(t, adopted, `
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: runner}, subjects: [{kind: ServiceAccount, name: runner}],
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}}
---
{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {serviceAccountName: runner, containers: [{name: app, image: app}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}
---
`+own("ReadinessCheck", "up", "{targets: [{apiGroup: '', resources: [services]}]}"))
	admin.kubectl(t, "create", "deployment", "web", "--image=web", "-n", adopted)
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(adopted), adopted, "Ready", "Propagated")

	admin.plugin(t, v.args(t, "--delete-source")...)
	v.expectArrived(t)
	expect(t, equal(v.target.kubectl(t, "get", "serviceaccount/runner", "rolebinding/runner", "pod/bare", "service/web", "job/once", "deployment/web", "readinesscheck/up", "-n", adopted,
		"-o", `jsonpath={.items[*].kind}`), "ServiceAccount RoleBinding Pod Service Job Deployment ReadinessCheck"))
	expect(t, equal(v.target.kubectl(t, "get", "serviceaccount/default", "-n", adopted, "-o", "jsonpath={.imagePullSecrets[*].name}"), "pull"))
	top, below := succeeds(v.target.kube.CoreV1().Namespaces().Get(t.Context(), v.top, get))(t), succeeds(v.target.kube.CoreV1().Namespaces().Get(t.Context(), adopted, get))(t)
	expect(t, equal(
		[]string{top.Labels[v1alpha1.ParentLabel], top.Labels["cost-centre"], top.Annotations[v1alpha1.NamePrefixAnnotation], below.Labels["team"], below.Labels[v.sourceRoot+v1alpha1.DepthLabelSuffix]},
		[]string{v.targetRoot, "7", "newer-", "shop", ""}))
	expect(t, equal(succeeds(v.target.copse.Subnamespaces(v.targetRoot).Get(t.Context(), v.top, get))(t).Spec.DeletionPolicy, v1alpha1.DeletionPolicyRetain))
	expect(t, failsWith(errorOf(v.target.copse.Subnamespaces(v.leaf).Get(t.Context(), adopted, get)), apierrors.IsNotFound))
	v.expectRemoved(t)
}

func transfersWithoutRightsAbove(t *testing.T, v *voyage) {
	check(t, admin.patchNamespace(t, v.top, `{"labels":{"cost-centre":"7"}}`))
	owner := admin.tenant(t, "admin", v.top, v.leaf)
	user := owner.config.Impersonate.UserName
	v.target.kubectl(t, "create", "rolebinding", "newcomer", "-n", v.targetRoot, "--clusterrole=admin", "--user", user)
	eventually(t, func() error { return errorOf(v.target.as(user).pretended(v.targetRoot).List(t.Context(), list)) })
	expect(t, contains(owner.pluginFails(t, v.args(t, "--delete-source")...), "in the source, you may not delete subnamespaces.tenancy.copse.dev in namespace "+v.sourceRoot))

	// Only the target itself can say that this name is taken by a copy, once the namespaces are there.
	owner.kubectl(t, "create", "rolebinding", "newcomer", "-n", v.leaf, "--role=reader", "--user=other")
	expect(t, contains(owner.pluginFails(t, v.args(t)...), "RoleBinding "+v.leaf+"/newcomer: the target has a copy of that name from namespace "+v.targetRoot,
		"lacks these labels and annotations, because you may not set them: cost-centre"))
	v.expectUntouched(t)
	check(t, owner.kube.RbacV1().RoleBindings(v.leaf).Delete(t.Context(), "newcomer", remove))
	owner.kubectl(t, "create", "rolebinding", "readers", "-n", v.leaf, "--role=reader", "--user=other")

	owner.plugin(t, v.args(t)...)
	v.expectArrived(t)
	expect(t, equal(succeeds(v.target.kube.RbacV1().RoleBindings(v.leaf).Get(t.Context(), "readers", get))(t).RoleRef.Name, "reader"))
}

func transfersARoot(t *testing.T, v *voyage) {
	// The leaf's own Role keeps the root's out, and usage is above the limit.
	admin.kubectl(t, "create", "role", "local", "-n", v.leaf, "--verb=list", "--resource=pods")
	admin.kubectl(t, "create", "role", "local", "-n", v.sourceRoot, "--verb=watch", "--resource=pods")
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(v.leaf), v.leaf, "Stalled", "Conflict")
	check(t, admin.createQuota(t, v.sourceRoot, "secrets", "1"))

	args := slices.DeleteFunc(v.args(t, "--delete-source"), func(arg string) bool { return arg == "--parent" || arg == v.targetRoot })
	args[1] = v.sourceRoot
	admin.plugin(t, args...)
	expect(t, equal(succeeds(v.target.copse.EffectiveHierarchyConfigs(v.leaf).Get(t.Context(), v.leaf, get))(t).Status.Ancestors, []string{v.sourceRoot, v.top}))
	for namespace, verb := range map[string]string{v.top: "watch", v.leaf: "list"} {
		expect(t, equal(succeeds(v.target.kube.RbacV1().Roles(namespace).Get(t.Context(), "local", get))(t).Rules[0].Verbs, []string{verb}))
	}
	eventually(t, v.target.uses(t, v.sourceRoot, "secrets", "2"))
	v.expectRemoved(t)
	awaitGone(t, admin.kube.CoreV1().Namespaces(), v.sourceRoot)
}
