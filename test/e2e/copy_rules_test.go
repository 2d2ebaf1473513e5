package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const substitutes = `propagate.copse.dev/substitute: "true"`

func TestAnOverrideHoldsForTheSourcesInItsSubtree(t *testing.T) {
	resetConfig(t)
	root, team := admin.root(t), unique("team")
	tenant := admin.tenant(t, "admin", root)
	warned := admin.apply(t, "default", own("HierarchyConfig", "config",
		"{resources: [{resource: configmaps, mode: Ignore, overrides: [{subtree: "+team+", mode: Propagate, onConflict: Overwrite}]}]}"))
	check(t, contains(warned, "overrides[0].subtree: no tree has a namespace "+team))
	awaitVerdict(t, admin.copse.HierarchyConfigs(), "config", "Ready", "Watching", team)

	check(t, tenant.createSubnamespace(t, root, team))
	shop := tenant.subnamespace(t, team)
	awaitObject(t, admin.copse.HierarchyConfigs(), "config", func(config *v1alpha1.HierarchyConfig) error {
		return lacks(fmt.Sprint(config.Status.Conditions), team)
	})
	tenant.apply(t, root, object("ConfigMap", "{name: home}", ""))
	tenant.apply(t, shop, object("ConfigMap", "{name: shared}", "data: {by: shop}"))
	tenant.apply(t, team, object("ConfigMap", "{name: shared}", "data: {by: team}"))
	access := "rolebindings/" + tenant.config.Impersonate.UserName + "@" + root
	view := tenant.awaitInherited(t, shop, "configmaps/shared@"+team, access)
	check(t, errors.Join(
		equal(view.Status.Resources[0].Mode, v1alpha1.ModePropagate),
		equal(view.Status.SourceModes, []v1alpha1.SourceMode{{Resource: "configmaps", From: root, Mode: v1alpha1.ModeIgnore}}),
		failsWith(tenant.kube.CoreV1().ConfigMaps(shop).Delete(t.Context(), "shared", remove), apierrors.IsForbidden, "this is a copy"),
		contains(tenant.plugin(t, "why", "configmap/home", "-n", shop), root+" has an object of that name", "does not propagate configmaps"),
	))

	// The type's own mode is Ignore, but the copy's source has another, so the copy does not follow the namespace out.
	preview := succeeds(tenant.requestMove(t, shop, root, dryRun))(t)
	check(t, equal(preview.Status.Lost, []v1alpha1.MovedCopy{{Namespace: shop, InheritedObject: v1alpha1.InheritedObject{Resource: "configmaps", Name: "shared", From: team}}}))
	succeeds(tenant.requestMove(t, shop, root, create))(t)
	tenant.awaitInherited(t, shop, access)
}

func TestSubstitutedCopiesFollowMovesAndOutlastARestart(t *testing.T) {
	resetConfig(t)
	root := admin.root(t)
	lendCopse(t, "deployments")
	admin.configure(t, "{resources: [{resource: configmaps}, {resource: secrets}, {group: apps, resource: deployments}]}")
	tenant := admin.tenant(t, "admin", root)
	team := tenant.subnamespace(t, root)
	shop := tenant.subnamespace(t, team)
	tenant.apply(t, root,
		object("ConfigMap", "{name: place, annotations: {"+substitutes+", note: $(COPSE_NAMESPACE)}}", `data: {path: "$(COPSE_ROOT)/$(COPSE_PARENT)/$(COPSE_NAMESPACE)"}`)+
			object("Secret", "{name: place, annotations: {"+substitutes+"}}", "immutable: true\nstringData: {user: $(COPSE_PARENT)}")+`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: place, annotations: {`+substitutes+`}}
spec:
  replicas: 0
  selector: {matchLabels: {app: place}}
  template: {metadata: {labels: {app: place}}, spec: {containers: [{name: app, image: app, args: [$(COPSE_PARENT)]}]}}`)
	// awaitPlace returns the versions of the copies in shop.
	awaitPlace := func(parent string) string {
		t.Helper()
		configMap := awaitObject(t, tenant.kube.CoreV1().ConfigMaps(shop), "place", func(c *corev1.ConfigMap) error {
			return errors.Join(equal(c.Data["path"], root+"/"+parent+"/"+shop), equal(c.Annotations["note"], shop))
		})
		secret := awaitObject(t, tenant.kube.CoreV1().Secrets(shop), "place", func(s *corev1.Secret) error { return equal(string(s.Data["user"]), parent) })
		deployment := awaitObject(t, tenant.kube.AppsV1().Deployments(shop), "place", func(d *appsv1.Deployment) error {
			return errors.Join(equal(d.Spec.Template.Spec.Containers[0].Args, []string{parent}), equal(d.Status.ObservedGeneration, d.Generation))
		})
		awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(shop), shop, "Ready", "Propagated")
		return fmt.Sprintln(configMap.ResourceVersion, secret.ResourceVersion, deployment.UID, deployment.Annotations[copies.StampAnnotation])
	}
	awaitPlace(team)
	succeeds(tenant.requestMove(t, shop, root, create))(t)
	awaitPlace(root)
	succeeds(admin.kube.CoreV1().ConfigMaps(shop).Patch(t.Context(), "place", types.MergePatchType, []byte(`{"data":{"path":"drift"}}`), metav1.PatchOptions{}))(t)
	before := awaitPlace(root)

	// The restart also shows that a pull secret is taken off, although no Secret asks for the watch on accounts any more.
	tenant.apply(t, root, registrySecret("pull"))
	tenant.awaitPullSecrets(t, shop, "pull")
	admin.whileKilled(t, func() { check(t, tenant.kube.CoreV1().Secrets(root).Delete(t.Context(), "pull", remove)) })
	tenant.awaitPullSecrets(t, shop)
	check(t, equal(awaitPlace(root), before))

	// This Secret just fits in team, and is too large under a longer name.
	long := unique(strings.Repeat("long", 12))
	check(t, tenant.createSubnamespace(t, root, long))
	large := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "large", Annotations: map[string]string{v1alpha1.SubstituteAnnotation: "true", v1alpha1.TreeSelectAnnotation: "!" + shop}},
		StringData: map[string]string{"key": strings.Repeat("hush", corev1.MaxSecretSize/4-5) + "$(COPSE_NAMESPACE)"},
	}
	succeeds(tenant.kube.CoreV1().Secrets(root).Create(t.Context(), large, create))(t)
	failed := awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(long), long, "Stalled", "WriteFailed", "invalid after substitution", "data")
	check(t, lacks(fmt.Sprint(failed.Status.Conditions), "hush"))
	tenant.awaitEvent(t, root, "large", "WriteFailed", long, "invalid after substitution")
	awaitObject(t, tenant.kube.CoreV1().Secrets(team), "large", func(s *corev1.Secret) error { return equal(strings.HasSuffix(string(s.Data["key"]), team), true) })
	check(t, tenant.kube.CoreV1().Secrets(root).Delete(t.Context(), "large", remove))

	tenant.apply(t, root, "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: named, annotations: {"+substitutes+"}}}")
	tenant.awaitEvent(t, root, "named", "BadException", "not allowed on Roles and RoleBindings")
}

