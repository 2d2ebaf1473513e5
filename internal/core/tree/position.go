// Package tree works out a namespace's place from the label copse.dev/parent, and the labels and annotations that it inherits there.
package tree

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// MaxDepth is how many ancestors a namespace may have.
const MaxDepth = 32

// Namespace is the metadata that Copse keeps of one. It is shared: do not change it.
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

// RevisionOf is zero for a namespace that does not exist.
func RevisionOf(namespace *Namespace) uint64 {
	if namespace == nil {
		return 0
	}
	return objects.Revision(namespace.ResourceVersion)
}

// Position is a namespace's place in the forest.
type Position struct {
	// Namespace is nil if there is none of that name.
	Namespace *Namespace
	InTree    bool
	// Parent is empty for a root.
	Parent string
	// Ancestors are root first. Under a fault they go as far up as they can.
	Ancestors []string
	// Fault is set if the way up is broken. Copies then stay, and usage cannot grow.
	Fault *Fault

	// Above are the ancestors themselves.
	Above []*Namespace
	rules *Rules
}

// Path is the ancestors and then the namespace itself.
func (p Position) Path() []string {
	if p.Namespace == nil {
		return nil
	}
	return append(slices.Clone(p.Ancestors), p.Namespace.Name)
}

// At returns the position of the namespace at one level of the path; the root's is 0.
func (p Position) At(level int) Position {
	if level == len(p.Above) {
		return p
	}
	above := Position{Namespace: p.Above[level], InTree: true, Ancestors: p.Ancestors[:level], Above: p.Above[:level], rules: p.rules}
	above.Parent, _ = p.rules.ParentOf(above.Namespace)
	return above
}

// The reasons of a fault.
const (
	ReasonParentMissing       = "ParentMissing"
	ReasonInCycle             = "InCycle"
	ReasonAncestorTerminating = "AncestorTerminating"
	ReasonTooDeep             = "TooDeep"
)

// Fault says what is wrong above a namespace, in the terms of a condition.
type Fault struct {
	Reason, Message string
}

// Locate walks up from a namespace. find returns nil for one that does not exist.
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
