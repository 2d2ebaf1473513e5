package tree

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/allow"
)

// A namespace's keys are layered: its own, then those of its Subnamespace, then those
// that it inherits. Each upper layer is recorded in an annotation, with the values that
// it hides, so that taking it off removes exactly what Copse wrote and loses nothing.
const (
	tenantKeysAnnotation    = "copse.dev/tenant-keys"
	inheritedKeysAnnotation = "copse.dev/inherited-keys"
)

// layer is the JSON record of one layer, as its annotation holds it.
type layer struct {
	// Version is 2 if the record has Wrote, and otherwise 1.
	Version int `json:"version"`
	// Hides holds, for each key of the layer, the value beneath; null if there is none.
	Hides map[Part]map[string]*string `json:"hides"`
	// Wrote holds the layer's value of each Pod Security label and allow-list; null if the layer takes the key off.
	// A key that now has another value was edited, and that value is the namespace's own. Without
	// this, an admin who raises a namespace's level, or narrows its list, would see Copse undo that.
	Wrote map[string]*string `json:"wrote,omitempty"`
}

// keepsEdits reports whether a key is one of those that layer.Wrote holds.
func keepsEdits(part Part, key string) bool {
	return part == Labels && isPodSecurity(key) || part == Annotations && allow.IsOwnKey(key)
}

// valueOf returns the value of a namespace's label or annotation, or nil if it has no such key.
func valueOf(namespace *Namespace, part Part, key string) *string {
	value, found := part.Of(namespace)[key]
	if !found {
		return nil
	}
	return &value
}

// setKey sets a label or an annotation on a namespace, or removes it if value is nil.
func setKey(namespace *Namespace, part Part, key string, value *string) {
	if value == nil {
		delete(part.Of(namespace), key)
	} else {
		part.Of(namespace)[key] = *value
	}
}

// withOwnMaps returns a copy of a namespace whose labels and annotations may be changed.
func withOwnMaps(namespace *Namespace) *Namespace {
	result := *namespace
	result.Labels, result.Annotations = labels.Merge(namespace.Labels, nil), labels.Merge(namespace.Annotations, nil)
	return &result
}

// withoutLayer returns a copy of a namespace, less the layer that the annotation records. The values that the layer hid come back.
func withoutLayer(namespace *Namespace, annotation string) *Namespace {
	result := withOwnMaps(namespace)
	delete(result.Annotations, annotation)
	var recorded layer
	if text, found := namespace.Annotations[annotation]; !found || json.Unmarshal([]byte(text), &recorded) != nil {
		return result // only a cluster admin can damage the record; the layer's keys then count as the namespace's own
	}
	for _, part := range Parts {
		for key, hidden := range recorded.Hides[part] {
			wrote, isKnown := recorded.Wrote[key]
			isEdited := keepsEdits(part, key) && isKnown && !ptr.Equal(wrote, valueOf(namespace, part, key))
			// What a Subnamespace had set when the key was exempted is the value that the admin meant to keep.
			isKept := annotation == tenantKeysAnnotation && slices.Contains(KeptKeys(namespace), key)
			if !isEdited && !isKept {
				setKey(result, part, key, hidden)
			}
		}
	}
	return result
}

// withoutInherited returns a copy of a namespace, less its inherited layer. One write may both exempt a key and set it, so
// an exempt key whose value is not the one that the parent passes down stays as it is.
func withoutInherited(namespace *Namespace, passed Keys) *Namespace {
	result := withoutLayer(namespace, inheritedKeysAnnotation)
	for _, key := range KeptKeys(namespace) {
		for _, part := range Parts {
			inherited, isPassed := passed[part][key]
			value := valueOf(namespace, part, key)
			if isPassed && !isPodSecurity(key) && !ptr.Equal(value, &inherited) {
				setKey(result, part, key, value)
			}
		}
	}
	return result
}

// applyLayer writes a layer's keys on a namespace and records them in the annotation. The caller has taken the old layer off with without.
func (p Position) applyLayer(namespace *Namespace, annotation string, keys Keys) {
	// HNC wrote its managed keys straight on each namespace. Kept as the namespace's own, they would outlive their source.
	_, isRecorded := p.Namespace.Annotations[annotation]
	takesOverFromHNC := !isRecorded && p.Namespace.Labels[hncIncludedLabel] == "true"
	recorded := layer{Version: 1, Hides: map[Part]map[string]*string{}, Wrote: map[string]*string{}}
	for part, values := range prevailing(keys, namespace) {
		for key, value := range values {
			hidden := valueOf(namespace, part, key)
			if takesOverFromHNC && ptr.Equal(hidden, value) {
				hidden = nil
			}
			if recorded.Hides[part] == nil {
				recorded.Hides[part] = map[string]*string{}
			}
			recorded.Hides[part][key] = hidden
			if keepsEdits(part, key) {
				recorded.Version, recorded.Wrote[key] = 2, value
			}
			setKey(namespace, part, key, value)
		}
	}
	if len(recorded.Hides) > 0 {
		text, err := json.Marshal(recorded)
		utilruntime.Must(err) // the record holds only strings
		namespace.Annotations[annotation] = string(text)
	}
}
