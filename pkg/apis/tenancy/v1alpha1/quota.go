package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// TreeQuota is one budget for its namespace and every namespace below it. Unless it has a target, writing it requires
// permission to write TreeQuotas in the parent namespace, or cluster-wide if its namespace is a root.
type TreeQuota struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec sets the limits.
	Spec TreeQuotaSpec `json:"spec"`
	// status says whether Copse enforces the limits. The usage is in the QuotaUsage of the same name. Only Copse writes
	// the status.
	// +optional
	Status TreeQuotaStatus `json:"status,omitzero"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// TreeQuotaList is a list of TreeQuota objects.
type TreeQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []TreeQuota `json:"items"`
}

// Enforcement says what happens to a write that would exceed a quota, and to writes while Copse is down.
// +enum
type Enforcement string

const (
	// EnforcementStrict refuses a write that would exceed a limit. While Copse is down, it refuses every write that could
	// use more of the quota.
	EnforcementStrict Enforcement = "Strict"
	// EnforcementBestEffort refuses a write that would exceed a limit, but admits every write while Copse is down.
	EnforcementBestEffort Enforcement = "BestEffort"
	// EnforcementWarn admits every write, with a warning if the write exceeds a limit.
	EnforcementWarn Enforcement = "Warn"
)

// TreeQuotaSpec sets the limits of a subtree.
type TreeQuotaSpec struct {
	// target names a namespace below the quota's own. The quota then applies only to the target's subtree, whose tenants
	// cannot edit a quota that is above them. By default the quota applies to its own namespace's subtree. The target
	// cannot be changed.
	// +optional
	Target string `json:"target,omitempty"`
	// enforcement says what happens to a write that would exceed a limit, and to writes while Copse is down. The default
	// is Strict.
	// +optional
	Enforcement Enforcement `json:"enforcement,omitempty"`
	// hard sets from 1 to 64 limits, by name. A name is one that a ResourceQuota accepts, such as requests.cpu, or the
	// name of a measure, or "namespaces", which limits the number of descendants.
	Hard corev1.ResourceList `json:"hard"`
	// guaranteed gives amounts that every quota above sets aside for this subtree, so that other namespaces cannot use
	// them. Each amount must be at most its limit in hard, and must fit in the quotas above when you write it. A measure
	// cannot be guaranteed. A quota with scopes, or with the enforcement Warn, cannot have a guarantee. By default
	// nothing is guaranteed.
	// +optional
	Guaranteed corev1.ResourceList `json:"guaranteed,omitempty"`
	// scopes makes the quota count only the pods or volume claims that match every listed scope, as in a ResourceQuota.
	// The scopes are BestEffort, NotBestEffort, Terminating, NotTerminating, CrossNamespacePodAffinity, PriorityClass and
	// VolumeAttributesClass. By default the quota counts every object.
	// +optional
	// +listType=atomic
	Scopes []corev1.ResourceQuotaScope `json:"scopes,omitempty"`
	// scopeSelector makes the quota count only the pods or volume claims that match it, as in a ResourceQuota. An object
	// must match both scopes and scopeSelector.
	// +optional
	ScopeSelector *ScopeSelector `json:"scopeSelector,omitempty"`
	// measures define up to 16 limits of your own, each computed from the fields of one type. By default there are none.
	// +optional
	// +listType=atomic
	Measures []Measure `json:"measures,omitempty"`
}

// ScopeSelector matches the objects that meet all of its requirements.
type ScopeSelector struct {
	// matchExpressions are the requirements.
	// +optional
	// +listType=atomic
	MatchExpressions []ScopeRequirement `json:"matchExpressions,omitempty"`
}

// ScopeRequirement tests one scope.
type ScopeRequirement struct {
	// scopeName is one of the values that a TreeQuota's scopes accepts, such as PriorityClass.
	ScopeName corev1.ResourceQuotaScope `json:"scopeName"`
	// operator is Exists. For the scopes PriorityClass and VolumeAttributesClass, it may also be DoesNotExist, In or
	// NotIn.
	Operator corev1.ScopeSelectorOperator `json:"operator"`
	// values are names of classes. They are required for In and NotIn, and not allowed for the other operators.
	// +optional
	// +listType=atomic
	Values []string `json:"values,omitempty"`
}

// Measure computes how much of a limit each object of one type uses.
type Measure struct {
	// name is the limit's name in hard. It must start with a domain, as example.com/bucket-size does.
	Name corev1.ResourceName `json:"name"`
	// group is the type's API group. Omit it for the core group.
	// +optional
	Group string `json:"group,omitempty"`
	// resource is the type's lower-case plural, such as buckets. You need permission to list the type. Secrets cannot be
	// measured.
	Resource string `json:"resource"`
	// expression is CEL that returns a quantity or a number, such as quantity(object.spec.size). The variable object is
	// the object at its type's preferred version. If the result is negative or the expression fails, Copse refuses the
	// write of that object.
	Expression string `json:"expression"`
}

// ReasonGuaranteeNotKept is the reason of a Stalled quota whose guarantee no longer fits in a quota above. Its limits
// are still enforced.
const ReasonGuaranteeNotKept = "GuaranteeNotKept"

// TreeQuotaStatus is Ready when Copse enforces the limits.
type TreeQuotaStatus struct {
	Progress `json:",inline"`
}

// +genclient
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// QuotaUsage is a read-only view that shows how much is used of the TreeQuota of the same name.
type QuotaUsage struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status gives the limits and the usage.
	Status QuotaUsageStatus `json:"status"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// QuotaUsageList is a list of QuotaUsage objects.
