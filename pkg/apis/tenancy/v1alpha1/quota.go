package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// TreeQuota is one budget for its namespace and every namespace below it.
// Without a target, writing it takes the same right in the parent namespace, or cluster-wide for a root.
type TreeQuota struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec sets the limits.
	Spec TreeQuotaSpec `json:"spec"`
	// status says whether the limits are in force; the QuotaUsage of the same name has the usage. Only Copse writes it.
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

// Enforcement says what a quota does with a write that does not fit, or that Copse cannot check.
// +enum
type Enforcement string

const (
	// EnforcementStrict refuses both.
	EnforcementStrict Enforcement = "Strict"
	// EnforcementBestEffort refuses what does not fit, and admits while Copse is down.
	EnforcementBestEffort Enforcement = "BestEffort"
	// EnforcementWarn admits everything, with a warning if it does not fit.
	EnforcementWarn Enforcement = "Warn"
)

// TreeQuotaSpec sets the limits of a subtree.
type TreeQuotaSpec struct {
	// target names a descendant, whose subtree the quota then binds in place of its
	// own. The budget so lives outside the reach of those it binds. It cannot be changed.
	// +optional
	Target string `json:"target,omitempty"`
	// enforcement says what happens to a write that does not fit, or that Copse
	// cannot check. The default is Strict.
	// +optional
	Enforcement Enforcement `json:"enforcement,omitempty"`
	// hard holds the limits. It takes the names of a ResourceQuota, the names of
	// the measures, and namespaces, which counts descendants.
	Hard corev1.ResourceList `json:"hard"`
	// guaranteed is set aside for the subtree in every quota above it, so that others cannot take it.
	// Each amount is at most its limit in hard, and must fit in those quotas when it is written.
	// It cannot be combined with scopes or the enforcement Warn, and cannot name a measure.
	// +optional
	Guaranteed corev1.ResourceList `json:"guaranteed,omitempty"`
	// scopes narrows the quota to the pods or volume claims that match all of them, as in a ResourceQuota.
	// +optional
	// +listType=atomic
	Scopes []corev1.ResourceQuotaScope `json:"scopes,omitempty"`
	// scopeSelector narrows it further, as in a ResourceQuota.
	// +optional
	ScopeSelector *ScopeSelector `json:"scopeSelector,omitempty"`
	// measures define limits on any field of any type.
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
	// scopeName is the scope, such as PriorityClass.
	ScopeName corev1.ResourceQuotaScope `json:"scopeName"`
	// operator is Exists or, for PriorityClass and VolumeAttributesClass, also DoesNotExist, In or NotIn.
	Operator corev1.ScopeSelectorOperator `json:"operator"`
	// values are the class names, for In and NotIn.
	// +optional
	// +listType=atomic
	Values []string `json:"values,omitempty"`
}

// Measure says how much of a limit each object of one type takes.
type Measure struct {
	// name is the limit's name in hard. It has a domain, such as example.com/bucket-size.
	Name corev1.ResourceName `json:"name"`
	// group is the type's API group. Omit it for the core group.
	// +optional
	Group string `json:"group,omitempty"`
	// resource is the type's lower-case plural. The author must be allowed to list it.
	Resource string `json:"resource"`
	// expression is CEL over the variable object, at the type's preferred version, such as
	// quantity(object.spec.size). It gives a quantity or a number. If that is negative,
	// or the expression fails, the write is refused.
	Expression string `json:"expression"`
}

// ReasonGuaranteeNotKept is the reason of a Stalled quota whose limits are enforced, but whose guarantee a quota above has no room for.
const ReasonGuaranteeNotKept = "GuaranteeNotKept"

// TreeQuotaStatus is Ready when admission enforces the limits.
type TreeQuotaStatus struct {
	Progress `json:",inline"`
}

// +genclient
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// QuotaUsage is a read-only view of how much of the TreeQuota of the same name is taken.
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

// QuotaUsageStatus is what admission decides from: a write must fit in hard less used, reserved and unusedGuarantees.
type QuotaUsageStatus struct {
	Progress `json:",inline"`

	// hard holds the limits in force.
	Hard corev1.ResourceList `json:"hard"`
	// used is what the subtree's existing objects take.
	Used corev1.ResourceList `json:"used"`
	// reserved is what writes take that were admitted and are not yet counted in used.
	Reserved corev1.ResourceList `json:"reserved"`
	// guaranteed is what the quotas above set aside for this subtree.
	// +optional
	Guaranteed corev1.ResourceList `json:"guaranteed,omitempty"`
	// unusedGuarantees is what is guaranteed to subtrees below, and is not in use. Only they can take it.
	// +optional
	UnusedGuarantees corev1.ResourceList `json:"unusedGuarantees,omitempty"`
	// namespaces splits the usage by namespace, sorted. Those that use nothing are left out.
	// +listType=atomic
	Namespaces []NamespaceUsage `json:"namespaces"`
}

// NamespaceUsage is one namespace's part of a quota's usage.
type NamespaceUsage struct {
	// name is the namespace.
	Name string `json:"name"`
	// used is what the objects in that namespace take, without its descendants.
	Used corev1.ResourceList `json:"used"`
}

// +genclient
// +genclient:onlyVerbs=get,list
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// AppliedQuota is a read-only view of one TreeQuota that binds this namespace, for
// tenants who cannot read their ancestors. Its name is NAMESPACE.NAME of that quota.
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
	// enforcement is the quota's.
	Enforcement Enforcement `json:"enforcement"`
	// hard holds the limits in force.
	Hard corev1.ResourceList `json:"hard"`
	// used is what the existing objects take, in the quota's whole subtree.
	Used corev1.ResourceList `json:"used"`
	// reserved is what writes take that were admitted and are not yet counted in used.
	Reserved corev1.ResourceList `json:"reserved"`
	// guaranteed is what the quotas above set aside for this subtree.
	// +optional
	Guaranteed corev1.ResourceList `json:"guaranteed,omitempty"`
	// unusedGuarantees is what is guaranteed to subtrees below, and is not in use. Only they can take it.
	// +optional
	UnusedGuarantees corev1.ResourceList `json:"unusedGuarantees,omitempty"`
	// usedHere is what the objects in this namespace take, without its descendants.
	UsedHere corev1.ResourceList `json:"usedHere"`
	// available is how much more this namespace can take under each limit, its own subtree's unused guarantees included. It is never negative.
	// +optional
	Available corev1.ResourceList `json:"available,omitempty"`
	// scopes are the quota's.
	// +optional
	// +listType=atomic
	Scopes []corev1.ResourceQuotaScope `json:"scopes,omitempty"`
	// scopeSelector is the quota's.
	// +optional
	ScopeSelector *ScopeSelector `json:"scopeSelector,omitempty"`
	// measures are the quota's.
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
