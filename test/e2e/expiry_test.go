package e2e

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const expiryBinding = "copse:expiry"

// pipeline is a ServiceAccount of a namespace, which is an admin there and below.
func (a *actor) pipeline(t *testing.T, namespace string) *actor {
	t.Helper()
	a.kubectl(t, "create", "rolebinding", "ci", "-n", namespace, "--clusterrole", "admin", "--serviceaccount", namespace+":ci")
	ci := a.as("system:serviceaccount:" + namespace + ":ci")
	eventually(t, func() error { return errorOf(ci.kube.CoreV1().Pods(namespace).List(t.Context(), list)) })
	return ci
}

func (a *actor) endOf(t *testing.T, parent, name string) time.Time {
	t.Helper()
	return succeeds(a.copse.Subnamespaces(parent).Get(t.Context(), name, get))(t).Status.ExpiresAt.Time
}

func TestAPreviewIsCreatedTwiceRenewedAndExpires(t *testing.T) {
	t.Parallel()
	root, name := admin.root(t), unique("pr")
	ci := admin.pipeline(t, root)
	subs, namespaces := ci.copse.Subnamespaces(root), admin.kube.CoreV1().Namespaces()

	// Two jobs run at once, and each deploys as soon as its command has returned.
	succeeds(buildPlugin())(t)
	var jobs sync.WaitGroup
	outputs, errs := make([]string, 2), make([]error, 2)
	for i := range 2 {
		jobs.Go(func() {
			outputs[i], _, errs[i] = ci.tryPlugin(t, "", "create", name, "-n", root, "--ttl", "72h")
			errs[i] = errors.Join(errs[i], ci.createPod(t, name, fmt.Sprint("web-", i)))
		})
	}
	jobs.Wait()
	check(t, errors.Join(errs...))
	expect(t, contains(strings.Join(outputs, ""), name+" created in "+root+", expires at", name+" renewed in "))
	ci.apply(t, name, own("ReadinessCheck", "gate", `{mode: Once, targets: [{apiGroup: "", resources: [pods], ready: "true"}]}`))
	ci.plugin(t, "wait", "gate", "-n", name, "--timeout", patience.String())

	before := succeeds(subs.Get(t.Context(), name, get))(t)
	expect(t, contains(ci.plugin(t, "create", name, "-n", root), name+" unchanged in"))
	expect(t, contains(ci.plugin(t, "create", name, "-n", root, "--annotations", "allow.copse.dev/service-types=ClusterIP"), name+" updated in"))
	expect(t, equal(succeeds(namespaces.Get(t.Context(), name, get))(t).Annotations["allow.copse.dev/service-types"], "ClusterIP"))
	ci.apply(t, root, own("Subnamespace", name, "{ttl: 72h}"))
	expect(t, equal(ci.endOf(t, root, name), before.Status.ExpiresAt.Time))
	check(t, ci.patchSubnamespace(t.Context(), root, name, `{"spec":{"ttl":"60h30m"}}`))
	expect(t, contains(ci.kubectl(t, "get", "subns", "-n", root), "TIME LEFT", "2d12h"))
	eventually(t, func() error { return contains(ci.plugin(t, "tree", root), "TIME LEFT", "2d12h") })

	renewed := time.Now()
	check(t, ci.patchSubnamespace(t.Context(), root, name, `{"spec":{"ttl":"2s"}}`))
	doomed := awaitObject(t, namespaces, name, func(n *corev1.Namespace) error { return equal(n.Status.Phase, corev1.NamespaceTerminating) })
	if deleted := doomed.DeletionTimestamp.Time; deleted.Before(renewed.Add(2 * time.Second)) {
		t.Errorf("it was given 2 s at %s, and deleted at %s", renewed, deleted)
	}
	events := succeeds(ci.kube.CoreV1().Events(root).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=ExpiresSoon,involvedObject.name=" + name}))(t).Items
	if len(events) == 0 || !events[0].CreationTimestamp.Before(doomed.DeletionTimestamp) {
		t.Fatalf("it was deleted at %s, and the Events are %+v", doomed.DeletionTimestamp, events)
	}
	expect(t, contains(events[0].Message, "deletes namespace "+name, v1alpha1.RenewAnnotation))

	// The next run comes while the last namespace is still terminating.
	expect(t, contains(ci.plugin(t, "create", name, "-n", root, "--ttl", "1h"), name+" created in"))
	expect(t, ci.createPod(t, name, "web-0"))
}

func TestCreateReplacesOnlyASubnamespaceWhoseNamespaceIsGone(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	ci := admin.pipeline(t, root)
	gone, moved := ci.subnamespace(t, root), ci.subnamespace(t, root)
	check(t, ci.patchSubnamespace(t.Context(), root, gone, `{"spec":{"allowCascadingDeletion":true}}`))
	check(t, admin.kube.CoreV1().Namespaces().Delete(t.Context(), gone, remove))
	expect(t, contains(ci.plugin(t, "create", gone, "-n", root, "--ttl", "1h"), gone+" created in"))
	expect(t, ci.createPod(t, gone, "web"))
	expect(t, equal(succeeds(ci.copse.Subnamespaces(root).Get(t.Context(), gone, get))(t).Spec.AllowCascadingDeletion, true))

	admin.move(t, moved, gone)
	expect(t, contains(ci.pluginFails(t, "create", moved, "-n", root, "--ttl", "1h"), "has moved", "Choose another name"))
	// A Subnamespace that owns nothing shows no end on the namespace of its name, and its expiry leaves that alone.
	check(t, ci.patchSubnamespace(t.Context(), root, moved, `{"spec":{"ttl":"1s"}}`))
	expect(t, equal(succeeds(ci.copse.MyNamespaces().Get(t.Context(), moved, get))(t).Status.ExpiresAt == nil, true))
	awaitGone(t, ci.copse.Subnamespaces(root), moved)
	expect(t, equal(admin.phase(t, moved), corev1.NamespaceActive))
}

func TestExpiryGoesFromTheLeavesUp(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	ci := admin.pipeline(t, root)
	top := ci.subnamespace(t, root)
	leaf := ci.subnamespace(t, top)
	cloud := startOperator(t, top)
	cloud.createVolume(t, top, "shared")
	cloud.createVolume(t, leaf, "slow")
	resume := cloud.hang(leaf, "slow")
	subs, bindings := ci.copse.Subnamespaces(root), admin.kube.RbacV1().RoleBindings

	check(t, ci.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"1s","allowCascadingDeletion":true}}`))
	awaitVerdict(t, subs, top, v1alpha1.ConditionReconciling, "Expiring", leaf, "/slow", volumeFinalizer)
	expect(t, equal(succeeds(admin.volumes(top).Get(t.Context(), "shared", get))(t).GetDeletionTimestamp() == nil, true))
	expect(t, failsWith(errorOf(bindings(top).Get(t.Context(), expiryBinding, get)), apierrors.IsNotFound))

	// A renewal stops it, and Copse gives up its rights, although the tenant has put a finalizer on them.
	ci.kubectl(t, "patch", "rolebinding", expiryBinding, "-n", leaf, "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/keep"]}}`)
	expect(t, contains(ci.kubectl(t, "patch", "subns", top, "-n", root, "--type=merge", "-p", `{"spec":{"ttl":"1h"}}`), "Warning", "it had begun"))
	eventually(t, func() error {
		held, err := bindings(leaf).Get(t.Context(), expiryBinding, get)
		return errors.Join(err, equal(len(held.Subjects), 0), equal(held.DeletionTimestamp != nil, true))
	})
	ci.kubectl(t, "patch", "rolebinding", expiryBinding, "-n", leaf, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)

	resume()
	check(t, ci.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"1s"}}`))
	awaitGone(t, admin.kube.CoreV1().Namespaces(), top)
	expect(t, errors.Join(equal(admin.phase(t, leaf), "absent"), failsWith(errorOf(subs.Get(t.Context(), top, get)), apierrors.IsNotFound)))
}

func TestAnExpiryThatHangsIsStalledAndSaysWhy(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	ci := admin.pipeline(t, root)
	name, subs := ci.subnamespace(t, root), ci.copse.Subnamespaces(root)
	ci.apply(t, name, `{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/never]}}`)
	admin.apply(t, name, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {count/rolebindings.rbac.authorization.k8s.io: 0}}}`)
	awaitObject(t, admin.kube.CoreV1().ResourceQuotas(name), "full", func(quota *corev1.ResourceQuota) error { return equal(len(quota.Status.Used), 1) })
	check(t, ci.patchSubnamespace(t.Context(), root, name, `{"spec":{"ttl":"1s"}}`))
	awaitVerdict(t, subs, name, v1alpha1.ConditionStalled, "ExpiryBlocked", expiryBinding, "exceeded quota")
	check(t, admin.kube.CoreV1().ResourceQuotas(name).Delete(t.Context(), "full", remove))
	awaitVerdict(t, subs, name, v1alpha1.ConditionStalled, "ExpiryBlocked", "configmaps/held", "example.com/never")
	expect(t, equal(admin.phase(t, name), corev1.NamespaceActive))
	expect(t, contains(ci.pluginFails(t, "create", name, "-n", root, "--ttl", "1h"), "has expired, and its deletion is blocked", "configmaps/held", v1alpha1.RenewAnnotation))
}

