package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// setPodStatus does a kubelet's part for every pod of a namespace, once there is one.
func (a *actor) setPodStatus(t *testing.T, namespace, status string) {
	t.Helper()
	pods := a.kube.CoreV1().Pods(namespace)
	eventually(t, func() error { return equal(len(succeeds(pods.List(t.Context(), list))(t).Items) > 0, true) })
	for _, pod := range succeeds(pods.List(t.Context(), list))(t).Items {
		succeeds(pods.Patch(t.Context(), pod.Name, types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status"))(t)
	}
}

func TestContinuousCheckFollowsItsSubtreeAndNoMore(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team, sibling := admin.child(t, root), admin.child(t, root)
	shop := admin.child(t, team)
	tenant := admin.tenant(t, "edit", team, shop)
	admin.kubectl(t, "create", "deployment", "outside", "-n", sibling, "--image=app")
	tenant.apply(t, team, own("ReadinessCheck", "launch", "{targets: [{resources: [deployments]}, {resources: [jobs], minCount: 0}]}"))
	checks, views := tenant.copse.ReadinessChecks(team), tenant.copse.ReadinessStatuses(team)
	awaitVerdict(t, checks, "launch", "Reconciling", "TooFewObjects", "spec.targets[0] selects 0 objects, but its minCount is 1")

	tenant.kubectl(t, "create", "deployment", "web", "-n", shop, "--image=app")
	check(t, equal(tenant.awaitBlockers(t, team, "launch", map[string]string{shop + "/web": "InProgress: Available: 0/1"}).Status.Expected, 1))
	admin.setPodStatus(t, shop, podIsReady)
	tenant.kubectl(t, "wait", "readinesscheck/launch", "-n", team, "--for=condition=Ready", "--timeout="+patience.String())

	tenant.apply(t, team, job)
	awaitVerdict(t, checks, "launch", "Reconciling", "ObjectNotReady", "Job in progress")
	admin.setPodStatus(t, team, `{"phase":"Failed"}`)
	awaitVerdict(t, checks, "launch", "Stalled", "ObjectFailed", "jobs.batch "+team+"/migrate")
	tenant.kubectl(t, "delete", "job/migrate", "-n", team)
	awaitVerdict(t, checks, "launch", "Ready", "AllReady")

	admin.move(t, shop, sibling)
	awaitVerdict(t, views, "launch", "Reconciling", "TooFewObjects")
}

func TestTypeThatCannotBeWatchedIsAConditionUntilItCan(t *testing.T) {
	t.Parallel()
	root, group := admin.root(t), unique("late")+".example.com"
	output := admin.apply(t, root, own("ReadinessCheck", "storage", "{targets: [{apiGroup: "+group+", resources: [buckets]}]}"))
	check(t, contains(output, "Warning: spec.targets[0].resources[0]: the cluster does not serve buckets."+group))
	views := admin.copse.ReadinessStatuses(root)
	awaitVerdict(t, views, "storage", "Reconciling", "TypeNotFound")

	admin.installCRD(t, group)
	awaitVerdict(t, views, "storage", "Stalled", "TypeForbidden", "copse.dev/aggregate-to-apiserver", group)
	// The right to list is not enough: what was listed would look current, and not be.
	admin.kubectl(t, "create", "clusterrole", "list-"+group, "--verb=list", "--resource=buckets."+group)
	admin.kubectl(t, "create", "clusterrolebinding", group, "--clusterrole=list-"+group, "--serviceaccount=copse-system:copse")
	admin.apply(t, root, own("BindingPolicy", "storage", "{downsync: [{apiGroup: "+group+", resources: [buckets]}]}"))
	check(t, hasVerdict(succeeds(admin.copse.BindingResolutions(root).Get(t.Context(), "storage", get))(t), "Stalled", "TypeForbidden"))
	admin.grantCopse(t, group)
	admin.apply(t, root, bucket(group, "images", "{}"))
	awaitVerdict(t, views, "storage", "Reconciling", "ObjectNotReady", "has not written a status")
	admin.kubectl(t, "patch", "buckets."+group, "images", "-n", root, "--subresource=status", "--type=merge",
		"-p", `{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
	awaitVerdict(t, views, "storage", "Ready", "AllReady")

	admin.kubectl(t, "delete", "crd", "buckets."+group)
	awaitVerdict(t, views, "storage", "Reconciling", "TypeNotFound")
}

// kube-apiserver answers 429 for such a type, which a reflector retries in silence.
func TestTypeWithABrokenConversionWebhookIsACondition(t *testing.T) {
	root, group := admin.root(t), unique("broken")+".example.com"
	admin.grantCopse(t, group)
	admin.installCRD(t, group)
	admin.apply(t, root, bucket(group, "images", "{}"))
	// Nothing listens on port 1.
	admin.kubectl(t, "patch", "crd", "buckets."+group, "--type=json", "-p", `[
		{"op":"add","path":"/spec/versions/-","value":{"name":"v2","served":true,"storage":false,"schema":{"openAPIV3Schema":{"type":"object"}}}},
		{"op":"replace","path":"/spec/conversion","value":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],"clientConfig":{"url":"https://127.0.0.1:1"}}}}]`)
	// Left broken, it would hold up every namespace's deletion.
	defer admin.kubectl(t, "patch", "crd", "buckets."+group, "--type=json", "-p", `[{"op":"replace","path":"/spec/conversion","value":{"strategy":"None"}}]`)
	eventually(t, func() error { return contains(admin.kubectl(t, "get", "--raw", "/apis/"+group), group+"/v2") })

	admin.apply(t, root, own("ReadinessCheck", "storage", "{targets: [{apiGroup: "+group+", resources: [buckets]}]}"))
	awaitVerdict(t, admin.copse.ReadinessChecks(root), "storage", "Reconciling", "TypeUnavailable")
}
