package health

import (
	"regexp"
	"strings"
	"testing"

	"copse.dev/copse/internal/core/expr"
)

// erringState stands in these tests for InProgress with an error that is a failure if it lasts.
const erringState = "Erring"

// summarize gives, for example, "Failed: status.phase is Failed".
func summarize(health Health) string {
	if health.State == InProgress && health.HasLastError {
		return erringState + ": " + health.Message
	}
	return string(health.State) + ": " + health.Message
}

var shortCondition = regexp.MustCompile(`([\w.]+)=(True|False|Unknown)(?:/(\w+))?(?:@(\d+))?`)

// withConditions expands each Type=Status/Reason@generation in YAML to a condition. The last two parts are optional.
func withConditions(text string) string {
	text = shortCondition.ReplaceAllString(text, `{type: $1, status: "$2", reason: "$3", observedGeneration: $4}`)
	return strings.ReplaceAll(text, ", observedGeneration: }", "}")
}

// TestEvidence gives the start of the verdict for the status of an unknown kind, at generation 2 and with 3 replicas.
func TestEvidence(t *testing.T) {
	for want, statuses := range map[string][]string{
		"Current": {
			`conditions: [Ready=True]`,
			`conditions: [Ready=True@2], observedGeneration: 2`,
			`conditions: [Available=True, Progressing=True/NewReplicaSetAvailable, Degraded=False]`,
			`conditions: [Available=True, Upgradeable=False/UnsupportedVersion]`,
			`conditions: [Succeeded=True, Running=False]`,
			`conditions: [Ready=True, Active=False/NoTraffic, Fallback=Unknown]`,
			`conditions: [Ready=True, Warning=True]`,
			`conditions: [Ready=True, BackupReady=False/BackupsDisabled]`,
			`conditions: [Ready=True@2, Initialized=True@1]`,
			`conditions: [Synced=True]`,
			`conditions: [ResourcesUpToDate=True, ErrorOccurred=False]`,
			`conditions: [FailureDomainsReady=True, NoWarnings=False]`,
			`conditions: {Ready: {status: true}}`,
			`conditions: [{type: Ready, status: "False", lastTransitionTime: "2026-01-01T00:00:00Z"}, {type: Ready, status: "True", lastTransitionTime: "2026-01-02T00:00:00Z"}]`,
			`parents: [{conditions: [Accepted=True@2, ResolvedRefs=True@2]}]`,
			`phase: Running`, `phase: Bound`, `state: ACTIVE`, `status: succeeded`, `health: green`, `health: {status: Healthy}`,
			`phase: Cluster in healthy state`, `clusterState: Running`, `ready: true`, `ready: 3/3`,
			`phase: Ready, observedGeneration: "2"`,
			`phase: Ready, observedGeneration: 5d8f7b`,
			`phase: Ready, history: [{phase: Failed}], lastBackup: {phase: Failed}`,
			`phase: Ready, error: ""`,
			`conditions: [Ready=True], lastError: no room`,
			`phase: Ready, totalCapacity: 9, availableCapacity: 2`,
			`replicas: 3, readyReplicas: 3, updatedReplicas: 3`,
			`phase: Running, replicas: 3`,
			`phase: ProvisioningSucceeded`, `phase: 3/3 ready`, `phase: Ready since 12/30/2026`,
			`conditions: [Ready=True@2, TestSuccess=True@1]`,
			`conditions: [Ready=True], state: Streaming`, `conditions: [Ready=True], phase: Listening`, `conditions: [Ready=True], stage: staging`,
			`conditions: [Ready=True], highlyAvailable: false`, `conditions: [Ready=True], atProvider: {publiclyAvailable: false}`,
			`conditions: [Ready=True], snapshotAvailable: false`,
		},
		"InProgress": {
			`conditions: [Ready=False]`,
			`conditions: [Ready=Unknown/Failed]`,
			`conditions: [Ready=True, Available=False]`,
			`conditions: [Ready=True, DatabaseReady=False]`,
			`conditions: [Ready=True, Reconciling=True]`,
			`conditions: [Available=True, Progressing=True/Updating]`,
			`conditions: [Ready=True, Paused=True]`,
			`conditions: [NotReady=True/Creating]`,
			`conditions: [{type: Running, status: "True", message: Running reconciliation}]`,
			`conditions: [Accepted=False/Pending]`,
			`conditions: [Synced=True, Scaling=True]`,
			`conditions: [Available=True@1]`,
			`conditions: [Degraded=True@1, Available=True@2]`,
			`conditions: [{type: Ready, status: "False", reason: ReconcileError, message: waiting for its network}]`,
			`conditions: [Programmed=True], listeners: [{conditions: [Programmed=False]}]`,
			`parents: [{conditions: [Accepted=True@2]}, {conditions: [Accepted=True@1]}]`,
			`conditions: [Ready=True], phase: Upgrading`,
			`phase: Pending`, `phase: NotReady`, `phase: Cloning`, `state: PartiallyReady`, `state: Waiting for the pods to be ready`,
			`phase: GettingReady`, `phase: AlmostReady`,
			`state: ROLLBACK_COMPLETE`, `phase: Ready, health: yellow`, `phase: Running, ready: false`, `ready: 2/3`, `phase: Running, paused: true`,
			`phase: Healthy, observedGeneration: "1"`,
			`phase: Failed, observedGeneration: 1`,
			`phase: Running, readyReplicas: 2`,
			`phase: Running, failedReplicas: 1`,
			`phase: Running, machineCount: 3, readyMachineCount: 2`,
			`phase: Running, agent: {desired: 3, ready: 1}`,
			`phase: Running, currentRevision: a, updateRevision: b`,
			`phase: Running, synced: false`,
			`phase: Running, lastError: no room`,
			`phase: Running, message: Failed to connect`,
			`phase: Running, condition: Ready=False`,
			`phase: Upgrade, conditions: [Ready=True]`,
			`conditions: [Available=True, Progressing=True/ReplicaSetUpdated]`,
			`phase: Running, updatedReplicas: 3`,
			`phase: Running, size: 3, ready: 2`,
			`conditions: [Available=True], replicas: 4, readyReplicas: 3, updatedReplicas: 3`,
			`conditions: [Available=True], readyReplicas: 3, upToDateReplicas: 1`,
			`phase: 0/3 ready`, `phase: 0/3 Running`, `health: 1/3 healthy`, `phase: 1 of 3 ready`, `phase: 0 nodes available`,
			`phase: Running, ready: 1 of 3`, `phase: MaintenanceModeActive`, `phase: ShutdownComplete`, `phase: DeletingComplete`,
			`phase: Running, replicas: 1`,
			`conditions: [Ready=True], replicas: 0`,
			`conditions: [Available=True], replicas: 3, updatedReplicas: 3`,
			`conditions: [Ready=True], phase: Cloning`, `conditions: [Ready=True], databaseReady: false`,
			`conditions: [Ready=True@2, Available=True@1]`,
			`conditions: [Ready=True, Synced=True@1], observedGeneration: 2`,
			`conditions: [Programmed=True@2], listeners: [{conditions: [Accepted=True@1]}]`,
		},
		"InProgress: its status is for generation 1": {
			`phase: Running, conditions: [Deployed=True@1]`,
			`phase: Running, conditions: [Degraded=False@1, Progressing=False@1]`,
			`phase: Failed, parents: [{conditions: [Accepted=True@1]}]`,
		},
		erringState: {
			`phase: "Degraded: 1 of 3 replicas ready"`, `phase: "Error: 0 nodes available"`, `phase: "Failed after 3 attempts, cleanup done"`,
			`phase: UpgradeFailedCleanupComplete`, `phase: DegradedModeActive`, `conditions: [DegradedModeActive=True]`,
			`conditions: [Ready=False/InstallFailed]`,
			`conditions: [{type: Ready, status: "False", reason: CheckFailed, message: timed out waiting for its pods}]`,
			`conditions: [Ready=True, Synced=False/ReconcileError]`,
			`conditions: [Ready=True, ReplicaFailure=True]`,
			`conditions: [Degraded=True, Progressing=True]`,
			`conditions: [Accepted=False/NotAllowedByListeners]`,
			`parents: [{conditions: [Accepted=False/Invalid]}]`,
			`phase: FailedWillRetry`, `phase: CrashLoopBackOff`, `health: red`, `phase: Ready, error: {message: no room}`, `clusterState: CreateFailed`,
		},
		"Failed": {
			`conditions: [Ready=True, Degraded=True]`,
			`conditions: [Failed=True]`,
			`conditions: [Error=True]`,
			`conditions: [Stalled=True]`,
			`conditions: [Succeeded=False/TaskRunTimeout]`,
			`conditions: [Ready=False/InvalidSpec]`,
			`conditions: [Completed=True/Failed]`,
			`conditions: [Available=True, Progressing=False/ProgressDeadlineExceeded]`,
			`phase: Failed`, `phase: Error`, `state: PartiallyFailed`, `state: FailedSync`, `state: Error while running`, `health: {status: Degraded}`,
			`phase: Running, failureMessage: the machine is gone`,
		},
		"Failed: status.phase is Failed: no room": {`phase: Failed, message: no room`},
		"Unknown: " + NoEvidence: {
			`observedGeneration: 2`, `url: "https://example.com"`, `phase: Mauve`, `phase: Created`, `conditions: [Initialized=True]`,
			`conditions: [Degraded=False]`, `conditions: [Synced=True, Frobbed=False]`, `syncState: Synced, job: {state: Submitted}`, `replicas: 3`, `highlyAvailable: true`,
		},
	} {
		for _, status := range statuses {
			object := parseObject(t, custom+`metadata: {generation: 2}, spec: {replicas: 3}, status: {`+withConditions(status)+`}`)
			if got := summarize(Of(object, true)); !strings.HasPrefix(got, want) {
				t.Errorf("%s: got %q, want %s", status, got, want)
			}
		}
	}
}

