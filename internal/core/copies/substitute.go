package copies

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// variables are the texts that a source annotated propagate.copse.dev/substitute has replaced in its copies.
var variables = [...]string{"$(COPSE_NAMESPACE)", "$(COPSE_PARENT)", "$(COPSE_ROOT)"}

// values has the value of each of the variables, or "" for one that the source does not use.
type values [len(variables)]string

// uses counts how often each of the variables occurs in a source. It is zero for a source that is copied as it is.
type uses [len(variables)]int32

// usesIn counts the variables in a source's content, which it leaves as it is.
func usesIn(resource schema.GroupResource, item *unstructured.Unstructured) uses {
	var found uses
	replaceTexts(resource, item, func(text string) string {
		for i, variable := range variables {
			found[i] += int32(strings.Count(text, variable))
		}
		return text
	})
	return found
}

// growth is the most that substitution can add to the size of a copy: the longest name, in base64, for each use, and the stamp.
func (u uses) growth() int64 {
	if u == (uses{}) {
		return 0
	}
	growth := int64(stampSize)
	for i, count := range u {
		growth += int64(count) * int64(base64.StdEncoding.EncodedLen(content.DNS1123LabelMaxLength-len(variables[i])))
	}
	return growth
}

// valuesAt returns the values for a copy in the last namespace of path. So a move rewrites only the copies whose text changes.
func (u uses) valuesAt(path []string) values {
	var result values
	for i, name := range (values{path[len(path)-1], path[len(path)-2], path[0]}) {
		if u[i] > 0 {
			result[i] = name
		}
	}
	return result
}

// Substitutes reports whether the step writes a copy in which variables are replaced.
func (s Step) Substitutes() bool { return s.values != values{} }

// Substitute replaces the variables in the content of the step's source, in one pass.
func (s Step) Substitute(item *unstructured.Unstructured) {
	var pairs []string
	for i, variable := range variables {
		pairs = append(pairs, variable, s.values[i])
	}
	replaceTexts(s.Type.GroupResource(), item, strings.NewReplacer(pairs...).Replace)
}

// replaceTexts passes each string value of a copy's content through replace, but for its type and name. A ConfigMap's
// binaryData stays as it is, since base64 cannot hold a variable.
func replaceTexts(resource schema.GroupResource, item *unstructured.Unstructured, replace func(string) string) {
	for field, value := range item.Object {
		switch {
		case field == "apiVersion" || field == "kind":
		case field == "metadata":
			// No label can hold a variable, and the content has none of Copse's own annotations.
			metadata, _ := value.(map[string]any)
			replaceIn(metadata["annotations"], replace)
		case field == "data" && resource == Secrets:
			replaceIn(value, func(encoded string) string { return replaceDecoded(encoded, replace) })
		default:
			item.Object[field] = replaceIn(value, replace)
		}
	}
}

// replaceIn returns a JSON value with its strings replaced. It changes maps and lists in place.
func replaceIn(value any, replace func(string) string) any {
	switch typed := value.(type) {
	case string:
		return replace(typed)
	case map[string]any:
		for name, inner := range typed {
			typed[name] = replaceIn(inner, replace)
		}
	case []any:
		for i, inner := range typed {
			typed[i] = replaceIn(inner, replace)
		}
	}
	return value
}

// replaceDecoded replaces one value of a Secret. A value that is not UTF-8 stays: a keystore or an archive would be corrupted.
func replaceDecoded(encoded string, replace func(string) string) string {
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || !utf8.Valid(decoded) {
		return encoded
	}
	return base64.StdEncoding.EncodeToString([]byte(replace(string(decoded))))
}
