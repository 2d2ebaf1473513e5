package copies

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"regexp"
	"slices"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// key is one label or annotation of an object.
type key struct {
	part tree.Part
	name string
	// value is a digest of the key's value, because an annotation can be long, or can hold a Secret's data.
	value digest
	// isAdded says that someone other than Copse has put the key on a copy.
	isAdded bool
}

// keys are an object's labels and then its annotations, each sorted by name. They are interned, since the copies of one source share them.
type keys []unique.Handle[key]

func metadataOf(item *unstructured.Unstructured) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Labels: item.GetLabels(), Annotations: item.GetAnnotations()}
}

// keysOf returns an object's labels and annotations, less the inherited-from label that marks a copy, and its stamp.
func keysOf(item *unstructured.Unstructured, isAdded func(tree.Part, string) bool) keys {
	var result keys
	metadata := metadataOf(item)
	delete(metadata.Labels, v1alpha1.InheritedFromLabel)
	delete(metadata.Annotations, StampAnnotation)
	for _, part := range tree.Parts {
		held := part.Of(metadata)
		for _, name := range slices.Sorted(maps.Keys(held)) {
			result = append(result, unique.Make(key{part, name, sha256.Sum256([]byte(held[name])), isAdded(part, name)}))
		}
	}
	return result
}

// compareKeys gives the order of keysOf.
func compareKeys(a, b key) int {
	return cmp.Or(cmp.Compare(slices.Index(tree.Parts, a.part), slices.Index(tree.Parts, b.part)), cmp.Compare(a.name, b.name))
}

func (k keys) anyAdded() bool {
	return slices.ContainsFunc(k, func(held unique.Handle[key]) bool { return held.Value().isAdded })
}

// match reports whether a copy has every key that its source passes on, and otherwise only keys that others added to the copy.
func (k keys) match(source keys, strip Stripping) bool {
	if strip == nil && slices.Equal(k, source) {
		return true
	}
	unmatched := make(map[key]bool, len(k)) // the value is true for an added key, which need not match
	for _, handle := range k {
		held := handle.Value()
		unmatched[key{part: held.part, name: held.name, value: held.value}] = held.isAdded
	}
	for _, handle := range source {
		wanted := handle.Value()
		if strip.strips(wanted.part, wanted.name) {
			continue
		}
		if _, found := unmatched[wanted]; !found {
			return false
		}
		delete(unmatched, wanted)
	}
	return !slices.Contains(slices.Collect(maps.Values(unmatched)), false)
}

// Stripping holds the HierarchyConfig's stripLabels and stripAnnotations. It is nil if there are none.
type Stripping map[tree.Part]*regexp.Regexp

// NewStripping compiles a config's stripLabels and stripAnnotations.
func NewStripping(spec v1alpha1.HierarchyConfigSpec) Stripping {
	if len(spec.StripLabels)+len(spec.StripAnnotations) == 0 {
		return nil
	}
	return Stripping{tree.Labels: tree.CompileGlobs(spec.StripLabels), tree.Annotations: tree.CompileGlobs(spec.StripAnnotations)}
}

func (s Stripping) strips(part tree.Part, name string) bool {
	return s != nil && name != BackupLabel && s[part].MatchString(name)
}

// Apply removes the labels and annotations that are to be stripped from a copy's content.
func (s Stripping) Apply(content *unstructured.Unstructured) {
	metadata := metadataOf(content)
	for _, part := range tree.Parts {
		maps.DeleteFunc(part.Of(metadata), func(name, _ string) bool { return s.strips(part, name) })
	}
	content.SetLabels(metadata.Labels)
	content.SetAnnotations(metadata.Annotations)
}
