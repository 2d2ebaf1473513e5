package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +genclient
// +genclient:nonNamespaced
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// HierarchyConfig says which objects, labels and annotations a namespace inherits from its ancestors. A cluster has
// one HierarchyConfig, named "config".
type HierarchyConfig struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which objects, labels and annotations are inherited.
	// +optional
	Spec HierarchyConfigSpec `json:"spec"`
	// status counts sources and copies, and says whether Copse can watch every listed type. Only Copse writes the status.
	// +optional
	Status HierarchyConfigStatus `json:"status,omitzero"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// HierarchyConfigList is a list of HierarchyConfig objects.
type HierarchyConfigList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []HierarchyConfig `json:"items"`
}

// HierarchyConfigSpec says what namespaces inherit. Every list is empty by default, and takes at most 256 entries. In
// a glob, * stands for any run of characters.
type HierarchyConfigSpec struct {
	// resources are the namespaced types whose objects Copse copies from each namespace in a tree to the namespaces below
	// it. Do not list Roles and RoleBindings: Copse always copies them.
	// +optional
	// +listType=atomic
	Resources []PropagatedResource `json:"resources,omitempty"`
	// excludeObjects are label selectors. Copse never copies an object that matches one of them, not even a Role or a
	// RoleBinding. A selector must not be empty.
	// +optional
	// +listType=atomic
	ExcludeObjects []metav1.LabelSelector `json:"excludeObjects,omitempty"`
	// stripLabels are globs for labels that Copse leaves off every copy. Copse always leaves off the labels of the deploy
	// tools and controllers that it knows.
	// +optional
	// +listType=atomic
	StripLabels []string `json:"stripLabels,omitempty"`
	// stripAnnotations are globs for annotations that Copse leaves off every copy.
	// +optional
	// +listType=atomic
	StripAnnotations []string `json:"stripAnnotations,omitempty"`
	// excludeNamespaces are globs for namespaces that can never be in a tree. kube-* and Copse's own namespace are always
	// excluded.
	// +optional
	// +listType=atomic
	ExcludeNamespaces []string `json:"excludeNamespaces,omitempty"`
	// inheritLabels are globs for the labels that a namespace inherits from its ancestors. The highest ancestor's value
	// wins. For a Pod Security label, the strictest level among the namespace and its ancestors wins.
	// +optional
	// +listType=atomic
	InheritLabels []string `json:"inheritLabels,omitempty"`
	// inheritAnnotations are globs for the annotations that a namespace inherits from its ancestors. The highest
	// ancestor's value wins.
	// +optional
	// +listType=atomic
	InheritAnnotations []string `json:"inheritAnnotations,omitempty"`
	// tenantLabels are globs for the labels that a Subnamespace may set on its namespace.
	// +optional
	// +listType=atomic
	TenantLabels []string `json:"tenantLabels,omitempty"`
	// tenantAnnotations are globs for the annotations that a Subnamespace may set on its namespace. A Subnamespace may
	// always set an allow-list.
	// +optional
	// +listType=atomic
	TenantAnnotations []string `json:"tenantAnnotations,omitempty"`
	// hncLabels makes Copse also write the depth labels of the Hierarchical Namespace Controller,
	// ANCESTOR.tree.hnc.x-k8s.io/depth, for selectors that still use them. The default is false.
	// +optional
	HNCLabels bool `json:"hncLabels,omitempty"`
}

// PropagationMode says what Copse does with the objects of one type.
// +enum
type PropagationMode string

const (
	// ModePropagate copies every object to the namespaces below its own.
	ModePropagate PropagationMode = "Propagate"
	// ModeAllowPropagate copies only the objects that have the annotation propagate.copse.dev/all,
	// propagate.copse.dev/select or propagate.copse.dev/treeSelect.
	ModeAllowPropagate PropagationMode = "AllowPropagate"
	// ModeRemove deletes the copies and keeps the sources.
	ModeRemove PropagationMode = "Remove"
	// ModeIgnore makes no copies, and no longer updates the existing ones. Copse treats a type that is not listed in the
	// same way.
	ModeIgnore PropagationMode = "Ignore"
)

// ConflictPolicy says what Copse does if a namespace already has its own object with the name of a source.
// +enum
type ConflictPolicy string

const (
	// ConflictReport leaves the namespace's own object alone, and reports the conflict.
	ConflictReport ConflictPolicy = "Report"
	// ConflictOverwrite replaces the namespace's own object with the copy. That object's content is lost.
	ConflictOverwrite ConflictPolicy = "Overwrite"
)

// PropagatedResource names one type, and says how Copse copies its objects.
type PropagatedResource struct {
	// group is the type's API group, such as networking.k8s.io. Omit it for the core group.
	// +optional
	Group string `json:"group,omitempty"`
	// resource is the type's lower-case plural, such as networkpolicies.
	Resource string `json:"resource"`
	// mode says which of the type's objects Copse copies. The default is Propagate.
	// +optional
	Mode PropagationMode `json:"mode,omitempty"`
	// onConflict says what Copse does if a namespace already has its own object with the name of a source. The default is
	// Report.
	// +optional
	OnConflict ConflictPolicy `json:"onConflict,omitempty"`
	// overrides set another mode or onConflict for the sources in some subtrees. A source follows the nearest override
	// that names its namespace or an ancestor. By default there are none.
	// +optional
	// +listType=atomic
	Overrides []PropagationOverride `json:"overrides,omitempty"`
}

// PropagationOverride sets mode, onConflict or both for the sources of one type in one subtree.
type PropagationOverride struct {
	// subtree is the namespace at the top of the subtree.
	Subtree string `json:"subtree"`
	// mode says which of the type's objects in the subtree Copse copies. The default is the mode of the type's own entry.
	// +optional
	Mode PropagationMode `json:"mode,omitempty"`
	// onConflict says what Copse does if a namespace already has its own object with the name of a source in the subtree.
	// The default is the onConflict of the type's own entry.
	// +optional
	OnConflict ConflictPolicy `json:"onConflict,omitempty"`
}

// HierarchyConfigStatus reports on copying in the whole cluster.
type HierarchyConfigStatus struct {
	Progress `json:",inline"`

	// resources counts the sources and copies of each type in all trees, including Roles and RoleBindings. The list is
	// sorted. Copse refreshes it at most every 3 seconds.
	// +optional
	// +listType=atomic
	Resources []ResourceCount `json:"resources,omitempty"`
	// formatVersion is 2. It is absent if an older release wrote the status, from before Copse copied objects that have
	// finalizers.
	// +optional
	FormatVersion int32 `json:"formatVersion,omitempty"`
	// upgrading is set only during an upgrade from a release that did not copy objects with finalizers. Copse annotates
	// those objects propagate.copse.dev/none, so that the upgrade does not start to copy them. This field lists the types
	// that Copse has not finished annotating.
	// +optional
	// +listType=atomic
	Upgrading []string `json:"upgrading,omitempty"`
}

// ResourceCount counts the sources and copies of one type.
type ResourceCount struct {
	// group is the type's API group; empty for the core group.
	Group string `json:"group"`
	// version is the API version that Copse watches. It is absent if Copse does not watch the type.
	// +optional
	Version string `json:"version,omitempty"`
	// resource is the type's plural.
	Resource string `json:"resource"`
	// mode says which of the type's objects Copse copies. In an EffectiveHierarchyConfig, it is the mode for that
	// namespace's own objects, after any override.
	Mode PropagationMode `json:"mode"`
	// sourceObjects counts the sources, which are the objects that Copse would copy to a namespace below.
	SourceObjects int32 `json:"sourceObjects"`
	// propagatedObjects counts the copies.
	PropagatedObjects int32 `json:"propagatedObjects"`
}

// +genclient
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// EffectiveHierarchyConfig is a read-only view of one namespace's place in its tree, and of what the namespace
// inherits. Each namespace in a tree has one, with the namespace's name and labels.
type EffectiveHierarchyConfig struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status gives the namespace's place in its tree and what it inherits.
	Status EffectiveHierarchyConfigStatus `json:"status"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// EffectiveHierarchyConfigList is a list of EffectiveHierarchyConfig objects.
