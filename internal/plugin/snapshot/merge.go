package snapshot

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
)

// Merge updates a transfer's earlier snapshot, which may be nil, from a later one, and changes neither. It never replaces saved state
// with nothing. Of what the source no longer has, it keeps extension objects, the objects that they refer to, and whole namespaces.
// Once the source is being removed, it keeps everything.
func Merge(earlier, later *Snapshot) (*Snapshot, error) {
	if earlier == nil {
		return later, nil
	}
	merged := &Snapshot{Namespaces: slices.Clone(later.Namespaces), Objects: slices.Clone(later.Objects), RemovingSource: earlier.RemovingSource}
	current := merged.NamespacesByName()
	var departed []Namespace
	for _, namespace := range earlier.Namespaces {
		switch now := current[namespace.Name]; {
		case now == nil:
			departed = append(departed, namespace)
		case now.UID != namespace.UID:
			return nil, fmt.Errorf("it holds an earlier namespace named %s, which has since been deleted and created again", namespace.Name)
		case earlier.RemovingSource: // removing changes a Subnamespace's deletionPolicy
			now.Subnamespace = namespace.Subnamespace
		}
	}
	merged.Namespaces = append(merged.Namespaces, departed...)

	var vanished []Object
	for _, before := range earlier.Objects {
		now := merged.Find(KeyOf(before.Manifest))
		switch {
		case now == nil:
			vanished = append(vanished, before)
		case !isSame(before.Manifest, now.Manifest) && hasState(before.Manifest):
			return nil, fmt.Errorf("it holds the state of an earlier %s, which has since been replaced", objects.Name(before.Manifest))
		default:
			// An object that depends on an extension object stops being ready when the extension object is migrated.
			now.Ready = now.Ready || before.Ready
			for _, field := range emptied(before.Manifest, now.Manifest) {
				now.Manifest = now.Manifest.DeepCopy()
				if err := unstructured.SetNestedField(now.Manifest.Object, statusField(before.Manifest, field), "status", field); err != nil {
					return nil, err
				}
			}
		}
	}

	referenced := sets.New[Key]()
	for _, extension := range (&Snapshot{Objects: slices.Concat(merged.Objects, vanished)}).Extensions() {
		for _, object := range earlier.Referenced(extension) {
			referenced.Insert(KeyOf(object))
		}
	}
	for _, object := range vanished {
		if key := KeyOf(object.Manifest); earlier.RemovingSource || objects.IsExtension(object.Manifest) || referenced.Has(key) || current[key.Namespace] == nil {
			merged.Objects = append(merged.Objects, object)
		}
	}
	merged.Sort()
	return merged, nil
}

// Lost names the objects whose state an earlier snapshot has and a later one lacks.
func Lost(earlier, later *Snapshot) (names []string) {
	for _, before := range earlier.Extensions() {
		if now := later.Find(KeyOf(before)); hasState(before) && (now == nil || len(emptied(before, now.Manifest)) > 0) {
			names = append(names, objects.Name(before))
		}
	}
	return names
}

// isSame reports whether two objects have the same UID and spec.purpose. State that was kept for one purpose means nothing to another.
func isSame(a, b *unstructured.Unstructured) bool {
	purposeOfA, aHasOne, _ := unstructured.NestedString(a.Object, "spec", "purpose")
	purposeOfB, bHasOne, _ := unstructured.NestedString(b.Object, "spec", "purpose")
	return a.GetUID() == b.GetUID() && purposeOfA == purposeOfB && aHasOne == bHasOne
}

func hasState(object *unstructured.Unstructured) bool {
	return len(emptied(object, &unstructured.Unstructured{})) > 0
}

// emptied lists the status fields that held something before, and do not now.
func emptied(before, now *unstructured.Unstructured) []string {
	return slices.DeleteFunc([]string{"state", "resources"}, func(field string) bool {
		return isNothing(statusField(before, field)) || !isNothing(statusField(now, field))
	})
}

func statusField(object *unstructured.Unstructured, field string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", field)
	return value
}

func isNothing(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || value == ""
}
