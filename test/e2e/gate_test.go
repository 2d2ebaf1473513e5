package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	podIsReady = `{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}`
	job        = `
apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}`
)

func (a *actor) setStatus(t *testing.T, namespace, object, status string) {
	t.Helper()
	a.kubectl(t, "patch", object, "-n", namespace, "--subresource=status", "--type=merge", "-p", `{"status":`+status+`}`)
}

// buckets installs that type in a new group, for Copse and for whoever may edit, and returns the group.
func (a *actor) buckets(t *testing.T) string {
	t.Helper()
	group := unique("store") + ".example.com"
	a.grantCopse(t, group)
	a.installCRD(t, group)
	a.kubectl(t, "label", "clusterrole", group, "rbac.authorization.k8s.io/aggregate-to-edit=true")
	return group
}

// awaitBlockers takes a part of each one's "State: message", by "namespace/name".
func (a *actor) awaitBlockers(t *testing.T, namespace, name string, want map[string]string) *v1alpha1.ReadinessStatus {
	t.Helper()
	return awaitObject(t, a.copse.ReadinessStatuses(namespace), name, func(view *v1alpha1.ReadinessStatus) error {
		errs := []error{equal(int(view.Status.BlockerCount), len(want))}
		got := map[string]string{}
		for _, b := range view.Status.Blockers {
			got[b.Namespace+"/"+b.Name] = fmt.Sprintf("%s: %s", b.State, b.Message)
			errs = append(errs, equal(b.Since.IsZero() || b.Since.After(time.Now()), false))
		}
		for object, part := range want {
			errs = append(errs, contains(got[object], part))
		}
		if err := errors.Join(errs...); err != nil {
			return fmt.Errorf("%w\nin %v", err, got)
		}
		return nil
	})
}

func kstatusOf(t *testing.T, object *unstructured.Unstructured) status.Status {
	t.Helper()
	return succeeds(status.Compute(object))(t).Status
}

