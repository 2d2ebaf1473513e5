package copies

import (
	"strings"
	"testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func FuzzTreeSelectMeansWhatItsTermsSay(f *testing.F) {
	for _, text := range []string{"team-a, !shop", "!a,! b", "a,b", ",", "!!a", " \n"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := parseReach(map[string]string{v1alpha1.TreeSelectAnnotation: text})
		if r.err != nil || strings.TrimSpace(text) == "" {
			if r.optsIn() {
				t.Errorf("it cannot be read, and opts in: %+v", r)
			}
			return
		}
		if terms := len(r.outside) + min(len(r.within), 1); terms != strings.Count(text, ",")+1 || len(r.outside) != strings.Count(text, "!") {
			t.Errorf("got %+v", r)
		}
		for _, name := range r.outside {
			if r.covers([]string{r.within, name}, nil) {
				t.Errorf("it covers %s", name)
			}
		}
	})
}
