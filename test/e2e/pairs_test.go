package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These tests pair two features, each sound by itself, in the ways that a hostile tenant would.

const holdPatch = `{"metadata":{"finalizers":["example.com/hold"]}}`

func policyMap(metadata, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: policy, %s}, data: {value: %s}}", metadata, value)
}

func (a *actor) awaitPolicy(t *testing.T, namespace, want string) {
	t.Helper()
	awaitObject(t, a.kube.CoreV1().ConfigMaps(namespace), "policy", func(held *corev1.ConfigMap) error { return equal(held.Data["value"], want) })
}

func TestADeletionThatATenantDragsOutKeepsNothingOpen(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	tenant, leaver := admin.tenant(t, "admin", team), admin.tenant(t, "view", root)
	mid := unique("mid")
	tenant.apply(t, team, own("Subnamespace", mid, "{allowCascadingDeletion: true}"))
	free := tenant.subnamespace(t, mid)
	check(t, tenant.createPod(t, mid, "stuck"))
	tenant.kubectl(t, "patch", "pod/stuck", "-n", mid, "--type=merge", "-p", holdPatch)
	eventually(t, func() error { return errorOf(leaver.kube.CoreV1().Pods(mid).List(t.Context(), list)) })

	// Kubernetes deletes nothing else in a namespace while a pod is left.
	tenant.kubectl(t, "delete", "subns", mid, "-n", team, "--wait=false")
	eventually(t, func() error {
		below, err := admin.kube.CoreV1().Namespaces().Get(t.Context(), free, get)
		return equal(apierrors.IsNotFound(err) || err == nil && below.DeletionTimestamp != nil, true)
	})
	binding := leaver.config.Impersonate.UserName
	check(t, failsWith(tenant.kube.RbacV1().RoleBindings(mid).Delete(t.Context(), binding, remove), apierrors.IsForbidden, "this is a copy"))
	admin.kubectl(t, "delete", "rolebinding", binding, "-n", root)
	eventually(t, func() error {
		return failsWith(errorOf(leaver.kube.CoreV1().Pods(mid).List(t.Context(), list)), apierrors.IsForbidden)
	})

	tenant.kubectl(t, "patch", "pod/stuck", "-n", mid, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	awaitGone(t, admin.kube.CoreV1().Namespaces(), mid)
}

func TestATenantCannotTakeANameThatAnExceptionGives(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	tenant, lead := admin.tenant(t, "admin", team), admin.tenant(t, "admin", root, team)
	for i, exception := range []string{"treeSelect=!%s", "treeSelect=%s", "select=%s" + v1alpha1.DepthLabelSuffix, "select=" + corev1.LabelMetadataName + "!=%s"} {
		name, role := unique("named"), fmt.Sprint("role-", i)
		admin.kubectl(t, "create", "role", role, "-n", root, "--verb=get", "--resource=pods")
		admin.kubectl(t, "annotate", "role", role, "-n", root, "propagate.copse.dev/"+fmt.Sprintf(exception, name))
		eventually(t, func() error {
			output, _ := tenant.tryKubectl(t.Context(), own("Subnamespace", name, "{}"), "create", "-n", team, "--dry-run=server", "-f", "-")
			return contains(output, "has an exception for a namespace named "+name, "ask an admin of "+root)
		})
		check(t, lead.createSubnamespace(t, team, name))
	}
}

func TestATenantCannotGetBetweenASourceAndItsCopy(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{inheritLabels: [`+podSecurity+`], resources: [{resource: configmaps, onConflict: Overwrite}]}`)
	newTeam := func(t *testing.T) (root, team string, tenant *actor) {
		root = admin.root(t)
		team = admin.child(t, root)
		return root, team, admin.tenant(t, "admin", team)
	}
	controlledBy := func(t *testing.T, namespace string) string {
		owner := awaitObject(t, admin.kube.CoreV1().ServiceAccounts(namespace), "default", func(*corev1.ServiceAccount) error { return nil })
		return fmt.Sprintf(`"ownerReferences": [{"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": %q, "controller": true}]`, owner.UID)
	}
	patch := func(t *testing.T, who *actor, namespace, metadata string) string {
		output, _ := who.tryKubectl(t.Context(), "", "patch", "configmap/policy", "-n", namespace, "--type=merge", "-p", `{"metadata":{`+metadata+`}}`)
		return output
	}

	t.Run("by forging one", func(t *testing.T) {
		root, team, tenant := newTeam(t)
		mark := fmt.Sprintf(`"labels": {%q: %q}`, v1alpha1.InheritedFromLabel, root)
		tenant.apply(t, team, policyMap(controlledBy(t, team)+", finalizers: [example.com/hold]", "forged"))
		check(t, errors.Join(
			contains(patch(t, tenant, team, mark), "only Copse sets the label"),
			contains(patch(t, tenant, team, mark+`, "ownerReferences": null`), "only Copse sets the label"),
		))
		// A controller with rights everywhere may pass a tenant's labels on. What is left of such an object gets the source's content.
		check(t, contains(patch(t, admin, team, mark+`, "ownerReferences": null`), "patched"))
		awaitObject(t, admin.kube.CoreV1().ConfigMaps(team), "policy", func(held *corev1.ConfigMap) error { return equal(held.DeletionTimestamp != nil, true) })
		admin.apply(t, root, policyMap("", "real"))
		admin.awaitPolicy(t, team, "real")
		check(t, contains(patch(t, admin, team, `"finalizers": null`), "patched"))
		awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(team), team, "Ready", "Propagated")
	})

	t.Run("by having a controller adopt it", func(t *testing.T) {
		root, team, _ := newTeam(t)
		admin.apply(t, root, policyMap("", "real"))
		admin.awaitPolicy(t, team, "real")
		check(t, contains(patch(t, admin, team, controlledBy(t, team)), "no controller may take it over"))
	})

	t.Run("by filling the namespace's annotations", func(t *testing.T) {
		root, team, tenant := newTeam(t)
		admin.mayPatchNamespaces(t, tenant)
		check(t, tenant.patchNamespace(t, team, `{"annotations":{"pad":"`+strings.Repeat("x", apivalidation.TotalAnnotationSizeLimitB-len("pad"))+`"}}`))
		admin.kubectl(t, "label", "namespace", root, podSecurity+"=restricted")
		admin.awaitLabel(t, team, podSecurity, "restricted")
		admin.apply(t, root, policyMap("", "real"))
		admin.awaitPolicy(t, team, "real")
		awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(team), team, "Stalled", "WriteFailed", "remove some of the namespace's annotations")
	})

	t.Run("by a native quota that is past its limit", func(t *testing.T) {
		root, team, _ := newTeam(t)
		immutable := func(value string) string {
			return strings.Replace(policyMap("", value), " data:", " immutable: true, data:", 1)
		}
		admin.apply(t, root, immutable("old"))
		admin.awaitPolicy(t, team, "old")
		admin.kubectl(t, "create", "quota", "native", "-n", team, "--hard=configmaps=0")
		awaitObject(t, admin.kube.CoreV1().ResourceQuotas(team), "native", func(quota *corev1.ResourceQuota) error { return equal(len(quota.Status.Used), 1) })
		admin.whileKilled(t, func() {
			admin.kubectl(t, "delete", "configmap/policy", "-n", root)
			admin.apply(t, root, immutable("new"))
		})
		awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(team), team, "Stalled", "WriteFailed", "exceeded quota: native")
		admin.awaitPolicy(t, team, "old")
	})
}
