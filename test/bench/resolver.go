package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"copse.dev/copse/test/cluster"
)

// compareResolvers runs the Go benchmarks of internal/engine/binding, one at a time.
func compareResolvers(ctx context.Context, b *bench) error {
	repository, err := cluster.Root(ctx)
	if err != nil {
		return err
	}
	program := filepath.Join(repository, "bin", "binding.test")
	build := exec.CommandContext(ctx, "go", "test", "-c", "-o", program, "./internal/engine/binding")
	build.Dir, build.Stderr = repository, os.Stderr
	if build.Run() != nil {
		return fmt.Errorf("could not build %s", program)
	}
	// running gives a benchmark's time in units of so many nanoseconds.
	running := func(name, times string, unit float64, heapFigure string) side {
		return func(ctx context.Context) (float64, error) {
			output, err := exec.CommandContext(ctx, program, "-test.run=^$", "-test.bench=^Benchmark"+name+"$", "-test.benchtime="+times).CombinedOutput()
			metrics := map[string]float64{}
			for _, found := range regexp.MustCompile(`([\d.]+) (ns/op|heap-MB)`).FindAllStringSubmatch(string(output), -1) {
				metrics[found[2]], _ = strconv.ParseFloat(found[1], 64) // the pattern has matched
			}
			if err != nil || metrics["ns/op"] == 0 {
				return 0, fmt.Errorf("benchmark %s gave no time:\n%s", name, output)
			}
			if heapFigure != "" {
				b.note(heapFigure, metrics["heap-MB"], unjudged)
			}
			return metrics["ns/op"] / unit, nil
		}
	}
	resolving := func(objects, policies int) side {
		name := fmt.Sprintf("Resolve/objects=%d,policies=%d", objects, policies)
		return running(name, "1x", 1e6, fmt.Sprintf("Resolving %d objects against %d policies: MB of heap", objects, policies))
	}
	for _, c := range []comparison{
		{
			work: "Resolving 100000 objects against 1000 policies", against: "A tenth of both", unit: "ms", target: atMost(12),
			copse: resolving(100_000, 1_000), baseline: resolving(10_000, 100),
		},
		{
			work: "One object event among 1000 policies", against: "Among 100", unit: "µs", target: atMost(2),
			copse: running("Event/policies=1000", "20000x", 1e3, ""), baseline: running("Event/policies=100", "20000x", 1e3, ""),
		},
	} {
		if err := b.compare(ctx, c); err != nil {
			return err
		}
	}
	return nil
}
