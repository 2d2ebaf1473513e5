package copies

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// whyLabelledIsNoSource is for an object that has a copy's label but is not a copy, such as one that a controller made from a copy.
const whyLabelledIsNoSource = "it has the label " + v1alpha1.InheritedFromLabel + ", which a controller may have passed on from a copy, and Copse never copies an object with that label"

// Explainer explains why the objects of one type are or are not copied, for kubectl copse why.
type Explainer struct {
	Resource schema.GroupResource
	// Mode is the one for the namespace of the objects in question.
	Mode v1alpha1.PropagationMode
	// Excluded are the HierarchyConfig's excludeObjects.
	Excluded selector.Labels
}

func (j Explainer) project(item *unstructured.Unstructured) *Object {
	return ObjectOf(objects.Type{GroupVersionResource: j.Resource.WithVersion("")}, item)
}

// WhyNowhere says why no namespace gets a copy of an object, or "" if some may.
func (j Explainer) WhyNowhere(item *unstructured.Unstructured) string {
	h := PathObjects{Resource: j.Resource, Policy: v1alpha1.PropagatedResource{Mode: j.Mode}, Excluded: j.Excluded}
	source := j.project(item)
	switch {
	case !h.Propagates() || source.From != "" || source.Terminating:
	case !source.isSource:
		return cmp.Or(whyNeverCopied(j.Resource, item), whyLabelledIsNoSource)
	case !h.considers(source):
		return fmt.Sprintf("it matches the selector %s in the HierarchyConfig's excludeObjects", j.Excluded.First(source.labels))
	case source.Reach.err != nil:
		return "its annotation " + source.Reach.err.Error()
	}
	return h.whyNotOffered(source)
}

// Effects says, in whole sentences, what a source's annotations substitute and default-pull-secret do.
func (j Explainer) Effects(item *unstructured.Unstructured) []string {
	var effects []string
	source := j.project(item)
	h := PathObjects{Policy: v1alpha1.PropagatedResource{Mode: j.Mode}, Excluded: j.Excluded}
	for i, count := range source.uses {
		if count > 0 && h.Offers(source) {
			effects = append(effects, fmt.Sprintf("In each copy, %s is replaced.", variables[i]))
		}
	}
	switch {
	case !source.Reach.asPullSecret:
	case !source.IsPullSecret():
		effects = append(effects, "Note that "+whyNoPullSecret+".")
	case h.considers(source):
		effects = append(effects, "It is a pull secret of the ServiceAccount default, here and wherever it is copied.")
	default:
		effects = append(effects, "Its annotation "+v1alpha1.DefaultPullSecretAnnotation+" has no effect while the HierarchyConfig keeps it from being copied.")
	}
	return effects
}

// whyNotOffered says why no namespace gets a copy of an object, or "" if some may.
// It quotes nothing from the object or the config, because a descendant's tenants may read neither.
func (h PathObjects) whyNotOffered(source *Object) string {
	switch {
	case h.Offers(source):
		return ""
	case !h.Propagates():
		return fmt.Sprintf("the HierarchyConfig does not propagate %s from its namespace", h.Resource)
	case source.From != "":
		return "it is a copy itself, from " + source.From
	case source.Terminating:
		return "it is being deleted"
	case !source.isSource:
		return "it is an object that Copse never copies, because it was made for one namespace"
	case !h.considers(source):
		return "the HierarchyConfig's excludeObjects matches it"
	case source.Reach.err != nil:
		return "one of its propagate.copse.dev annotations is invalid"
	case source.Reach.none:
		return "it is annotated " + v1alpha1.NoneAnnotation
	}
	return fmt.Sprintf("%s are copied only if they opt in; annotate it %s=true", h.Resource, v1alpha1.AllAnnotation)
}

// WhyNotTo says why an object is not offered to the last namespace of path, whose labels are namespaceLabels. It returns "" if it is.
func (j Explainer) WhyNotTo(item *unstructured.Unstructured, path []string, namespaceLabels map[string]string) string {
	reach := j.project(item).Reach
	if why := j.WhyNowhere(item); why != "" || reach.covers(path, namespaceLabels) {
		return why
	}
	var exceptions []string
	for _, key := range slices.Sorted(maps.Keys(reach.written)) {
		if key != v1alpha1.SubstituteAnnotation && key != v1alpha1.DefaultPullSecretAnnotation {
			exceptions = append(exceptions, fmt.Sprintf("%s=%q", key, reach.written[key]))
		}
	}
	return fmt.Sprintf("%s leaves out %s", strings.Join(exceptions, " with "), path[len(path)-1])
}