func TestExpiryMeetsATenantsGuards(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	ci := admin.pipeline(t, root)
	top := ci.subnamespace(t, root)
	kept, subs := ci.subnamespace(t, top), ci.copse.Subnamespaces(root)
	ci.apply(t, top, `{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/never]}}`)
	ci.apply(t, top, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
	isRefused := func(words ...string) {
		t.Helper()
		awaitVerdict(t, subs, top, v1alpha1.ConditionStalled, "ExpiryRefused", words...)
		expect(t, equal(succeeds(ci.kube.CoreV1().ConfigMaps(top).Get(t.Context(), "held", get))(t).DeletionTimestamp == nil, true))
		expect(t, errors.Join(equal(admin.phase(t, top), corev1.NamespaceActive), equal(admin.phase(t, kept), corev1.NamespaceActive)))
	}

	admin.apply(t, root, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces], resourceNames: [%[1]s]}]}
  validations: [{expression: "false", message: under legal hold}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`, kept))
	eventually(t, func() error {
		return failsWith(admin.kube.CoreV1().Namespaces().Delete(t.Context(), kept, metav1.DeleteOptions{DryRun: dryRun.DryRun}), apierrors.IsInvalid)
	})
	check(t, ci.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"1s","allowCascadingDeletion":true}}`))
	isRefused(kept, "under legal hold")
	// A cluster admin's delete would pass here.
	check(t, ci.patchSubnamespace(t.Context(), top, kept, `{"spec":{"deletionPolicy":"Retain"}}`))
	isRefused(kept, "would be retained")
	// With Retain only the Subnamespace expires, and its namespace is then in the way.
	expect(t, contains(ci.kubectl(t, "patch", "subns", kept, "-n", top, "--type=merge", "-p", `{"spec":{"ttl":"1s"}}`), "Warning", "its namespace stays"))
	isRefused(kept, "belongs to no Subnamespace")
	check(t, ci.patchSubnamespace(t.Context(), root, top, `{"spec":{"allowCascadingDeletion":false}}`))
	admin.move(t, kept, root)
	isRefused("PersistentVolumeClaim data", "spec.allowCascadingDeletion")

	check(t, errorOf(ci.kube.CoreV1().ConfigMaps(top).Patch(t.Context(), "held", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})))
	check(t, ci.kube.CoreV1().PersistentVolumeClaims(top).Delete(t.Context(), "data", remove))
	awaitGone(t, subs, top)
	expect(t, errors.Join(equal(admin.isGoing(t, top), true), equal(admin.isGoing(t, kept), false)))
}

