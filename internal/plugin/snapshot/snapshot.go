// Package snapshot defines a saved subtree of namespaces, and reads and writes the file that holds it.
package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Snapshot is a saved subtree: the content of a snapshot file. Every later release must be able to read these fields.
type Snapshot struct {
	// Namespaces lists parents before their children. The first is the top of the subtree.
	Namespaces []Namespace `json:"namespaces"`
	// Objects are sorted by key.
	Objects []Object `json:"objects,omitempty"`
	// RemovingSource is set by a transfer that has verified the target, before it deletes anything.
	RemovingSource bool `json:"removingSource,omitempty"`
}

// Namespace is a saved namespace, without the labels and annotations that Copse derives from its position in the tree.
type Namespace struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	// Parent is empty for a root, and nil outside a tree.
	Parent      *string           `json:"parent,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// Subnamespace is the manifest of the Subnamespace that owns the namespace, if there is one.
	Subnamespace *unstructured.Unstructured `json:"subnamespace,omitempty"`
	// Inherits lists the types, as RESOURCE.GROUP, of which the namespace held copies from another namespace in the snapshot.
	Inherits []string `json:"inherits,omitempty"`
	// ListsAbove is set only on the top namespace, and holds the allow-lists of its ancestors. They are not restored, but compared with those of the new place.
	ListsAbove []v1alpha1.AllowList `json:"listsAbove,omitempty"`
	// PodSecurityAbove is set only on the top namespace, and is the Pod Security level that it enforced by inheritance. It too is only compared.
	PodSecurityAbove string `json:"podSecurityAbove,omitempty"`
	// Ready says that the namespace had all its copies when it was saved.
	Ready bool `json:"ready,omitempty"`
}

// Object is one saved object.
type Object struct {
	// Manifest is the object as objects.Portable returns it.
	Manifest *unstructured.Unstructured `json:"manifest"`
	// Ready says that the object was ready when it was saved, so a restore can wait for it to be ready again.
	Ready bool `json:"ready,omitempty"`
	// Migrated says that an extension object's controller had let go of it.
	Migrated bool `json:"migrated,omitempty"`
}

// Key identifies an object whatever its version.
type Key struct{ Namespace, Group, Kind, Name string }

// KeyOf returns an object's key.
func KeyOf(object *unstructured.Unstructured) Key {
	return Key{object.GetNamespace(), object.GroupVersionKind().Group, object.GetKind(), object.GetName()}
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.Group, other.Group), cmp.Compare(k.Kind, other.Kind), cmp.Compare(k.Name, other.Name))
}

// Sort puts the objects in the order that Find and the file need.
func (s *Snapshot) Sort() {
	slices.SortFunc(s.Objects, func(a, b Object) int { return KeyOf(a.Manifest).compare(KeyOf(b.Manifest)) })
}

// Find returns the saved object with the key, or nil if there is none.
func (s *Snapshot) Find(key Key) *Object {
	if i, found := slices.BinarySearchFunc(s.Objects, key, func(o Object, key Key) int { return KeyOf(o.Manifest).compare(key) }); found {
		return &s.Objects[i]
	}
	return nil
}

// NamespacesByName returns the saved namespaces. The pointers are into s.Namespaces, so they hold only until that grows.
func (s *Snapshot) NamespacesByName() map[string]*Namespace {
	byName := make(map[string]*Namespace, len(s.Namespaces))
	for i := range s.Namespaces {
		byName[s.Namespaces[i].Name] = &s.Namespaces[i]
	}
	return byName
}

// Extensions returns the objects that speak the extension protocol.
func (s *Snapshot) Extensions() (extensions []*unstructured.Unstructured) {
	for _, object := range s.Objects {
		if objects.IsExtension(object.Manifest) {
			extensions = append(extensions, object.Manifest)
		}
	}
	return extensions
}

// Referenced returns the saved objects that an extension object's state refers to.
func (s *Snapshot) Referenced(extension *unstructured.Unstructured) (referenced []*unstructured.Unstructured) {
	for _, ref := range objects.References(extension) {
		if found := s.Find(KeyOf(ref)); found != nil {
			referenced = append(referenced, found.Manifest)
		}
	}
	return referenced
}

// validate checks what the rest of the code takes for granted. The digest only detects damage: anyone could have written the file.
func (s *Snapshot) validate() error {
	if len(s.Namespaces) == 0 {
		return errors.New("content.namespaces is empty")
	}
	seen := sets.New[string]()
	for i, namespace := range s.Namespaces {
		if namespace.Name == "" || namespace.UID == "" || seen.Has(namespace.Name) || i > 0 && (namespace.Parent == nil || !seen.Has(*namespace.Parent)) {
			return fmt.Errorf("content.namespaces[%d] needs a UID, a name of its own, and a parent that comes before it", i)
		}
		if owner := namespace.Subnamespace; owner != nil && (namespace.Parent == nil || owner.GetName() != namespace.Name ||
			owner.GroupVersionKind().GroupKind() != schema.GroupKind{Group: v1alpha1.GroupName, Kind: "Subnamespace"}) {
			return fmt.Errorf("content.namespaces[%d].subnamespace must be the Subnamespace %s, and needs a parent", i, namespace.Name)
		}
		seen.Insert(namespace.Name)
	}
	for i, object := range s.Objects {
		switch {
		case object.Manifest == nil || object.Manifest.GetName() == "":
			return fmt.Errorf("content.objects[%d] has no manifest with a name", i)
		case !seen.Has(object.Manifest.GetNamespace()):
			return fmt.Errorf("%s is in none of the snapshot's namespaces", objects.Name(object.Manifest))
		case i > 0 && KeyOf(s.Objects[i-1].Manifest).compare(KeyOf(object.Manifest)) >= 0:
			return fmt.Errorf("%s is repeated or out of order", objects.Name(object.Manifest))
		}
	}
	return nil
}
