package copies

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

const substitutes = `propagate.copse.dev/substitute: "true"`

// stepsFor plans the last namespace of a path, which holds held, if any, and whose root holds the source.
func stepsFor(resource schema.GroupResource, item, held *unstructured.Unstructured, path ...string) []Step {
	h := PathObjects{Resource: resource, Policy: v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate}, Levels: make([]map[string]*Object, len(path))}
	h.State = objects.WatchState{Type: typeOf(resource), Listed: true}
	h.Levels[0] = map[string]*Object{"x": ObjectOf(typeOf(resource), item)}
	if held != nil {
		h.Levels[len(path)-1] = map[string]*Object{"x": ObjectOf(typeOf(resource), held)}
	}
	return PlanFor(below(path...), []PathObjects{h}).Steps
}

// substituted makes the copy of a root's source as the engine does.
func substituted(resource schema.GroupResource, item *unstructured.Unstructured, path ...string) *unstructured.Unstructured {
	s, content := stepsFor(resource, item, nil, path...)[0], ContentOf(resource, item)
	content.SetLabels(map[string]string{BackupLabel: "true", v1alpha1.InheritedFromLabel: s.From})
	if s.Substitutes() {
		s.Substitute(content)
		objects.Annotate(content, StampAnnotation, s.StampFor(ObjectOf(s.Type, content)))
	}
	return content
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestSubstitutionChangesOnlyStringValues(t *testing.T) {
	const manifest = `
kind: $(COPSE_ROOT)
metadata: {name: $(COPSE_ROOT), annotations: {note: "%s", %s}}
spec: {$(COPSE_ROOT): [{deep: "%[1]s"}, 7, true, null]}
data: {text: %[3]s, binary: %[4]s}`
	binary := encoded("\xff$(COPSE_ROOT)")
	item := parse(t, fmt.Sprintf(manifest, "$(COPSE_NAMESPACE) $(COPSE_PARENT) $(HOME)", substitutes, encoded("in $(COPSE_ROOT)"), binary))
	want := parse(t, fmt.Sprintf(manifest, "shop team $(HOME)", "", encoded("in acme"), binary))
	got := substituted(Secrets, item, "acme", "team", "shop")
	unstructured.RemoveNestedField(got.Object, "metadata", "labels")
	unstructured.RemoveNestedField(got.Object, "metadata", "annotations", StampAnnotation)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestSubstitutionAgreesWithItsPiecesAndFitsItsSize(t *testing.T) {
	long := strings.Repeat("n", 63)
	pieces := [][2]string{{"$(COPSE_NAMESPACE)", long}, {"$(COPSE_PARENT)", "team"}, {"$(COPSE_ROOT)", "acme"}, {"$", "$"}, {"$(COPSE_", "$(COPSE_"}, {")", ")"}, {"é", "é"}}
	template := parse(t, `{metadata: {name: x, annotations: {`+substitutes+`}}}`)
	proptest.Check(t, func(t *rapid.T) {
		var written, want string
		for _, piece := range rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 200).Draw(t, "pieces") {
			written, want = written+piece[0], want+piece[1]
		}
		item := template.DeepCopy()
		item.Object["data"] = map[string]any{"key": encoded(written)}
		copied := substituted(Secrets, item, "acme", "team", long)
		if got := text(copied.Object, "data", "key"); got != encoded(want) {
			t.Fatalf("got %s, want %q", got, want)
		}
		if steps := stepsFor(Secrets, item, copied, "acme", "team", long); len(steps) > 0 {
			t.Fatalf("a fresh copy has the steps %v", steps)
		}
		if data, _ := json.Marshal(copied.Object); int64(len(data)) > ObjectOf(typeOf(Secrets), item).Size {
			t.Fatalf("the copy's %d bytes are more than is paid for", len(data))
		}
	})
}

func TestASubstitutedCopyIsWrittenAgainExactlyWhenItMustBe(t *testing.T) {
	set := func(item *unstructured.Unstructured, value string, path ...string) {
		if err := unstructured.SetNestedField(item.Object, value, path...); err != nil {
			t.Fatal(err)
		}
	}
	type scene struct {
		item, copied *unstructured.Unstructured
		path         []string
	}
	for name, c := range map[string]struct {
		change func(*scene)
		want   int
	}{
		"nothing":                 {func(*scene) {}, 0},
		"the source's status":     {func(s *scene) { set(s.item, "new", "status", "phase") }, 0},
		"a platform's annotation": {func(s *scene) { objects.Annotate(s.copied, "lifecycle.cattle.io/x", "y") }, 0},
		"a move that keeps names": {func(s *scene) { s.path = []string{"acme", "unit", "team", "shop"} }, 0},
		"a new parent":            {func(s *scene) { s.path[1] = "other" }, 1},
		"the source's data":       {func(s *scene) { set(s.item, "new", "data", "more") }, 1},
		"the source's annotation": {func(s *scene) { objects.Annotate(s.item, "note", "new") }, 1},
		"substitution is off":     {func(s *scene) { objects.Annotate(s.item, v1alpha1.SubstituteAnnotation, "false") }, 1},
		"the copy's data":         {func(s *scene) { set(s.copied, "drift", "data", "key") }, 1},
		"the copy's annotation":   {func(s *scene) { objects.Annotate(s.copied, "note", "drift") }, 1},
		"a stamp of a later kind": {func(s *scene) { objects.Annotate(s.copied, StampAnnotation, "2:0") }, 1},
	} {
		s := &scene{path: []string{"acme", "team", "shop"}}
		s.item = parse(t, `{metadata: {name: x, uid: one, annotations: {note: $(COPSE_NAMESPACE), `+substitutes+`}}, data: {key: $(COPSE_PARENT)}}`)
		s.copied = substituted(configMaps, s.item, s.path...)
		c.change(s)
		if got := stepsFor(configMaps, s.item, s.copied, s.path...); len(got) != c.want {
			t.Errorf("%s: got the steps %v, want %d", name, got, c.want)
		}
	}
}

// If this fails, an upgrade would write every substituted copy again. Change stampVersion if that is meant.
func TestTheStampOfVersion1StaysTheSame(t *testing.T) {
	item := parse(t, `{metadata: {name: x, uid: one, annotations: {`+substitutes+`}}, data: {key: $(COPSE_PARENT)}}`)
	const want = "1:d65116159420538fdf864275bef733bd3624dd80558170dea81412e9c689f7f2"
	if got := substituted(configMaps, item, "acme", "shop").GetAnnotations()[StampAnnotation]; got != want {
		t.Errorf("got %s", got)
	}
}
