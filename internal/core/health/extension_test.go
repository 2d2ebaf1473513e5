package health

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/objects"
)

const (
	gardeners = `apiVersion: extensions.gardener.cloud/v1alpha1, kind: Extension, `
	custom    = `apiVersion: example.com/v1, kind: Bucket, `
)

func parseObject(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func annotated(annotations string) string {
	return `metadata: {generation: 2, annotations: {` + annotations + `}}, `
}

// reported is a status of 10:00:00, with more fields after the operation.
func reported(kind, state, more string) string {
	return `status: {observedGeneration: 2, lastOperation: {type: ` + kind + `, state: ` + state + `, description: words, lastUpdateTime: "2026-01-01T10:00:00Z"}` + more + `}`
}

func TestIsExtension(t *testing.T) {
	for name, c := range map[string]struct {
		object string
		want   bool
	}{
		"Gardener's, with no status":      {gardeners, true},
		"Gardener's Cluster":              {`apiVersion: extensions.gardener.cloud/v1alpha1, kind: Cluster`, false},
		"another, by its status":          {custom + reported("Reconcile", "Succeeded", ""), true},
		"another, with no status":         {custom, false},
		"a lastOperation that is text":    {custom + `status: {lastOperation: backup}`, false},
		"asked, and not yet reported":     {custom + annotated(`gardener.cloud/operation: reconcile`), true},
		"half restored":                   {custom + annotated(`gardener.cloud/operation: restore`) + `status: {state: {}, resources: []}`, true},
		"asked, and answered otherwise":   {custom + annotated(`gardener.cloud/operation: reconcile`) + `status: {phase: Bound}`, false},
		"asked for something else":        {custom + annotated(`gardener.cloud/operation: renew`), false},
		"a built-in kind with the marker": {`apiVersion: v1, kind: Secret, ` + annotated(`gardener.cloud/operation: reconcile`), false},
	} {
		if got := objects.IsExtension(parseObject(t, c.object)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestOfExtension(t *testing.T) {
	const lastError = `, lastError: {description: no room, codes: [ERR_A, ERR_B], lastUpdateTime: "2026-01-01T09:00:00Z"}`
	stamped := func(at string) string { return annotated(`gardener.cloud/timestamp: "` + at + `"`) }
	plain, succeeded := annotated(""), reported("Reconcile", "Succeeded", "")
	for name, c := range map[string]struct {
		object  string
		want    State
		message string
	}{
		"succeeded":                  {plain + succeeded, Ready, "words"},
		"restored":                   {plain + reported("Restore", "Succeeded", ""), Ready, "words"},
		"asked within that second":   {stamped("2026-01-01T10:00:00.9Z") + succeeded, Ready, "words"},
		"asked a second later":       {stamped("2026-01-01T10:00:01Z") + succeeded, InProgress, "has not answered"},
		"asked later, in a zone":     {stamped("2026-01-01T09:30:00-01:00") + succeeded, InProgress, "has not answered"},
		"a stamp of the former kind": {stamped("2026-01-01 09:00:00 +0000 UTC") + succeeded, InProgress, "not an RFC 3339 time"},
		"no status":                  {plain, InProgress, "generation 2"},
		"no operation":               {plain + `status: {observedGeneration: 2}`, InProgress, "has not reported an operation"},
		"a newer spec":               {`metadata: {generation: 3}, ` + succeeded, InProgress, "for generation 2, but the object is at generation 3"},
		"a pending request":          {annotated(`gardener.cloud/operation: reconcile`) + succeeded, InProgress, `"reconcile"`},
		"working":                    {plain + reported("Create", "Processing", ""), InProgress, "Create is in state Processing"},
		"an error":                   {plain + reported("Reconcile", "Error", lastError), InProgress, "no room (ERR_A, ERR_B)"},
		"an error beside a success":  {plain + reported("Reconcile", "Succeeded", lastError), InProgress, "no room"},
		"given up":                   {plain + reported("Reconcile", "Failed", lastError), Failed, "no room"},
		"given up, and asked again":  {annotated(`gardener.cloud/operation: reconcile`) + reported("Reconcile", "Failed", ""), InProgress, `"reconcile"`},
		"given up, and taken again":  {stamped("2026-01-01T10:00:05Z") + reported("Reconcile", "Failed", ""), InProgress, "Failed"},
		"migrated":                   {plain + reported("Migrate", "Succeeded", ""), InProgress, "migrated"},
		"a malformed status":         {plain + `status: {lastOperation: 3}`, Unknown, "cannot be read"},
	} {
		got := OfExtension(parseObject(t, gardeners+c.object))
		if got.State != c.want || !strings.Contains(got.Message, c.message) || got.HasLastError != strings.Contains(c.object, "lastError") {
			t.Errorf("%s: got %+v, want %s with %q", name, got, c.want, c.message)
		}
		if got.HasLastError && got.Since.UTC().Hour() != 9 {
			t.Errorf("%s: it dates the error %s", name, got.Since)
		}
	}
}

func TestIsReleased(t *testing.T) {
	migrated := reported("Migrate", "Succeeded", "")
	for name, c := range map[string]struct {
		object string
		want   bool
	}{
		"migrated":                     {migrated, true},
		"migrated, asked to reconcile": {annotated(`gardener.cloud/operation: reconcile`) + migrated, true},
		"its finalizer may remain":     {annotated(`gardener.cloud/operation: migrate`) + migrated, false},
		"asked to take it back":        {annotated(`gardener.cloud/operation: restore`) + migrated, false},
		"migrating":                    {reported("Migrate", "Error", ""), false},
		"reconciled":                   {reported("Reconcile", "Succeeded", ""), false},
		"no status":                    {"", false},
	} {
		if got := objects.IsReleased(parseObject(t, gardeners+c.object)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
