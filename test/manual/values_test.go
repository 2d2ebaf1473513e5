package manual

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"
)

const chart = "artifacts/deploy/chart"

var schemaReference = regexp.MustCompile(`\{"\$ref": "#/definitions/(\w+)"\}`)

// chartSchema reads the chart's schema. It replaces each reference with its definition, because the validator follows none.
func chartSchema(f files) (*spec.Schema, error) {
	text := f[chart+"/values.schema.json"]
	var shared struct{ Definitions map[string]json.RawMessage }
	if err := json.Unmarshal([]byte(text), &shared); err != nil {
		return nil, err
	}
	for schemaReference.MatchString(text) {
		match := schemaReference.FindStringSubmatch(text)
		text = strings.ReplaceAll(text, match[0], string(shared.Definitions[match[1]]))
	}
	schema := &spec.Schema{}
	return schema, json.Unmarshal([]byte(text), schema)
}

// checkValues merges values over the chart's defaults, as Helm does, and validates the result.
func checkValues(f files, text string) error {
	schema, schemaErr := chartSchema(f)
	defaults, defaultsErr := yaml.YAMLToJSON([]byte(f[chart+"/values.yaml"]))
	values, valuesErr := yaml.YAMLToJSONStrict([]byte(text))
	if err := errors.Join(schemaErr, defaultsErr, valuesErr); err != nil {
		return err
	}
	merged, err := jsonpatch.MergePatch(defaults, values)
	if err != nil {
		return err
	}
	var all map[string]any
	if err := json.Unmarshal(merged, &all); err != nil {
		return err
	}
	return validate.AgainstSchema(schema, all, strfmt.Default)
}

// checkValueName checks a name as helm --set takes it, such as metrics.readers[0].name.
func checkValueName(f files, name string) error {
	schema, err := chartSchema(f)
	if err != nil {
		return err
	}
	for step := range strings.SplitSeq(name, ".") {
		key, _, isIndexed := strings.Cut(step, "[")
		next, isKnown := schema.Properties[key]
		takesAnyKey := schema.Type.Contains("object") && (schema.AdditionalProperties == nil || schema.AdditionalProperties.Allows)
		switch {
		case !isKnown && takesAnyKey:
			return nil
		case !isKnown:
			return fmt.Errorf("the chart has no value %s", name)
		case isIndexed && next.Items != nil:
			schema = next.Items.Schema
		default:
			schema = &next
		}
	}
	return nil
}

func TestValuesSamples(t *testing.T) {
	expectOfBlocks(t, "yaml values", map[string]string{
		"replicas: 3\netcd: {mode: bundled}": "",

		"replica: 3":              "replica in body is a forbidden property",
		"etcd: {mode: shared}":    "etcd.mode in body should be one of",
		"caps: {treeSize: large}": "caps.treeSize in body should match",
	})
}
