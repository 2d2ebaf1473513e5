package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// lendCopse lets Copse copy some built-in types until the test ends.
func lendCopse(t *testing.T, resources string) {
	t.Helper()
	name := unique("lent")
	admin.apply(t, "default", fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %s, labels: {copse.dev/aggregate-to-apiserver: "true"}}
rules: [{apiGroups: ["", apps, batch], resources: [%s], verbs: ["*"]}]`, name, resources))
	t.Cleanup(func() {
		check(t, admin.kube.RbacV1().ClusterRoles().Delete(context.WithoutCancel(t.Context()), name, remove))
	})
}

func claimOf(class string) string {
	return object("PersistentVolumeClaim", "{name: data}", "spec: {storageClassName: "+class+", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
}

func jobOf(image string) string {
	return "---\napiVersion: batch/v1\nkind: Job\nmetadata: {name: setup}\n" +
		"spec: {suspend: true, ttlSecondsAfterFinished: 60, template: {spec: {restartPolicy: Never, containers: [{name: app, image: " + image + "}]}}}\n"
}

func TestASourceIsCopiedWithoutItsFinalizersAndWithdrawnWithAReason(t *testing.T) {
	resetConfig(t)
	admin.configure(t, "{resources: [{resource: configmaps}]}")
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	shop := tenant.subnamespace(t, root)
	maps := tenant.kube.CoreV1().ConfigMaps(shop)
	tenant.apply(t, root, object("ConfigMap", "{name: born, finalizers: [example.com/hold]}", "")+object("ConfigMap", "{name: later}", ""))
	before := awaitObject(t, maps, "later", func(*corev1.ConfigMap) error { return nil })
	tenant.kubectl(t, "patch", "configmap/later", "-n", root, "-p", `{"metadata":{"finalizers":["example.com/hold"]},"data":{"key":"new"}}`)
	awaitObject(t, maps, "later", func(c *corev1.ConfigMap) error {
		return errors.Join(equal(c.Data["key"], "new"), equal(c.UID, before.UID), equal(len(c.Finalizers), 0))
	})
	awaitObject(t, maps, "born", func(c *corev1.ConfigMap) error { return equal(len(c.Finalizers), 0) })

	for name, c := range map[string]struct{ verb, argument, reason string }{
		"deleted":   {"delete", "--wait=false", "was deleted"},
		"born":      {"delete", "--wait=false", "it is being deleted"},
		"none":      {"annotate", v1alpha1.NoneAnnotation + "=true", "annotated " + v1alpha1.NoneAnnotation},
		"selected":  {"annotate", v1alpha1.SelectAnnotation + "=env=prod", "leaves this namespace out"},
		"misspelt":  {"annotate", v1alpha1.AllAnnotation + "=yes", "annotations is invalid"},
		"platforms": {"label", "cattle.io/creator=norman", "Copse never copies"},
	} {
		tenant.apply(t, root, object("ConfigMap", "{name: "+name+"}", "data: {key: "+name+"}"))
		if name == "born" {
			tenant.kubectl(t, "patch", "configmap/born", "-n", root, "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
		}
		awaitObject(t, maps, name, func(held *corev1.ConfigMap) error { return equal(held.Data["key"], name) })
		tenant.kubectl(t, c.verb, "configmap", name, "-n", root, c.argument)
		tenant.awaitEvent(t, shop, name, "CopyWithdrawn", c.reason)
		awaitObject(t, tenant.copse.EffectiveHierarchyConfigs(shop), shop, func(view *v1alpha1.EffectiveHierarchyConfig) error {
			for _, withdrawn := range view.Status.Withdrawn {
				if withdrawn.Name == name {
					return contains(withdrawn.Reason, root, c.reason)
				}
			}
			return fmt.Errorf("%s is not among %v", name, view.Status.Withdrawn)
		})
	}
}

func TestWhatCannotBeUpdatedIsRecreatedUnlessItHoldsData(t *testing.T) {
	resetConfig(t)
	lendCopse(t, "jobs, persistentvolumeclaims, services")
	admin.configure(t, "{resources: [{resource: secrets}, {resource: services}, {resource: persistentvolumeclaims}, {group: batch, resource: jobs}]}")
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	shop := tenant.subnamespace(t, root)
	guarded := unique("guarded")
	sources := func(value, secretType, address, otherAddress string) string {
		return object("Secret", "{name: frozen}", "immutable: true\nstringData: {key: "+value+"}") +
			object("Secret", "{name: "+guarded+"}", "immutable: true\nstringData: {key: "+value+"}") +
			object("Secret", "{name: typed}", "type: "+secretType) +
			object("Service", "{name: web}", "spec: {clusterIP: '"+address+"', ports: [{port: 80}]}") +
			object("Service", "{name: db}", "spec: {clusterIP: '"+otherAddress+"', selector: {app: db}, ports: [{port: 80}]}") + claimOf(value) + jobOf(value)
	}
	tenant.apply(t, root, sources("old", "Opaque", "", "None"))
	awaitObject(t, tenant.copse.EffectiveHierarchyConfigs(shop), shop, func(view *v1alpha1.EffectiveHierarchyConfig) error {
		return errors.Join(equal(len(view.Status.Inherited), 8), hasVerdict(view, "Ready", "Propagated"))
	})
	claims, secrets := tenant.kube.CoreV1().PersistentVolumeClaims(shop), tenant.kube.CoreV1().Secrets(shop)
	claim := succeeds(claims.Get(t.Context(), "data", get))(t)
	admin.deny(t, "secrets", "object.metadata.name == '"+guarded+"' && request.namespace != '"+root+"'", func() error {
		return errorOf(admin.kube.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: guarded}}, dryRun))
	})

	// The admin has each verb cluster-wide, so none of this needs Copse.
	admin.whileKilled(t, func() {
		succeeds(admin.tryKubectl(t.Context(), sources("new", "example.com/other", "None", ""), "replace", "--force", "-n", root, "-f", "-"))(t)
	})
	awaitObject(t, secrets, "frozen", func(s *corev1.Secret) error { return equal(string(s.Data["key"]), "new") })
	awaitObject(t, secrets, "typed", func(s *corev1.Secret) error { return equal(s.Type, "example.com/other") })
	awaitObject(t, tenant.kube.CoreV1().Services(shop), "web", func(s *corev1.Service) error { return equal(s.Spec.ClusterIP, "None") })
	awaitObject(t, tenant.kube.CoreV1().Services(shop), "db", func(s *corev1.Service) error { return equal(s.Spec.ClusterIP == "None", false) })
	awaitObject(t, tenant.kube.BatchV1().Jobs(shop), "setup", func(j *batchv1.Job) error { return equal(j.Spec.Template.Spec.Containers[0].Image, "new") })
	// An old copy is not given up for one that the cluster would refuse.
	tenant.awaitEvent(t, root, guarded, "WriteFailed", "the cluster forbids this")
	check(t, equal(string(succeeds(secrets.Get(t.Context(), guarded, get))(t).Data["key"]), "old"))

	tenant.awaitEvent(t, root, "data", "WriteFailed", "could lose data", "have a cluster admin delete the copy")
	tenant.kubectl(t, "delete", "pvc", "data", "-n", root)
	tenant.awaitEvent(t, shop, "data", "CopyReleased", "it holds data")
	released := succeeds(claims.Get(t.Context(), "data", get))(t)
	check(t, errors.Join(equal(released.UID, claim.UID), equal(released.DeletionTimestamp == nil, true), equal(len(released.Labels), 0)))
	check(t, claims.Delete(t.Context(), "data", remove))
}

func TestWhatIsFilledInForOneObjectIsNeitherCopiedNorFoughtOver(t *testing.T) {
	resetConfig(t)
	lendCopse(t, "jobs, persistentvolumeclaims, deployments")
	admin.configure(t, `{resources: [{resource: serviceaccounts}, {resource: persistentvolumeclaims},
		{group: batch, resource: jobs}, {group: apps, resource: deployments}]}`)
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	tenant.apply(t, root, jobOf("app")+claimOf("slow")+object("ServiceAccount", "{name: ci, labels: {edition: first}}", "imagePullSecrets: [{name: registry}]"))
	tenant.kubectl(t, "create", "deployment", "agent", "-n", root, "--image=app", "--replicas=0")
	// These patches are what OpenShift, the volume controller and an unknown operator do in each namespace.
	fillIn := func(namespace, suffix string) {
		admin.kubectl(t, "patch", "serviceaccount/ci", "-n", namespace, "--field-manager=openshift", "--type=merge", "-p", fmt.Sprintf(
			`{"metadata":{"annotations":{"openshift.io/internal-registry-pull-secret-ref":%q}},"imagePullSecrets":[{"name":"registry"},{"name":%[1]q}]}`, "ci-dockercfg-"+suffix))
		admin.kubectl(t, "patch", "pvc/data", "-n", namespace, "--field-manager=binder", "-p", fmt.Sprintf(
			`{"metadata":{"annotations":{"volume.kubernetes.io/selected-node":%q}},"spec":{"volumeName":%[1]q}}`, suffix))
	}
	fillIn(root, "aaaaa")
	shop := tenant.subnamespace(t, root)
	all := []string{"persistentvolumeclaims/data@" + root, "serviceaccounts/ci@" + root, "deployments/agent@" + root, "jobs/setup@" + root,
		"rolebindings/" + tenant.config.Impersonate.UserName + "@" + root}
	tenant.awaitInherited(t, shop, all...)
	read := func(kind, template string) string {
		return tenant.kubectl(t, "get", kind, "-n", shop, "-o=jsonpath="+template)
	}
	const pullSecrets = "{.imagePullSecrets[*].name}"
	check(t, errors.Join(equal(read("sa/ci", pullSecrets), "registry"), equal(read("pvc/data", "{.spec.volumeName}"), ""),
		equal(read("job/setup", "{.spec.ttlSecondsAfterFinished}"), "")))

	fillIn(shop, "bbbbb")
	admin.kubectl(t, "patch", "serviceaccount/ci", "-n", shop, "--field-manager=operator", "-p",
		`{"metadata":{"labels":{"example.com/seen":"yes"},"annotations":{"example.com/id":"7"},"finalizers":["example.com/clean-up"]}}`)
	succeeds(admin.kube.AppsV1().Deployments(shop).Patch(t.Context(), "agent", types.MergePatchType, []byte(`{"spec":{"replicas":1}}`),
		metav1.PatchOptions{FieldManager: "kube-controller-manager"}, "scale"))(t)
	jobUID := read("job/setup", "{.metadata.uid}")
	for _, kind := range []string{"sa/ci", "pvc/data", "job/setup", "deployment/agent"} {
		tenant.kubectl(t, "label", kind, "-n", root, "edition-", "revised=yes")
		eventually(t, func() error { return equal(read(kind, "{.metadata.labels.revised}{.metadata.labels.edition}"), "yes") })
	}
	tenant.awaitInherited(t, shop, all...)
	check(t, errors.Join(
		equal(read("sa/ci", pullSecrets+` {.metadata.labels.example\.com/seen} {.metadata.annotations.example\.com/id} {.metadata.finalizers[0]}`),
			"registry ci-dockercfg-bbbbb yes 7 example.com/clean-up"),
		equal(read("pvc/data", `{.spec.volumeName} {.metadata.annotations.volume\.kubernetes\.io/selected-node}`), "bbbbb bbbbb"),
		equal(read("deployment/agent", "{.spec.replicas}"), "1"), equal(read("job/setup", "{.metadata.uid}"), jobUID),
	))
	// A change to what the source says is still reverted.
	admin.kubectl(t, "label", "sa/ci", "-n", shop, "revised=no", "--overwrite")
	eventually(t, func() error { return equal(read("sa/ci", "{.metadata.labels.revised}"), "yes") })

	// The operator gets to clean up after a copy that is withdrawn.
	tenant.kubectl(t, "delete", "sa/ci", "deployment/agent", "-n", root)
	awaitObject(t, tenant.kube.CoreV1().ServiceAccounts(shop), "ci", func(account *corev1.ServiceAccount) error {
		return errors.Join(equal(account.DeletionTimestamp != nil, true), equal(account.Finalizers, []string{"example.com/clean-up"}))
	})
	awaitGone(t, tenant.kube.AppsV1().Deployments(shop), "agent")
}

func TestATypeThatCanNeverBeCopiedIsRefused(t *testing.T) {
	t.Parallel()
	for _, entry := range []v1alpha1.PropagatedResource{{Resource: "pods"}, {Resource: "endpoints"}, {Group: "apps", Resource: "controllerrevisions", Mode: v1alpha1.ModeAllowPropagate}} {
		config := &v1alpha1.HierarchyConfig{ObjectMeta: metav1.ObjectMeta{Name: "config"}, Spec: v1alpha1.HierarchyConfigSpec{Resources: []v1alpha1.PropagatedResource{entry}}}
		check(t, failsWith(errorOf(admin.copse.HierarchyConfigs().Create(t.Context(), config, dryRun)), apierrors.IsInvalid, "spec.resources[0].resource", "cannot be copied", "propagate "))
	}
}

func TestCopiesCarryNoDeployToolsMarks(t *testing.T) {
	resetConfig(t)
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	shop := tenant.subnamespace(t, root)
	tenant.apply(t, root, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reader
  labels: {team: a, kapp.k14s.io/app: "1", objectset.rio.cattle.io/hash: "2", ship.example.com/release: "3"}
  annotations: {kapp.k14s.io/identity: "4", config.k8s.io/owning-inventory: "5", ship.example.com/id: "6"}`)
	has := func(want string) {
		t.Helper()
		eventually(t, func() error {
			role, err := tenant.kube.RbacV1().Roles(shop).Get(t.Context(), "reader", get)
			delete(role.Labels, v1alpha1.InheritedFromLabel)
			return errors.Join(err, equal(fmt.Sprint(role.Labels, role.Annotations), want))
		})
		awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(shop), shop, "Ready", "Propagated")
	}
	has("map[ship.example.com/release:3 team:a velero.io/exclude-from-backup:true] map[ship.example.com/id:6]")
	admin.configure(t, `{stripLabels: ["ship.example.com/*", "velero.io/*"], stripAnnotations: [ship.example.com/id]}`)
	has("map[team:a velero.io/exclude-from-backup:true] map[]")
}
