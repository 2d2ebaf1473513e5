package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

// isRefused checks the words with which kubectl apply fails.
func (a *actor) isRefused(t *testing.T, namespace, manifest string, parts ...string) {
	t.Helper()
	output, err := a.tryKubectl(t.Context(), manifest, "apply", "-n", namespace, "-f", "-")
	check(t, errors.Join(equal(err != nil, true), contains(output, parts...)))
}

// createDuplicatesAndDelete must run alone, because a request waits only 200 ms for Copse to see a delete.
func createDuplicatesAndDelete(t *testing.T) {
	root := admin.root(t)
	tenant := admin.tenant(t, "edit", root)
	check(t, admin.createQuota(t, root, "pods", "1", "cpu", "1"))
	for i := range 20 {
		name := fmt.Sprint("pod-", i)
		check(t, tenant.createPod(t, root, name, "cpu", "500m"))
		for range 15 {
			check(t, failsWith(tenant.createPod(t, root, name, "cpu", "2"), apierrors.IsAlreadyExists))
		}
		if i == 0 {
			eventually(t, tenant.uses(t, root, "cpu", "500m"))
		}
		check(t, tenant.kube.CoreV1().Pods(root).Delete(t.Context(), name, remove))
	}
}

func TestQuotaOnANewCustomTypeBindsAtOnceAndThenLetsGo(t *testing.T) {
	t.Parallel()
	root, group := admin.root(t), unique("counted")+".example.com"
	admin.grantCopse(t, group)
	admin.installCRD(t, group)
	buckets := admin.dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "buckets"}).Namespace(root)
	createBucket := func(name string) error {
		return errorOf(buckets.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": group + "/v1", "kind": "Bucket", "metadata": map[string]any{"name": name},
		}}, create))
	}
	check(t, createBucket("before"))
	eventually(t, func() error {
		return errorOf(admin.as("system:serviceaccount:copse-system:copse").tryKubectl(t.Context(), "", "get", "buckets."+group, "-A"))
	})
	check(t, admin.createQuota(t, root, "count/buckets."+group, "1"))
	check(t, failsWith(createBucket("after"), apierrors.IsForbidden, "exceeded quota: "+root+"/budget", "used: count/buckets."+group+"=1"))

	check(t, admin.copse.TreeQuotas(root).Delete(t.Context(), "budget", remove))
	stopped := regexp.MustCompile(`"Watch stopped".*buckets\.` + group)
	eventually(t, func() error {
		return errors.Join(
			equal(strings.Contains(admin.kubectl(t, "get", "validatingwebhookconfiguration/copse", "-o=yaml"), group), false),
			equal(stopped.Match(succeeds(os.ReadFile(admin.cluster.LogPath(cluster.Replica(0))))(t)), true))
	})
}

func TestQuotaOnATypeThatComesLaterEnforcesTheRestMeanwhile(t *testing.T) {
	t.Parallel()
	root, group := admin.root(t), unique("later")+".example.com"
	check(t, admin.createQuota(t, root, "count/buckets."+group, "1", "secrets", "0"))
	admin.isRefused(t, root, object("Secret", "{name: s}", ""), "exceeded quota", "secrets=1")
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Stalled", "TypeNotFound")

	admin.grantCopse(t, group)
	admin.installCRD(t, group)
	admin.apply(t, root, bucket(group, "first", "{}"))
	admin.isRefused(t, root, bucket(group, "second", "{}"), "exceeded quota")
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Ready", "Enforced")
}

func TestMeasureLimitsAFieldByEveryWayToChangeIt(t *testing.T) {
	t.Parallel()
	root, group := admin.root(t), unique("measured")+".example.com"
	tenant := admin.tenant(t, "cluster-admin", root)
	admin.grantCopse(t, group)
	admin.installCRD(t, group)
	admin.kubectl(t, "patch", "crd", "buckets."+group, "--type=json", "-p",
		`[{"op":"add","path":"/spec/versions/0/subresources/scale","value":{"specReplicasPath":".spec.copies","statusReplicasPath":".status.copies"}}]`)
	admin.apply(t, root, own("TreeQuota", "budget", fmt.Sprintf(`{hard: {example.com/size: 10Gi, example.com/copies: 3, example.com/replicas: 2}, measures: [
  {name: example.com/size, group: %s, resource: buckets, expression: "quantity(object.spec.size)"},
  {name: example.com/copies, group: %[1]s, resource: buckets, expression: "object.spec.copies"},
  {name: example.com/replicas, group: apps, resource: deployments, expression: "object.spec.replicas"}]}`, group)))
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Ready", "Enforced")

	tenant.apply(t, root, bucket(group, "images", "{size: 6Gi, copies: 1}"))
	eventually(t, tenant.uses(t, root, "example.com/size", "6Gi"))
	tenant.isRefused(t, root, bucket(group, "logs", "{size: 5Gi, copies: 1}"), "requested: example.com/size=5Gi, used: example.com/size=6Gi")
	tenant.isRefused(t, root, bucket(group, "images", "{size: 11Gi, copies: 1}"), "requested: example.com/size=5Gi")
	tenant.isRefused(t, root, bucket(group, "logs", "{size: -1Gi, copies: 1}"), "cannot measure example.com/size", "cannot be negative")
	tenant.isRefused(t, root, bucket(group, "logs", "{copies: 1}"), "cannot measure example.com/size", "no such key: size")
	tenant.apply(t, root, bucket(group, "images", "{size: 2Gi, copies: 1}"))
	eventually(t, tenant.uses(t, root, "example.com/size", "2Gi"))

	tenant.kubectl(t, "create", "deployment", "web", "-n", root, "--image=app")
	for object, limit := range map[string]string{"buckets." + group + "/images": "3", "deployment/web": "2"} {
		output, _ := tenant.tryKubectl(t.Context(), "", "scale", object, "-n", root, "--replicas=4")
		check(t, contains(output, "exceeded quota"))
		tenant.kubectl(t, "scale", object, "-n", root, "--replicas="+limit)
	}
	eventually(t, tenant.uses(t, root, "example.com/copies", "3"))
}

