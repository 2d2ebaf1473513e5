package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"regexp"
	"slices"
	"time"
)

// The suite commands times every list and plugin command on a tree, and on one that is ten times as large.
// Each tree has a cluster of its own, so that work which reads the whole cluster costs the small tree little.

var (
	chosenCommands = flag.String("commands", "", "a regular expression for the rows of the suite commands to run; the default is all")
	smallTreeSize  = flag.Int("commands-size", 100, "the namespaces of the smaller tree in the suite commands; the larger has ten times as many")
)

const (
	growth, mostGrowth = 10, 12
	// mostFixedGrowth is for work whose answer is the same in both trees. Under mostGrowth it could read the whole tree and pass.
	mostFixedGrowth = 2
	// Quick work is repeated for sampleTime, and gives its median.
	sampleTime = 150 * time.Millisecond
	// cpuSampleTime is long beside the 10 ms in which Linux counts CPU time.
	cpuSampleTime = time.Second
)

// scaleCase is one row of the suite.
type scaleCase struct {
	name string
	// once does the work, fails unless its answer is complete, and returns how long the work alone took.
	once func(context.Context, *grove) (milliseconds float64, err error)
	// isFixed is set if the answer does not grow with the tree.
	isFixed bool
}

func (c scaleCase) target() target {
	if c.isFixed {
		return atMost(mostFixedGrowth)
	}
	return atMost(mostGrowth)
}

func compareCommands(ctx context.Context, b *bench) error {
	isChosen, err := regexp.Compile(*chosenCommands)
	if err != nil {
		return fmt.Errorf("-commands: %w", err)
	}
	if *smallTreeSize < 2*teams || *smallTreeSize%teams != 0 {
		return fmt.Errorf("-commands-size must be %d or more, and a multiple of %d", 2*teams, teams)
	}
	isLeftOut := func(c scaleCase) bool { return !isChosen.MatchString(c.name) }
	timed, counted := slices.DeleteFunc(timedCases(), isLeftOut), slices.DeleteFunc(cpuCases(), isLeftOut)
	if len(timed)+len(counted) == 0 {
		return fmt.Errorf("-commands: no row matches %q; the rows have names such as %q", isChosen, timedCases()[0].name)
	}
	return onGroves(ctx, b, func(small, large *grove) error {
		timedErr := b.compareSizes(ctx, small, large, *smallTreeSize, timed, scaleCase.wallTime)
		return errors.Join(timedErr, b.compareSizes(ctx, small, large, 2**smallTreeSize, counted, scaleCase.cpuTime))
	})
}

func timedCases() (cases []scaleCase) {
	for _, list := range listCases {
		cases = append(cases, list.asCases()...)
	}
	for _, command := range commandCases {
		cases = append(cases, command.asCase())
	}
	return cases
}

func cpuCases() (cases []scaleCase) {
	for _, who := range []caller{asOwner, asAdmin} {
		list := listRequest{who: who, resource: "mynamespaces", want: wholeTree}
		cases = append(cases, scaleCase{name: fmt.Sprintf("Copse's CPU for a list of `mynamespaces` under a root quota, %s", who), once: list.once})
	}
	return cases
}

// onGroves starts a cluster for each tree, and an empty one as the target of transfers.
func onGroves(ctx context.Context, b *bench, run func(small, large *grove) error) error {
	withHost := func(next func(*host) error) error {
		return onCluster(1, func(_ context.Context, _ *bench, h *host) error { return next(h) })(ctx, b)
	}
	return withHost(func(targetHost *host) error {
		target, err := targetHost.addLanding(ctx)
		if err != nil {
			return err
		}
		withGrove := func(next func(*grove) error) error {
			return withHost(func(h *host) error {
				g, err := newGrove(ctx, h, target)
				if err != nil {
					return err
				}
				return next(g)
			})
		}
		return withGrove(func(small *grove) error {
			return withGrove(func(large *grove) error { return run(small, large) })
		})
	})
}

// compareSizes grows the trees, and compares them in each case. A case that fails does not keep the others from running.
func (b *bench) compareSizes(ctx context.Context, small, large *grove, size int, cases []scaleCase, measure func(scaleCase, *grove) side) error {
	if len(cases) == 0 {
		return nil
	}
	start := time.Now()
	if err := errors.Join(small.growTo(ctx, size), large.growTo(ctx, growth*size)); err != nil {
		return err
	}
	log.Printf("  Grew the trees to %d and %d namespaces in %.0f s", small.size, large.size, time.Since(start).Seconds())
	var failures []error
	for _, c := range cases {
		err := b.compare(ctx, comparison{
			work: fmt.Sprintf("%s, %d namespaces", c.name, large.size), against: fmt.Sprintf("%d namespaces", small.size), unit: "ms",
			copse: measure(c, large), baseline: measure(c, small), target: c.target(), on: large.host,
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// sample does the work at least once, and until some time has passed.
func (c scaleCase) sample(ctx context.Context, g *grove, during time.Duration) (took []float64, err error) {
	for start := time.Now(); len(took) == 0 || time.Since(start) < during; {
		milliseconds, err := c.once(ctx, g)
		if err != nil {
			return nil, err
		}
		took = append(took, milliseconds)
	}
	return took, nil
}

func (c scaleCase) wallTime(g *grove) side {
	return func(ctx context.Context) (float64, error) {
		took, err := c.sample(ctx, g, sampleTime)
		if err != nil {
			return 0, err
		}
		return median(took), nil
	}
}

func (c scaleCase) cpuTime(g *grove) side {
	return func(ctx context.Context) (float64, error) {
		before, beforeErr := g.copseSeconds()
		took, err := c.sample(ctx, g, cpuSampleTime)
		after, afterErr := g.copseSeconds()
		return 1000 * (after - before) / float64(len(took)), errors.Join(beforeErr, err, afterErr)
	}
}
