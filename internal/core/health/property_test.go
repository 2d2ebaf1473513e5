package health

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"copse.dev/copse/test/proptest"
)

// sign is what a plain reading says of one piece of a status.
type sign int

const (
	neutral sign = iota
	good
	bad
	fatal
	stale
)

type piece struct {
	text string
	sign sign
}

// Each row has the choices for one condition or field.
var (
	conditionPieces = [][]piece{
		{{"Ready=True", good}, {"Ready=True@2", good}, {"Ready=False", bad}, {"Ready=Unknown", bad}, {"Ready=True@1", stale}},
		{{"Available=True", good}, {"Available=False", bad}, {"Available=True@1", bad}},
		{{"Degraded=False", neutral}, {"Degraded=True", fatal}},
		{{"Failed=False", neutral}, {"Failed=True", fatal}},
		{{"Initialized=True", neutral}},
	}
	fieldPieces = [][]piece{
		{{"phase: Running", good}, {"phase: Pending", bad}, {"phase: Failed", fatal}, {"phase: Mauve", neutral}},
		{{"health: green", good}, {"health: yellow", bad}},
		{{"observedGeneration: 2", neutral}, {`observedGeneration: "2"`, neutral}, {"observedGeneration: 1", stale}, {`observedGeneration: "1"`, stale}},
		{{"readyReplicas: 2", bad}},
		{{"listeners: [{conditions: [Conflicted=False]}]", neutral}, {"listeners: [{conditions: [Programmed=False]}]", bad}},
	}
)

var namesGeneration2 = regexp.MustCompile(`@2|observedGeneration: "?2`)

func drawPieces(t *rapid.T, rows [][]piece, signs *[]sign) string {
	var texts []string
	for _, row := range rapid.Permutation(rows).Draw(t, "order") {
		if rapid.IntRange(0, 2).Draw(t, "presence") == 1 {
			drawn := proptest.OneOf(t, "piece", row...)
			texts, *signs = append(texts, drawn.text), append(*signs, drawn.sign)
		}
	}
	return strings.Join(texts, ", ")
}

// TestReadyNeedsEvidenceAndNothingAgainst compares the general rules with a model in which the worst sign decides.
func TestReadyNeedsEvidenceAndNothingAgainst(t *testing.T) {
	proptest.Check(t, func(rt *rapid.T) {
		signs := []sign{neutral}
		status := "conditions: [" + drawPieces(rt, conditionPieces, &signs) + "], " + drawPieces(rt, fieldPieces, &signs)
		object := parseObject(t, custom+`metadata: {generation: 2}, spec: {replicas: 3}, status: {`+withConditions(status)+`}`)
		if strings.Contains(status, "@1") && !namesGeneration2.MatchString(status) {
			signs = append(signs, stale)
		}
		want := map[sign]State{neutral: Unknown, good: Ready, bad: InProgress, fatal: Failed, stale: InProgress}[slices.Max(signs)]
		if got := Of(object, true); got.State != want || (got.Message == "") != (want == Ready) {
			rt.Fatalf("%s: got %q, want %s", status, summarize(got), want)
		}
	})
}

func drawValue(t *rapid.T, depth int) any {
	switch shape := rapid.IntRange(0, 3).Draw(t, "shape"); {
	case depth > 0 && shape == 0:
		return []any{drawValue(t, depth-1), drawValue(t, depth-1)}
	case depth > 0 && shape <= 2:
		fields := map[string]any{}
		for range 3 {
			key := proptest.OneOf(t, "key", "conditions", "type", "status", "phase", "ready", "replicas", "observedGeneration", "error", "", "a'b")
			fields[key] = drawValue(t, depth-1)
		}
		return fields
	}
	return proptest.OneOf[any](t, "value", nil, true, int64(-1), 0.5, "", "True", "Ready", "not", "1/", "É'", "_")
}

// TestAnyStatusGetsAVerdict gives the general rules and the table what a tenant could write to a status that has no schema.
func TestAnyStatusGetsAVerdict(t *testing.T) {
	proptest.Check(t, func(rt *rapid.T) {
		object := parseObject(t, proptest.OneOf(rt, "kind", custom, `apiVersion: argoproj.io/v1, kind: Rollout`, `apiVersion: apps.kruise.io/v1, kind: CloneSet`))
		object.Object["status"] = drawValue(rt, 4)
		got := Of(object, true)
		if got.State != Ready && got.Message == "" {
			rt.Fatalf("%v is %s, with no message", object.Object, got.State)
		}
		rule, isAdvised := strings.CutPrefix(got.Message, ruleAdvice)
		if isAdvised && NewRules(rule, "").Judge(object.Object, got).State != Ready {
			rt.Fatalf("the rule %s does not settle %v", rule, object.Object)
		}
	})
}
