package v1alpha1

const (
	// ParentLabel on a Namespace puts it in a tree. Its value is the parent's
	// name, or empty for a root.
	ParentLabel = "copse.dev/parent"

	// DepthLabelSuffix follows an ancestor's name in the labels that Copse
	// writes on each tree namespace. The value is the distance to that
	// ancestor; a namespace names itself at "0".
	DepthLabelSuffix = ".tree.copse.dev/depth"

	// InheritedFromLabel marks a copy, and names the namespace of its source.
	InheritedFromLabel = "copse.dev/inherited-from"

	// SelectAnnotation on a source is a label selector for the namespaces that get a copy.
	SelectAnnotation = "propagate.copse.dev/select"
	// TreeSelectAnnotation on a source names subtrees, such as "team-a, !shop".
	TreeSelectAnnotation = "propagate.copse.dev/treeSelect"
	// NoneAnnotation, if "true", keeps a source from being copied.
	NoneAnnotation = "propagate.copse.dev/none"
	// AllAnnotation, if "true", has an object copied although its type has the mode AllowPropagate.
	AllAnnotation = "propagate.copse.dev/all"
	// SubstituteAnnotation, if "true", has $(COPSE_NAMESPACE), $(COPSE_PARENT) and $(COPSE_ROOT) replaced in each copy's string values.
	SubstituteAnnotation = "propagate.copse.dev/substitute"
	// DefaultPullSecretAnnotation, if "true", adds a Secret to the imagePullSecrets of the ServiceAccount default, in the
	// Secret's namespace and in each namespace that has a copy.
	DefaultPullSecretAnnotation = "propagate.copse.dev/default-pull-secret"

	// AllowAnnotationPrefix, followed by a list's name such as registries, is an annotation on a Namespace that lists
	// what its subtree may use. Copse repeats the list on each namespace below, as ANCESTOR.allow.copse.dev/NAME.
	AllowAnnotationPrefix = "allow.copse.dev/"

	// NamePrefixAnnotation on a Namespace is what the names of new namespaces below it must start with.
	NamePrefixAnnotation = "copse.dev/name-prefix"
	// AllowCascadingDeletionAnnotation, if "true", lets a Namespace be deleted with the subnamespaces below it.
	AllowCascadingDeletionAnnotation = "copse.dev/allow-cascading-deletion"
	// SubnamespaceOfAnnotation marks a namespace that a Subnamespace made or
	// claimed, and names that Subnamespace's namespace.
	SubnamespaceOfAnnotation = "copse.dev/subnamespace-of"
	// RetainedAnnotation is "true" on a namespace whose Subnamespace was deleted on purpose, as opposed to lost. Copse
	// sets it during that delete, and removes it when a Subnamespace claims the namespace.
	RetainedAnnotation = "copse.dev/retained"

	// MoveFromAnnotation on a new Subnamespace names the current parent of the namespace that it claims, or is empty for
	// a root. Without it, a Subnamespace cannot claim a namespace that has another parent.
	MoveFromAnnotation = "copse.dev/move-from"
	// RenewAnnotation on a Subnamespace starts its ttl afresh whenever its value changes. The value is free text.
	RenewAnnotation = "copse.dev/renew"
	// KeepOwnKeysAnnotation on a Namespace lists, with commas, the labels and annotations that the namespace does not
	// inherit. Its own values apply there, and its descendants inherit them. Only a cluster admin can set it.
	KeepOwnKeysAnnotation = "copse.dev/keep-own-keys"

	// ClustersAnnotation on a Namespace is a label selector for the clusters that the BindingPolicies in its subtree may
	// select. A cluster must also match the selector of every ancestor.
	ClustersAnnotation = "copse.dev/clusters"
	// SingletonLabel is "true" on an object that a clause with wantSingletonReportedState
	// selects, and turns "false" when none does any more.
	SingletonLabel = "copse.dev/singleton-status"

	// ReadyAnnotation on a CustomResourceDefinition is a CEL rule that is true when an object of that type is ready. It
	// applies to every ReadinessCheck whose target has no ready rule of its own.
	ReadyAnnotation = "copse.dev/ready"
	// FailedAnnotation on a CustomResourceDefinition is a CEL rule that is true when an object of that type has failed.
	FailedAnnotation = "copse.dev/failed"

	// DefaultConfigAnnotation marks the HierarchyConfig that Copse made itself.
	DefaultConfigAnnotation = "copse.dev/default-config"

	// HierarchyConfigName is the only name that a HierarchyConfig may have.
	HierarchyConfigName = "config"
)
