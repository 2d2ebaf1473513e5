package watches

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

// form is the encoding in which a watch receives objects. Each costs more than the last, and a watch uses the highest that a subscriber needs.
type form int

const (
	asMetadata form = iota
	asBuiltIn
	asUnstructured
)

func formFor(subscribers []subscriber) (needed form) {
	for _, s := range subscribers {
		needed = max(needed, s.needs())
	}
	return needed
}

// Projection reduces an object to what one subscriber keeps. It must not change the object, and must be safe for concurrent use.
type Projection[T any] struct {
	// IsSlow puts a projection that can take long on a separate watch, where it cannot hold up the quick ones.
	IsSlow  bool
	form    form
	project func(objects.Type, metav1.Object) T
}

// FromObject returns a projection of whole, unstructured objects, which include any fields that this build does not know.
func FromObject[T any](project func(objects.Type, *unstructured.Unstructured) T) Projection[T] {
	return Projection[T]{form: asUnstructured, project: func(of objects.Type, object metav1.Object) T {
		return project(of, object.(*unstructured.Unstructured))
	}}
}

// FromBuiltIn returns a projection of whole objects of a built-in type. They come by protobuf, as its v1 Go type,
// or unstructured if another subscriber needs that or the cluster prefers another version.
func FromBuiltIn[T any](project func(metav1.Object) T) Projection[T] {
	return Projection[T]{form: asBuiltIn, project: func(_ objects.Type, object metav1.Object) T { return project(object) }}
}

// FromMetadata returns a projection of objects' metadata. If all its subscribers are of this sort, a watch receives only metadata.
func FromMetadata[T any](project func(metav1.Object) T) Projection[T] {
	return Projection[T]{form: asMetadata, project: func(_ objects.Type, object metav1.Object) T { return project(object) }}
}
