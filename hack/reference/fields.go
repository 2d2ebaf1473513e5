package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/generated/openapi"
)

// modelPrefix starts the OpenAPI name of each of Copse's types.
var modelPrefix = strings.TrimSuffix(v1alpha1.TreeQuota{}.OpenAPIModelName(), "TreeQuota")

// fieldsPage writes each type once, under the first kind that uses it.
type fieldsPage struct {
	out         *markdown
	definitions map[string]common.OpenAPIDefinition
	written     map[string]bool
	// enums maps the description of an enum's values to the type in whose table it stands.
	enums map[string]string
}

func writeFields(out *markdown) {
	p := fieldsPage{out: out, definitions: openapi.GetOpenAPIDefinitions(spec.MustCreateRef), written: map[string]bool{}, enums: map[string]string{}}
	var withSpec, readOnly []string
	for _, model := range slices.Sorted(maps.Keys(p.definitions)) {
		name, isOwn := strings.CutPrefix(model, modelPrefix)
		fields := p.definitions[model].Schema.Properties
		_, hasSpec := fields["spec"]
		_, hasStatus := fields["status"]
		switch {
		case isOwn && hasSpec:
			withSpec = append(withSpec, name)
		case isOwn && hasStatus:
			readOnly = append(readOnly, name)
		}
	}

	out.paragraph("This page describes every field of the kinds in `%s`. `kubectl explain` shows the same text. "+
		"Each kind also has the usual `apiVersion`, `kind` and `metadata`. "+
		"[The API](api.md) gives the rules that all kinds share, and the [glossary](../concepts/overview.md#glossary) explains Copse's terms.", v1alpha1.SchemeGroupVersion)
	out.paragraph("Kinds that you write: %s.", typeLinks(withSpec...))
	out.paragraph("Kinds that you only read: %s.", typeLinks(readOnly...))
	for _, kind := range slices.Concat(withSpec, readOnly) {
		p.writeType("##", kind)
	}
}

// writeType writes the table of a type, and then those of the types that it uses.
func (p fieldsPage) writeType(heading, name string) {
	if p.written[name] {
		return
	}
	p.written[name] = true
	schema := p.definitions[modelPrefix+name].Schema
	var rows [][]string
	var used []string
	for _, field := range slices.Sorted(maps.Keys(schema.Properties)) {
		if heading == "##" && field != "spec" && field != "status" {
			continue
		}
		fieldType, own := describeType(schema.Properties[field])
		if own != "" {
			used = append(used, own)
		}
		rows = append(rows, []string{"`" + field + "`", fieldType, p.describeField(name, schema.Properties[field])})
	}
	p.out.paragraph("%s %s", heading, name)
	p.out.paragraph("%s", escape(schema.Description))
	p.out.table([]string{"Field", "Type", "Description"}, rows)
	for _, own := range used {
		p.writeType("###", own)
	}
}

// describeField returns the description of a field of the type owner. It explains an enum's values only the first time.
func (p fieldsPage) describeField(owner string, field spec.Schema) string {
	text, values, isEnum := strings.Cut(field.Description, "\n\nPossible enum values:")
	if !isEnum {
		return escape(text)
	}
	if first, isExplained := p.enums[values]; isExplained {
		return fmt.Sprintf("%s The values are those in %s.", escape(text), typeLinks(first))
	}
	p.enums[values] = owner
	// Each value is on a line that starts with  - `"Value"`.
	return escape(text) + strings.NewReplacer("  - `\"", "<br>`", "\"`", "`").Replace(escape(values))
}

// describeType returns a field's type as Markdown. If that is one of Copse's types, or a list of one, it also returns the type's name.
func describeType(field spec.Schema) (text, own string) {
	model := field.Ref.String()
	name, isOwn := strings.CutPrefix(model, modelPrefix)
	switch {
	case isOwn:
		return typeLinks(name), name
	case model != "":
		return model[strings.LastIndex(model, ".")+1:], ""
	case field.Items != nil:
		text, own = describeType(*field.Items.Schema)
		return "list of " + text, own
	case field.AdditionalProperties != nil:
		text, own = describeType(*field.AdditionalProperties.Schema)
		return "map of " + text, own
	}
	return field.Type[0], ""
}

func typeLinks(names ...string) string {
	links := make([]string, len(names))
	for i, name := range names {
		links[i] = fmt.Sprintf("[%s](#%s)", name, strings.ToLower(name))
	}
	return strings.Join(links, ", ")
}