func TestOneCheckWaitsForMixedKindsInThreeNamespaces(t *testing.T) {
	t.Parallel()
	team, group := admin.root(t), admin.buckets(t)
	shop, data := admin.child(t, team), admin.child(t, team)
	admin.installPeerCRD(t, "gardener-infrastructures", "extensions.gardener.cloud", "Infrastructure", "v1alpha1", "Namespaced")
	admin.grantCopse(t, "extensions.gardener.cloud")
	author, pipeline := admin.tenant(t, "edit", team), admin.tenant(t, "view", team)
	admin.kubectl(t, "create", "role", "infrastructures", "-n", team, "--verb=list", "--resource=infrastructures.extensions.gardener.cloud")
	admin.kubectl(t, "create", "rolebinding", "infrastructures", "-n", team, "--role=infrastructures", "--user", author.config.Impersonate.UserName)
	admin.kubectl(t, "create", "deployment", "web", "-n", shop, "--image=app")
	admin.kubectl(t, "create", "deployment", "api", "-n", team, "--image=app")
	admin.apply(t, data, job)
	admin.apply(t, data, bucket(group, "images", "{}"))
	admin.apply(t, team, `
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Infrastructure
metadata: {name: net, annotations: {gardener.cloud/operation: reconcile}}
spec: {type: local, region: eu, secretRef: {name: cloud}}`)

	checks := v1alpha1.SchemeGroupVersion.WithResource("readinesschecks")
	manifest := own("ReadinessCheck", "launch", `{mode: Once, severeThreshold: 1h, targets: [
  {resources: [deployments], minCount: 2}, {resources: [jobs]}, {apiGroup: extensions.gardener.cloud, resources: [infrastructures]},
  {apiGroup: `+group+`, resources: [buckets], ready: "object.status.phase == 'Bound'", failed: "object.status.phase == 'Lost'"}]}`)
	first := &unstructured.Unstructured{}
	check(t, first.UnmarshalJSON([]byte(author.createOnceAllowed(t, team, manifest))))
	check(t, equal(kstatusOf(t, first), status.InProgressStatus))
	awaitKstatus := func(want status.Status) {
		t.Helper()
		eventually(t, func() error {
			return equal(kstatusOf(t, succeeds(pipeline.dynamic.Resource(checks).Namespace(team).Get(t.Context(), "launch", get))(t)), want)
		})
	}

	// The pipeline may read neither buckets nor infrastructures.
	blockers := map[string]string{
		shop + "/web": "InProgress: Available: 0/1", team + "/api": "InProgress: Available: 0/1", data + "/migrate": "InProgress: Job in progress",
		data + "/images": "InProgress: its controller has not written a status", team + "/net": "InProgress: its controller has not reported",
	}
	step := func(object, blocker string) *v1alpha1.ReadinessStatus {
		t.Helper()
		blockers[object] = blocker
		if blocker == "" {
			delete(blockers, object)
		}
		return pipeline.awaitBlockers(t, team, "launch", blockers)
	}
	check(t, equal(step("", "").Status.Expected, 5))

	images := "buckets." + group + "/images"
	admin.setStatus(t, data, images, `{"other":1}`)
	step(data+"/images", "Unknown: the rule for failed cannot be evaluated: no such key: phase")
	admin.setStatus(t, data, images, `{"phase":"Lost"}`)
	check(t, equal(step(data+"/images", "Failed: the rule for failed is true").Status.Blockers[0].Name, "images"))
	awaitKstatus(status.FailedStatus)
	admin.kubectl(t, "patch", images, "-n", data, "--type=merge", "-p", `{"spec":{"size":2}}`)
	admin.setStatus(t, data, images, `{"phase":"Bound","observedGeneration":1}`)
	step(data+"/images", "InProgress: its status is for generation 1")
	admin.setStatus(t, data, images, `{"observedGeneration":2}`)
	step(data+"/images", "")
	awaitKstatus(status.InProgressStatus)

	admin.kubectl(t, "annotate", "infrastructure/net", "-n", team, "gardener.cloud/operation-")
	began := metav1.NewTime(time.Now().Add(-time.Minute)).Rfc3339Copy()
	admin.setStatus(t, team, "infrastructure/net", fmt.Sprintf(`{"observedGeneration":1,
		"lastOperation":{"type":"Create","state":"Succeeded","progress":100,"description":"done","lastUpdateTime":%[1]q},
		"lastError":{"description":"no room","codes":["ERR_INFRA_QUOTA_EXCEEDED"],"lastUpdateTime":%[1]q}}`, began.Format(time.RFC3339)))
	step(team+"/net", "InProgress: no room (ERR_INFRA_QUOTA_EXCEEDED)")
	author.apply(t, team, own("ReadinessCheck", "impatient", "{severeThreshold: 63s, targets: [{resources: [infrastructures]}]}"))
	stalled := awaitVerdict(t, pipeline.copse.ReadinessStatuses(team), "impatient", "Stalled", "ObjectFailed", "no room")
	check(t, equal(stalled.Status.Blockers[0].Since, began))
	admin.kubectl(t, "annotate", "infrastructure/net", "-n", team, "gardener.cloud/operation=reconcile")
	awaitVerdict(t, pipeline.copse.ReadinessChecks(team), "impatient", "Reconciling", "ObjectNotReady", "no room")
	admin.setStatus(t, team, "infrastructure/net", `{"lastError":null}`)
	step(team+"/net", `InProgress: its controller has not finished the operation "reconcile"`)
	admin.kubectl(t, "annotate", "infrastructure/net", "-n", team, "gardener.cloud/operation-")
	step(team+"/net", "")

	admin.setPodStatus(t, shop, podIsReady)
	admin.setPodStatus(t, team, podIsReady)
	delete(blockers, shop+"/web")
	check(t, hasVerdict(step(team+"/api", ""), "Reconciling", "ObjectNotReady", data+"/migrate"))
	admin.setPodStatus(t, data, `{"phase":"Succeeded"}`)
	pipeline.kubectl(t, "wait", "readinesscheck/launch", "-n", team, "--for=condition=Ready", "--timeout="+patience.String())
	awaitKstatus(status.CurrentStatus)
	check(t, equal(step(data+"/migrate", "").Status.Ready, 5))
}

