package e2e

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// bucketOwner returns a namespace, a new group of buckets, and a tenant who has made one with each name.
func bucketOwner(t *testing.T, names ...string) (team, group string, tenant *actor) {
	t.Helper()
	team, group = admin.root(t), admin.buckets(t)
	tenant = admin.tenant(t, "edit", team)
	var manifests []string
	for _, name := range names {
		manifests = append(manifests, bucket(group, name, "{}"))
	}
	tenant.createOnceAllowed(t, team, strings.Join(manifests, "---\n"))
	return team, group, tenant
}

func (a *actor) setBucketStatus(t *testing.T, namespace, group, name, status string) {
	t.Helper()
	buckets := a.dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "buckets"}).Namespace(namespace)
	patch := `[{"op":"add","path":"/status","value":` + status + `}]`
	succeeds(buckets.Patch(t.Context(), name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{}, "status"))(t)
}

// annotateBuckets sets an annotation of the type's definition. The value is JSON, so null removes it.
func (a *actor) annotateBuckets(t *testing.T, group, key, value string) error {
	definitions := a.dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, key, value)
	return errorOf(definitions.Patch(t.Context(), "buckets."+group, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func TestACustomResourceIsReadyOnlyOnEvidence(t *testing.T) {
	t.Parallel()
	team, group, tenant := bucketOwner(t, "good", "degraded", "nested", "first-try", "silent")
	for name, status := range map[string]string{
		"good":      `{"phase":"Running"}`,
		"degraded":  `{"conditions":[{"type":"Available","status":"True"},{"type":"Degraded","status":"True","message":"a disk is lost"}]}`,
		"nested":    `{"parents":[{"conditions":[{"type":"Accepted","status":"True"},{"type":"ResolvedRefs","status":"False"}]}]}`,
		"first-try": `{"observedGeneration":-1,"conditions":[{"type":"Ready","status":"False","observedGeneration":1,"message":"no such chart"}]}`,
		"silent":    `{"phase":"Mauve"}`,
	} {
		tenant.setBucketStatus(t, team, group, name, status)
	}
	checkOf := func(name, fields string) string {
		return own("ReadinessCheck", name, "{targets: [{apiGroup: "+group+", resources: [buckets], "+fields+"}]}")
	}
	tenant.apply(t, team, checkOf("all", "minCount: 5"))
	view := tenant.awaitBlockers(t, team, "all", map[string]string{
		team + "/degraded":  "Failed: Degraded is True: a disk is lost",
		team + "/nested":    "InProgress: status.parents[0]: ResolvedRefs is False",
		team + "/first-try": "InProgress: Ready is False: no such chart",
		team + "/silent":    "Unknown: its status does not say whether it is ready",
	})
	check(t, hasVerdict(view, "Stalled", "ObjectFailed", "degraded"))

	// The second worst blocker is the unknown one, and its message ends in a rule.
	_, rule, _ := strings.Cut(view.Status.Blockers[1].Message, "to: ")
	tenant.apply(t, team, checkOf("settled", fmt.Sprintf("objectNames: [silent], ready: %q", rule)))
	awaitVerdict(t, tenant.copse.ReadinessChecks(team), "settled", "Ready", "AllReady")

	tenant.apply(t, team, checkOf("chart", `objectNames: [first-try], failed: "object.status.conditions.exists(c, c.status == 'False')"`))
	awaitVerdict(t, tenant.copse.ReadinessChecks(team), "chart", "Stalled", "ObjectFailed", "no such chart")
}

func TestADefinitionGivesItsRulesToRunningChecks(t *testing.T) {
	t.Parallel()
	team, group, tenant := bucketOwner(t, "images")
	tenant.setBucketStatus(t, team, group, "images", `{"phase":"Mauve"}`)
	target := "{apiGroup: " + group + ", resources: [buckets]"
	tenant.apply(t, team, own("ReadinessCheck", "plain", "{targets: ["+target+"}]}"))
	tenant.apply(t, team, own("ReadinessCheck", "gate", "{mode: Once, targets: ["+target+"}]}"))
	tenant.apply(t, team, own("ReadinessCheck", "own-rule", "{targets: ["+target+`, ready: "object.status.phase == 'Teal'"}]}`))
	checks, images := tenant.copse.ReadinessChecks(team), team+"/images"
	tenant.awaitBlockers(t, team, "plain", map[string]string{images: "Unknown: its status does not say"})

	const isMauve = `"object.status.phase == 'Mauve'"`
	check(t, failsWith(tenant.annotateBuckets(t, group, "copse.dev/ready", `"true"`), apierrors.IsForbidden))
	check(t, admin.annotateBuckets(t, group, "copse.dev/ready", `"object.status.phase =="`))
	tenant.awaitBlockers(t, team, "plain", map[string]string{images: "Unknown: the annotation copse.dev/ready of the CustomResourceDefinition buckets." + group})

	check(t, admin.annotateBuckets(t, group, "copse.dev/ready", isMauve))
	awaitVerdict(t, checks, "plain", "Ready", "AllReady")
	awaitVerdict(t, checks, "gate", "Ready", "AllReady")
	tenant.awaitBlockers(t, team, "own-rule", map[string]string{images: "InProgress: the rule for ready is false"})

	check(t, admin.annotateBuckets(t, group, "copse.dev/failed", isMauve))
	awaitVerdict(t, checks, "plain", "Stalled", "ObjectFailed", "CustomResourceDefinition buckets."+group)

	check(t, admin.annotateBuckets(t, group, "copse.dev/ready", "null"))
	check(t, admin.annotateBuckets(t, group, "copse.dev/failed", "null"))
	tenant.awaitBlockers(t, team, "plain", map[string]string{images: "Unknown: its status does not say"})
}

func TestBuiltInKindsWaitForWhatTheClusterGivesThem(t *testing.T) {
	t.Parallel()
	team, class := admin.root(t), unique("late")
	tenant := admin.tenant(t, "edit", team)
	admin.apply(t, team, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: `+class+`}, provisioner: example.com/disks, volumeBindingMode: WaitForFirstConsumer}`)
	tenant.apply(t, team, `
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: inside}, spec: {ports: [{port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {defaultBackend: {service: {name: inside, port: {number: 80}}}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: `+class+`, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
`)
	tenant.apply(t, team, own("ReadinessCheck", "edge", "{targets: [{resources: [services]}, {resources: [ingresses]}, {resources: [persistentvolumeclaims]}]}"))
	blockers := map[string]string{
		team + "/outside": "InProgress: its load balancer has no address yet",
		team + "/web":     "InProgress: its load balancer has no address yet",
		team + "/data":    "InProgress: it waits for its first consumer",
	}
	tenant.awaitBlockers(t, team, "edge", blockers)

	admin.setStatus(t, team, "service/outside", `{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}`)
	admin.setStatus(t, team, "ingress/web", `{"loadBalancer":{"ingress":[{"hostname":"web.example.com"}]}}`)
	tenant.awaitBlockers(t, team, "edge", map[string]string{team + "/data": blockers[team+"/data"]})
}
