package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Subnamespace creates and owns a namespace. The new namespace has the Subnamespace's name, and its parent is the
// namespace that the Subnamespace is in. The create request returns when the new namespace can be used.
type Subnamespace struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec describes the namespace.
	// +optional
	Spec SubnamespaceSpec `json:"spec"`
	// status says whether the namespace exists and has everything that it inherits. Only Copse writes the status.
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
	// labels are set on the namespace. Each must match tenantLabels in the HierarchyConfig, which allows none by default.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// annotations are set on the namespace. Each must be an allow-list, or match tenantAnnotations in the
	// HierarchyConfig.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
	// deletionPolicy says what happens to the namespace when this Subnamespace is deleted. The default is Delete.
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
	// allowCascadingDeletion lets you delete this Subnamespace while its namespace has child namespaces or
	// PersistentVolumeClaims. Those are then deleted too. The default is false.
	// +optional
	AllowCascadingDeletion bool `json:"allowCascadingDeletion,omitempty"`
	// ttl makes Copse delete this Subnamespace after a time from 1s to 87600h, such as "72h". The namespace goes too,
	// unless deletionPolicy is Retain. The time starts when the Subnamespace is created, and starts again whenever ttl or
	// the annotation copse.dev/renew changes. Setting ttl requires permission to delete this Subnamespace. By default a
	// Subnamespace never expires.
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`
}

// SubnamespaceStatus is Ready when the namespace has all the copies, labels and annotations that it inherits.
type SubnamespaceStatus struct {
	Progress `json:",inline"`

	// namespaceUID is the UID of the namespace that this Subnamespace owns, or last owned.
	// +optional
	NamespaceUID types.UID `json:"namespaceUID,omitempty"`
	// expiresAt is when the ttl runs out. Copse deletes nothing before then.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
}

// +genclient
// +genclient:onlyVerbs=create
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// NamespaceMove moves a namespace, with its subtree, to another parent. Create it in the namespace that you want to
// move. Copse does not store it. Create it with a server-side dry run to preview the move.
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
	// parent is the name of the new parent. It is required. Write "" to make the namespace a root.
	Parent *string `json:"parent"`
}

// NamespaceMoveStatus says what a move changes in the namespace and in the namespaces below it.
type NamespaceMoveStatus struct {
	// gained lists the copies that the move adds, sorted. A copy that gets a different source is in both gained and lost.
	// +optional
	// +listType=atomic
	Gained []MovedCopy `json:"gained"`
	// lost lists the copies that the move removes, sorted.
	// +optional
	// +listType=atomic
	Lost []MovedCopy `json:"lost"`
	// quotas lists the TreeQuotas that start to apply to the namespace, root first.
	// +optional
	// +listType=atomic
	Quotas []QuotaReference `json:"quotas"`
	// quotasLeft lists the TreeQuotas that stop applying to the namespace. They still apply to the rest of their
	// subtrees.
	// +optional
	// +listType=atomic
	QuotasLeft []QuotaReference `json:"quotasLeft,omitempty"`
	// quotasUnbound lists the TreeQuotas that no longer apply to any namespace, because the move takes their target out
	// from below them.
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

	// namespace is the namespace whose label or annotation changes.
	Namespace string `json:"namespace"`
}

// MovedCopy names a copy that a move adds or removes.
type MovedCopy struct {
	InheritedObject `json:",inline"`

	// namespace is the namespace of the copy.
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

// MyNamespace is a read-only summary of a namespace in a tree. Every authenticated user may list MyNamespaces, and
// sees only the namespaces whose EffectiveHierarchyConfig that user may get.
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

// MyNamespaceStatus gives a namespace's parent, and sums up its views. If Copse's etcd has lost data, only parent is
// set until an admin restores or accepts the data.
type MyNamespaceStatus struct {
	// parent is the parent namespace; empty for a root.
	Parent string `json:"parent"`
	// verdict is the True condition of the namespace's EffectiveHierarchyConfig. It is absent until Copse has computed
	// that view.
	// +optional
	Verdict *Verdict `json:"verdict,omitempty"`
	// checks sums up the namespace's ReadinessStatuses, if the caller may list them.
	// +optional
	// +listType=atomic
	Checks []CheckSummary `json:"checks,omitempty"`
	// quotas are the namespace's AppliedQuotas, if the caller may list them. A list of MyNamespaces does not repeat a
	// quota: it leaves the quota out here if it shows the quota for an ancestor, and also includes every namespace
	// between the two.
	// +optional
	// +listType=atomic
	Quotas []QuotaSummary `json:"quotas,omitempty"`
	// expiresAt is when the ttl of the namespace's Subnamespace runs out. It is absent if there is no ttl.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
	// terminating lists this namespace if it is being deleted. It also lists each descendant that is being deleted and
	// has no MyNamespace of its own in the response. A descendant is listed only if every namespace between the two is
	// also being deleted, or is gone.
	// +optional
	// +listType=atomic
	Terminating []TerminatingNamespace `json:"terminating,omitempty"`
}

// TerminatingNamespace is a namespace that has been deleted, and is not gone yet.
type TerminatingNamespace struct {
	// name is the namespace's name.
	Name string `json:"name"`
	// since is when the namespace's deletion began.
	Since metav1.Time `json:"since"`
	// heldBy says what blocks the deletion, from the Namespace's conditions. Copse sets it after 30 seconds if a
	// finalizer or a failure is the cause, and otherwise after 2 minutes.
	// +optional
	HeldBy string `json:"heldBy,omitempty"`
}

// Verdict is the condition that is True, out of Ready, Reconciling and Stalled.
type Verdict struct {
	// condition is Ready, Reconciling or Stalled.
	Condition string `json:"condition"`
	// reason is the condition's reason.
	Reason string `json:"reason"`
	// message is the condition's message.
	Message string `json:"message"`
}

// CheckSummary is a ReadinessStatus without its blockers.
type CheckSummary struct {
	// name is the check's name.
	Name string `json:"name"`
	// verdict is the check's True condition.
	Verdict Verdict `json:"verdict"`
	// expected counts the objects that the check waits for.
	Expected int32 `json:"expected"`
	// ready counts the expected objects that are ready.
	Ready int32 `json:"ready"`
	// abandoned counts the expected objects that have run out of retries.
	Abandoned int32 `json:"abandoned"`
}

// QuotaSummary has the name and the status of an AppliedQuota.
type QuotaSummary struct {
	// name is the quota's namespace and name, joined by a dot.
	Name string `json:"name"`

	AppliedQuotaStatus `json:",inline"`
}