func registrySecret(name string) string {
	return object("Secret", "{name: "+name+`, annotations: {propagate.copse.dev/all: "true", propagate.copse.dev/default-pull-secret: "true"}}`,
		"type: kubernetes.io/dockerconfigjson\nstringData: {.dockerconfigjson: '{}'}")
}

func pullSecretNames(entries []corev1.LocalObjectReference) (names []string) {
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

func (a *actor) awaitPullSecrets(t *testing.T, namespace string, want ...string) *corev1.ServiceAccount {
	t.Helper()
	return awaitObject(t, a.kube.CoreV1().ServiceAccounts(namespace), "default", func(account *corev1.ServiceAccount) error {
		return equal(pullSecretNames(account.ImagePullSecrets), want)
	})
}

func TestDefaultPullSecretComesAndGoesAndLeavesTheTenantsEntries(t *testing.T) {
	resetConfig(t)
	root := admin.root(t)
	admin.configure(t, "{resources: [{resource: secrets, mode: AllowPropagate}]}")
	tenant := admin.tenant(t, "admin", root)
	team, shop := tenant.subnamespace(t, root), tenant.subnamespace(t, root)
	setEntries := func(namespace, entries string) {
		t.Helper()
		patch := []byte(`{"imagePullSecrets":` + entries + `}`)
		succeeds(tenant.kube.CoreV1().ServiceAccounts(namespace).Patch(t.Context(), "default", types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	}
	setEntries(team, `[{"name":"pull"},{"name":"own"}]`)
	tenant.apply(t, root, registrySecret("pull"))
	tenant.awaitPullSecrets(t, root, "pull")
	tenant.awaitPullSecrets(t, shop, "pull")
	check(t, tenant.kube.CoreV1().ServiceAccounts(shop).Delete(t.Context(), "default", remove))
	tenant.awaitPullSecrets(t, shop, "pull")
	setEntries(shop, `[{"name":"own"}]`)
	tenant.awaitPullSecrets(t, shop, "own", "pull")

	tenant.kubectl(t, "annotate", "secret", "pull", "-n", root, v1alpha1.DefaultPullSecretAnnotation+"-")
	account := tenant.awaitPullSecrets(t, shop, "own")
	check(t, lacks(fmt.Sprint(account.Labels, account.Annotations), objects.AddedPullSecretsKey))
	tenant.awaitPullSecrets(t, root)
	awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(team), team, "Ready", "Propagated")
	tenant.awaitPullSecrets(t, team, "pull", "own")

	tenant.apply(t, shop, object("Secret", `{name: opaque, annotations: {propagate.copse.dev/default-pull-secret: "true"}}`, ""))
	awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(shop), shop, "Stalled", "BadPullSecret", `"opaque"`, "kubernetes.io/dockerconfigjson")

	const role = "copse:apiserver:common-copies"
	granted := admin.kubectl(t, "get", "clusterrole", role, "-o=jsonpath={.rules}")
	restore := func() {
		patch := []byte(`{"rules":` + granted + `}`)
		succeeds(admin.kube.RbacV1().ClusterRoles().Patch(context.WithoutCancel(t.Context()), role, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	}
	t.Cleanup(restore)
	admin.kubectl(t, "patch", "clusterrole", role, "--type=merge", "-p", `{"rules":`+strings.Replace(granted, `,"serviceaccounts"`, "", 1)+`}`)
	eventually(t, func() error {
		accounts := admin.as("system:serviceaccount:copse-system:copse").kube.CoreV1().ServiceAccounts(team)
		return failsWith(errorOf(accounts.Patch(t.Context(), "absent", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})), apierrors.IsForbidden)
	})
	tenant.apply(t, team, registrySecret("second"))
	tenant.awaitEvent(t, team, "second", "WriteFailed", "resources: [serviceaccounts], verbs: [patch]")
	restore()
	tenant.awaitPullSecrets(t, team, "pull", "own", "second")
}
