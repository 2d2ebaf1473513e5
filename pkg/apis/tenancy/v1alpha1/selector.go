package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ObjectSelector selects objects in the namespace of its check or policy, and in the namespaces below. In a
// ClusterBindingPolicy it selects objects anywhere. An object must match every field that is set. It matches a list
// if it matches any entry.
type ObjectSelector struct {
	// apiGroup is the API group of the resources. Write "" for the core group. If you leave it out, Copse looks the group
	// up as kubectl would, and stores it here. In a ClusterBindingPolicy, leaving it out or writing "*" means any group.
	// +optional
	APIGroup *string `json:"apiGroup,omitempty"`
	// resources are the lower-case plurals of types, such as deployments. You need permission to list each type. At least
	// one is required, except in a ClusterBindingPolicy, where an empty list or "*" means any type.
	// +optional
	// +listType=atomic
	Resources []string `json:"resources,omitempty"`
	// namespaces selects only the objects in the namespaces with these names. An empty list, which is the default, or "*"
	// means any namespace in the subtree. For a ClusterBindingPolicy, that is any namespace in the cluster.
	// +optional
	// +listType=atomic
	Namespaces []string `json:"namespaces,omitempty"`
	// namespaceSelectors selects only the objects in the namespaces whose labels match. By default the namespace's labels
	// do not matter.
	// +optional
	// +listType=atomic
	NamespaceSelectors []metav1.LabelSelector `json:"namespaceSelectors,omitempty"`
	// objectSelectors selects only the objects whose labels match. By default the object's labels do not matter.
	// +optional
	// +listType=atomic
	ObjectSelectors []metav1.LabelSelector `json:"objectSelectors,omitempty"`
	// objectNames selects only the objects with these names. An empty list, which is the default, or "*" means any name.
	// +optional
	// +listType=atomic
	ObjectNames []string `json:"objectNames,omitempty"`
}
