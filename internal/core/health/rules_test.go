package health

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestRules(t *testing.T) {
	const bound, lost = "object.status.phase == 'Bound'", "object.status.phase == 'Lost'"
	const stalled = `status: {phase: Pending, conditions: [{type: Stalled, status: "True", message: no room}]}`
	const older = `{type: Available, status: "True", observedGeneration: 1}`
	// Flux's controllers move observedGeneration only when they succeed.
	const notReady = "object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'False')"
	firstTry := func(generation string) string {
		return `metadata: {generation: 2}, status: {observedGeneration: -1, conditions: [{type: Ready, status: "False", message: no such chart, observedGeneration: ` + generation + `}]}`
	}
	for name, c := range map[string]struct{ object, ready, failed, want string }{
		"ready":                           {`status: {phase: Bound}`, bound, lost, "Current"},
		"not yet":                         {`status: {phase: Pending}`, bound, lost, "InProgress: the rule for ready is false: " + bound},
		"failed comes first":              {`status: {phase: Lost}`, "true", lost, "Failed: the rule for failed is true"},
		"a missing field":                 {`status: {other: 1}`, bound, "", "Unknown: the rule for ready cannot be evaluated: no such key: phase"},
		"a broken rule for failed":        {`status: {phase: Bound}`, bound, "object.status.lost", "Unknown: the rule for failed"},
		"all() over no status":            {`spec: {}`, "object.?status.conditions.orValue([]).all(c, c.ok)", "", "InProgress: its controller has not written"},
		"an older generation":             {`metadata: {generation: 2}, status: {phase: Bound, observedGeneration: 1}`, bound, "", "InProgress: its status is for generation 1"},
		"a generation in text":            {`metadata: {generation: 2}, status: {phase: Bound, observedGeneration: "2"}`, bound, "", "Current"},
		"an older generation in text":     {`metadata: {generation: 2}, status: {phase: Bound, observedGeneration: "1"}`, bound, "", "InProgress: its status is for generation 1"},
		"an older condition":              {`metadata: {generation: 2}, status: {phase: Bound, conditions: [` + older + `]}`, bound, "", "InProgress: its status is for generation 1"},
		"an older condition of a part":    {`metadata: {generation: 2}, status: {phase: Lost, parents: [{conditions: [` + older + `]}]}`, bound, lost, "InProgress: its status is for generation 1"},
		"a rule that needs no status":     {`spec: {paused: false}`, "!object.spec.paused", "", "Current"},
		"a built-in failure":              {stalled, bound, "", "Failed: Stalled is True: no room"},
		"the user's own idea of failure":  {stalled, bound, lost, "InProgress"},
		"only a rule for failed":          {`status: {phase: Pending, conditions: [{type: Ready, status: "False"}]}`, "", lost, "InProgress"},
		"a first try that failed":         {firstTry("2"), "", notReady, "Failed: the rule for failed is true: " + notReady + "; Ready is False: no such chart"},
		"a first try, with no rules":      {firstTry("2"), "", "", "InProgress: Ready is False: no such chart"},
		"a first try is never ready":      {firstTry("2"), "has(object.status)", lost, "InProgress: Ready is False: no such chart"},
		"a first try at an older spec":    {firstTry("1"), "", notReady, "InProgress: its status is for generation 1"},
		"terminating, whatever the rules": {`metadata: {deletionTimestamp: "2020-01-01T00:00:00Z"}`, "true", "", "Terminating"},
	} {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{apiVersion: example.com/v1, kind: Bucket, "+c.object+"}"), object); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got := NewRules(c.ready, c.failed).Judge(object.Object, Of(object, true))
		if !strings.HasPrefix(string(got.State)+": "+got.Message, c.want) {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}
