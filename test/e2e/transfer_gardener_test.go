package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/lifecycle"
	"copse.dev/copse/test/extension"
)

const gardenerGroup = "extensions.gardener.cloud"

var infrastructures = protocolType(gardenerGroup, "infrastructures")

// actAsSeed starts a controller for Infrastructures that reads the Cluster first, as Gardener's do.
func (a *actor) actAsSeed(t *testing.T, name string) {
	t.Helper()
	a.installPeerCRD(t, "gardener-infrastructures", gardenerGroup, "Infrastructure", "v1alpha1", "Namespaced")
	controller := &extension.Controller{Name: name, Client: a.dynamic, Cloud: pretendCloud, ReadsCluster: true}
	stopped := make(chan error)
	go func() { stopped <- controller.Run(t.Context(), infrastructures) }()
	t.Cleanup(func() { check(t, <-stopped) })
}

// installGardenerKind installs a stand-in for one of Gardener's types, until the test ends.
func (a *actor) installGardenerKind(t *testing.T, kind, plural, scope string) {
	t.Helper()
	a.installPeerCRD(t, "", gardenerGroup, kind, "v1alpha1", scope)
	t.Cleanup(func() {
		check(t, errorOf(a.tryKubectl(context.WithoutCancel(t.Context()), "", "delete", "crd", plural+"."+gardenerGroup)))
	})
}

func (a *actor) putGardenerCluster(t *testing.T, name, shootState string) {
	t.Helper()
	a.apply(t, "default", fmt.Sprintf("apiVersion: %s/v1alpha1\nkind: Cluster\nmetadata: {name: %s}\nspec: {shoot: {status: {lastOperation: {state: %s}}}}\n", gardenerGroup, name, shootState))
}

func (a *actor) createInfrastructure(t *testing.T, namespace string) {
	t.Helper()
	a.createProtocolObject(t, infrastructures, "Infrastructure", namespace, "network", map[string]any{"region": "north", "secretRef": map[string]any{"name": "cloud"}})
}

func (a *actor) grantOnInfrastructures(t *testing.T, user, namespace string) {
	t.Helper()
	a.kubectl(t, "create", "clusterrole", user, "--verb=*", "--resource=infrastructures."+gardenerGroup+",infrastructures."+gardenerGroup+"/status")
	a.kubectl(t, "create", "clusterrolebinding", user, "--clusterrole", user, "--user", user)
	eventually(t, func() error {
		return errorOf(a.as(user).dynamic.Resource(infrastructures).Namespace(namespace).List(t.Context(), list))
	})
}

func (a *actor) grantOnClusters(t *testing.T, user, name string) {
	t.Helper()
	a.kubectl(t, "create", "clusterrole", name, "--verb=get", "--resource=clusters."+gardenerGroup, "--resource-name", name)
	a.kubectl(t, "create", "clusterrolebinding", name, "--clusterrole", name, "--user", user)
	eventually(t, func() error {
		return errorOf(a.as(user).dynamic.Resource(protocolType(gardenerGroup, "clusters")).Get(t.Context(), name, get))
	})
}

func needsGardenersCluster(t *testing.T, v *voyage) {
	admin.installGardenerKind(t, "Cluster", "clusters", "Cluster")
	admin.actAsSeed(t, "source")
	v.target.actAsSeed(t, "target")
	admin.putGardenerCluster(t, v.top, "Succeeded")
	admin.createInfrastructure(t, v.top)
	user := v.tenant.config.Impersonate.UserName
	admin.grantOnInfrastructures(t, user, v.top)
	v.target.grantOnInfrastructures(t, user, v.targetRoot)
	refused := func(who *actor, parts ...string) string {
		t.Helper()
		output := who.pluginFails(t, v.args(t)...)
		expect(t, errors.Join(contains(output, parts...), equal(pretendCloud.History(v.top+"/network"), []string{"created by source"})))
		v.expectUntouched(t)
		expect(t, equal(v.target.phase(t, v.top), "absent"))
		return output
	}

	refused(admin, "looking in the target for the Cluster "+v.top, "does not serve the kind Cluster")
	v.target.installGardenerKind(t, "Cluster", "clusters", "Cluster")
	// Where the leaf's objects are Gardener's, they do without a Cluster in the source, and so need none in the target.
	expect(t, lacks(refused(admin, "the target has no Cluster "+v.top), "Cluster "+v.leaf))
	v.target.putGardenerCluster(t, v.top, "Failed")
	refused(admin, "Gardener's controllers skip a failed shoot")
	v.target.putGardenerCluster(t, v.top, "Succeeded")
	refused(v.tenant, "you may not look in the target for the Cluster "+v.top)

	// A tenant cannot see that the source does without the leaf's.
	v.target.putGardenerCluster(t, v.leaf, "Succeeded")
	v.target.grantOnClusters(t, user, v.top)
	v.target.grantOnClusters(t, user, v.leaf)
	v.tenant.plugin(t, v.args(t)...)
	expect(t, equal(pretendCloud.History(v.top+"/network"), []string{"created by source", "released by source", "adopted by target"}))

	restoreSaysThatTheClusterIsMissing(t, v.target)
}

