package main

import (
	"context"
	"strings"
	"testing"
)

func TestCompareAlternatesAndJudgesTheMedianOfTheRounds(t *testing.T) {
	for _, c := range []struct {
		target target
		want   string
	}{
		{atLeast(2), "2 (0.5 to 3) | at least 2"},
		{atMost(1.5), "2 (0.5 to 3) | at most 1.5: **missed**"},
		{atMost(2.5), "2 (0.5 to 3) | at most 2.5"},
		{neverAbove(2.5), "2 (0.5 to 3) | never above 2.5: **missed**"},
		{laterBy(25), "2 (-4 to 2) | at most 25 ms later"},
	} {
		b, order := &bench{rounds: 3}, ""
		giving := func(name string, figures ...float64) side {
			return func(context.Context) (figure float64, _ error) {
				order, figure, figures = order+name, figures[0], figures[1:]
				b.note(name, figure, atMost(3))
				return figure, nil
			}
		}
		// The first figure of each is the warm-up's.
		err := b.compare(t.Context(), comparison{
			work: "Work", against: "Other", unit: "ms", target: c.target, copse: giving("c", 99, 4, 3, 4), baseline: giving("b", 1, 2, 1, 8),
		})
		if want := "| Work | Other | 4 against 2 ms | " + c.want + " |"; err != nil || b.lines[0] != want {
			t.Errorf("got %q and %v, want %q", b.lines, err, want)
		}
		if order != "cbbccbbc" || !strings.Contains(b.report(), "| c | 4 (3 to 4) | at most 3: **missed** |") {
			t.Errorf("the sides ran as %s, and the report is %s", order, b.report())
		}
	}
}
