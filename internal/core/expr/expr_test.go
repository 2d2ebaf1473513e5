package expr

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func bucket() map[string]any {
	return map[string]any{
		"kind":     "Bucket",
		"metadata": map[string]any{"generation": int64(2), "labels": map[string]any{"a.b/c": "d"}},
		"spec":     map[string]any{"size": "2Gi", "copies": int64(3), "share": 0.25, "many": slices.Repeat([]any{int64(1)}, 5000)},
		"status":   map[string]any{"phase": "Bound", "conditions": []any{map[string]any{"type": "Ready", "status": "True"}}},
	}
}

func expect(t *testing.T, expression, want string, got any, err error) {
	t.Helper()
	if err != nil {
		got = "error: " + err.Error()
	}
	if !strings.HasPrefix(fmt.Sprint(got), want) {
		t.Errorf("%s: got %v, want %s", expression, got, want)
	}
}

func TestWhatIsRefusedWhenWritten(t *testing.T) {
	for rule, want := range map[string]string{
		`object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')`: "fine",
		`object.spec.a.all(a, object.status.b.exists(b, a.name == b.name))`:           "fine",
		`object.status.message.matches('^ok') || object.status.url.contains('://')`:   "fine",
		`object.status.phase ==`:    "error: it does not compile",
		`self.ready`:                "error: it does not compile: undeclared reference to 'self'",
		`object.name.matches('(')`:  "error: it does not compile",
		`size(object.status.items)`: "error: the expression returns the type int, but must return true or false",
		`object.a.all(a, object.a.all(b, object.a.all(c, a + b == c)))`: "error: it would cost up to",
	} {
		expect(t, rule, want, "fine", CheckRule(rule))
	}
	for amount, want := range map[string]string{
		`quantity(object.spec.size)`:                       "fine",
		`object.spec.disks.map(d, int(d.gigabytes)).sum()`: "fine",
		`'2Gi'`: "error: the expression returns the type string, but must return a number or a quantity",
	} {
		expect(t, amount, want, "fine", CheckAmount(amount))
	}
}

func TestAmount(t *testing.T) {
	for expression, want := range map[string]string{
		`quantity(object.spec.size)`: "2Gi",
		`object.spec.copies * 2`:     "6",
		`object.spec.share`:          "250m",
		`object.spec.size`:           "error: the expression returned a value of type string that is not a finite number or a quantity",
		`object.spec.share / 0.0`:    "error: the expression returned a value of type double that is not a finite number or a quantity",
		`quantity('5GB')`:            `error: "5GB" is not a quantity`,
		`quantity('1e-20000000')`:    `error: "1e-20000000" is not a quantity`,
		`isQuantity('1e30000000') ? 1 : isQuantity('1e30') ? 2 : 3`: "2",
		`quantity(object.spec.copies)`:                              "error: quantity() takes text",
		`quantity('1Gi').add(quantity('1Gi'))`:                      "2Gi",
		`object.spec.absent`:                                        "error: no such key: absent",
	} {
		got, err := Amount(expression, bucket())
		expect(t, expression, want, got.String(), err)
	}
}

func TestRulesGiveTheSameOnTheFieldsThatTheyRead(t *testing.T) {
	for rule, c := range map[string]struct{ fields, want string }{
		`object.status.phase == 'Bound'`:                       {"status.phase", "true"},
		`object.status.conditions.all(c, c.status == 'False')`: {"status.conditions", "false"},
		`object.metadata.labels['a.b/c'] == 'd'`:               {"metadata.labels", "true"},
		`has(object.status.lost)`:                              {"status.lost", "false"},
		`object.?status.?phase.orValue('') == 'Bound'`:         {"status.phase", "true"},
		`size(object.status) == 2 && has(object.status.phase)`: {"status status.phase", "true"},
		`object['status'].phase == 'Bound'`:                    {"", "true"},
		`object.status.lost`:                                   {"status.lost", "error: no such key: lost"},
		`object.absent.lost`:                                   {"absent.lost", "error: no such key: absent"},
		`object.kind`:                                          {"kind", "error: the expression returned the type string, not true or false"},
		`object.spec.many.all(n, n == 1)`:                      {"spec.many", "error: operation cancelled: actual cost limit exceeded"},
	} {
		fields := Fields(rule)
		if got := strings.Join(slices.Sorted(slices.Values(fields)), " "); got != c.fields {
			t.Errorf("%s reads %q, want %q", rule, got, c.fields)
		}
		for _, object := range []map[string]any{bucket(), Keep(bucket(), fields)} {
			got, err := Holds(rule, object)
			expect(t, rule, c.want, got, err)
		}
	}
	if got := fmt.Sprint(Keep(bucket(), []string{"status.phase", "spec.absent"})); got != "map[spec:map[] status:map[phase:Bound]]" {
		t.Errorf("kept %s", got)
	}
}
