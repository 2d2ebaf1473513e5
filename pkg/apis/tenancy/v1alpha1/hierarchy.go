package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +genclient
// +genclient:nonNamespaced
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// HierarchyConfig says what flows down the trees. A cluster has one, named "config".
type HierarchyConfig struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which objects, labels and annotations flow down.
	// +optional
	Spec HierarchyConfigSpec `json:"spec"`
	// status counts sources and copies, and says whether every type can be watched. Only Copse writes it.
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

// HierarchyConfigSpec says what flows down the trees. In a glob, * stands for any run of characters.
type HierarchyConfigSpec struct {
	// resources are the namespaced types to copy from each tree namespace to
	// its descendants. Roles and RoleBindings are always copied, and are not listed.
	// +optional
	// +listType=atomic
	Resources []PropagatedResource `json:"resources,omitempty"`
	// excludeObjects keeps objects that match any of these selectors from being
	// copied, Roles and RoleBindings too.
	// +optional
	// +listType=atomic
	ExcludeObjects []metav1.LabelSelector `json:"excludeObjects,omitempty"`
	// stripLabels are globs of labels that are left off every copy, beside those
	// of the deploy tools and controllers that Copse knows.
	// +optional
	// +listType=atomic
	StripLabels []string `json:"stripLabels,omitempty"`
	// stripAnnotations are globs of annotations that are left off every copy.
	// +optional
	// +listType=atomic
	StripAnnotations []string `json:"stripAnnotations,omitempty"`
	// excludeNamespaces are globs of namespaces that are never in a tree, beside kube-* and Copse's own.
	// +optional
	// +listType=atomic
	ExcludeNamespaces []string `json:"excludeNamespaces,omitempty"`
	// inheritLabels are globs of the namespace labels that flow down. The highest
	// ancestor's value wins; for Pod Security, the strictest level on the path does.
	// +optional
	// +listType=atomic
	InheritLabels []string `json:"inheritLabels,omitempty"`
	// inheritAnnotations are globs of the namespace annotations that flow down.
	// +optional
	// +listType=atomic
	InheritAnnotations []string `json:"inheritAnnotations,omitempty"`
	// tenantLabels are globs of the labels that a Subnamespace may set on its namespace.
	// +optional
	// +listType=atomic
	TenantLabels []string `json:"tenantLabels,omitempty"`
	// tenantAnnotations are globs of the annotations that a Subnamespace may set on its namespace.
	// +optional
	// +listType=atomic
	TenantAnnotations []string `json:"tenantAnnotations,omitempty"`
	// hncLabels also writes the depth labels of the Hierarchical Namespace
	// Controller, ANCESTOR.tree.hnc.x-k8s.io/depth, for selectors that still use them.
	// +optional
	HNCLabels bool `json:"hncLabels,omitempty"`
}

// PropagationMode says what Copse does with the objects of one type.
// +enum
type PropagationMode string

const (
	// ModePropagate copies every object to the descendants of its namespace.
	ModePropagate PropagationMode = "Propagate"
	// ModeAllowPropagate copies only the objects that opt in, with the annotation
	// propagate.copse.dev/all, select or treeSelect.
	ModeAllowPropagate PropagationMode = "AllowPropagate"
	// ModeRemove deletes the copies and keeps the sources.
	ModeRemove PropagationMode = "Remove"
	// ModeIgnore leaves existing copies as they are, like a type that is not listed.
	ModeIgnore PropagationMode = "Ignore"
)

// ConflictPolicy says what happens where a namespace has an object of its own with a source's name.
// +enum
type ConflictPolicy string

const (
	// ConflictReport leaves the namespace's own object alone, and reports the conflict.
	ConflictReport ConflictPolicy = "Report"
	// ConflictOverwrite replaces it with a copy. Its content is lost.
	ConflictOverwrite ConflictPolicy = "Overwrite"
)

// PropagatedResource is one type and what to do with it.
type PropagatedResource struct {
	// group is the type's API group, such as networking.k8s.io. Omit it for the core group.
	// +optional
	Group string `json:"group,omitempty"`
	// resource is the type's lower-case plural, such as networkpolicies.
	Resource string `json:"resource"`
	// mode says what to do with the type's objects. The default is Propagate.
	// +optional
	Mode PropagationMode `json:"mode,omitempty"`
	// onConflict says what happens where a namespace has an object of its own
	// with a source's name. The default is Report.
	// +optional
	OnConflict ConflictPolicy `json:"onConflict,omitempty"`
	// overrides give some subtrees rules of their own for this type. The namespace
	// of a source decides, and the nearest override at or above it wins.
	// +optional
	// +listType=atomic
	Overrides []PropagationOverride `json:"overrides,omitempty"`
}

