package tree

import (
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzGlobsMatchAsShellPatternsDo(f *testing.F) {
	f.Add("example.com/*", "example.com/a")
	f.Add("a.*-(b|c)+", "a.x-(b|c)+")
	f.Fuzz(func(t *testing.T, glob, name string) {
		// In a glob only the star is special, and it crosses a slash.
		if strings.ContainsAny(glob+name, "?[\\\n\x00") || !utf8.ValidString(glob) || !utf8.ValidString(name) || len(glob) > 317 {
			return
		}
		want, _ := path.Match(strings.ReplaceAll(glob, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
		if got := CompileGlobs([]string{glob}).MatchString(name); got != want {
			t.Errorf("got %t, want %t", got, want)
		}
	})
}

func FuzzAnyRecordOfALayerLeavesOtherKeysAlone(f *testing.F) {
	f.Add(`{"version":1,"hides":{"labels":{"a":null,"b":"c"},"annotations":null}}`)
	f.Add(`{"hides":{"other":{"own":null}}}`)
	f.Fuzz(func(t *testing.T, record string) {
		got := withoutLayer(&Namespace{Labels: map[string]string{"untouched": "yes"}, Annotations: map[string]string{tenantKeysAnnotation: record}}, tenantKeysAnnotation)
		if got.Labels["untouched"] != "yes" && !strings.Contains(record, "untouched") && !strings.Contains(record, `\u`) {
			t.Errorf("got %+v", got)
		}
	})
}
