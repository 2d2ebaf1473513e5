package e2e

import (
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	podHasFailed    = `{"phase":"Failed"}`
	podHasSucceeded = `{"phase":"Succeeded"}`
)

// shortLivedJob is removed as soon as it has finished.
func shortLivedJob(name string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {backoffLimit: 0, ttlSecondsAfterFinished: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}`, name)
}

// endPod gives a status to a pending pod that a label selects, once there is one, and returns its name.
func (a *actor) endPod(t *testing.T, namespace, labels, status string) (name string) {
	t.Helper()
	pods := a.kube.CoreV1().Pods(namespace)
	eventually(t, func() error {
		pending := succeeds(pods.List(t.Context(), metav1.ListOptions{LabelSelector: labels, FieldSelector: "status.phase=Pending"}))(t).Items
		if len(pending) == 0 {
			return fmt.Errorf("no pod with %s is pending", labels)
		}
		name = pending[0].Name
		return errorOf(pods.Patch(t.Context(), name, types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status"))
	})
	return name
}

// endJob ends a shortLivedJob, and returns when Kubernetes has removed it.
func (a *actor) endJob(t *testing.T, namespace, name, podStatus string) {
	t.Helper()
	a.endPod(t, namespace, "job-name="+name, podStatus)
	awaitGone(t, a.kube.BatchV1().Jobs(namespace), name)
}

// awaitRemembered returns when the leader has stored an object's state in a gate.
func (a *actor) awaitRemembered(t *testing.T, namespace, gate, name string, state v1alpha1.GateObjectState) {
	t.Helper()
	awaitObject(t, a.copse.ReadinessChecks(namespace), gate, func(check *v1alpha1.ReadinessCheck) error {
		states := map[string]v1alpha1.GateObjectState{}
		for _, object := range check.Status.Gate.Objects {
			states[object.Name] = object.State
		}
		return equal(states[name], state)
	})
}

// gatesRememberJobs lets three Jobs go in three ways, and then reads their gates as a tenant by each route, before and after a disruption.
func gatesRememberJobs(t *testing.T, owner *actor, routes []*actor, disrupt func()) {
	team := owner.root(t)
	tenant := owner.tenant(t, "edit", team)
	for _, name := range []string{"migrate", "deleted", "cleaned"} {
		tenant.apply(t, team, shortLivedJob(name))
	}
	for gate, names := range map[string]string{"migrate": "migrate", "deleted": "deleted", "cleaned": "cleaned, last"} {
		tenant.apply(t, team, own("ReadinessCheck", gate, "{mode: Once, targets: [{resources: [jobs], objectNames: ["+names+"]}]}"))
	}
	tenant.kubectl(t, "delete", "job", "deleted", "-n", team, "--cascade=foreground")
	owner.endJob(t, team, "migrate", podHasFailed)
	owner.endJob(t, team, "cleaned", podHasSucceeded)
	tenant.awaitRemembered(t, team, "migrate", "migrate", v1alpha1.GateObjectFailed)
	tenant.awaitRemembered(t, team, "deleted", "deleted", v1alpha1.GateObjectDeleted)
	tenant.awaitRemembered(t, team, "cleaned", "cleaned", v1alpha1.GateObjectReady)

	for _, step := range []func(){func() {}, disrupt} {
		step()
		for _, route := range routes {
			reports := route.as(tenant.config.Impersonate.UserName).copse.ReadinessStatuses(team)
			awaitVerdict(t, reports, "migrate", "Stalled", "ObjectFailed", "it failed and is gone", "backoff limit")
			awaitVerdict(t, reports, "deleted", "Reconciling", "ObjectNotFound", "it was deleted before it was ready")
			check(t, equal(awaitVerdict(t, reports, "cleaned", "Reconciling", "ObjectNotFound", "names last").Status.Ready, 1))
		}
	}

	for _, name := range []string{"migrate", "deleted", "last"} {
		tenant.apply(t, team, shortLivedJob(name))
	}
	checks := tenant.copse.ReadinessChecks(team)
	awaitVerdict(t, checks, "migrate", "Stalled", "ObjectFailed", "the new one is not ready yet")
	for _, name := range []string{"migrate", "deleted", "last"} {
		owner.endPod(t, team, "job-name="+name, podHasSucceeded)
	}
	for gate, counts := range map[string]string{"migrate": "1 of 1", "deleted": "1 of 1", "cleaned": "2 of 2"} {
		awaitVerdict(t, checks, gate, "Ready", "AllReady", counts)
	}
}

func TestAGateDoesNotPassOnAJobThatWentWhileCopseWasDown(t *testing.T) {
	team := admin.root(t)
	tenant := admin.tenant(t, "edit", team)
	tenant.apply(t, team, shortLivedJob("migrate"))
	tenant.apply(t, team, own("ReadinessCheck", "gate", "{mode: Once, targets: [{resources: [jobs], minCount: 0}]}"))
	admin.whileKilled(t, func() { admin.kubectl(t, "delete", "job", "migrate", "-n", team) })
	tenant.awaitBlockers(t, team, "gate", map[string]string{team + "/migrate": "Unknown: Copse no longer finds it"})
}

func TestAFailedJobStallsAGateThatHasNoRetries(t *testing.T) {
	t.Parallel()
	team := admin.root(t)
	tenant := admin.tenant(t, "edit", team)
	tenant.apply(t, team, shortLivedJob("migrate"))
	for gate, fields := range map[string]string{"any": "minCount: 1", "named": "objectNames: [migrate], minCount: 0", "lenient": "minCount: 0"} {
		tenant.apply(t, team, own("ReadinessCheck", gate, "{mode: Once, retries: 0, targets: [{resources: [jobs], "+fields+"}]}"))
	}
	admin.endJob(t, team, "migrate", podHasFailed)

	limit := "--timeout=" + patience.String()
	expect(t, contains(tenant.pluginFails(t, "wait", "any", "-n", team, limit), "any has stalled", "ran out of retries", "migrate"))
	expect(t, contains(tenant.pluginFails(t, "wait", "named", "-n", team, limit), "named has stalled", "it failed and is gone"))
	expect(t, contains(tenant.plugin(t, "wait", "lenient", "-n", team, limit), "lenient: Ready, 0/1 ready, 1 abandoned"))
}

func TestAGateWaitsForTheReplacementOfAFailedPod(t *testing.T) {
	t.Parallel()
	team := admin.root(t)
	tenant := admin.tenant(t, "edit", team)
	tenant.kubectl(t, "create", "deployment", "web", "-n", team, "--image=app", "--replicas=2")
	eventually(t, func() error {
		return equal(len(succeeds(tenant.kube.CoreV1().Pods(team).List(t.Context(), list))(t).Items), 2)
	})
	admin.endPod(t, team, "app=web", podIsReady)
	tenant.apply(t, team, own("ReadinessCheck", "gate", "{mode: Once, targets: [{resources: [pods]}]}"))

	evicted := admin.endPod(t, team, "app=web", podHasFailed)
	checks := tenant.copse.ReadinessChecks(team)
	awaitVerdict(t, checks, "gate", "Stalled", "ObjectFailed", evicted)
	tenant.kubectl(t, "delete", "pod", evicted, "-n", team)
	awaitVerdict(t, checks, "gate", "Stalled", "ObjectFailed", evicted, "no replacement is ready yet")

	admin.endPod(t, team, "app=web", podIsReady)
	awaitVerdict(t, checks, "gate", "Ready", "AllReady", "2 of 2")
}

// waitOutlastsAStaleReady needs a cluster with relays, which keep a write from every replica's watch.
func waitOutlastsAStaleReady(t *testing.T, owner *actor) {
	team := owner.root(t)
	tenant := owner.tenant(t, "edit", team)
	tenant.kubectl(t, "create", "deployment", "web", "-n", team, "--image=app", "--replicas=0")
	tenant.apply(t, team, own("ReadinessCheck", "web", "{targets: [{resources: [deployments]}]}"))
	for replica := range owner.cluster.Replicas {
		awaitVerdict(t, owner.direct(t, replica).copse.ReadinessStatuses(team), "web", "Ready", "AllReady")
	}
	var releases []func()
	for _, relay := range owner.cluster.Relays {
		releases = append(releases, relay.Hold("deployments"))
	}
	tenant.kubectl(t, "scale", "deployment", "web", "-n", team, "--replicas=1")
	stale := succeeds(tenant.copse.ReadinessStatuses(team).Get(t.Context(), "web", get))(t)
	_, stderr, err := tenant.tryPlugin(t, "", "wait", "web", "-n", team, "--timeout=2s")
	for _, release := range releases {
		release()
	}
	check(t, errors.Join(hasVerdict(stale, "Ready", "AllReady"), equal(err != nil, true), contains(stderr, "timed out")))

	finish := tenant.startWaiting(t, team, "web")
	owner.setPodStatus(t, team, podIsReady)
	check(t, contains(succeeds(finish())(t), "web: Reconciling, 0/1 ready", "web: Ready, 1/1 ready"))
}
