// Package tree works out a namespace's place from the label copse.dev/parent, and the labels and annotations that it inherits there.
package tree

import (
	"fmt"
	"slices"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// MaxDepth is how many ancestors a namespace may have.
const MaxDepth = 32

// Namespace is the metadata that Copse keeps of a namespace. It is shared: do not change it.
type Namespace = metav1.ObjectMeta

// NamespaceOf keeps what Copse needs of a namespace.
func NamespaceOf(object metav1.Object) *Namespace {
	return &Namespace{
		Name:              object.GetName(),
		UID:               object.GetUID(),
		ResourceVersion:   object.GetResourceVersion(),
		CreationTimestamp: object.GetCreationTimestamp(),
		DeletionTimestamp: object.GetDeletionTimestamp(),
		Labels:            object.GetLabels(),
		Annotations:       object.GetAnnotations(),
	}
}

// WithSharedKeys copies a namespace's labels, for keeping. Most namespaces of a tree have the same keys, so those are interned.
func WithSharedKeys(labels map[string]string) map[string]string {
	shared := make(map[string]string, len(labels))
	for key, value := range labels {
		shared[unique.Make(key).Value()] = value
	}
	return shared
}

// RevisionOf returns a namespace's resourceVersion as a number, or zero if the namespace is nil.
func RevisionOf(namespace *Namespace) uint64 {
	if namespace == nil {
		return 0
	}
	return objects.Revision(namespace.ResourceVersion)
}

// Position is a namespace's place in the forest.
type Position struct {
	// Namespace is nil if no namespace has the name that was looked up.
	Namespace *Namespace
	InTree    bool
	// Parent is the parent's name. It is empty for a root.
	Parent string
	// Ancestors are the ancestors' names, root first. Under a fault they go as far up as they can.
	Ancestors []string
	// Fault is set if the chain of ancestors is broken. The namespace's copies then stay, and its quota usage cannot grow.
	Fault *Fault

	// Above holds the ancestors' metadata, in the order of Ancestors.
	Above []*Namespace
	rules *Rules
	// skipsListAnnotations is set by DesiredLabels.
	skipsListAnnotations bool
}

// Path returns the names of the ancestors, root first, and then the namespace's own. It is nil if the namespace does not exist.
func (p Position) Path() []string {
	if p.Namespace == nil {
		return nil
	}
	return append(slices.Clone(p.Ancestors), p.Namespace.Name)
}

// At returns the position of the namespace at one level of the path. The root is at level 0.
func (p Position) At(level int) Position {
	if level == len(p.Above) {
		return p
	}
	above := Position{Namespace: p.Above[level], InTree: true, Ancestors: p.Ancestors[:level], Above: p.Above[:level], rules: p.rules}
	above.Parent, _ = p.rules.ParentOf(above.Namespace)
	return above
}

// These are the reasons that a Fault can have.
const (
	ReasonParentMissing       = "ParentMissing"
	ReasonInCycle             = "InCycle"
	ReasonAncestorTerminating = "AncestorTerminating"
	ReasonTooDeep             = "TooDeep"
)

// Fault says what is wrong with a namespace's chain of ancestors, as the reason and message of a condition.
type Fault struct {
	Reason, Message string
}

// Locate returns a namespace's position by following its parent labels up. find returns nil for a namespace that does not exist.
func (r *Rules) Locate(name string, find func(name string) *Namespace) Position {
	position := Position{Namespace: find(name), Ancestors: []string{}, rules: r}
	position.Parent, position.InTree = r.ParentOf(position.Namespace)
	fault := func(reason, format string, args ...any) {
		if position.Fault == nil {
			position.Fault = &Fault{reason, fmt.Sprintf(format, args...)}
		}
	}
	for child, parent := name, position.Parent; parent != ""; {
		ancestor := find(parent)
		next, inTree := r.ParentOf(ancestor)
		if !inTree {
			fault(ReasonParentMissing, "the parent of %s, %s, does not exist or is in no tree; create it with the label %s, or give %s another parent",
				child, parent, v1alpha1.ParentLabel, child)
			break
		}
		if parent == name || slices.Contains(position.Ancestors, parent) {
			fault(ReasonInCycle, "%s is its own ancestor; change its label %s", parent, v1alpha1.ParentLabel)
			break
		}
		if ancestor.DeletionTimestamp != nil {
			fault(ReasonAncestorTerminating, "the ancestor %s is being deleted; give %s another parent", parent, child)
		}
		position.Ancestors, position.Above = append(position.Ancestors, parent), append(position.Above, ancestor)
		child, parent = parent, next
	}
	if len(position.Ancestors) > MaxDepth {
		fault(ReasonTooDeep, "%s has more than %d ancestors; move it higher", name, MaxDepth)
	}
	slices.Reverse(position.Ancestors)
	slices.Reverse(position.Above)
	return position
}
