package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +genclient
// +genclient:nonNamespaced
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ClusterBindingPolicy is a BindingPolicy for the whole cluster. It can also select cluster-scoped objects, and can
// select types with a wildcard.
type ClusterBindingPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec selects clusters and objects.
	// +optional
	Spec BindingPolicySpec `json:"spec"`
	// status says whether Copse has computed the result, which is in the ClusterBindingResolution of the same name. Only
	// Copse writes the status.
	// +optional
	Status BindingPolicyStatus `json:"status,omitzero"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ClusterBindingPolicyList is a list of ClusterBindingPolicy objects.
type ClusterBindingPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []ClusterBindingPolicy `json:"items"`
}

// +genclient
// +genclient:nonNamespaced
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ClusterBindingResolution is a read-only view of the clusters and objects that the
// ClusterBindingPolicy of the same name selects now.
type ClusterBindingResolution struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status lists the clusters and the objects.
	Status BindingResolutionStatus `json:"status"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ClusterBindingResolutionList is a list of ClusterBindingResolution objects.
type ClusterBindingResolutionList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []ClusterBindingResolution `json:"items"`
}