// PropagationOverride is one type's rules for the sources in one subtree.
type PropagationOverride struct {
	// subtree is the namespace at the top of the subtree.
	Subtree string `json:"subtree"`
	// mode says what to do with the type's objects there. Without it, the type's own mode holds.
	// +optional
	Mode PropagationMode `json:"mode,omitempty"`
	// onConflict says what happens where a namespace has an object of its own with the
	// name of such a source. Without it, the type's own onConflict holds.
	// +optional
	OnConflict ConflictPolicy `json:"onConflict,omitempty"`
}

// HierarchyConfigStatus reports on the whole cluster.
type HierarchyConfigStatus struct {
	Progress `json:",inline"`

	// resources counts the objects of each type over all trees, sorted, with
	// Roles and RoleBindings. It is refreshed at most every 3 seconds.
	// +optional
	// +listType=atomic
	Resources []ResourceCount `json:"resources,omitempty"`
	// formatVersion is 2. It is absent if the status was written by a release that copied no object with finalizers.
	// +optional
	FormatVersion int32 `json:"formatVersion,omitempty"`
	// upgrading lists, after an upgrade from such a release, the types in which Copse has yet to annotate
	// the objects that stayed home because of their finalizers, so that they go on staying home.
	// +optional
	// +listType=atomic
	Upgrading []string `json:"upgrading,omitempty"`
}

// ResourceCount counts the sources and copies of one type.
type ResourceCount struct {
	// group is the type's API group; empty for the core group.
	Group string `json:"group"`
	// version is the API version that Copse watches; absent if it watches none.
	// +optional
	Version string `json:"version,omitempty"`
	// resource is the type's plural.
	Resource string `json:"resource"`
	// mode is what Copse does with the type's objects. In an EffectiveHierarchyConfig,
	// it is the mode for that namespace's own objects, after any override.
	Mode PropagationMode `json:"mode"`
	// sourceObjects counts the objects that descendants would inherit.
	SourceObjects int32 `json:"sourceObjects"`
	// propagatedObjects counts the copies.
	PropagatedObjects int32 `json:"propagatedObjects"`
}

// +genclient
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// EffectiveHierarchyConfig is a read-only view of what is in force in a
// namespace. Each tree namespace has one, with the namespace's name and labels.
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

// EffectiveHierarchyConfigStatus is Ready when every copy and label is in place.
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
	// withdrawn lists the copies that have gone from this namespace, each with its reason, sorted. It
	// holds the latest 100 of the past hour, as far as the replica that answers has been running.
	// +optional
	// +listType=atomic
	Withdrawn []WithdrawnCopy `json:"withdrawn,omitempty"`
	// overridden lists the namespace's own labels and annotations that an inherited one hides, sorted.
	// +optional
	// +listType=atomic
	Overridden []KeyChange `json:"overridden,omitempty"`
	// allowed gives the allow-lists that hold in this namespace, by name and then root first. A write must pass all of them.
	// +optional
	// +listType=atomic
	Allowed []AllowList `json:"allowed,omitempty"`
	// sourceModes lists the ancestors, and other namespaces that copies here came from, whose objects
	// of some type have another mode than resources gives. Only an override can cause that.
	// +optional
	// +listType=atomic
	SourceModes []SourceMode `json:"sourceModes,omitempty"`
}

// SourceMode is the mode for one namespace's objects of one type.
type SourceMode struct {
	// group is the type's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the type's plural.
	Resource string `json:"resource"`
	// from is the namespace that holds the objects.
	From string `json:"from"`
	// mode is what Copse does with them.
	Mode PropagationMode `json:"mode"`
}

// AllowList is one namespace's list of the values that its subtree may use.
type AllowList struct {
	// name says what is listed, such as registries.
	Name string `json:"name"`
	// from is the namespace that sets the list: this one, or an ancestor.
	From string `json:"from"`
	// entries are the allowed values. An empty list allows none.
	// +listType=atomic
	Entries []string `json:"entries"`
}

// WithdrawnCopy names a copy that a namespace no longer holds.
type WithdrawnCopy struct {
	InheritedObject `json:",inline"`

	// reason says why it was withdrawn.
	Reason string `json:"reason"`
}

// KeyChange is one label or annotation of a namespace, with two values.
type KeyChange struct {
	// field is "labels" or "annotations".
	Field string `json:"field"`
	// key is its name.
	Key string `json:"key"`
	// from is the value that gives way; absent if the key is added.
	// +optional
	From *string `json:"from,omitempty"`
	// to is the value that takes its place; absent if the key is removed.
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
	// from is the namespace that holds the source.
	From string `json:"from"`
}
