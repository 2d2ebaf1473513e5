package hnc

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"copse.dev/copse/internal/core/tree"
)

func FuzzAGlobAllowsNoKeyThatItsPatternDidNot(f *testing.F) {
	f.Add(`^example\.com/.*$`, "example.com/team")
	f.Add(`example.com/.*`, "example-com/team")
	f.Add(`a\..*\-b`, "a.x-b")
	f.Add(`a\.*`, "a.b")
	f.Add(`env|zone`, "env")
	f.Fuzz(func(t *testing.T, pattern, key string) {
		glob, isGlob := globOf(pattern)
		if !isGlob || strings.Contains(key, "\n") || !utf8.ValidString(key) {
			return
		}
		got := regexp.MustCompile(tree.GlobPattern([]string{glob})).MatchString(key)
		want := settings{managedFlags[tree.Labels]: {pattern}}.manages(tree.Labels, key)
		// Only a bare dot is read more narrowly than HNC reads it.
		hasBareDot := strings.Contains(strings.NewReplacer(`\.`, "", `.*`, "").Replace(pattern), ".")
		if got != want && (got || !hasBareDot) {
			t.Errorf("the glob %q matches: %t; the pattern does: %t", glob, got, want)
		}
	})
}
