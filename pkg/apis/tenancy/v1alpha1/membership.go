package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Subnamespace makes and owns the namespace of its name, as a child of its own
// namespace. Creating it returns when the new namespace can be used.
type Subnamespace struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec describes the namespace.
	// +optional
	Spec SubnamespaceSpec `json:"spec"`
	// status says whether the namespace exists and has all that it inherits. Only Copse writes it.
	// +optional
	Status SubnamespaceStatus `json:"status,omitzero"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// SubnamespaceList is a list of Subnamespace objects.
type SubnamespaceList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []Subnamespace `json:"items"`
}

// DeletionPolicy says what deleting a Subnamespace does to its namespace.
// +enum
type DeletionPolicy string

const (
	// DeletionPolicyDelete deletes the namespace and everything in it.
	DeletionPolicyDelete DeletionPolicy = "Delete"
	// DeletionPolicyRetain leaves the namespace in the tree.
	DeletionPolicyRetain DeletionPolicy = "Retain"
)

// SubnamespaceSpec describes a child namespace.
type SubnamespaceSpec struct {
	// labels are set on the namespace. The HierarchyConfig's tenantLabels must allow each key.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// annotations are set on the namespace. The HierarchyConfig's tenantAnnotations must allow each key.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
	// deletionPolicy says what deleting this object does to the namespace. The default is Delete.
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
	// allowCascadingDeletion lets the namespace be deleted while it has children
	// or PersistentVolumeClaims, which are then deleted too.
	// +optional
	AllowCascadingDeletion bool `json:"allowCascadingDeletion,omitempty"`
	// ttl, such as "72h", has Copse delete this object and its namespace when that time has passed. The time counts
	// from this object's creation, or from the last change of ttl or of the annotation copse.dev/renew.
	// Setting it takes the right to delete this object.
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`
}

// SubnamespaceStatus is Ready when the namespace has every copy and label.
type SubnamespaceStatus struct {
	Progress `json:",inline"`

	// namespaceUID identifies the namespace that this object owns, or last owned.
	// +optional
	NamespaceUID types.UID `json:"namespaceUID,omitempty"`
	// expiresAt is when the ttl runs out. Copse deletes nothing before then.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
}

// +genclient
// +genclient:onlyVerbs=create
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// NamespaceMove gives the namespace that it is created in another parent. It is
// not stored. With a dry run it is a preview.
type NamespaceMove struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec names the new parent.
	Spec NamespaceMoveSpec `json:"spec"`
	// status says what the move changes.
	// +optional
	Status NamespaceMoveStatus `json:"status,omitzero"`
}

// NamespaceMoveSpec names the new parent.
type NamespaceMoveSpec struct {
	// parent is the new parent. It must be given; "" makes the namespace a root.
	Parent *string `json:"parent"`
}

// NamespaceMoveStatus says what a move changes, in the namespace and all below it.
type NamespaceMoveStatus struct {
	// gained lists the copies that appear, sorted. A copy whose source changes is in both lists.
	// +optional
	// +listType=atomic
	Gained []MovedCopy `json:"gained"`
	// lost lists the copies that go, sorted.
	// +optional
	// +listType=atomic
	Lost []MovedCopy `json:"lost"`
	// quotas lists the TreeQuotas that begin to bind the namespace, root first.
	// +optional
	// +listType=atomic
	Quotas []QuotaReference `json:"quotas"`
	// quotasLeft lists the TreeQuotas that the namespace leaves, and that go on binding the rest of their subtree.
	// +optional
	// +listType=atomic
	QuotasLeft []QuotaReference `json:"quotasLeft,omitempty"`
	// quotasUnbound lists the TreeQuotas that stop binding anything, because their target is no longer below them.
	// +optional
	// +listType=atomic
	QuotasUnbound []QuotaReference `json:"quotasUnbound,omitempty"`
	// keys lists the labels and annotations that change, sorted. Copse's own, such as the depth labels, are left out.
	// +optional
	// +listType=atomic
	Keys []MovedKey `json:"keys,omitempty"`
}

// MovedKey is a label or an annotation that a move changes.
type MovedKey struct {
	KeyChange `json:",inline"`

	// namespace has the key.
	Namespace string `json:"namespace"`
}

// MovedCopy names a copy that a move adds or removes.
type MovedCopy struct {
	InheritedObject `json:",inline"`

	// namespace holds the copy.
	Namespace string `json:"namespace"`
}

// QuotaReference names a TreeQuota.
type QuotaReference struct {
	// namespace is the quota's namespace.
	Namespace string `json:"namespace"`
	// name is the quota's name.
	Name string `json:"name"`
}

// +genclient
// +genclient:nonNamespaced
// +genclient:onlyVerbs=get,list
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// MyNamespace is a tree namespace whose EffectiveHierarchyConfig the caller may
// get. Every authenticated user may list them.
type MyNamespace struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status gives the namespace's place in its tree.
	Status MyNamespaceStatus `json:"status"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// MyNamespaceList is a list of MyNamespace objects.
type MyNamespaceList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []MyNamespace `json:"items"`
}

// MyNamespaceStatus gives a namespace's place in its tree, and sums up its views. While Copse's store is lost it has only the parent.
type MyNamespaceStatus struct {
	// parent is the parent namespace; empty for a root.
	Parent string `json:"parent"`
	// verdict is that of its EffectiveHierarchyConfig; absent until that has been computed.
	// +optional
	Verdict *Verdict `json:"verdict,omitempty"`
	// checks are its ReadinessStatuses, if the caller may list those.
	// +optional
	// +listType=atomic
	Checks []CheckSummary `json:"checks,omitempty"`
	// quotas are its AppliedQuotas, if the caller may list those. A list leaves out those that
	// it has shown for the parent, or further up an unbroken line of the caller's namespaces.
	// +optional
	// +listType=atomic
	Quotas []QuotaSummary `json:"quotas,omitempty"`
	// expiresAt is when the ttl of its Subnamespace runs out, if it has one.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
	// terminating lists the namespace itself if it is being deleted. It also lists the namespaces below it that are
	// being deleted and are not in the answer, unless a namespace in between is not being deleted.
	// +optional
	// +listType=atomic
	Terminating []TerminatingNamespace `json:"terminating,omitempty"`
}

// TerminatingNamespace is a namespace that has been deleted, and is not gone yet.
type TerminatingNamespace struct {
	// name is the namespace's name.
	Name string `json:"name"`
	// since is when it was deleted.
	Since metav1.Time `json:"since"`
	// heldBy says what keeps it, as Kubernetes reports that. It is given once the namespace has been terminating for long.
	// +optional
	HeldBy string `json:"heldBy,omitempty"`
}

// Verdict is the one of Ready, Reconciling and Stalled that is True.
type Verdict struct {
	// condition is its type.
	Condition string `json:"condition"`
	// reason is its reason.
	Reason string `json:"reason"`
	// message is its message.
	Message string `json:"message"`
}

// CheckSummary is a ReadinessStatus without its blockers.
type CheckSummary struct {
	// name is the check's name.
	Name string `json:"name"`
	// verdict is the check's.
	Verdict Verdict `json:"verdict"`
	// expected counts the objects that it waits for.
	Expected int32 `json:"expected"`
	// ready counts those that are ready.
	Ready int32 `json:"ready"`
	// abandoned counts those that have run out of retries.
	Abandoned int32 `json:"abandoned"`
}

// QuotaSummary is an AppliedQuota.
type QuotaSummary struct {
	// name is the quota's namespace and name, joined by a dot.
	Name string `json:"name"`

	AppliedQuotaStatus `json:",inline"`
}
