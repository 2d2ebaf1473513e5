package copies

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const hncDomain = "hnc.x-k8s.io"

// Object is all that Copse keeps in memory of a source or a copy. The content, which may be a
// Secret's, is read only when a copy must be written.
type Object struct {
	UID             types.UID
	ResourceVersion string
	// Body is a digest of all that is copied except labels, annotations and replicas. It is equal for a source and its up-to-date copies, unless they are substituted.
	Body digest
	// Size is about how many bytes a copy of the object takes.
	Size int64
	// created is the creation time, in seconds since 1970.
	created int64
	// keys are the labels and annotations that a source passes on, or those that a copy has.
	keys keys
	// replicas is spec.replicas, or -1. isAutoscaled says that a HorizontalPodAutoscaler has set it.
	replicas     int64
	isAutoscaled bool
	// HasAdditions says that a copy has something that others gave it, and that an update must keep.
	HasAdditions bool
	// HoldsData says that deleting the object would delete stored data.
	HoldsData bool
	// IsHeadless is set for a Service with no cluster IP.
	IsHeadless bool
	IsCopy     bool
	// From is the source's namespace, for a copy of Copse's or of HNC's.
	From          string
	Terminating   bool
	HasFinalizers bool
	// roleRef is set only for a RoleBinding.
	roleRef rbacv1.RoleRef
	grants  grants
	// stamp is set only for a substituted copy; see stamp.go.
	stamp string

	// isSource is false for copies and for objects that are never copied. The fields below are set only for sources.
	isSource bool
	labels   map[string]string
	Reach    reach
	uses     uses
	// isRegistrySecret says that the object has a type from which a kubelet can read credentials.
	isRegistrySecret bool
}

// ObjectOf reduces an object to what Copse keeps of it, and works out whether it is a source, a copy or neither.
func ObjectOf(of objects.Type, item *unstructured.Unstructured) *Object {
	resource, labels := of.GroupResource(), item.GetLabels()
	content := ContentOf(resource, item)
	body, bodySize := bodyOf(content)
	result := &Object{
		UID:             item.GetUID(),
		ResourceVersion: item.GetResourceVersion(),
		Body:            body,
		Size:            int64(bodySize + metadataSize(content)),
		created:         item.GetCreationTimestamp().Unix(),
		grants:          grantsOf(resource, content),
		replicas:        replicasOf(item),
		HoldsData:       holdsData(resource, item),
		IsHeadless:      resource == services && text(item.Object, "spec", "clusterIP") == corev1.ClusterIPNone,
		From:            labels[hncDomain+"/inherited-from"],
		Terminating:     item.GetDeletionTimestamp() != nil,
		HasFinalizers:   len(item.GetFinalizers()) > 0,
	}
	// Controllers pass a copy's labels on to the objects that they make from it. So an object that has a controller is not a copy.
	from, isMarked := labels[v1alpha1.InheritedFromLabel]
	if isMarked && metav1.GetControllerOf(item) == nil {
		managers := managersOf(item)
		result.IsCopy, result.From = true, from
		result.stamp = text(item.Object, "metadata", "annotations", StampAnnotation)
		result.keys, result.isAutoscaled = keysOf(item, managers.isAdded), managers.isAutoscaled
		result.HasAdditions = result.HasFinalizers || result.isAutoscaled || result.keys.anyAdded() ||
			len(item.GetOwnerReferences()) > 0 || hasLocalFields(resource, item)
	}
	if !isMarked && result.From == "" && !result.Terminating && whyNeverCopied(resource, item) == "" {
		result.isSource, result.labels, result.Reach = true, labels, parseReach(item.GetAnnotations()).forType(resource)
		result.keys = keysOf(content, func(tree.Part, string) bool { return false })
		result.isRegistrySecret = isRegistrySecret(resource, item)
	}
	if result.Reach.substitutes {
		result.uses = usesIn(resource, content)
		result.Size += result.uses.growth()
	}
	if resource == RoleBindings {
		result.roleRef = rbacv1.RoleRef{Kind: text(item.Object, "roleRef", "kind"), Name: text(item.Object, "roleRef", "name")}
	}
	return result
}

// IsSameSource reports whether two versions of an object are the same for copying, as they are after a change of status.
func (o *Object) IsSameSource(other *Object) bool {
	return o.Body == other.Body && o.replicas == other.replicas && slices.Equal(o.keys, other.keys) &&
		o.From == other.From && o.isSource == other.isSource && o.Terminating == other.Terminating &&
		maps.Equal(o.labels, other.labels) && maps.Equal(o.Reach.written, other.Reach.written) &&
		(o.uses == uses{} || o.UID == other.UID) // the stamps of its copies hold the UID
}

// matches reports whether a copy is as its source would make it, but for what others have added to it.
func (o *Object) matches(wanted source, strip Stripping) bool {
	switch {
	case o.replicas != wanted.replicas && !o.isAutoscaled:
		return false
	case wanted.values != values{}:
		return o.stamp == stampOf(wanted.Object, wanted.values, strip, o)
	}
	return o.Body == wanted.Body && o.stamp == "" && o.keys.match(wanted.keys, strip)
}

// HasBodyOf reports whether a copy has its source's body. For a substituted copy it can only say that it may have.
func (o *Object) HasBodyOf(source *Object) bool {
	return o.Body == source.Body || o.stamp != "" && source.uses != uses{}
}

// grantsLessThan reports whether a Role or a RoleBinding lacks something that another version of it grants.
func (o *Object) grantsLessThan(other *Object) bool {
	return o.roleRef != other.roleRef || o.grants.dropsAnyOf(other.grants)
}

// Role returns the name of the Role that a RoleBinding grants in its namespace, or "" if it grants a ClusterRole.
func (o *Object) Role() string {
	if o.roleRef.Kind == "Role" {
		return o.roleRef.Name
	}
	return ""
}
