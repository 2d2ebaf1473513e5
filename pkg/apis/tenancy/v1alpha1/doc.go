// +k8s:deepcopy-gen=package
// +k8s:defaulter-gen=TypeMeta
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=dev.copse.copse.pkg.apis.tenancy.v1alpha1
// +groupName=tenancy.copse.dev

// Package v1alpha1 holds the kinds of the API group tenancy.copse.dev.
//
// Stored kinds hold what users ask for. Views are read-only, and are computed from
// watches. A view has the name and namespace of the object that it describes.
//
// The comments on the types are the text of kubectl explain and of docs/reference/fields.md.
package v1alpha1
