package propagation

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/tree"
	"copse.dev/copse/internal/watches"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const hncDomain = "hnc.x-k8s.io"

// object is all that is kept of a source or a copy. Content, which may be a
// Secret's, is read when a copy must be written.
type object struct {
	uid             types.UID
	resourceVersion string
	// body covers all that is copied but the keys and the replicas. It is equal for a source and its faithful copies.
	body digest
	// keys are the labels and annotations that a source passes on, or those that a copy has.
	keys keys
	// replicas is spec.replicas, or -1. isAutoscaled says that a HorizontalPodAutoscaler has set it.
	replicas     int64
	isAutoscaled bool
	// hasAdditions says that a copy has something that others gave it, and that an update must keep.
	hasAdditions bool
	// holdsData says that deleting the object would delete stored data.
	holdsData bool
	// isHeadless is set for a Service with no cluster IP.
	isHeadless bool
	isCopy     bool
	// from is the source's namespace, for a copy of Copse's or of HNC's.
	from          string
	terminating   bool
	hasFinalizers bool
	// roleRef is a RoleBinding's.
	roleRef rbacv1.RoleRef

	// isSource is false for copies and for objects that never travel. The rest is set only for sources.
	isSource bool
	labels   map[string]string
	reach    reach
}

func project(of watches.Type, item *unstructured.Unstructured) *object {
	resource, labels := of.GroupResource(), item.GetLabels()
	content := contentOf(resource, item)
	result := &object{
		uid:             item.GetUID(),
		resourceVersion: item.GetResourceVersion(),
		body:            bodyOf(content),
		replicas:        replicasOf(item),
		holdsData:       holdsData(resource, item),
		isHeadless:      resource == services && text(item.Object, "spec", "clusterIP") == corev1.ClusterIPNone,
		from:            labels[hncDomain+"/inherited-from"],
		terminating:     item.GetDeletionTimestamp() != nil,
		hasFinalizers:   len(item.GetFinalizers()) > 0,
	}
	// Controllers pass a copy's labels on to what they make from it. That is theirs, and not a copy.
	from, isMarked := labels[v1alpha1.InheritedFromLabel]
	if isMarked && metav1.GetControllerOf(item) == nil {
		managers := managersOf(item)
		result.isCopy, result.from = true, from
		result.keys, result.isAutoscaled = keysOf(item, managers.isAdded), managers.isAutoscaled
		result.hasAdditions = result.hasFinalizers || result.isAutoscaled || result.keys.anyAdded() ||
			len(item.GetOwnerReferences()) > 0 || hasLocalFields(resource, item)
	}
	if !isMarked && result.from == "" && !result.terminating && whyHome(resource, item) == "" {
		result.isSource, result.labels, result.reach = true, labels, parseReach(item.GetAnnotations())
		result.keys = keysOf(content, func(tree.Part, string) bool { return false })
	}
	if resource == roleBindings {
		result.roleRef = rbacv1.RoleRef{Kind: text(item.Object, "roleRef", "kind"), Name: text(item.Object, "roleRef", "name")}
	}
	return result
}

// isSameSource reports whether a change of status or the like is all that separates two versions.
func (o *object) isSameSource(other *object) bool {
	return o.body == other.body && o.replicas == other.replicas && slices.Equal(o.keys, other.keys) &&
		o.from == other.from && o.isSource == other.isSource && o.terminating == other.terminating &&
		maps.Equal(o.labels, other.labels) && maps.Equal(o.reach.written, other.reach.written)
}

// matches reports whether a copy is as its source would make it, but for what others have added to it.
func (o *object) matches(source *object, strip stripping) bool {
	return o.body == source.body && (o.replicas == source.replicas || o.isAutoscaled) && o.keys.match(source.keys, strip)
}

// role is the Role, in the same namespace, that a RoleBinding grants; empty for a ClusterRole.
func (o *object) role() string {
	if o.roleRef.Kind == "Role" {
		return o.roleRef.Name
	}
	return ""
}
