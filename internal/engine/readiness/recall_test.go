package readiness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A case is a gate's spec and a story, whose steps are "NAME STATE", "NAME ends STATE",
// "start", "down", "restart" or a time to wait. The leader stores the gate after each step from the start on.
type gateCase struct{ spec, story, want string }

func (c gateCase) tell(t *testing.T, restartsEachStep bool) *scene {
	s := newScene(t, "{mode: Once, "+c.spec+"}").wait(0)
	var hasStarted bool
	for step := range strings.SplitSeq(c.story, ", ") {
		words := strings.Fields(step)
		pause, notAPause := time.ParseDuration(step)
		switch {
		case step == "start":
			hasStarted = true
		case step == "down":
			s.down()
		case step == "restart":
			s.restart()
		case notAPause == nil:
			s.wait(pause)
		case words[1] == "ends":
			s.end(words[0], states[words[2]])
		default:
			s.set(words[0], states[words[1]])
		}
		if hasStarted && !s.isDown {
			s.lead()
		}
		if hasStarted && !s.isDown && restartsEachStep {
			s.restart().lead()
		}
	}
	return s
}

func checkGates(t *testing.T, cases map[string]gateCase) {
	t.Helper()
	for name, c := range cases {
		for _, restarts := range []bool{false, true} {
			if got := summarize(c.tell(t, restarts).view()); got != c.want {
				t.Errorf("%s, with restarts %t:\ngot  %s\nwant %s", name, restarts, got, c.want)
			}
		}
	}
}

const named = "targets: [{objectNames: [job]}]"

func TestAGateRemembersObjectsThatAreGone(t *testing.T) {
	checkGates(t, map[string]gateCase{
		"failed and cleaned up":         {named, "job pending, start, job failed, job gone", "Stalled ObjectFailed 0/1 [job:Failed]"},
		"failed as it went":             {named, "job pending, start, job ends failed", "Stalled ObjectFailed 0/1 [job:Failed]"},
		"failed beside a ready one":     {"", "db ready, job pending, start, job failed, job going, job gone", "Stalled ObjectFailed 1/2 [job:Failed]"},
		"failed, tried again, deleted":  {"", "db ready, job failed, start, job pending, job gone", "Stalled ObjectFailed 1/2 [job:Failed]"},
		"came and failed in one event":  {"", "start, job ends failed, other ready", "Stalled ObjectFailed 1/2 [job:Failed]"},
		"its successor is pending":      {named, "job failed, start, job gone, 1s, job pending", "Stalled ObjectFailed 0/1 [job:Failed]"},
		"its successor is deleted":      {"", "db ready, job failed, start, job gone, job pending, job gone", "Stalled ObjectFailed 1/2 [job:Failed]"},
		"its successor is ready":        {"", "db ready, job failed, start, job gone, 1s, job ready", "Ready AllReady 2/2 []"},
		"its successor is cleaned up":   {named, "job failed, start, job gone, job ends ready", "Ready AllReady 1/1 []"},
		"another name does not help":    {"", "job failed, start, job gone, other ready", "Stalled ObjectFailed 0/1 [job:Failed]"},
		"recovered, and then deleted":   {"", "db pending, job failed, start, job ready, job pending, job gone, db ready", "Ready AllReady 1/1 []"},
		"named and deleted":             {named, "job pending, start, job going", "Reconciling ObjectNotFound 0/1 [job:NotFound]"},
		"named, deleted and made again": {named, "job pending, start, job gone, job ready", "Ready AllReady 1/1 []"},
		"named, and going at the start": {named, "job ready, job going, start, job gone", "Reconciling TooFewObjects 0/0 [NotFound job:NotFound]"},
		"succeeded and cleaned up":      {"targets: [{minCount: 2}]", "db pending, job pending, start, job ends ready, db ready", "Ready AllReady 2/2 []"},
		"late, and gone before needed":  {"", "db pending, start, 1s, job failed, job gone, db gone, other ready", "Ready AllReady 1/1 []"},
		"failed before the start":       {"", "job failed, job gone, db ready, start", "Ready AllReady 1/1 []"},
		"failed and going at the start": {"", "job failed, job going, db pending, start, job failed, job gone, db ready", "Ready AllReady 1/1 []"},
		"recovered before the start":    {"", "job failed, job pending, db ready, start, job gone", "Ready AllReady 1/1 []"},
		"a late failure":                {"", "db pending, start, 1s, job failed, job gone, db ready", "Ready AllReady 1/1 []"},
		"went while Copse was down":     {"", "db ready, job pending, start, down, job ends failed, restart", "Reconciling ObjectNotReady 1/2 [job:Unknown]"},
		"went in a gap of the watch":    {"", "db ready, job pending, start, job vanished", "Reconciling ObjectNotReady 1/2 [job:Unknown]"},
		"ready, and went unseen":        {"", "db pending, job ready, start, down, job gone, restart, db ready", "Ready AllReady 2/2 []"},
		"failing, and found going":      {"", "db ready, job pending, start, down, job failed, job going, restart", "Stalled ObjectFailed 1/2 [job:Failed]"},
	})
}

