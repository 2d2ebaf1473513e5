package health

import (
	"fmt"
	"strings"
	"testing"
)

const definitionKind = `apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, `

func TestWhichTypesHaveAStatus(t *testing.T) {
	const subresource, anything = `subresources: {status: {}}, `, `{type: object, x-kubernetes-preserve-unknown-fields: true}`
	withStatus := func(status string) string { return `schema: {openAPIV3Schema: {properties: {status: ` + status + `}}}` }
	withFields, scaffold := withStatus(`{type: object, properties: {phase: {type: string}}}`), withStatus(`{type: object}`)
	for versions, want := range map[string]bool{
		`{name: v1, served: true, ` + subresource + withFields + `}`:                                    true,
		`{name: v1, served: true, ` + withFields + `}`:                                                  true,
		`{name: v1, served: true, ` + withStatus(anything) + `}`:                                        true,
		`{name: v1, served: true, ` + subresource + scaffold + `}`:                                      false,
		`{name: v1, served: true, ` + subresource + `schema: {openAPIV3Schema: ` + anything + `}}`:      true,
		`{name: v1, served: true, schema: {openAPIV3Schema: ` + anything + `}}`:                         false,
		`{name: v2beta1, served: true, ` + scaffold + `}, {name: v1, served: true, ` + withFields + `}`: true,
		`{name: v1, served: true, ` + scaffold + `}, {name: v2, served: false, ` + withFields + `}`:     false,
	} {
		if got := DefinitionOf(parseObject(t, definitionKind+`spec: {versions: [`+versions+`]}`)).HasStatus; got != want {
			t.Errorf("%s: got %t", versions, got)
		}
	}
}

func TestTypeRules(t *testing.T) {
	const mauve, teal = "object.status.phase == 'Mauve'", "object.status.phase == 'Teal'"
	const ofCRD = "of the CustomResourceDefinition buckets.example.com "
	const costly = "object.a.all(x, object.a.all(y, object.a.all(z, x == y || y == z)))"
	for name, c := range map[string]struct{ ready, failed, targetReady, phase, want string }{
		"ready":                      {mauve, teal, "", "Mauve", "Current"},
		"failed":                     {mauve, teal, "", "Teal", "Failed: the rule " + ofCRD + "for failed is true"},
		"before the general rules":   {mauve, "", "", "Ready", "InProgress: the rule " + ofCRD + "for ready is false"},
		"only a rule for failed":     {"", teal, "", "Ready", "Current"},
		"the target says ready":      {mauve, teal, teal, "Teal", "Current"},
		"the target says not yet":    {mauve, "", teal, "Mauve", "InProgress: the rule for ready is false"},
		"a failure beside a target":  {"", teal, mauve, "Teal", "Failed: the rule " + ofCRD},
		"it does not compile":        {"object.status.phase ==", "", "", "Ready", "Unknown: the annotation copse.dev/ready " + ofCRD + "is not a valid rule"},
		"it gives text":              {mauve, "'yes'", "", "Mauve", "Unknown: the annotation copse.dev/failed " + ofCRD},
		"it costs too much":          {costly, "", "", "Ready", "Unknown: the annotation copse.dev/ready " + ofCRD},
		"it is too long":             {"true" + strings.Repeat(" && true", 128), "", "", "Ready", "Unknown: the annotation copse.dev/ready " + ofCRD},
		"it fails on the object":     {"object.status.other", "", "", "Ready", "Unknown: the rule " + ofCRD + "for ready cannot be evaluated"},
		"a target beside a bad rule": {"nonsense", "", mauve, "Mauve", "Current"},
	} {
		metadata := fmt.Sprintf(`metadata: {name: buckets.example.com, annotations: {copse.dev/ready: %q, copse.dev/failed: %q}}`, c.ready, c.failed)
		typeRules := NewTypeRules(DefinitionOf(parseObject(t, definitionKind+metadata)))
		object := parseObject(t, custom+`status: {phase: `+c.phase+`}`)
		got := NewRules(c.targetReady, "").Judge(object.Object, typeRules.Judge(object, true))
		if !strings.HasPrefix(summarize(got), c.want) {
			t.Errorf("%s: got %q, want %s", name, summarize(got), c.want)
		}
	}
}