func restoreSaysThatTheClusterIsMissing(t *testing.T, target *actor) {
	save := func(namespace string) (file string) {
		file = filepath.Join(t.TempDir(), "snapshot.json")
		admin.namespace(t, namespace, map[string]string{v1alpha1.ParentLabel: ""})
		admin.putGardenerCluster(t, namespace, "Succeeded")
		admin.createInfrastructure(t, namespace)
		admin.plugin(t, "snapshot", namespace, "-o", file)
		return file
	}
	shoot := unique("shoot--shop-")
	file := save(shoot)
	expect(t, contains(target.pluginFails(t, "restore", "-f", file), "the target has no Cluster "+shoot))
	expect(t, equal(target.phase(t, shoot), "absent"))
	target.putGardenerCluster(t, shoot, "Succeeded")
	target.plugin(t, "restore", "-f", file)

	// Outside a shoot's namespace it may not be needed. So the restore goes ahead, and a wait that times out names the likely cause.
	other := unique("other")
	_, warnings, err := target.tryPlugin(t, "", "restore", "-f", save(other), "--wait=false")
	expect(t, errors.Join(err, contains(warnings, "the restored extension objects may never become ready: the target has no Cluster "+other)))
	expect(t, contains(target.pluginFails(t, "ext", "wait", "infrastructure/network", "-n", other, "--timeout=2s"), "timed out", "there is no Cluster "+other))
	target.putGardenerCluster(t, other, "Succeeded")
	target.plugin(t, "ext", "wait", "infrastructure/network", "-n", other)
}

func refusesAWorker(t *testing.T, v *voyage) {
	admin.installGardenerKind(t, "Worker", "workers", "Namespaced")
	v.target.installGardenerKind(t, "Worker", "workers", "Namespaced")
	admin.apply(t, v.leaf, "apiVersion: "+gardenerGroup+"/v1alpha1\nkind: Worker\nmetadata: {name: pool}\nspec: {type: other}\n")
	refusal := []string{"Worker " + v.leaf + "/pool: a Worker's machine state is not kept", "--without-machine-state"}

	expect(t, contains(admin.pluginFails(t, v.args(t)...), refusal...))
	expect(t, contains(admin.pluginFails(t, "snapshot", v.top, "-o", v.file), refusal...))
	expect(t, contains(admin.pluginFails(t, "ext", "migrate", "workers."+gardenerGroup+"/pool", "-n", v.leaf), refusal...))
	v.expectUntouched(t)
	expect(t, contains(admin.plugin(t, v.args(t, "--dry-run", "--without-machine-state")...), "Worker "+v.leaf+"/pool"))

	file := filepath.Join(t.TempDir(), "snapshot.json")
	admin.plugin(t, "snapshot", v.top, "-o", file, "--without-machine-state")
	restore := []string{"restore", "-f", file, "--wait=false"}
	// Beside the original, a restore loses nothing.
	expect(t, contains(admin.plugin(t, restore...), "Nothing changed"))
	expect(t, contains(v.target.pluginFails(t, slices.Concat(restore, []string{"--parent", v.targetRoot})...), refusal...))
	expect(t, equal(v.target.phase(t, v.top), "absent"))
	v.target.plugin(t, slices.Concat(restore, []string{"--parent", v.targetRoot, "--without-machine-state"})...)
	v.target.kubectl(t, "get", "workers."+gardenerGroup, "pool", "-n", v.leaf)

	// The library refuses as the commands do.
	worker := objects.Ref(protocolType(gardenerGroup, "workers").GroupVersion().WithKind("Worker"), v.leaf, "pool")
	careful := admin.lifecycle(lifecycle.Options{})
	isRefused := func(err error) bool { return errors.Is(err, lifecycle.ErrMachineState) }
	expect(t, failsWith(careful.Migrate(t.Context(), worker), isRefused))
	expect(t, failsWith(errorOf(careful.Save(t.Context(), worker)), isRefused))
	saved := succeeds(admin.lifecycle(lifecycle.Options{WithoutMachineState: true}).Save(t.Context(), worker))(t)
	expect(t, errorOf(careful.Restore(t.Context(), saved)))
	admin.kubectl(t, "delete", "workers."+gardenerGroup, "pool", "-n", v.leaf)
	expect(t, failsWith(errorOf(careful.Restore(t.Context(), saved)), isRefused))
}