func TestAbandonedObjectsFillNoTarget(t *testing.T) {
	checkGates(t, map[string]gateCase{
		"the only one":          {"retries: 0", "job failed, start", "Stalled ObjectFailed 0/1 abandoned 1 [Failed]"},
		"and it is cleaned up":  {"retries: 0", "job failed, start, job gone", "Stalled ObjectFailed 0/1 abandoned 1 [Failed]"},
		"after it was ready":    {"retries: 0, targets: [{minCount: 2}]", "a ready, b ready, c pending, start, a failed, b failed, c ready", "Stalled ObjectFailed 1/3 abandoned 2 [Failed]"},
		"after its retry":       {"retries: 1", "job failed, start, job pending, job failed", "Stalled ObjectFailed 0/1 abandoned 1 [Failed]"},
		"going spends no retry": {"retries: 1", "db ready, job failed, start, job pending, job gone", "Stalled ObjectFailed 1/2 [job:Failed]"},
		"more are to come":      {"retries: 0, targets: [{minCount: 2}]", "start, a failed", "Reconciling TooFewObjects 0/1 abandoned 1 [NotFound]"},
		"enough are left":       {"retries: 0", "db ready, job failed, start", "Ready SomeAbandoned 1/2 abandoned 1 []"},
		"a later one stands in": {"retries: 0", "job failed, start, 1s, other ready", "Ready SomeAbandoned 1/2 abandoned 1 []"},
		"made again":            {"retries: 0", "job failed, start, job gone, job pending", "Reconciling ObjectNotReady 0/1 [job:InProgress]"},
		"giving up on all":      {"retries: 0, targets: [{minCount: 0}]", "job failed, start", "Ready SomeAbandoned 0/1 abandoned 1 []"},
		"a named one":           {"retries: 0, targets: [{objectNames: [job], minCount: 0}]", "job failed, start", "Stalled ObjectFailed 0/1 [job:Failed]"},
		"a named one recovers":  {"retries: 0, " + named, "job failed, start, job pending, job failed, job ready", "Ready AllReady 1/1 []"},
	})
}