type QuotaUsageList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []QuotaUsage `json:"items"`
}

// QuotaUsageStatus has the amounts that Copse uses to admit a write. The amount that is free is hard minus used,
// reserved and unusedGuarantees.
type QuotaUsageStatus struct {
	Progress `json:",inline"`

	// hard gives the limits that apply.
	Hard corev1.ResourceList `json:"hard"`
	// used is the amount that the existing objects in the subtree use.
	Used corev1.ResourceList `json:"used"`
	// reserved is the amount for writes that Copse has admitted, but has not yet counted in used.
	Reserved corev1.ResourceList `json:"reserved"`
	// guaranteed is the amount that the quotas above set aside for this quota's subtree.
	// +optional
	Guaranteed corev1.ResourceList `json:"guaranteed,omitempty"`
	// unusedGuarantees is the amount that is guaranteed to subtrees below this quota, and that they do not use yet. No
	// other namespace can use it.
	// +optional
	UnusedGuarantees corev1.ResourceList `json:"unusedGuarantees,omitempty"`
	// namespaces gives the usage of each namespace, sorted. It leaves out the namespaces that use nothing.
	// +listType=atomic
	Namespaces []NamespaceUsage `json:"namespaces"`
}

// NamespaceUsage is one namespace's part of a quota's usage.
type NamespaceUsage struct {
	// name is the namespace.
	Name string `json:"name"`
	// used is the amount that the objects in that namespace use, without its descendants.
	Used corev1.ResourceList `json:"used"`
}

// +genclient
// +genclient:onlyVerbs=get,list
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// AppliedQuota is a read-only view of one TreeQuota that applies to this namespace. It lets a tenant see a quota in
// an ancestor that the tenant cannot read. Its name is the quota's namespace and name, joined by a dot.
type AppliedQuota struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status gives the limits and the usage.
	Status AppliedQuotaStatus `json:"status"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// AppliedQuotaList is a list of AppliedQuota objects.
type AppliedQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []AppliedQuota `json:"items"`
}

// AppliedQuotaStatus gives a quota's totals, and nothing about other namespaces.
type AppliedQuotaStatus struct {
	// enforcement is the TreeQuota's spec.enforcement.
	Enforcement Enforcement `json:"enforcement"`
	// hard gives the limits that apply.
	Hard corev1.ResourceList `json:"hard"`
	// used is the amount that the existing objects use in the quota's whole subtree.
	Used corev1.ResourceList `json:"used"`
	// reserved is the amount for writes that Copse has admitted, but has not yet counted in used.
	Reserved corev1.ResourceList `json:"reserved"`
	// guaranteed is the amount that the quotas above set aside for this quota's subtree.
	// +optional
	Guaranteed corev1.ResourceList `json:"guaranteed,omitempty"`
	// unusedGuarantees is the amount that is guaranteed to subtrees below this quota, and that they do not use yet. No
	// other namespace can use it.
	// +optional
	UnusedGuarantees corev1.ResourceList `json:"unusedGuarantees,omitempty"`
	// usedHere is the amount that the objects in this namespace use, without its descendants.
	UsedHere corev1.ResourceList `json:"usedHere"`
	// available is how much more this namespace can use under each limit. It includes the unused guarantees that this
	// namespace may use. It is never negative.
	// +optional
	Available corev1.ResourceList `json:"available,omitempty"`
	// scopes is the TreeQuota's spec.scopes.
	// +optional
	// +listType=atomic
	Scopes []corev1.ResourceQuotaScope `json:"scopes,omitempty"`
	// scopeSelector is the TreeQuota's spec.scopeSelector.
	// +optional
	ScopeSelector *ScopeSelector `json:"scopeSelector,omitempty"`
	// measures is the TreeQuota's spec.measures.
	// +optional
	// +listType=atomic
	Measures []Measure `json:"measures,omitempty"`
}

// QuotaSpec is the spec of the quota, less its target.
func (in *AppliedQuotaStatus) QuotaSpec() TreeQuotaSpec {
	return TreeQuotaSpec{
		Enforcement: in.Enforcement, Hard: in.Hard, Guaranteed: in.Guaranteed, Scopes: in.Scopes, ScopeSelector: in.ScopeSelector, Measures: in.Measures,
	}
}
