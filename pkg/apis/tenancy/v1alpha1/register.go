package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of every Copse kind.
const GroupName = "tenancy.copse.dev"

// SchemeGroupVersion is the group and version of this package's kinds.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}

// Resource qualifies a plural resource name with Copse's group.
func Resource(resource string) schema.GroupResource {
	return SchemeGroupVersion.WithResource(resource).GroupResource()
}

// AddToScheme registers this package's kinds and their defaults.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion,
		&HierarchyConfig{}, &HierarchyConfigList{},
		&EffectiveHierarchyConfig{}, &EffectiveHierarchyConfigList{},
		&Subnamespace{}, &SubnamespaceList{},
		&NamespaceMove{},
		&MyNamespace{}, &MyNamespaceList{},
		&TreeQuota{}, &TreeQuotaList{},
		&QuotaUsage{}, &QuotaUsageList{},
		&AppliedQuota{}, &AppliedQuotaList{},
		&ReadinessCheck{}, &ReadinessCheckList{},
		&ReadinessStatus{}, &ReadinessStatusList{}, &ReadinessStatusOptions{},
		&BindingPolicy{}, &BindingPolicyList{},
		&BindingResolution{}, &BindingResolutionList{},
		&ClusterBindingPolicy{}, &ClusterBindingPolicyList{},
		&ClusterBindingResolution{}, &ClusterBindingResolutionList{},
	)
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return RegisterDefaults(scheme)
}
