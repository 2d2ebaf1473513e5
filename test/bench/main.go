// Command bench measures Copse against baselines on real local clusters, and prints the ratios.
// make bench runs it; docs/performance.md explains the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// suite is some comparisons, on clusters that no other suite has used.
type suite struct {
	name string
	run  func(context.Context, *bench) error
}

func (s suite) String() string { return s.name }

var suites = []suite{
	{"pods", onCluster(1, comparePodCreates)},
	{"replicas", onCluster(3, comparePodCreates)},
	{"guarantees", onCluster(1, compareGuarantees)},
	{"lists", onCluster(1, compareAllowLists)},
	{"copies", onCluster(1, compareCopies)},
	{"subnamespace", onCluster(1, compareSubnamespaces)},
	{"views", onCluster(1, compareViews)},
	{"resolver", compareResolvers},
	{"tenth", atScale(targetSize / 10)},
	{"full", atScale(targetSize)},
	{"neighbours", compareNeighbours},
	{"roots", onCluster(1, compareRoots)},
	{"commands", compareCommands},
}

func main() {
	b := &bench{}
	only := flag.String("only", namesOf(suites), "the suites to run")
	flag.IntVar(&b.rounds, "rounds", 7, "how many times each side is measured, after one round to warm up")
	flag.StringVar(&b.profiles, "profile", "", "a folder for CPU profiles of Copse, which are taken after each comparison")
	cases := flag.String("case", namesOf(loads), "the cases of the suite neighbours to run")
	tenants := flag.String("tenant", namesOf(placements), "where the tenant is in the suite neighbours")
	flag.IntVar(&b.roots, "roots", targetRoots, "the number of roots in the suite roots")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if b.rounds < 1 {
		log.Fatal("-rounds must be 1 or more")
	}
	if b.roots < fewRoots+addedRoots {
		log.Fatalf("-roots must be %d or more", fewRoots+addedRoots)
	}
	chosen := choose("-only", *only, suites)
	b.loads, b.placements = choose("-case", *cases, loads), choose("-tenant", *tenants, placements)
	err := b.run(chosen)
	fmt.Print(b.report())
	if err != nil {
		log.Fatal(err)
	}
}

func namesOf[T fmt.Stringer](all []T) string {
	var names []string
	for _, each := range all {
		names = append(names, each.String())
	}
	return strings.Join(names, ",")
}

// choose reads a flag's list of names, and exits if one is unknown.
func choose[T fmt.Stringer](flagName, names string, all []T) (chosen []T) {
	for name := range strings.SplitSeq(names, ",") {
		at := slices.IndexFunc(all, func(each T) bool { return each.String() == name })
		if at < 0 {
			log.Fatalf("%s: nothing is named %q; choose from %s", flagName, name, namesOf(all))
		}
		chosen = append(chosen, all[at])
	}
	return chosen
}

func (b *bench) run(chosen []suite) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, s := range chosen {
		log.Printf("Suite %s", s.name)
		if err := s.run(ctx, b); err != nil {
			return fmt.Errorf("suite %s: %w", s.name, err)
		}
	}
	return nil
}
