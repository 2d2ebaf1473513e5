package cli

import (
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/resource"

	"copse.dev/copse/internal/core/fit"
)

func TestFitReadsManifestsHoweverTheyWereSaved(t *testing.T) {
	const (
		a, b         = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n", "apiVersion: v1\nkind: Pod\nmetadata:\n  name: b\n"
		aJSON, bJSON = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}`, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b"}}`
		list         = `{"apiVersion": "v1", "kind": "List", "items": [` + aJSON + "," + bJSON + "]}"
	)
	for name, files := range map[string]map[string]string{
		"CRLF and a BOM":   {"a.yaml": "\ufeff" + strings.ReplaceAll(a+"---\n"+b, "\n", "\r\n")},
		"as Helm prints":   {"a.yaml": "---\n# Source: empty.yaml\n---\n# Source: a.yaml\n" + a + "---\n" + b + "---\n"},
		"a JSON stream":    {"a.json": aJSON + "\n" + bJSON},
		"a List and a BOM": {"a.json": "\ufeff" + list},
		"a folder":         {"a.yaml": a, "b.json": bJSON, "empty.yaml": "", "README.md": "not: [a manifest"},
	} {
		manifests, err := readManifests(&resource.FilenameOptions{Filenames: []string{folderOf(t, files)}})
		if err != nil || len(manifests) != 2 || manifests[0].GetName()+manifests[1].GetName() != "ab" {
			t.Errorf("%s: got %v and %v", name, manifests, err)
		}
	}
	for text, want := range map[string]string{"# nothing\n": "the input has no objects", "a: [": "a.yaml", "replicas: 1\n": "'Kind' is missing"} {
		if stdout, stderr, code := run(t, "fit", "-f", folderOf(t, map[string]string{"a.yaml": text})); code != 1 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%q: exit %d, want %q in:\n%s%s", text, code, want, stdout, stderr)
		}
	}
}

func TestFitDoesNotSayFitsOfWhatItDoesNotKnow(t *testing.T) {
	var written strings.Builder
	report := newFitReport(fit.Verdict{Unknown: []string{"the nodes"}})
	report.show(newTerminal(&written))
	if text := written.String(); report.failure() != nil || strings.Contains(text, "The release fits") || !strings.Contains(text, "the nodes") {
		t.Errorf("got %v and:\n%s", report.failure(), text)
	}
}