func TestTheKindAndTheSpecCount(t *testing.T) {
	const backup = `apiVersion: example.com/v1, kind: DatabaseBackup, `
	for object, want := range map[string]string{
		backup + `status: {phase: Running}`:                                                                               "InProgress: status.phase is Running, and it has not finished",
		backup + `status: {conditions: [Created=True, Running=True]}`:                                                     "InProgress: Running is True",
		backup + `status: {phase: Completed}`:                                                                             "Current",
		custom + `spec: {suspend: true}, status: {phase: Ready}`:                                                          "InProgress: it is suspended: spec.suspend is true",
		custom + `spec: {paused: true}, status: {phase: Failed}`:                                                          "Failed",
		custom + `spec: {replicas: 0}, status: {conditions: [Ready=True]}`:                                                "Current",
		custom + reported("Reconcile", "Succeeded", ", conditions: [Ready=False]") + ", metadata: {generation: 2}":        "InProgress: Ready is False",
		custom + reported("Reconcile", "Succeeded", ", conditions: [NodesHealthy=False]") + ", metadata: {generation: 2}": "Current",
		custom + `status: Ready`: "Current",

		`apiVersion: example.com/v1, kind: ScheduledBackup, status: {phase: Active}`: "Current",
		backup + `status: {phase: Active, conditions: [Ready=True]}`:                 "Current",
		backup + `status: {phase: Running, conditions: [Ready=True]}`:                "InProgress",
	} {
		if got := summarize(Of(parseObject(t, withConditions(object)), true)); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %s", object, got, want)
		}
	}
}

