package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

var (
	create = metav1.CreateOptions{}
	get    = metav1.GetOptions{}
	list   = metav1.ListOptions{}
	remove = metav1.DeleteOptions{}
)

func unique(prefix string) string { return prefix + "-" + rand.String(6) }

// tryKubectl returns what kubectl printed, warnings and errors included.
func (a *actor) tryKubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	if user := a.config.Impersonate.UserName; user != "" {
		args = append([]string{"--as", user}, args...)
	}
	command := a.cluster.Kubectl(ctx, args...)
	command.Stdin = strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (a *actor) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return succeeds(a.tryKubectl(t.Context(), "", args...))(t)
}

func (a *actor) apply(t *testing.T, namespace, manifest string) string {
	t.Helper()
	return succeeds(a.tryKubectl(t.Context(), manifest, "apply", "-n", namespace, "-f", "-"))(t)
}

// createOnceAllowed is for a right that was just granted. It returns the object as JSON.
func (a *actor) createOnceAllowed(t *testing.T, namespace, manifest string) (created string) {
	t.Helper()
	eventually(t, func() (err error) {
		created, err = a.tryKubectl(t.Context(), manifest, "create", "-n", namespace, "-f", "-", "-o", "json")
		return err
	})
	return created
}

// own is the manifest of one of Copse's kinds.
func own(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: tenancy.copse.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: %s\n", kind, name, spec)
}

// namespace makes one that is ready for pods.
func (a *actor) namespace(t *testing.T, name string, labels map[string]string) string {
	t.Helper()
	succeeds(a.kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, create))(t)
	eventually(t, func() error { return errorOf(a.kube.CoreV1().ServiceAccounts(name).Get(t.Context(), "default", get)) })
	return name
}

func (a *actor) root(t *testing.T) string {
	t.Helper()
	return a.namespace(t, unique("root"), map[string]string{v1alpha1.ParentLabel: ""})
}

func (a *actor) child(t *testing.T, parent string) string {
	t.Helper()
	return a.namespace(t, unique("child"), map[string]string{v1alpha1.ParentLabel: parent})
}

func (a *actor) createSubnamespace(t *testing.T, parent, name string) error {
	return errorOf(a.copse.Subnamespaces(parent).Create(t.Context(), &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create))
}

func (a *actor) subnamespace(t *testing.T, parent string) string {
	t.Helper()
	name := unique("sub")
	check(t, a.createSubnamespace(t, parent, name))
	return name
}

// configure returns once the HierarchyConfig is in force.
func (a *actor) configure(t *testing.T, spec string) {
	t.Helper()
	a.apply(t, "default", own("HierarchyConfig", "config", spec))
	awaitObject(t, a.copse.HierarchyConfigs(), "config", func(config *v1alpha1.HierarchyConfig) error {
		return equal(config.Status.ObservedGeneration, config.Generation)
	})
}

func (a *actor) patchNamespace(t *testing.T, name, metadata string) error {
	return errorOf(a.kube.CoreV1().Namespaces().Patch(t.Context(), name, types.MergePatchType, []byte(`{"metadata":`+metadata+`}`), metav1.PatchOptions{}))
}

func parentPatch(parent string) string {
	return fmt.Sprintf(`{"labels":{%q:%q}}`, v1alpha1.ParentLabel, parent)
}

func (a *actor) move(t *testing.T, namespace, parent string) {
	t.Helper()
	check(t, a.patchNamespace(t, namespace, parentPatch(parent)))
}

// tenant is a new user with a built-in role in a namespace, and so in its subtree. It returns once that holds in each of below.
func (a *actor) tenant(t *testing.T, role, namespace string, below ...string) *actor {
	t.Helper()
	user := unique("tenant")
	a.kubectl(t, "create", "rolebinding", user, "-n", namespace, "--clusterrole", role, "--user", user)
	tenant := a.as(user)
	for _, name := range append(below, namespace) {
		eventually(t, func() error { return errorOf(tenant.kube.CoreV1().Pods(name).List(t.Context(), list)) })
	}
	return tenant
}

