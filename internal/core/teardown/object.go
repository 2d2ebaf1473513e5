// Package teardown has the rules for ending a subtree so that no namespace is left hanging.
//
// Kubernetes empties a deleted namespace all at once, so a controller can lose its pod, its Secret or its
// rights before it has served its finalizers. These rules put what has finalizers first, and go from the leaves up.
package teardown

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// controlPlaneFinalizers are served by Kubernetes itself, and need nothing that is in the namespace.
// Some stay for as long as a pod runs, so waiting for them before the namespace is deleted would never end.
var controlPlaneFinalizers = []string{
	metav1.FinalizerDeleteDependents,
	metav1.FinalizerOrphanDependents,
	"batch.kubernetes.io/job-tracking",
	"kubernetes.io/pvc-protection",
	"resource.kubernetes.io/delete-protection",
	"scheduling.k8s.io/podgroup-protection",
	"service.kubernetes.io/load-balancer-cleanup",
}

// Subnamespaces is the type whose objects stand for a namespace's children. A plan never deletes one.
var Subnamespaces = v1alpha1.Resource("subnamespaces")

// Object is what the rules need to know of one object.
type Object struct {
	Resource   schema.GroupResource
	Name       string
	UID        types.UID
	Finalizers []string
	Owners     []Owner
	// IsDeleted is set once the object's deletion has been asked for.
	IsDeleted bool
	// IsCopy is set for a copy that Copse made. A tenant cannot delete it, and Copse would make it again.
	IsCopy bool
	// IsExtension is set if the metadata shows that the object speaks the extension protocol.
	IsExtension bool
}

// Owner is an owner reference.
type Owner struct {
	UID          types.UID
	IsController bool
}

// ObjectOf keeps what the rules need of an object.
func ObjectOf(resource schema.GroupResource, object metav1.Object) Object {
	_, isMarked := object.GetLabels()[v1alpha1.InheritedFromLabel]
	kept := Object{
		Resource: resource, Name: object.GetName(), UID: object.GetUID(), Finalizers: object.GetFinalizers(),
		IsDeleted: object.GetDeletionTimestamp() != nil,
		// An object with a controller may have got the label from a copy's template.
		IsCopy:      isMarked && metav1.GetControllerOfNoCopy(object) == nil,
		IsExtension: !isBuiltIn(resource) && objects.HasExtensionMarks(resource.Group, object),
	}
	for _, reference := range object.GetOwnerReferences() {
		kept.Owners = append(kept.Owners, Owner{reference.UID, reference.Controller != nil && *reference.Controller})
	}
	return kept
}

// String names the object as kubectl takes it, such as deployments.apps/web.
func (o Object) String() string { return o.Resource.String() + "/" + o.Name }

// Awaited returns the object's finalizers, less those that Kubernetes' control plane serves.
func (o Object) Awaited() []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return slices.Contains(controlPlaneFinalizers, name) })
}

// Holds reports whether the object must go before its namespace is deleted.
// An extension object must even if it has no finalizer, because its delete is refused until that is confirmed.
func (o Object) Holds() bool {
	if o.IsCopy || o.IsChild() {
		return false
	}
	return len(o.Awaited()) > 0 || o.IsExtension && !o.IsDeleted
}

// IsChild reports whether the object is a Subnamespace that has not been deleted.
func (o Object) IsChild() bool { return o.Resource == Subnamespaces && !o.IsDeleted }

// IsCustom reports whether the object's type is not built into Kubernetes.
func (o Object) IsCustom() bool { return !isBuiltIn(o.Resource) }