func TestATTLTakesTheRightToDelete(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	editor := admin.as(unique("editor"))
	admin.apply(t, root, fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: editor}, rules: [{apiGroups: [tenancy.copse.dev], resources: [subnamespaces], verbs: [get, create, patch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: editor}, roleRef: {kind: Role, name: editor}, subjects: [{kind: User, name: %s}]}
`, editor.config.Impersonate.UserName))
	top := admin.subnamespace(t, root)
	below := admin.subnamespace(t, top)
	needsDelete := func(err error, action string) {
		t.Helper()
		expect(t, failsWith(err, apierrors.IsForbidden, action, "must be allowed to delete subnamespaces"))
	}
	check(t, editor.patchSubnamespace(t.Context(), top, below, `{"spec":{"deletionPolicy":"Retain"}}`))
	short := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Name: unique("sub")}, Spec: v1alpha1.SubnamespaceSpec{TTL: &metav1.Duration{Duration: time.Hour}}}
	needsDelete(errorOf(editor.copse.Subnamespaces(root).Create(t.Context(), short, create)), "spec.ttl")
	needsDelete(editor.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"9h"}}`), "spec.ttl")

	check(t, admin.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"9h","deletionPolicy":"Retain"}}`))
	needsDelete(editor.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"8h"}}`), "spec.ttl")
	needsDelete(editor.patchSubnamespace(t.Context(), root, top, `{"spec":{"allowCascadingDeletion":true}}`), "spec.allowCascadingDeletion")
	needsDelete(editor.patchSubnamespace(t.Context(), root, top, `{"spec":{"deletionPolicy":"Delete"}}`), "spec.deletionPolicy")
	needsDelete(editor.patchSubnamespace(t.Context(), top, below, `{"spec":{"deletionPolicy":"Delete"}}`), "below a Subnamespace that has a ttl")
	end := editor.endOf(t, root, top)
	check(t, editor.patchSubnamespace(t.Context(), root, top, `{"status":{"expiresAt":"2001-01-01T00:00:00Z"}}`))
	expect(t, equal(editor.endOf(t, root, top), end))
	expect(t, editor.patchSubnamespace(t.Context(), root, top, `{"metadata":{"annotations":{"copse.dev/renew":"again"}},"spec":{"ttl":"10h"}}`))
	expect(t, editor.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":null}}`))

	for kind, patch := range map[types.PatchType]string{
		types.MergePatchType: `{"spec":{"ttl":"3d"}}`, types.StrategicMergePatchType: `{"spec":{"ttl":3600}}`,
		types.JSONPatchType: `[{"op":"add","path":"/spec/ttl","value":"3d"}]`, types.ApplyYAMLPatchType: own("Subnamespace", top, "{ttl: 3d}"),
	} {
		_, err := admin.copse.Subnamespaces(root).Patch(t.Context(), top, kind, []byte(patch), metav1.PatchOptions{FieldManager: "test"})
		expect(t, failsWith(err, apierrors.IsInvalid, "spec.ttl", "three days as 72h"))
	}
	expect(t, failsWith(admin.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"0s"}}`), apierrors.IsInvalid, "spec.ttl", "from 1s"))
}