// amounts takes names and quantities in turn.
func amounts(pairs ...string) corev1.ResourceList {
	result := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		result[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return result
}

func pod(name string, requests ...string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "app", Image: "app", Resources: corev1.ResourceRequirements{Requests: amounts(requests...)}}},
	}}
}

func (a *actor) createPod(t *testing.T, namespace, name string, requests ...string) error {
	return errorOf(a.kube.CoreV1().Pods(namespace).Create(t.Context(), pod(name, requests...), create))
}

func (a *actor) createQuota(t *testing.T, namespace string, hard ...string) error {
	return errorOf(a.copse.TreeQuotas(namespace).Create(t.Context(), &v1alpha1.TreeQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "budget"}, Spec: v1alpha1.TreeQuotaSpec{Hard: amounts(hard...)},
	}, create))
}

// uses checks one amount of the quota "budget", and that nothing of it is reserved.
func (a *actor) uses(t *testing.T, namespace string, name corev1.ResourceName, want string) func() error {
	return func() error {
		usage, err := a.copse.QuotaUsages(namespace).Get(t.Context(), "budget", get)
		if err != nil {
			return err
		}
		used, reserved := usage.Status.Used[name], usage.Status.Reserved[name]
		return errors.Join(equal(used.String(), want), equal(reserved.String(), "0"))
	}
}

type getter[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
}

// awaitObject returns an object once it passes.
func awaitObject[T any](t *testing.T, client getter[T], name string, passes func(T) error) (object T) {
	t.Helper()
	eventually(t, func() (err error) {
		if object, err = client.Get(t.Context(), name, get); err != nil {
			return err
		}
		return passes(object)
	})
	return object
}

func awaitVerdict[T conditions.Object](t *testing.T, client getter[T], name, condition, reason string, messageParts ...string) T {
	t.Helper()
	return awaitObject(t, client, name, func(object T) error { return hasVerdict(object, condition, reason, messageParts...) })
}

func awaitGone[T any](t *testing.T, client getter[T], name string) {
	t.Helper()
	eventually(t, func() error { return failsWith(errorOf(client.Get(t.Context(), name, get)), apierrors.IsNotFound) })
}

// whileKilled runs a step between a kill -9 of the only replica and its restart.
func (a *actor) whileKilled(t *testing.T, step func()) {
	t.Helper()
	check(t, a.cluster.Signal(t.Context(), cluster.Replica(0), syscall.SIGKILL))
	defer func() {
		check(t, a.cluster.StartReplica(t.Context(), 0))
		check(t, a.cluster.AwaitAvailable(t.Context()))
	}()
	step()
}

// installCRD installs a namespaced type with a status, in a group of its own.
func (a *actor) installCRD(t *testing.T, group string) {
	t.Helper()
	a.apply(t, "default", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: buckets.%s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Bucket, plural: buckets}
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, group))
	eventually(t, func() error { return errorOf(a.tryKubectl(t.Context(), "", "get", "buckets."+group)) })
}

// grantCopse lets Copse use every type of a group.
func (a *actor) grantCopse(t *testing.T, group string) {
	t.Helper()
	a.apply(t, "default", fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %s, labels: {copse.dev/aggregate-to-apiserver: "true"}}
rules: [{apiGroups: [%[1]s], resources: ["*"], verbs: ["*"]}]
`, group))
}

func bucket(group, name, spec string) string {
	return fmt.Sprintf("apiVersion: %s/v1\nkind: Bucket\nmetadata: {name: %s}\nspec: %s\n", group, name, spec)
}

// addCluster puts a ClusterProfile in the inventory.
func (a *actor) addCluster(t *testing.T, name, region string) {
	t.Helper()
	a.apply(t, cluster.Namespace, clusterProfile(name, region))
}

func clusterProfile(name, region string) string {
	return fmt.Sprintf(`
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ClusterProfile
metadata: {name: %s, labels: {region: %s}}
spec: {clusterManager: {name: test}}
`, name, region)
}
