package snapshot

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const golden = "testdata/v1.json"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func manifest(fields string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), object); err != nil {
		panic(err)
	}
	return object
}

func extension(kind, name, spec, status string) Object {
	return Object{Ready: true, Migrated: status != "", Manifest: manifest(`apiVersion: extensions.gardener.cloud/v1alpha1, kind: ` + kind + `, spec: {` + spec + `}, metadata: {name: "` + name +
		`", namespace: shop, uid: uid-` + name + `, annotations: {gardener.cloud/operation: wait-for-state}}, ` + status)}
}

// sample uses every field of version 1.
func sample() *Snapshot {
	return &Snapshot{
		RemovingSource: true,
		Namespaces: []Namespace{
			{Name: "acme", UID: "uid-acme", Parent: new(""), Labels: map[string]string{"tier": "gold"}, Annotations: map[string]string{"owner": "Zoë <\x1b>"}, Ready: true},
			{Name: "shop", UID: "uid-shop", Parent: new("acme"), Inherits: []string{"roles.rbac.authorization.k8s.io"}, Subnamespace: manifest(
				`apiVersion: tenancy.copse.dev/v1alpha1, kind: Subnamespace, metadata: {name: shop, namespace: acme, uid: uid-sub}, spec: {deletionPolicy: Delete}`)},
		},
		Objects: []Object{
			{Manifest: manifest(`apiVersion: v1, kind: Secret, metadata: {name: key, namespace: shop, uid: uid-key}, data: {token: c2FtcGxl}`)},
			extension("Extension", "absent", "", ""),
			extension("Extension", "empty", "", "status: {state: {}}"),
			extension("Extension", "full", "", "status: {state: {serial: 9007199254740993, ratio: 0.5}, resources: [{name: k, resourceRef: {apiVersion: v1, kind: Secret, name: key}}]}"),
			extension("Extension", "null", "", "status: {state: null}"),
			extension("OperatingSystemConfig", "init", "purpose: provision", "status: {state: {step: 1}}"),
			extension("OperatingSystemConfig", "original", "purpose: reconcile", "status: {state: {step: 2}}"),
		},
	}
}

func TestGoldenFilePinsTheFormat(t *testing.T) {
	underLists := &Snapshot{Namespaces: []Namespace{{Name: "shop", UID: "uid-shop", Parent: new("acme"), ListsAbove: []v1alpha1.AllowList{
		{Name: "registries", From: "acme", Entries: []string{"a.io", "b.io"}}, {Name: "tolerations", From: "acme", Entries: []string{}},
	}}}}
	underLevel := &Snapshot{Namespaces: []Namespace{{Name: "shop", UID: "uid-shop", Parent: new("acme"), PodSecurityAbove: "restricted"}}}
	for path, want := range map[string]*Snapshot{golden: sample(), "testdata/v2.json": underLists, "testdata/v3.json": underLevel} {
		if diff := cmp.Diff(want, must(Read(path))); diff != "" {
			t.Errorf("%s, read (-want +got):\n%s", path, diff)
		}
		if diff := cmp.Diff(string(must(os.ReadFile(path))), string(must(want.Encode()))); diff != "" {
			t.Errorf("%s, written (-want +got):\n%s", path, diff)
		}
	}
}

func TestLayoutDoesNotMatter(t *testing.T) {
	text := must(os.ReadFile(golden))
	for name, variant := range map[string][]byte{
		"CRLF":                    bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")),
		"a byte order mark":       append([]byte("\ufeff"), text...),
		"UTF-16":                  must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(text)),
		"one line, keys in order": must(yaml.YAMLToJSON(text)),
	} {
		if got, err := Decode(name, bytes.NewReader(variant)); err != nil || !cmp.Equal(got, sample()) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestDamageIsRefusedByName(t *testing.T) {
	text := string(must(os.ReadFile(golden)))
	refused := func(text, want string) {
		t.Helper()
		if _, err := Decode("a.json", strings.NewReader(text)); err == nil || !strings.HasPrefix(err.Error(), "a.json "+want) {
			t.Fatalf("got %v, want %q, for:\n%s", err, want, text)
		}
	}
	refused("", "is empty")
	for length := 1; length < len(text)-1; length += 3 {
		refused(text[:length], "is truncated")
	}
	for at, character := range []byte(text) {
		if at%7 == 0 && character != ' ' && character != '\n' {
			refused(text[:at]+"Q"+text[at+1:], "")
		}
	}
	refused(strings.Replace(text, "gold", "lead", 1), "is damaged or was edited: it does not match its digest")
	refused(strings.Replace(text, `"state": null`, `"state": {}`, 1), "is damaged or was edited")
	refused(text+text, "is damaged or was edited")
	refused(`{"format": "copse-snapshot", "version": 4, "parts": []}`, "has the newer format version 4")
	refused(`{"apiVersion": "v1", "kind": "List"}`, "is not a snapshot")
	refused("apiVersion: v1\nkind: List\n", "is not a snapshot")

	for content, want := range map[string]string{
		`{}`: "content.namespaces is empty",
		`{"namespaces": [{"name": "a", "uid": "u"}, {"name": "b", "uid": "v"}]}`:                                                                  "content.namespaces[1]",
		`{"namespaces": [{"name": "a", "uid": "u"}], "objects": [{}]}`:                                                                            "content.objects[0]",
		`{"namespaces": [{"name": "a", "uid": "u"}], "objects": [{"manifest": {"kind": "Secret", "metadata": {"name": "s", "namespace": "b"}}}]}`: "Secret b/s is in none",
	} {
		refused(`{"format": "copse-snapshot", "version": 1, "digest": "`+must(digestOf([]byte(content)))+`", "content": `+content+`}`, "is not a valid snapshot: "+want)
	}
}

// A restore creates the owner with the caller's rights, and no dry run lists it.
func TestAnOwnerIsOnlyItsNamespacesSubnamespace(t *testing.T) {
	for name, spoil := range map[string]func(*Snapshot){
		"another kind":  func(s *Snapshot) { s.Namespaces[1].Subnamespace.SetKind("TreeQuota") },
		"another group": func(s *Snapshot) { s.Namespaces[1].Subnamespace.SetAPIVersion("example.com/v1") },
		"another name":  func(s *Snapshot) { s.Namespaces[1].Subnamespace.SetName("bank") },
		"no parent":     func(s *Snapshot) { s.Namespaces, s.Namespaces[1].Parent = s.Namespaces[1:], nil },
	} {
		saved := sample()
		spoil(saved)
		if err := saved.validate(); err == nil || !strings.Contains(err.Error(), "].subnamespace") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestWriteReplacesInOneStep(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a.json")
	for _, name := range []string{path, filepath.Join(dir, ".a.json.partial-1")} {
		if err := os.WriteFile(name, []byte("earlier"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	reader := must(os.Open(path))
	defer reader.Close()
	if err := sample().Write(path); err != nil {
		t.Fatal(err)
	}
	if mode, entries := must(os.Stat(path)).Mode(), must(os.ReadDir(dir)); mode != 0o600 || len(entries) != 1 {
		t.Errorf("the mode is %s, and the folder has %v", mode, entries)
	}
	if size := must(reader.Stat()).Size(); size != int64(len("earlier")) {
		t.Errorf("the earlier file was written to, and has %d bytes", size)
	}
	if (&Snapshot{}).Write(path) == nil || sample().Write(dir) == nil || !cmp.Equal(must(Read(path)), sample()) {
		t.Error("a write that cannot succeed must fail, and leave the file as it is")
	}
}
