package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
)

// side does some work once, and gives its figure.
type side func(context.Context) (float64, error)

// comparison is one line of the report.
type comparison struct {
	work, against, unit string
	copse, baseline     side
	target              target
	// on is the cluster whose Copse can be profiled, if any.
	on *host
}

// target says how the two sides of a round are compared, and what must hold of the rounds' results.
type target struct {
	text  string
	of    func(copse, baseline float64) float64
	isMet func(results []float64) bool
}

func (t target) verdictOn(results []float64) string {
	if t.isMet != nil && !t.isMet(results) {
		return t.text + ": **missed**"
	}
	return t.text
}

func ratio(copse, baseline float64) float64 { return copse / baseline }

func atLeast(limit float64) target {
	return target{"at least " + short(limit), ratio, func(results []float64) bool { return median(results) >= limit }}
}

func atMost(limit float64) target {
	return target{"at most " + short(limit), ratio, func(results []float64) bool { return median(results) <= limit }}
}

// neverAbove is for a peak, which the median of the rounds would hide.
func neverAbove(limit float64) target {
	return target{"never above " + short(limit), ratio, func(results []float64) bool { return slices.Max(results) <= limit }}
}

func exactly(count int) target {
	return target{"exactly " + strconv.Itoa(count), ratio, func(results []float64) bool { return median(results) == float64(count) }}
}

func laterBy(milliseconds float64) target {
	return target{"at most " + short(milliseconds) + " ms later", func(copse, baseline float64) float64 { return copse - baseline }, atMost(milliseconds).isMet}
}

// unjudged is for a ratio that only helps to read the others.
var unjudged = target{of: ratio}

// figure is something that is measured beside the ratios.
type figure struct {
	name   string
	target target
	values []float64
}

type bench struct {
	rounds   int
	profiles string
	// loads and placements are for the suite neighbours, and roots is for the suite roots.
	loads      []load
	placements []placement
	roots      int

	lines       []string
	tables      []string
	contrasts   []contrast
	figures     []*figure
	isMeasuring bool
}

// compare takes the sides in turn, and each round the other one first, so that a drift of the machine meets both.
func (b *bench) compare(ctx context.Context, c comparison) error {
	var copse, baseline []float64
	sides := [2]side{c.copse, c.baseline}
	for round := range b.rounds + 1 {
		b.isMeasuring = round > 0
		var got [2]float64
		for _, turn := range []int{round % 2, 1 - round%2} {
			var err error
			if got[turn], err = sides[turn](ctx); err != nil {
				return fmt.Errorf("%s, %s: %w", c.work, []string{"Copse", c.against}[turn], err)
			}
		}
		if b.isMeasuring {
			copse, baseline = append(copse, got[0]), append(baseline, got[1])
		}
	}
	b.isMeasuring = false
	b.addLine(c, copse, baseline)
	if b.profiles == "" || c.on == nil {
		return nil
	}
	if err := errors.Join(c.on.logCPU(ctx, c.against, c.baseline), c.on.logCPU(ctx, "Copse", c.copse)); err != nil {
		return err
	}
	return c.on.profile(ctx, b.profiles, c.work, c.copse)
}

// addLine reports what the two sides of a comparison measured in each round.
func (b *bench) addLine(c comparison, copse, baseline []float64) {
	results := make([]float64, len(copse))
	for round := range results {
		results[round] = c.target.of(copse[round], baseline[round])
	}
	line := fmt.Sprintf("| %s | %s | %s against %s %s | %s | %s |", c.work, c.against, short(median(copse)), short(median(baseline)), c.unit, spread(results), c.target.verdictOn(results))
	b.lines = append(b.lines, line)
	log.Print(line)
}

// note records a figure of the round that is running.
func (b *bench) note(name string, value float64, goal target) {
	if b.isMeasuring {
		b.record(name, value, goal)
	}
}

// record adds a value to a figure.
func (b *bench) record(name string, value float64, goal target) {
	at := slices.IndexFunc(b.figures, func(f *figure) bool { return f.name == name })
	if at < 0 {
		at, b.figures = len(b.figures), append(b.figures, &figure{name: name, target: goal})
	}
	b.figures[at].values = append(b.figures[at].values, value)
}

func (b *bench) report() string {
	var lines []string
	if len(b.lines) > 0 {
		lines = append([]string{"", "| Work | Baseline | Medians | Result | Target |", "|---|---|---|---|---|"}, b.lines...)
	}
	lines = append(lines, b.tables...)
	lines = append(lines, contrastTables(b.contrasts)...)
	if len(b.figures) > 0 {
		lines = append(lines, "", "| Figure | Result | Target |", "|---|---|---|")
	}
	for _, f := range b.figures {
		lines = append(lines, fmt.Sprintf("| %s | %s | %s |", f.name, spread(f.values), f.target.verdictOn(f.values)))
	}
	return strings.Join(lines, "\n") + "\n"
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(values []float64) string {
	if len(values) == 1 {
		return short(values[0])
	}
	return fmt.Sprintf("%s (%s to %s)", short(median(values)), short(slices.Min(values)), short(slices.Max(values)))
}

// short has three digits, or as many as the whole part needs.
func short(value float64) string {
	if value >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
