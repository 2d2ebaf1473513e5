// Package objects reads Kubernetes objects of any kind: their names and types, the marks that
// deploy tools leave on them, and the part of them that can go to another namespace or cluster.
package objects

import (
	"path"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// Entries returns the objects in a list field, not copies of them.
func Entries(fields map[string]any, path ...string) []map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(fields, path...)
	list, _ := value.([]any)
	var result []map[string]any
	for _, item := range list {
		if entry, ok := item.(map[string]any); ok {
			result = append(result, entry)
		}
	}
	return result
}

// IsBuiltIn reports whether an object belongs to one of the API groups that are built into Kubernetes.
func IsBuiltIn(object *unstructured.Unstructured) bool {
	return scheme.Scheme.IsGroupRegistered(object.GroupVersionKind().Group)
}

// Ref returns an object that holds only a kind, a namespace and a name.
func Ref(kind schema.GroupVersionKind, namespace, name string) *unstructured.Unstructured {
	ref := &unstructured.Unstructured{}
	ref.SetGroupVersionKind(kind)
	ref.SetNamespace(namespace)
	ref.SetName(name)
	return ref
}

// Name returns an object's name as messages show it, such as "Secret shop/token".
func Name(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + path.Join(object.GetNamespace(), object.GetName())
}

// LongestWrite is how long a write that has been admitted may take to land: kube-apiserver's fixed deadline of 34 s, and a margin.
const LongestWrite = 60 * time.Second

// Key is the namespace and name of an object whose type is known.
type Key = types.NamespacedName

// Revision parses a resourceVersion as a number. It returns zero for a server whose resourceVersions are not numbers.
func Revision(resourceVersion string) uint64 {
	revision, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return revision
}

// KeyOf returns an object's namespace and name.
func KeyOf(object metav1.Object) Key {
	return Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}
