// Package proptest runs property tests that draw the same cases every time.
//
// To explore further, pass rapid's own flags: -rapid.seed=0 picks a seed at
// random, and -rapid.checks and -rapid.steps say how many cases, and how long.
package proptest

import (
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

var setDefaults = sync.OnceValue(func() error {
	defaults := map[string]string{
		"rapid.seed":       "1",
		"rapid.checks":     "200",
		"rapid.steps":      "80",
		"rapid.nofailfile": "true", // the seed is enough to repeat a failure
	}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			return err
		}
	}
	return nil
})

// Check is rapid.Check with a fixed seed.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := setDefaults(); err != nil {
		t.Fatalf("setting rapid's flags: %v", err)
	}
	rapid.Check(t, property)
}

// OneOf draws one of the values.
func OneOf[T any](t *rapid.T, label string, values ...T) T {
	t.Helper()
	return rapid.SampledFrom(values).Draw(t, label)
}