func TestGateExpectsWhatExistsAtItsStart(t *testing.T) {
	t.Parallel()
	team, group := admin.root(t), admin.buckets(t)
	tenant, of := admin.tenant(t, "edit", team), func(name string) string { return "buckets." + group + "/" + name }
	for _, name := range []string{"stuck", "doomed", "slow"} {
		admin.apply(t, team, bucket(group, name, "{}"))
	}
	admin.kubectl(t, "patch", of("stuck"), "-n", team, "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	admin.kubectl(t, "delete", of("stuck"), "-n", team, "--wait=false")
	gate := func(more string) string {
		return own("ReadinessCheck", "gate", "{mode: Once, "+more+"targets: [{apiGroup: "+group+", resources: [buckets]}]}")
	}
	eventually(t, func() error { return errorOf(tenant.tryKubectl(t.Context(), gate(""), "apply", "-n", team, "-f", "-")) })
	tenant.apply(t, team, bucket(group, "later", "{}"))
	tenant.kubectl(t, "delete", of("doomed"), "-n", team)
	tenant.awaitBlockers(t, team, "gate", map[string]string{team + "/slow": "InProgress"})
	admin.setStatus(t, team, of("slow"), `{"ready":true}`)
	awaitVerdict(t, tenant.copse.ReadinessChecks(team), "gate", "Ready", "AllReady", "1 of 1")

	tenant.apply(t, team, gate("timeout: 2s, "))
	awaitVerdict(t, tenant.copse.ReadinessChecks(team), "gate", "Stalled", "TimedOut", "not ready after 2s", team+"/later")
	check(t, contains(tenant.kubectl(t, "get", "rcheck/gate", "-n", team, "-o=jsonpath={.spec.timeout}"), "2s"))
}

// gatesAgree spends a retry and latches a gate, and then reads both as a tenant by each route, before and after a disruption.
func gatesAgree(t *testing.T, owner *actor, routes []*actor, disrupt func()) {
	team, group := owner.root(t), owner.buckets(t)
	tenant := owner.tenant(t, "edit", team)
	var readers []*actor
	for _, route := range routes {
		readers = append(readers, route.as(tenant.config.Impersonate.UserName))
	}
	turn := func(name, phase string) { owner.setStatus(t, team, "buckets."+group+"/"+name, `{"phase":"`+phase+`"}`) }
	for _, name := range []string{"latched", "flaky"} {
		tenant.createOnceAllowed(t, team, bucket(group, name, "{}"))
		tenant.kubectl(t, "label", "buckets."+group, name, "-n", team, "gate="+name)
		tenant.createOnceAllowed(t, team, own("ReadinessCheck", name, `{mode: Once, retries: 1, targets: [{apiGroup: `+group+`, resources: [buckets],
  objectSelectors: [{matchLabels: {gate: `+name+`}}], minCount: 0, ready: "object.status.phase == 'Bound'", failed: "object.status.phase == 'Lost'"}]}`))
	}
	checks := tenant.copse.ReadinessChecks(team)
	turn("latched", "Bound")
	awaitVerdict(t, checks, "latched", "Ready", "AllReady")
	turn("latched", "Lost")
	turn("flaky", "Lost")
	awaitVerdict(t, checks, "flaky", "Stalled", "ObjectFailed")
	turn("flaky", "Pending")
	stored := awaitObject(t, checks, "flaky", func(c *v1alpha1.ReadinessCheck) error {
		return equal(len(c.Status.Gate.Failures) == 1 && c.Status.Gate.Failures[0].Count == 1 && !c.Status.Gate.Failures[0].Failing, true)
	}).Status.Gate

	for _, step := range []func(){func() {}, disrupt} {
		step()
		for _, reader := range readers {
			awaitVerdict(t, reader.copse.ReadinessStatuses(team), "latched", "Ready", "AllReady")
			view := awaitVerdict(t, reader.copse.ReadinessStatuses(team), "flaky", "Reconciling", "ObjectNotReady")
			check(t, errors.Join(equal(*view.Status.StartTime, stored.StartTime), equal(view.Status.Failures, stored.Failures)))
		}
	}
	turn("flaky", "Lost")
	for _, reader := range readers {
		view := awaitVerdict(t, reader.copse.ReadinessStatuses(team), "flaky", "Ready", "SomeAbandoned")
		check(t, equal([]int32{view.Status.Expected, view.Status.Ready, view.Status.Abandoned}, []int32{1, 0, 1}))
	}
}

func TestGateSurvivesARestart(t *testing.T) {
	routes := []*actor{admin}
	gatesAgree(t, admin, routes, func() {
		gatesRememberJobs(t, admin, routes, func() { admin.whileKilled(t, func() {}) })
	})
}

func TestBadChecksAreRefusedByField(t *testing.T) {
	t.Parallel()
	team := admin.root(t)
	tenant := admin.tenant(t, "edit", team)
	for spec, want := range map[string]string{
		`{targets: [{resources: [pods], ready: "object.status.phase =="}]}`:                                         "spec.targets[0].ready: Invalid value",
		`{targets: [{resources: [pods], failed: "object.a.all(a, object.a.all(b, object.a.all(c, a + b == c)))"}]}`: "it would cost up to",
		`{targets: [{resources: [secrets], ready: "has(object.data.key)"}]}`:                                        "could show a Secret's content",
		`{timeout: 10m, targets: [{resources: [pods]}]}`:                                                            "set spec.mode to Once",
		`{mode: Once, timeout: ten, targets: [{resources: [pods]}]}`:                                                `spec.timeout: Invalid value: "ten"`,
		`{targets: [{resources: [rolebindings]}]}`:                                                                  "cannot list rolebindings.rbac.authorization.k8s.io in namespace " + team,
	} {
		output, _ := tenant.tryKubectl(t.Context(), own("ReadinessCheck", "bad", spec), "create", "-n", team, "-f", "-")
		if err := contains(output, want); err != nil {
			t.Error(err)
		}
	}
	check(t, failsWith(errorOf(tenant.copse.ReadinessChecks(team).Get(t.Context(), "bad", get)), apierrors.IsNotFound))
}

func TestReadyzNamesEachInput(t *testing.T) {
	t.Parallel()
	body := succeeds(admin.direct(t, 0).kube.Discovery().RESTClient().Get().AbsPath("/readyz").Param("verbose", "").DoRaw(t.Context()))(t)
	check(t, contains(string(body), "[+]copse-has-read-namespaces ok", "[+]copse-has-read-quota-ledger ok"))
}
