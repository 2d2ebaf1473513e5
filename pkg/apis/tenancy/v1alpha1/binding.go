package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// BindingPolicy says which objects in its namespace's subtree belong on which clusters. Copse lists those objects and
// clusters in a BindingResolution. Another tool must deliver the objects.
type BindingPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec selects clusters and objects.
	// +optional
	Spec BindingPolicySpec `json:"spec"`
	// status says whether Copse has computed the result, which is in the BindingResolution of the same name. Only Copse
	// writes the status.
	// +optional
	Status BindingPolicyStatus `json:"status,omitzero"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// BindingPolicyList is a list of BindingPolicy objects.
type BindingPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []BindingPolicy `json:"items"`
}

// BindingPolicySpec selects clusters and objects. Every selected object belongs on every selected cluster.
type BindingPolicySpec struct {
	// clusterSelectors select clusters from the inventory by their labels. A cluster is selected if it matches any entry.
	// The default, an empty list, selects no cluster. Write [{}] to select all clusters.
	// +optional
	// +listType=atomic
	ClusterSelectors []metav1.LabelSelector `json:"clusterSelectors,omitempty"`
	// downsync selects the objects. An object is selected if it matches any clause. By default the policy selects only
	// clusters.
	// +optional
	// +listType=atomic
	Downsync []DownsyncClause `json:"downsync,omitempty"`
	// wantSingletonReportedState turns on the field of the same name in every clause. The default is false.
	// +optional
	WantSingletonReportedState bool `json:"wantSingletonReportedState,omitempty"`
}

// DownsyncClause selects objects, and has options for the tool that delivers them. An object must match every
// selecting field that is set. It matches a list if it matches any entry.
type DownsyncClause struct {
	ObjectSelector `json:",inline"`

	// createOnly asks the delivering tool not to update an object once it exists on a cluster. The default is false.
	// +optional
	CreateOnly bool `json:"createOnly,omitempty"`
	// wantSingletonReportedState asks the delivering tool to copy an object's status back from the one cluster that the
	// object is on. Copse labels the object copse.dev/singleton-status, so you need permission to patch the type. The
	// default is false.
	// +optional
	WantSingletonReportedState bool `json:"wantSingletonReportedState,omitempty"`
	// statusCollectors has no effect. Copse accepts it with a warning, so that you can apply a policy that was written
	// for KubeStellar.
	// +optional
	// +listType=atomic
	StatusCollectors []string `json:"statusCollectors,omitempty"`
	// wantMultiWECReportedState has no effect. Copse accepts it with a warning, so that you can apply a policy that was
	// written for KubeStellar.
	// +optional
	WantMultiWECReportedState bool `json:"wantMultiWECReportedState,omitempty"`
}

// Conditions that a policy and its resolution have beside the usual three, where they apply.
const (
	// ConditionSingleCluster is False if a policy wants singleton state and selects no cluster, or several.
	ConditionSingleCluster = "SingleCluster"
	// ConditionAllTypesWatched is False if a wildcard covers types that Copse cannot watch, and leaves them out.
	ConditionAllTypesWatched = "AllTypesWatched"
	// ConditionAllFieldsSupported is False if a policy sets a field of KubeStellar's that has no effect.
	ConditionAllFieldsSupported = "AllFieldsSupported"
)

// BindingPolicyStatus is Ready when the resolution is complete. It also records whether the resolution had clusters,
// and which types it had. If Copse cannot read the inventory or one of those types after a restart, reads of the
// resolution get 503 instead of an incomplete result.
type BindingPolicyStatus struct {
	Progress `json:",inline"`

	// selectsClusters is true if the latest resolution has a cluster.
	// +optional
	SelectsClusters bool `json:"selectsClusters,omitempty"`
	// selectedTypes are the types, as resource.group, of the objects in the latest resolution.
	// +optional
	// +listType=atomic
	SelectedTypes []string `json:"selectedTypes,omitempty"`
}

// +genclient
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// BindingResolution is a read-only view of the clusters and objects that the
// BindingPolicy of the same name selects now.
type BindingResolution struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status lists the clusters and the objects.
	Status BindingResolutionStatus `json:"status"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// BindingResolutionList is a list of BindingResolution objects.
type BindingResolutionList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []BindingResolution `json:"items"`
}

// BindingResolutionStatus lists the clusters and objects that a policy selects.
type BindingResolutionStatus struct {
	Progress `json:",inline"`

	// decisions are the selected clusters, sorted. The list is present even if it is empty.
	// +listType=atomic
	Decisions []ClusterDecision `json:"decisions"`
	// digest is an opaque value that changes whenever decisions or objects do.
	Digest string `json:"digest"`
	// objectCount is the number of selected objects.
	ObjectCount int32 `json:"objectCount"`
	// objects are the selected objects, sorted by group, resource, namespace and name.
	// +listType=atomic
	Objects []BoundObject `json:"objects"`
}

// ClusterDecision names one selected cluster.
type ClusterDecision struct {
	// clusterName is the cluster's name in the inventory.
	ClusterName string `json:"clusterName"`
	// reason is the first of the policy's selectors that the cluster matches.
	Reason string `json:"reason"`
}

// BoundObject names one selected object at its current version.
type BoundObject struct {
	// group is the object's API group; empty for the core group.
	Group string `json:"group"`
	// version is the API version that the cluster prefers for the type.
	Version string `json:"version"`
	// resource is the plural of the object's type.
	Resource string `json:"resource"`
	// namespace is the object's namespace; absent if it is cluster-scoped.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// name is the object's name.
	Name string `json:"name"`
	// uid distinguishes the object from an earlier one of the same name.
	UID types.UID `json:"uid"`
	// resourceVersion is the object's current version.
	ResourceVersion string `json:"resourceVersion"`
	// createOnly is true if any clause that selects the object sets createOnly.
	// +optional
	CreateOnly bool `json:"createOnly,omitempty"`
	// wantSingletonReportedState is true if any clause that selects the object sets wantSingletonReportedState.
	// +optional
	WantSingletonReportedState bool `json:"wantSingletonReportedState,omitempty"`
}
