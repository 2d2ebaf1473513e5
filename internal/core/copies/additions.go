package copies

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// FieldManager is the name under which kube-apiserver records Copse's writes to a copy.
	FieldManager = "copse-apiserver"
	// autoscalerManager is the name under which kube-apiserver records a HorizontalPodAutoscaler's writes.
	autoscalerManager = "kube-controller-manager"
)

// managers is what a copy's managedFields say about who wrote it. Controllers label and annotate the objects in their
// namespace. If Copse took those keys off they would put them back, for ever, so it removes only keys that came with the content.
type managers struct {
	// authors are the field sets of those who wrote the content: Copse, or before it a restore, HNC or a tenant.
	authors      []map[string]any
	isAutoscaled bool
}

func managersOf(item *unstructured.Unstructured) managers {
	var result managers
	for _, entry := range objects.Entries(item.Object, "metadata", "managedFields") {
		fields, _ := entry["fieldsV1"].(map[string]any)
		switch {
		case entry["subresource"] == "scale":
			result.isAutoscaled = result.isAutoscaled || entry["manager"] == autoscalerManager
		case entry["manager"] == FieldManager || ownsKey(fields, tree.Labels, v1alpha1.InheritedFromLabel) || ownsContent(fields):
			result.authors = append(result.authors, fields)
		}
	}
	return result
}

func ownsKey(fields map[string]any, part tree.Part, name string) bool {
	_, found, _ := unstructured.NestedFieldNoCopy(fields, "f:metadata", "f:"+string(part), "f:"+name)
	return found
}

func ownsContent(fields map[string]any) bool {
	for name := range fields {
		if name != "f:metadata" && name != "f:status" {
			return true
		}
	}
	return false
}

// isAdded reports whether someone else added a key to the copy. Copse leaves such a key alone, unless the source has it too.
func (m managers) isAdded(part tree.Part, name string) bool {
	if isLocalKey(name) {
		return true
	}
	for _, fields := range m.authors {
		if ownsKey(fields, part, name) {
			return false
		}
	}
	return len(m.authors) > 0 // with no record of who wrote what, the copy must equal its source
}

// KeepAdditions carries what others added to a live copy over to its new content: finalizers, owners, keys and autoscaled replicas.
func KeepAdditions(held *Object, live, content *unstructured.Unstructured) {
	content.SetFinalizers(live.GetFinalizers())
	content.SetOwnerReferences(live.GetOwnerReferences())
	added, liveKeys := map[tree.Part]labels.Set{tree.Labels: {}, tree.Annotations: {}}, metadataOf(live)
	for _, handle := range held.keys {
		if k := handle.Value(); k.isAdded {
			added[k.part][k.name] = k.part.Of(liveKeys)[k.name]
		}
	}
	content.SetLabels(labels.Merge(added[tree.Labels], content.GetLabels()))
	content.SetAnnotations(labels.Merge(added[tree.Annotations], content.GetAnnotations()))
	if held.isAutoscaled && held.replicas >= 0 {
		utilruntime.HandleError(unstructured.SetNestedField(content.Object, held.replicas, "spec", "replicas")) // spec is a map in every type that scales
	}
}
