package health

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/version"

	"copse.dev/copse/internal/core/expr"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Definition is what a CustomResourceDefinition says about the health of its type.
type Definition struct {
	// Name is the CustomResourceDefinition's name. It is empty for a type that has none.
	Name string
	// Ready and Failed are the CEL rules in its annotations. Nothing has validated them.
	Ready, Failed string
	// HasStatus says that a controller is expected to write a status.
	HasStatus bool

	readyCount readyCount
}

// DefinitionOf reads a CustomResourceDefinition, at the version that the cluster prefers.
func DefinitionOf(crd *unstructured.Unstructured) Definition {
	var preferred map[string]any
	for _, entry := range objects.Entries(crd.Object, "spec", "versions") {
		isHigher := preferred == nil || version.CompareKubeAwareVersionStrings(textAt(entry, "name"), textAt(preferred, "name")) > 0
		if entry["served"] == true && isHigher {
			preferred = entry
		}
	}
	annotations := crd.GetAnnotations()
	return Definition{
		Name:       crd.GetName(),
		Ready:      strings.TrimSpace(annotations[v1alpha1.ReadyAnnotation]),
		Failed:     strings.TrimSpace(annotations[v1alpha1.FailedAnnotation]),
		HasStatus:  expectsStatus(preferred),
		readyCount: readyCountOf(preferred),
	}
}

// HasRules reports whether either annotation is set.
func (d Definition) HasRules() bool { return d.Ready != "" || d.Failed != "" }

const keepsUnknown = "x-kubernetes-preserve-unknown-fields"

func readyCountOf(served map[string]any) readyCount {
	status, _ := valueAt(served, "schema", "openAPIV3Schema", "properties", "status").(map[string]any)
	fields, _ := status["properties"].(map[string]any)
	switch {
	case fields["readyReplicas"] != nil, fields["availableReplicas"] != nil:
		return alwaysCountsReady
	case len(fields) > 0 && status[keepsUnknown] != true:
		return neverCountsReady
	}
	return mayCountReady
}

// expectsStatus reports whether a version's schema leaves room for a status. The subresource alone does not tell: some types have a
// status and no subresource for it, and many have the subresource from a scaffold, with a status that can hold no field.
func expectsStatus(served map[string]any) bool {
	root, _ := valueAt(served, "schema", "openAPIV3Schema").(map[string]any)
	status, isDeclared := valueAt(root, "properties", "status").(map[string]any)
	if !isDeclared {
		return root[keepsUnknown] == true && valueAt(served, "subresources", "status") != nil
	}
	fields, _ := status["properties"].(map[string]any)
	return len(fields) > 0 || status[keepsUnknown] == true || status["additionalProperties"] != nil || status["type"] != "object"
}

// TypeRules judge the objects of one type by its Definition.
type TypeRules struct {
	definition Definition
	rules      Rules
	// problem is the message to report if an annotation is not a valid rule.
	problem string
}

// NewTypeRules validates a Definition's rules, under the same limits on length and cost as a target's rules.
func NewTypeRules(definition Definition) TypeRules {
	for _, annotation := range []struct{ key, rule string }{{v1alpha1.FailedAnnotation, definition.Failed}, {v1alpha1.ReadyAnnotation, definition.Ready}} {
		if annotation.rule == "" {
			continue
		}
		if err := expr.CheckRule(annotation.rule); err != nil {
			const format = "the annotation %s of the CustomResourceDefinition %s is not a valid rule; correct or remove it: %v"
			return TypeRules{definition: definition, problem: fmt.Sprintf(format, annotation.key, definition.Name, err)}
		}
	}
	rules := NewRules(definition.Ready, definition.Failed)
	rules.source = "of the CustomResourceDefinition " + definition.Name + " "
	return TypeRules{definition: definition, rules: rules}
}

// Judge returns an object's health as Of does, and then applies the type's rules. hasSubresource counts only for a type with no definition.
func (t TypeRules) Judge(object *unstructured.Unstructured, hasSubresource bool) Health {
	definition := t.definition
	definition.HasStatus = definition.HasStatus || definition.Name == "" && hasSubresource
	health := ofDefined(object, definition)
	if t.problem != "" && health.State != Terminating {
		return Health{State: Unknown, Message: t.problem, Since: health.Since, report: health.report}
	}
	return t.rules.Judge(Input(object.Object, t.rules.Fields), health)
}
