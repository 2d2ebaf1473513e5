package watches

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

// form is how a watch receives its objects. It takes the highest that a subscriber needs, and each costs more than the last.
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

// Projection reduces an object to what one subscriber keeps. It must not change the object.
type Projection[T any] struct {
	// IsSlow keeps a projection that can take long on a watch apart, where it holds up no quick one.
	IsSlow  bool
	form    form
	project func(objects.Type, metav1.Object) T
}

// FromObject projects whole objects, with any fields that this build does not know.
func FromObject[T any](project func(objects.Type, *unstructured.Unstructured) T) Projection[T] {
	return Projection[T]{form: asUnstructured, project: func(of objects.Type, object metav1.Object) T {
		return project(of, object.(*unstructured.Unstructured))
	}}
}

// FromBuiltIn projects whole objects of a built-in type. They come by protobuf, as its v1 Go type,
// or unstructured if another subscriber needs that or the cluster prefers another version.
func FromBuiltIn[T any](project func(metav1.Object) T) Projection[T] {
	return Projection[T]{form: asBuiltIn, project: func(_ objects.Type, object metav1.Object) T { return project(object) }}
}

// FromMetadata projects metadata. A watch with no other subscribers receives nothing more.
func FromMetadata[T any](project func(metav1.Object) T) Projection[T] {
	return Projection[T]{form: asMetadata, project: func(_ objects.Type, object metav1.Object) T { return project(object) }}
}
