package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"

	"copse.dev/copse/pkg/lifecycle"
)

// letAdminsUse lets the admins of namespaces use every type of a group.
func (a *actor) letAdminsUse(t *testing.T, group, user, namespace string) {
	t.Helper()
	a.apply(t, "default", fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: admin-%s, labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}}
rules: [{apiGroups: [%[1]s], resources: ["*"], verbs: ["*"]}]
`, group))
	eventually(t, func() error {
		return errorOf(a.as(user).tryKubectl(t.Context(), "", "get", "buckets."+group, "-n", namespace))
	})
}

func findsAnUnfitTarget(t *testing.T, v *voyage) {
	group, user := v.prefix+".example.com", v.tenant.config.Impersonate.UserName
	admin.installCRD(t, group)
	admin.letAdminsUse(t, group, user, v.leaf)
	v.tenant.apply(t, v.leaf, bucket(group, "photos", "{}"))
	v.tenant.kubectl(t, "create", "deployment", "web", "--image=web", "--replicas=3", "-n", v.leaf)
	eventually(t, func() error {
		return equal(len(succeeds(admin.kube.CoreV1().Pods(v.leaf).List(t.Context(), list))(t).Items), 3)
	})
	check(t, v.target.createQuota(t, v.targetRoot, "pods", "2", "secrets", "1", "namespaces", "1"))

	refused := func(parts ...string) {
		t.Helper()
		expect(t, contains(v.tenant.pluginFails(t, v.args(t, "--delete-source")...), parts...))
		v.expectUntouched(t)
		expect(t, equal(v.target.phase(t, v.top), "absent"))
	}
	refused("does not serve the kind Bucket of "+group+"/v1",
		"has too little left for pods: needed 3, used 0, limited 2", "has too little left for secrets: needed 2, used 0, limited 1", "has too little left for namespaces: needed 2, used 0, limited 1")
	v.target.installCRD(t, group)
	v.target.kubectl(t, "patch", "treequota", "budget", "-n", v.targetRoot, "--type=merge", "-p", `{"spec":{"hard":{"pods":"3","secrets":"2","namespaces":"2"}}}`)
	refused("in the target, you may not create buckets." + group + " in namespace " + v.targetRoot)
	expect(t, contains(v.tenant.pluginFails(t, v.args(t, "--parent=nowhere")...), "namespace nowhere cannot be the parent of"))
	expect(t, contains(v.tenant.pluginFails(t, v.args(t, "--parent=")...), "only a cluster admin can make"))

	// It fits exactly, and the namespaces that the first check counted are not counted again by the second.
	v.target.letAdminsUse(t, group, user, v.targetRoot)
	v.tenant.plugin(t, v.args(t)...)
	v.expectArrived(t)
	eventually(t, v.target.uses(t, v.targetRoot, "pods", "3"))
}

func leavesForeignObjectsAlone(t *testing.T, v *voyage) {
	here := succeeds(clientcmd.LoadFromFile(admin.cluster.Kubeconfig()))(t).CurrentContext
	expect(t, contains(admin.pluginFails(t, "transfer", v.top, "--to-context", here, "--snapshot", v.file, "--delete-source"), "are the same cluster"))

	v.target.namespace(t, v.leaf, nil)
	expect(t, contains(v.tenant.pluginFails(t, v.args(t)...), "namespace "+v.leaf, "already exists"))
	expect(t, contains(admin.pluginFails(t, v.args(t)...), "the target has another namespace of that name"))

	check(t, v.target.createSubnamespace(t, v.targetRoot, v.top))
	check(t, v.target.createSubnamespace(t, v.top, v.leaf))
	v.target.kubectl(t, "create", "secret", "generic", "dns-credentials", "-n", v.top, "--from-literal=token=theirs")
	expect(t, contains(admin.pluginFails(t, v.args(t, "--into-existing")...), "Secret "+v.top+"/dns-credentials: the target has another object of that name"))
	expect(t, equal(string(succeeds(v.target.kube.CoreV1().Secrets(v.top).Get(t.Context(), "dns-credentials", get))(t).Data["token"]), "theirs"))
	v.expectUntouched(t)

	check(t, v.target.kube.CoreV1().Secrets(v.top).Delete(t.Context(), "dns-credentials", remove))
	admin.plugin(t, v.args(t, "--into-existing")...)
	v.expectArrived(t)

	// As if another cluster had been the target.
	admin.kubectl(t, "annotate", "--overwrite", "-n", v.top, "extensions."+protocolGroup(), "dns", "copse.dev/transferred-to=far")
	expect(t, contains(admin.pluginFails(t, v.args(t, "--into-existing")...), "dns was transferred elsewhere, to the namespace with UID far"))
}

func refusesToLoseThings(t *testing.T, v *voyage) {
	group := v.prefix + ".example.com"
	admin.installCRD(t, group)
	v.target.installCRD(t, group)
	admin.apply(t, v.leaf, strings.Replace(bucket(group, "photos", "{}"), "name: photos", "name: photos, finalizers: [example.com/bucket]", 1))
	strict := v.args(t, "--delete-source", "--skip-unreadable=false")
	refusal := v.tenant.pluginFails(t, strict...)
	expect(t, contains(refusal, "you may not list", "buckets."+group, "--skip-unreadable"))
	// Only other tests' custom types stand in the way of the built-in role admin.
	_, unlisted, _ := strings.Cut(refusal, "you may not list ")
	unlisted, _, _ = strings.Cut(unlisted, ", so any such objects")
	for name := range strings.SplitSeq(unlisted, ", ") {
		if scheme.Scheme.IsGroupRegistered(schema.ParseGroupResource(name).Group) {
			t.Errorf("an admin of the subtree is refused because of %s", name)
		}
	}
	editor := admin.tenant(t, "edit", v.top, v.leaf)
	expect(t, contains(editor.pluginFails(t, strict...), "roles.rbac.authorization.k8s.io, ", "would be lost"))
	expect(t, contains(admin.pluginFails(t, v.args(t, "--delete-source")...), "Bucket "+v.leaf+"/photos has a finalizer"))
	admin.kubectl(t, "patch", "buckets."+group, "photos", "-n", v.leaf, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)

	v.tenant.apply(t, v.leaf, `{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
		"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}`)
	expect(t, contains(admin.pluginFails(t, v.args(t)...), "PersistentVolumeClaim "+v.leaf+"/data has volume data", "--without-volume-data"))
	v.expectUntouched(t)

	// Once the target has an object, a later edit in the source is neither dropped nor forced on it.
	admin.plugin(t, v.args(t, "--without-volume-data")...)
	admin.kubectl(t, "label", "configmap", "settings", "-n", v.top, "edited=later")
	expect(t, contains(admin.pluginFails(t, v.args(t, "--without-volume-data", "--delete-source")...), "ConfigMap "+v.top+"/settings: the target was restored from another version"))
	expect(t, equal(admin.phase(t, v.leaf), "Active"))
	admin.kubectl(t, "label", "configmap", "settings", "-n", v.top, "edited-")
	admin.plugin(t, v.args(t, "--without-volume-data", "--delete-source")...)
	v.expectArrived(t)
	v.expectRemoved(t)
}

