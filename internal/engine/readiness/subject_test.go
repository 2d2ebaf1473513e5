package readiness

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/health"
)

func TestOnlyTheFieldsThatRulesReadAreKept(t *testing.T) {
	object := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Bucket", "spec": map[string]any{"size": "large"},
		"status": map[string]any{"phase": "Bound", "region": "eu", "conditions": []any{map[string]any{"type": "Ready", "status": "True"}}},
	}}
	typeRules := health.NewTypeRules(health.Definition{Name: "buckets.example.com", Ready: "object.spec.size == 'large'"})
	for rule, want := range map[string]string{"": "", "object.status.region == 'eu'": `{"status":{"region":"eu"}}`} {
		kept := project(object, typeRules, true, health.NewRules(rule, "").Fields).Facts
		if string(kept.content) != want || kept.builtIn.State != health.Ready || kept.builtIn.Message != "" {
			t.Errorf("for the rule %q, it keeps %s and %+v", rule, kept.content, kept.builtIn)
		}
	}
}

// A condition that has been False for an hour keeps its date when its reason turns into an error.
func TestAnErrorInAnOldConditionIsDatedWhenItIsSeen(t *testing.T) {
	start := time.Now()
	var latest *subject
	for minute, step := range []struct {
		isError bool
		since   time.Duration
	}{{false, -time.Hour}, {true, time.Minute}, {true, time.Minute}, {false, 3 * time.Minute}, {true, 4 * time.Minute}} {
		found := health.Health{State: health.InProgress, HasLastError: step.isError, Since: start.Add(-time.Hour)}
		match := index.Match[facts]{Object: &index.Object[facts]{Facts: facts{builtIn: found}}, Clauses: []int{0}}
		latest = judge(match, []health.Rules{{}}, latest, start.Add(time.Duration(minute)*time.Minute))
		if got := latest.Since.Sub(start); got != step.since {
			t.Errorf("in minute %d it is dated %s, want %s", minute, got, step.since)
		}
	}
}