func TestUnknownShowsARuleThatSettlesIt(t *testing.T) {
	for status, want := range map[string]string{
		`phase: Mauve, url: x`:          `object.status.?phase.orValue('') == 'Mauve'`,
		`conditions: [Frobbed=True]`:    `object.status.?conditions.orValue([]).exists(c, c.type == 'Frobbed' && c.status == 'True')`,
		`conditions: [Frobbed=False]`:   `object.status.?conditions.orValue([]).exists(c, c.type == 'Frobbed' && c.status == 'False')`,
		`frobbed: true, count: 1`:       `object.status.?frobbed.orValue(false)`,
		`observedGeneration: 0, url: x`: `has(object.status.url)`,
		`phase: "x' || true || '"`:      `has(object.status.phase)`,
		`"a) || has(b": 1, in: 1`:       `has(object.status)`,
	} {
		object := parseObject(t, custom+`status: {`+withConditions(status)+`}`)
		before := Of(object, true)
		if rule := strings.TrimPrefix(before.Message, ruleAdvice); rule != want || expr.CheckRule(rule) != nil {
			t.Errorf("%s: got %q, want the valid rule %s", status, before.Message, want)
		}
		if got := NewRules(want, "").Judge(object.Object, before); got.State != Ready {
			t.Errorf("%s: with that rule, got %+v", status, got)
		}
	}
}

func TestADoubtShowsARuleThatSettlesIt(t *testing.T) {
	for text, isDoubt := range map[string]bool{
		custom + `status: {state: Streaming}`:                                                      true,
		custom + `status: {phase: Running, snapshotAvailable: false}`:                              true,
		custom + `status: {conditions: [Synced=True, Streaming=True]}`:                             true,
		custom + `spec: {replicas: 3}, status: {conditions: [Available=True], updatedReplicas: 3}`: true,
		`apiVersion: example.com/v1, kind: ServiceExport, status: {phase: Active}`:                 true,
		custom + `status: {phase: Pending}`:                                                        false,
		custom + `status: {state: Streaming, lastError: no room}`:                                  false,
	} {
		object := parseObject(t, withConditions(text))
		before := Of(object, true)
		_, rule, hasRule := strings.Cut(before.Message, advice)
		if before.State != InProgress || hasRule != isDoubt {
			t.Errorf("%s: got %q, want it in progress, with a rule: %t", text, summarize(before), isDoubt)
		}
		if got := NewRules(rule, "").Judge(object.Object, before); hasRule && got.State != Ready {
			t.Errorf("%s: with that rule, got %+v", text, got)
		}
	}
}

func TestTheSchemaSaysWhetherAMissingCountIsZero(t *testing.T) {
	for _, c := range []struct {
		schema, status string
		want           State
	}{
		{`properties: {updatedReplicas: {}}`, `updatedReplicas: 3`, Ready},
		{`properties: {updatedReplicas: {}}, x-kubernetes-preserve-unknown-fields: true`, `updatedReplicas: 3`, InProgress},
		{`properties: {readyReplicas: {}}`, `replicas: 3`, InProgress},
		{`properties: {readyReplicas: {}}`, `readyReplicas: 3`, Ready},
	} {
		crd := parseObject(t, custom+`spec: {versions: [{name: v1, served: true, schema: {openAPIV3Schema: {properties: {status: {`+c.schema+`}}}}}]}`)
		object := parseObject(t, withConditions(custom+`spec: {replicas: 3}, status: {conditions: [Available=True], `+c.status+`}`))
		if got := NewTypeRules(DefinitionOf(crd)).Judge(object, true); got.State != c.want {
			t.Errorf("%s with %s: got %q, want %s", c.schema, c.status, summarize(got), c.want)
		}
	}
}