func TestMeasuresAuthorMustBeAllowedToListItsType(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	child := admin.child(t, root)
	tenant := admin.tenant(t, "admin", root, child)
	measuring := func(resource string) string {
		return own("TreeQuota", "budget", `{hard: {example.com/n: 1}, measures: [{name: example.com/n, resource: `+resource+`, expression: "1"}]}`)
	}
	tenant.isRefused(t, child, measuring("podtemplates"), "cannot list podtemplates in namespace "+child)
	tenant.isRefused(t, child, measuring("secrets"), "spec.measures[0].resource", "cannot be measured")
	tenant.isRefused(t, child, own("TreeQuota", "budget", "{hard: {count/nodes: 1}}"), "spec.hard[count/nodes]", "cluster-scoped")
	tenant.isRefused(t, child, own("TreeQuota", "budget", "{hard: {count/deployments: 1}}"), `in the group "apps"?`)
}

func TestTargetBindsADescendantFromAbove(t *testing.T) {
	t.Parallel()
	root, foreign := admin.root(t), admin.root(t)
	team, sibling := admin.child(t, root), admin.child(t, root)
	shop := admin.child(t, team)
	lead, tenant := admin.tenant(t, "admin", root, team), admin.tenant(t, "admin", team, shop)
	lead.apply(t, root, own("TreeQuota", "share", "{target: "+team+", hard: {pods: 2}}"))
	check(t, errors.Join(tenant.createPod(t, team, "a"), tenant.createPod(t, shop, "b"), admin.createPod(t, sibling, "c"), admin.createPod(t, foreign, "d")))
	check(t, failsWith(tenant.createPod(t, shop, "c"), apierrors.IsForbidden, "exceeded quota: "+root+"/share"))
	lead.isRefused(t, root, own("TreeQuota", "share", "{hard: {pods: 2}}"), "spec.target", "cannot be changed")

	// The tenant cannot read the quota, but sees what it leaves.
	check(t, failsWith(errorOf(tenant.copse.QuotaUsages(root).Get(t.Context(), "share", get)), apierrors.IsForbidden))
	awaitObject(t, tenant.copse.AppliedQuotas(shop), root+".share", func(applied *v1alpha1.AppliedQuota) error {
		return equal(applied.Status, v1alpha1.AppliedQuotaStatus{
			Enforcement: "Strict", Hard: amounts("pods", "2"), Used: amounts("pods", "2"), Reserved: amounts("pods", "0"), UsedHere: amounts("pods", "1"),
			Available: amounts("pods", "0"),
		})
	})
	table := tenant.kubectl(t, "get", "appliedquotas", "-n", shop)
	check(t, errors.Join(equal(headerOf(table), "NAME REQUEST LIMIT ENFORCEMENT AGE"), contains(table, "pods: 2/2")))
	check(t, equal(admin.kubectl(t, "get", "aq", "-n", sibling, "-o=name"), ""))

	lead.apply(t, root, own("TreeQuota", "jobs", "{target: "+shop+", scopes: [Terminating], hard: {pods: 0}}"))
	check(t, equal(succeeds(tenant.copse.AppliedQuotas(shop).Get(t.Context(), root+".jobs", get))(t).Status.Scopes, []corev1.ResourceQuotaScope{"Terminating"}))

	// A target in another tree is neither bound nor shown.
	check(t, contains(lead.apply(t, root, own("TreeQuota", "spy", "{target: "+foreign+", hard: {pods: 0}}")), "Warning", "nothing is enforced"))
	spy := awaitVerdict(t, lead.copse.QuotaUsages(root), "spy", "Stalled", "TargetNotBelow")
	check(t, errors.Join(equal(spy.Status.Used, amounts("pods", "0")), equal(len(spy.Status.Namespaces), 0), admin.createPod(t, foreign, "e")))
}

