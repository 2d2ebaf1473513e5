package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// folderOf writes files into a new folder.
func folderOf(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestImportReadsManifestsHoweverTheyWereSaved(t *testing.T) {
	clean := read(t, "hnc.yaml")
	documents := strings.Split(clean, "---\n")
	var asJSON []string
	split := map[string]string{"README.md": "not: [a manifest"}
	for i, document := range documents {
		encoded, err := yaml.YAMLToJSON([]byte(document))
		if err != nil {
			t.Fatal(err)
		}
		asJSON, split[fmt.Sprintf("%d/%d.yml", i%2, i)] = append(asJSON, string(encoded)), document
	}
	list := `{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(asJSON, ",") + "]}"
	yamlList, err := yaml.JSONToYAML([]byte(list))
	if err != nil {
		t.Fatal(err)
	}
	slices.Reverse(documents)
	for name, files := range map[string]map[string]string{
		"clean":           {"a.yaml": clean},
		"CRLF and a BOM":  {"a.yaml": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")},
		"empty documents": {"a.yaml": "---\n# nothing\n---\n" + clean + "---\n---\n"},
		"reversed":        {"a.yaml": strings.Join(documents, "---\n")},
		"twice":           {"a.yaml": clean, "b.yaml": clean},
		"other kinds":     {"a.yaml": clean + "---\n{apiVersion: example.com/v1, kind: Bucket, metadata: {name: b}}\n"},
		"JSON stream":     {"a.json": strings.Join(asJSON, "\n")},
		"JSON list":       {"a.json": list},
		"YAML list":       {"a.yaml": string(yamlList)},
		"folders":         split,
	} {
		stdout, stderr, code := run(t, "import", "hnc", "--local", "-R", "-f", folderOf(t, files))
		if diff := cmp.Diff(read(t, "copse.yaml"), stdout); diff != "" || code != 0 {
			t.Errorf("%s: exit %d, %s(-want +got):\n%s", name, code, stderr, diff)
		}
	}
}

func TestImportNamesWhatIsWrongWithItsInput(t *testing.T) {
	clean := read(t, "hnc.yaml")
	for _, c := range []struct{ old, new, want string }{
		{"value: prod", "value: true", "labels.value of type string"},
		{"  namespace: team-a\n", "", "metadata.namespace is missing; set it, or pass --namespace"},
		{"name: hierarchy", "name: tree", `metadata.name must be "hierarchy"`},
		{"v1alpha2", "v1alpha1", "only hnc.x-k8s.io/v1alpha2 can be read"},
		{"kind: SubnamespaceAnchor", "kind: SubNamespaceAnchor", "kind must be one of"},
		{"mode: AllowPropagate", "mode: propagate", "spec.resources[1].mode"},
		{"8Gi", "8 gigs", "HierarchicalResourceQuota acme/budget: quantities must match"},
		{"  name: acme", "\tname: acme", "a.yaml: error converting YAML"},
		{clean, clean + "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: own, namespace: acme, finalizers: [a.io/b]}}", "no manifests are printed"},
		{clean, "# nothing\n", "found no HierarchyConfiguration"},
	} {
		stdout, stderr, code := run(t, "import", "hnc", "--local", "-f", folderOf(t, map[string]string{"a.yaml": strings.ReplaceAll(clean, c.old, c.new)}))
		if code != 1 || stdout != "" || !strings.Contains(stderr, c.want) {
			t.Errorf("with %q: exit %d, want %q in:\n%s%s", c.new, code, c.want, stdout, stderr)
		}
	}
}

func TestImportChecksFilesAgainstAnyConfiguredCluster(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	const configured = `{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: "http://cluster.invalid"}}]}`
	for _, c := range []struct {
		kubeconfig  string
		local, want bool
	}{{configured, false, true}, {configured, true, false}, {"", false, false}} {
		flags := genericclioptions.NewConfigFlags(false)
		flags.KubeConfig = new(filepath.Join(folderOf(t, map[string]string{"config": c.kubeconfig}), "config"))
		if got, err := (&importOptions{local: c.local}).readsCluster(&session{flags: flags}, true); got != c.want || err != nil {
			t.Errorf("%+v: got %t, %v", c, got, err)
		}
	}
}