type EffectiveHierarchyConfigList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []EffectiveHierarchyConfig `json:"items"`
}

// EffectiveHierarchyConfigStatus is Ready when the namespace has all the copies, labels and annotations that it
// inherits.
type EffectiveHierarchyConfigStatus struct {
	Progress `json:",inline"`

	// parent is the parent namespace; empty for a root.
	Parent string `json:"parent"`
	// ancestors are the namespaces above this one, root first.
	// +listType=atomic
	Ancestors []string `json:"ancestors"`
	// children are the namespaces directly below this one, sorted.
	// +listType=atomic
	Children []string `json:"children"`
	// resources counts this namespace's sources and copies of each type.
	// +listType=atomic
	Resources []ResourceCount `json:"resources"`
	// inherited lists the copies in this namespace, sorted.
	// +listType=atomic
	Inherited []InheritedObject `json:"inherited"`
	// withdrawn lists the copies that Copse has removed from this namespace, sorted, each with the reason. It has at most
	// the latest 100 of the past hour. Each replica keeps the list in memory, and so loses it in a restart.
	// +optional
	// +listType=atomic
	Withdrawn []WithdrawnCopy `json:"withdrawn,omitempty"`
	// overridden lists the labels and annotations whose own value in this namespace is replaced by an inherited value,
	// sorted.
	// +optional
	// +listType=atomic
	Overridden []KeyChange `json:"overridden,omitempty"`
	// allowed lists the allow-lists that apply to this namespace, sorted by name and then root first. An object must pass
	// all of them.
	// +optional
	// +listType=atomic
	Allowed []AllowList `json:"allowed,omitempty"`
	// sourceModes lists the namespaces for which an override sets a different mode from the one shown in resources. It
	// covers this namespace's ancestors, and any other namespace that a copy here came from.
	// +optional
	// +listType=atomic
	SourceModes []SourceMode `json:"sourceModes,omitempty"`
}

