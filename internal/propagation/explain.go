package propagation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/selector"
	"copse.dev/copse/internal/watches"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Judge explains the engine's decisions on the objects of one type, for kubectl copse why.
type Judge struct {
	Resource schema.GroupResource
	Mode     v1alpha1.PropagationMode
	// Excluded are the HierarchyConfig's excludeObjects.
	Excluded selector.Labels
}

func (j Judge) project(item *unstructured.Unstructured) *object {
	return project(watches.Type{GroupVersionResource: j.Resource.WithVersion("")}, item)
}

// WhyNowhere says why no namespace gets a copy of an object, or "" if some may.
func (j Judge) WhyNowhere(item *unstructured.Unstructured) string {
	h := holding{resource: j.Resource, policy: v1alpha1.PropagatedResource{Mode: j.Mode}, excluded: j.Excluded}
	source := j.project(item)
	switch {
	case !h.propagates() || source.from != "" || source.terminating:
	case !source.isSource:
		return whyHome(j.Resource, item)
	case !h.considers(source):
		return fmt.Sprintf("the HierarchyConfig's excludeObjects has %s", j.Excluded.First(source.labels))
	case source.reach.err != nil:
		return "its annotation " + source.reach.err.Error()
	}
	return h.whyNotOffered(source)
}

// whyNotOffered says why no namespace gets a copy of an object, or "" if some may.
// It quotes nothing from the object or the config, because a descendant's tenants may read neither.
func (h holding) whyNotOffered(source *object) string {
	switch {
	case h.offers(source):
		return ""
	case !h.propagates():
		return fmt.Sprintf("the HierarchyConfig does not propagate %s", h.resource)
	case source.from != "":
		return "it is a copy itself, from " + source.from
	case source.terminating:
		return "it is being deleted"
	case !source.isSource:
		return "it belongs to its own namespace alone"
	case !h.considers(source):
		return "the HierarchyConfig's excludeObjects matches it"
	case source.reach.err != nil:
		return "it has an exception that cannot be read"
	case source.reach.none:
		return "it is annotated " + v1alpha1.NoneAnnotation
	}
	return fmt.Sprintf("%s are copied only if they opt in; annotate it %s=true", h.resource, v1alpha1.AllAnnotation)
}

// WhyNotTo says why an object is not offered to the last namespace of path, which has these labels, or "" if it is.
func (j Judge) WhyNotTo(item *unstructured.Unstructured, path []string, namespaceLabels map[string]string) string {
	reach := j.project(item).reach
	if why := j.WhyNowhere(item); why != "" || reach.covers(path, namespaceLabels) {
		return why
	}
	var exceptions []string
	for _, key := range slices.Sorted(maps.Keys(reach.written)) {
		exceptions = append(exceptions, fmt.Sprintf("%s=%q", key, reach.written[key]))
	}
	return fmt.Sprintf("%s leaves out %s", strings.Join(exceptions, " with "), path[len(path)-1])
}