func keepsSavedState(t *testing.T, v *voyage) {
	// The first run saves the state, and stops before the target has any of it.
	v.killBeforeTargetIsFilled(t)
	check(t, v.tenant.lifecycle(lifecycle.Options{}).Delete(bounded(t), succeeds(admin.pretended(v.top).Get(t.Context(), "dns", get))(t)))
	awaitGone(t, admin.kube.CoreV1().Secrets(v.top), "dns-credentials")
	emptied := succeeds(admin.pretended(v.leaf).Get(t.Context(), "database", get))(t)
	delete(emptied.Object["status"].(map[string]any), "state")
	delete(emptied.Object["status"].(map[string]any), "resources")
	succeeds(admin.pretended(v.leaf).UpdateStatus(t.Context(), emptied, metav1.UpdateOptions{}))(t)
	expect(t, equal(len(succeeds(v.target.pretended(v.leaf).List(t.Context(), list))(t).Items), 0))

	_, stderr, err := v.tenant.tryPlugin(t, "", v.args(t, "--delete-source")...)
	check(t, errors.Join(err, contains(stderr, "the source cluster no longer has Extension "+v.top+"/dns")))
	v.expectArrived(t)
	v.expectRemoved(t)
}

func rollsBack(t *testing.T, v *voyage) {
	v.targetSide.Behave(v.top, "dns", failing("Restore", "no such zone"))
	v.targetSide.Behave(v.leaf, "database", failing("Restore", "no such region"))
	expect(t, contains(v.tenant.pluginFails(t, v.args(t, "--delete-source", "--severe-threshold=500ms")...),
		"dns: failed for 500ms: no such zone", "database: failed for 500ms: no such region", "run the same command again"))
	expect(t, equal(admin.phase(t, v.leaf), "Active"))

	expect(t, contains(v.tenant.pluginFails(t, "restore", "-f", v.file), "once no controller owns it there, remove its annotation copse.dev/transferred-to"))
	v.expectHistory(t, "created by source", "released by source")
	there := v.target.as(v.tenant.config.Impersonate.UserName)
	for namespace, name := range map[string]string{v.top: "dns", v.leaf: "database"} {
		there.plugin(t, "ext", "migrate", "-n", namespace, "extensions."+protocolGroup(), "--all")
		v.tenant.kubectl(t, "annotate", "-n", namespace, "extensions."+protocolGroup(), name, "copse.dev/transferred-to-")
	}
	v.tenant.plugin(t, "restore", "-f", v.file)
	v.expectHistory(t, "created by source", "released by source", "released by target", "adopted by source")

	expect(t, contains(v.tenant.pluginFails(t, v.args(t)...), "dns: it was restored to the target before"))
	v.expectHistory(t, "created by source", "released by source", "released by target", "adopted by source")
}