func TestAReplacementStandsForAPod(t *testing.T) {
	checkGates(t, map[string]gateCase{
		"evicted":                    {"", "web-a ready, web-b pending, start, web-b crashed", "Stalled ObjectFailed 1/2 [web-b:Failed]"},
		"and not yet replaced":       {"", "web-a ready, web-b pending, start, web-b crashed, web-c pending", "Stalled ObjectFailed 1/3 [web-b:Failed web-c:InProgress]"},
		"and replaced":               {"", "web-a ready, web-b pending, start, web-b crashed, web-c pending, web-c ready", "Ready AllReady 2/2 []"},
		"crashing, and deleted":      {"", "web-a ready, web-b failed, start, web-b gone, 1m", "Stalled ObjectFailed 1/2 [web-b:Failed]"},
		"crashing, and rolled out":   {"", "web-a failed, start, 1s, web-b pending, web-b ready, web-a gone", "Ready AllReady 1/1 []"},
		"crashing, and still there":  {"", "web-a failed, start, 1s, web-b ready", "Stalled ObjectFailed 0/1 [web-a:Failed]"},
		"another controller's pod":   {"", "start, web-a crashed, web-a gone, 1s, db-a ready", "Stalled ObjectFailed 1/2 [web-a:Failed]"},
		"a sibling that succeeds":    {"", "start, job-a pending, 1s, job-b pending, 1s, job-a crashed, job-b succeeded", "Stalled ObjectFailed 1/2 [job-a:Failed]"},
		"a retry that succeeds":      {"", "start, job-a crashed, job-b crashed, job-c succeeded", "Ready AllReady 1/1 []"},
		"a retry before the start":   {"", "job-a crashed, 10s, job-b succeeded, restart, start", "Ready AllReady 1/1 []"},
		"a sibling before the start": {"", "job-a pending, job-b pending, job-a crashed, job-b succeeded, restart, start", "Stalled ObjectFailed 1/2 [job-a:Failed]"},
		"replaced for good":          {"", "db pending, web-a crashed, start, web-b ready, web-b pending", "Reconciling ObjectNotReady 0/2 [db:InProgress web-b:InProgress]"},
		"deleted just now":           {"", "web-a ready, web-b pending, start, web-b gone, 4s", "Reconciling ObjectNotReady 1/2 [web-b:InProgress]"},
		"deleted, and replaced":      {"", "web-a ready, web-b pending, start, web-b gone, 1s, web-c pending", "Reconciling ObjectNotReady 1/2 [web-c:InProgress]"},
		"scaled down":                {"", "web-a ready, web-b pending, start, web-b gone, 5s", "Ready AllReady 1/1 []"},
		"still stopping":             {"", "web-a ready, web-b pending, start, web-b going, 1m", "Reconciling ObjectNotReady 1/2 [web-b:InProgress]"},
		"stopped just now":           {"", "web-a ready, web-b pending, start, web-b going, 1m, web-b gone, 4s", "Reconciling ObjectNotReady 1/2 [web-b:InProgress]"},
		"stopped for good":           {"", "web-a ready, web-b pending, start, web-b going, 1m, web-b gone, 5s", "Ready AllReady 1/1 []"},
		"a younger sibling":          {"", "web-a pending, 1s, web-b ready, start, web-a failed, web-a gone", "Stalled ObjectFailed 1/2 [web-a:Failed]"},
		"one found in a list":        {"", "web-a pending, 1s, web-b ready, restart, start, 1s, web-a failed, web-a gone", "Stalled ObjectFailed 1/2 [web-a:Failed]"},
		"one beside an unseen end":   {"", "web-a pending, 1s, web-b ready, restart, start, web-a vanished", "Reconciling ObjectNotReady 1/2 [web-a:Unknown]"},
		"the next template's pod":    {"", "web.1-a ready, 1s, web.2-a pending, start, 1s, web.1-a failed, web.2-a ready, web.1-a gone", "Ready AllReady 1/1 []"},
		"a running pod must stay":    {"targets: [{minCount: 2}]", "web-a ready, web-b pending, start, web-a gone, 5s, web-b ready", "Reconciling TooFewObjects 1/1 [NotFound]"},
		"a finished pod may go":      {"targets: [{minCount: 2}]", "job-a succeeded, job-b pending, start, job-a gone, job-b succeeded", "Ready AllReady 2/2 []"},
		"replaced while down":        {"", "web-a pending, start, down, web-a gone, 1s, web-b ready, restart", "Ready AllReady 1/1 []"},
		"a named pod has no stand-in": {
			"targets: [{objectNames: [web-a, web-b], minCount: 0}]", "web-a crashed, start, 1s, web-b ready", "Stalled ObjectFailed 1/2 [web-a:Failed]",
		},
	})
}

// A new process that finds it failed and going cannot tell which came first.
func TestAReadyObjectThatFailsInItsShutdownHasNotFailed(t *testing.T) {
	for story, want := range map[string]string{
		"web going, web failed, web gone":      "Ready AllReady 2/2 []",
		"down, web going, web failed, restart": "Stalled ObjectFailed 1/2 [web:Failed]",
	} {
		s := gateCase{story: "db pending, web ready, start, " + story + ", db ready"}.tell(t, false)
		if got := summarize(s.view()); got != want {
			t.Errorf("%s: got %s, want %s", story, got, want)
		}
	}
}

func TestAFollowerKnowsWhatHappenedWhileNoneLed(t *testing.T) {
	for state, want := range map[string]string{"ready": "Ready AllReady 1/1 []", "failed": "Stalled ObjectFailed 0/1 [job:Failed]"} {
		s := gateCase{spec: named, story: "job pending, start"}.tell(t, false)
		s.end("job", states[state]).wait(time.Hour).set("other", pending)
		if got := summarize(s.lead().view()); got != want {
			t.Errorf("%s: got %s, want %s", state, got, want)
		}
	}
}