// SourceMode gives the mode that applies to the objects of one type in one namespace.
type SourceMode struct {
	// group is the type's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the type's plural.
	Resource string `json:"resource"`
	// from is the namespace that the objects are in.
	From string `json:"from"`
	// mode says which of those objects Copse copies.
	Mode PropagationMode `json:"mode"`
}

// AllowList is one namespace's list of the values that its subtree may use.
type AllowList struct {
	// name says what is listed, such as registries.
	Name string `json:"name"`
	// from is the namespace that sets the list. It is the namespace of this view, or an ancestor.
	From string `json:"from"`
	// entries are the allowed values. An empty list allows none.
	// +listType=atomic
	Entries []string `json:"entries"`
}

// WithdrawnCopy names a copy that Copse has removed from a namespace.
type WithdrawnCopy struct {
	InheritedObject `json:",inline"`

	// reason says why Copse removed the copy.
	Reason string `json:"reason"`
}

// KeyChange is one label or annotation of a namespace, with a value and the value that replaces it.
type KeyChange struct {
	// field is "labels" or "annotations".
	Field string `json:"field"`
	// key is the name of the label or annotation.
	Key string `json:"key"`
	// from is the value that is replaced. It is absent if the label or annotation is added.
	// +optional
	From *string `json:"from,omitempty"`
	// to is the new value. It is absent if the label or annotation is removed.
	// +optional
	To *string `json:"to,omitempty"`
}

// InheritedObject names one copy and its source.
type InheritedObject struct {
	// group is the object's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the plural of the object's type.
	Resource string `json:"resource"`
	// name is the name of both the copy and its source.
	Name string `json:"name"`
	// from is the namespace of the source.
	From string `json:"from"`
}