func TestNamespacesLimitCountsDescendants(t *testing.T) {
	t.Parallel()
	root, other := admin.root(t), admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	team := tenant.subnamespace(t, root)
	check(t, admin.createQuota(t, root, "namespaces", "5"))
	errs := make([]error, 12)
	var clients sync.WaitGroup
	for i := range errs {
		clients.Go(func() { errs[i] = tenant.createSubnamespace(t, []string{root, team}[i%2], unique("sub")) })
	}
	clients.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	check(t, equal(len(errs), 8))
	for _, err := range errs {
		check(t, failsWith(err, apierrors.IsForbidden, "exceeded quota: "+root+"/budget, requested: namespaces=1"))
	}
	eventually(t, tenant.uses(t, root, "namespaces", "5"))
	check(t, failsWith(admin.createNamespace(t, unique("direct"), map[string]string{v1alpha1.ParentLabel: team}, create), apierrors.IsForbidden, "exceeded quota"))
	check(t, failsWith(admin.patchNamespace(t, admin.child(t, other), parentPatch(team)), apierrors.IsForbidden, "do not fit", "namespaces=1"))
}

func TestEnforcementModesWithCopseUpAndDown(t *testing.T) {
	// The outage of a Strict quota stays in its own subtree, even beside siblings.
	other := admin.root(t)
	strict, lenient, warned := admin.child(t, other), admin.child(t, other), admin.root(t)
	plain := admin.namespace(t, unique("plain"), nil)
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(other), other, "Ready", "Propagated")
	admin.apply(t, other, own("TreeQuota", "budget", "{hard: {configmaps: 9}}"))
	admin.apply(t, strict, own("TreeQuota", "budget", "{hard: {pods: 5, services: 5}}"))
	admin.apply(t, lenient, own("TreeQuota", "budget", "{enforcement: BestEffort, hard: {pods: 0}}"))
	admin.apply(t, warned, own("TreeQuota", "budget", "{enforcement: Warn, hard: {pods: 0}}"))
	check(t, failsWith(admin.createPod(t, lenient, "up"), apierrors.IsForbidden, "exceeded quota"))
	check(t, contains(admin.kubectl(t, "run", "up", "-n", warned, "--image=app"), "Warning: exceeded quota: "+warned+"/budget", "created"))
	check(t, admin.createPod(t, strict, "old"))
	admin.kubectl(t, "create", "service", "clusterip", "web", "-n", strict, "--tcp=80")
	eventually(t, admin.uses(t, strict, "pods", "1"))

	admin.whileKilled(t, func() {
		patchService := func(patch string) error {
			return errorOf(admin.kube.CoreV1().Services(strict).Patch(t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
		}
		check(t, failsWith(admin.createPod(t, strict, "down"), apierrors.IsInternalError, "pods.quota.copse.dev"))
		check(t, failsWith(patchService(`{"spec":{"type":"NodePort"}}`), apierrors.IsInternalError, "services.quota-updates.copse.dev"))
		for _, namespace := range []string{lenient, warned, other, plain} {
			check(t, admin.createPod(t, namespace, "down"))
		}
		admin.setPodStatus(t, strict, `{"phase":"Running"}`)
		check(t, errors.Join(
			patchService(`{"metadata":{"labels":{"a":"b"}},"spec":{"selector":{"app":"other"}}}`),
			errorOf(admin.kube.CoreV1().Pods(strict).Patch(t.Context(), "old", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{})),
			errorOf(admin.kube.CoreV1().Secrets(strict).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "unnamed"}}, create)),
			admin.kube.CoreV1().Pods(strict).Delete(t.Context(), "old", remove),
		))
	})
	eventually(t, admin.uses(t, strict, "pods", "0"))
	eventually(t, admin.uses(t, lenient, "pods", "1"))
}

func TestDeploymentShowsTheDenialAndCompletesWhenTheLimitIsRaised(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	shop := admin.child(t, root)
	tenant := admin.tenant(t, "edit", root, shop)
	check(t, admin.createQuota(t, root, "pods", "2"))
	tenant.kubectl(t, "create", "deployment", "web", "-n", shop, "--image=app")
	tenant.kubectl(t, "scale", "deployment/web", "-n", shop, "--replicas=4")
	eventually(t, func() error {
		return contains(tenant.kubectl(t, "get", "events", "-n", shop, "--field-selector=reason=FailedCreate"), "exceeded quota: "+root+"/budget")
	})
	eventually(t, admin.uses(t, root, "pods", "2"))
	admin.kubectl(t, "patch", "treequota/budget", "-n", root, "--type=merge", "-p", `{"spec":{"hard":{"pods":"4"}}}`)
	tenant.kubectl(t, "wait", "deployment/web", "-n", shop, "--for=jsonpath={.status.replicas}=4", "--timeout="+patience.String())
}