func TestANewLeaderWhoseWatchIsBehindKeepsTheFailure(t *testing.T) {
	s := gateCase{story: "db pending, web ready, start"}.tell(t, false)
	behind := s.restarted()
	s.set("web", failed).lead()
	s.tally = behind
	if got, want := summarize(s.set("db", ready).lead().view()), "Stalled ObjectFailed 1/2 [web:Failed]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALargeGateStaysSmallAndForgetsNoFailure(t *testing.T) {
	const many = maxRecords + 50
	each := func(s *scene, step func(name string)) *scene {
		for i := range many {
			step(fmt.Sprint("job", i))
		}
		return s.wait(recordInterval).lead()
	}
	start := func() *scene {
		s := newScene(t, fmt.Sprintf("{mode: Once, targets: [{minCount: %d}]}", many)).set("db", pending)
		return each(s, func(name string) { s.set(name, pending) })
	}

	s := start()
	each(s, func(name string) { s.end(name, ready) })
	if got := len(s.stored.Objects); got != maxRecords {
		t.Errorf("it has %d records", got)
	}
	if got := summarize(s.restart().set("db", ready).lead().view()); !strings.HasPrefix(got, "Ready AllReady") {
		t.Errorf("with all cleaned up: got %s", got)
	}

	s = start()
	each(s, func(name string) { s.end(name, failed) }).restart()
	each(s, func(name string) { s.set(name, ready) })
	if got := s.set("db", ready).lead().view(); got.Blockers[0].State != v1alpha1.BlockerFailed || !strings.Contains(got.Blockers[0].Message, "more than 256") {
		t.Errorf("with failures that it could not keep: got %s", summarize(got))
	}
}

func TestAFlappingObjectCausesFewWrites(t *testing.T) {
	s := gateCase{story: "db pending, web pending, start"}.tell(t, false)
	var writes int
	var comeBack time.Time
	for i := range 150 {
		s.set("web", []health.State{ready, failed}[i%2]).wait(10 * time.Millisecond)
		before := s.stored
		s.stored, comeBack = s.nextGate(nil, s.now)
		if s.stored.Objects[1].State != before.Objects[1].State {
			writes++
		}
	}
	if writes > recordBurst+1 || comeBack.IsZero() {
		t.Errorf("it wrote %d times in 1.5 s, and comes back at %v", writes, comeBack)
	}
}

func TestChurnLeavesNoHistory(t *testing.T) {
	s := gateCase{story: "db pending, start"}.tell(t, false)
	for i := range 500 {
		s.wait(time.Second).end(fmt.Sprint("job", i), failed).lead()
	}
	if len(s.histories) > int(forgetAfter.Seconds()) || len(s.stored.Objects) != 1 {
		t.Errorf("it has %d histories and %d records", len(s.histories), len(s.stored.Objects))
	}
}

// Such a gate has no objects and no resourceVersion, and its names and targets were settled by any object.
func TestAGateFromTheFirstReleaseCarriesOn(t *testing.T) {
	for spec, want := range map[string]string{
		"retries: 0":           "Stalled ObjectFailed 0/1 abandoned 1 [Failed]",
		"retries: 0, " + named: "Stalled ObjectFailed 0/1 [job:Failed]",
	} {
		s := newScene(t, "{mode: Once, "+spec+"}").set("job", failed)
		stored := `{startTime: "1970-01-12T13:46:40Z", cutoffs: [{group: "", resource: pods, newest: "1970-01-12T13:46:40Z", uids: [job2]}],
			filledTargets: [0], failures: [{group: "", resource: pods, namespace: shop, name: job, uid: job2, count: 1, failing: true}]}`
		if err := yaml.UnmarshalStrict([]byte(stored), &s.stored); err != nil {
			t.Fatal(err)
		}
		if got := summarize(s.restart().lead().set("job", gone).lead().restart().view()); got != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}

func TestThePodsOfADeploymentShareAController(t *testing.T) {
	for metadata, want := range map[string]string{
		`{labels: {pod-template-hash: 5d9}, ownerReferences: [{kind: ReplicaSet, name: web-5d9, controller: true}]}`: "ReplicaSet/web",
		`{ownerReferences: [{kind: Job, name: web-5d9, controller: true}]}`:                                          "Job/web-5d9",
		`{ownerReferences: [{kind: ConfigMap, name: web}]}`:                                                          "",
	} {
		pod := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{apiVersion: v1, kind: Pod, metadata: "+metadata+"}"), pod); err != nil {
			t.Fatal(err)
		}
		var got string
		if facts := podFactsOf(pod); facts.isControlled() {
			got = facts.controller.Value()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", metadata, got, want)
		}
	}
}
