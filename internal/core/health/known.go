package health

import (
	"cmp"
	_ "embed"
	"path"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/expr"
)

//go:embed known.yaml
var knownYAML []byte

// anyKind stands for each kind of a group that has no entry of its own.
const anyKind = "*"

// knownKind is an entry of known.yaml, which explains the fields.
type knownKind struct {
	Groups     []string `json:"groups"`
	Kinds      []string `json:"kinds"`
	Static     string   `json:"static"`
	Failed     string   `json:"failed"`
	InProgress string   `json:"inProgress"`
	Ready      string   `json:"ready"`
	Message    string   `json:"message"`
}

// knownKinds returns the entries of known.yaml by kind. It parses the file once.
var knownKinds = sync.OnceValue(func() map[string][]*knownKind {
	var entries []*knownKind
	utilruntime.Must(yaml.Unmarshal(knownYAML, &entries))
	byKind := map[string][]*knownKind{}
	for _, entry := range entries {
		for _, kind := range entry.Kinds {
			byKind[kind] = append(byKind[kind], entry)
		}
	}
	return byKind
})

// knownKindOf returns the entry of known.yaml for an object's kind, or nil if there is none.
func knownKindOf(object *unstructured.Unstructured) *knownKind {
	kind := object.GroupVersionKind()
	matches := func(pattern string) bool {
		isMatch, _ := path.Match(pattern, kind.Group) // the error is ignored, since a test tries each pattern
		return isMatch
	}
	for _, name := range []string{kind.Kind, anyKind} {
		for _, entry := range knownKinds()[name] {
			if slices.ContainsFunc(entry.Groups, matches) {
				return entry
			}
		}
	}
	return nil
}

// judge applies the entry's expressions to correct general, which is the health that the general rules gave.
func (k *knownKind) judge(object *unstructured.Unstructured, general Health) Health {
	var problem error
	holds := func(rule string) bool {
		if rule == "" {
			return false
		}
		result, err := expr.Holds(rule, object.Object)
		problem = cmp.Or(problem, err)
		return result
	}
	isStatic, health := holds(k.Static), general
	switch {
	case isStatic && isUntouched(object):
		health = Health{State: Ready}
	case general.report != upToDate, !hasWrittenStatus(object):
	case holds(k.Failed):
		health = Health{State: Failed, Message: k.cause(general), Since: general.Since}
	case holds(k.InProgress):
		health = Health{State: InProgress, Message: k.cause(general), Since: general.Since, HasLastError: general.HasLastError || general.State == Failed}
	case holds(k.Ready), isStatic && general.LacksEvidence:
		health = Health{State: Ready}
	}
	if problem != nil && health.State == Ready {
		return unreadable(problem)
	}
	return health
}

// cause returns the message that the general rules found in the object, or else the entry's own message.
func (k *knownKind) cause(general Health) string {
	if general.State == InProgress || general.State == Failed {
		return general.cause()
	}
	return k.Message
}

// isUntouched reports whether a status is empty, or holds only the default of Flux's types.
func isUntouched(object *unstructured.Unstructured) bool {
	status, _ := object.Object["status"].(map[string]any)
	return !hasWrittenStatus(object) || len(status) == 1 && countAt(status, "observedGeneration") < 0
}
