package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReadinessCheck lets you wait for many objects at once. It selects objects in its namespace and the namespaces
// below, and is Ready when all of them are ready.
type ReadinessCheck struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec selects the objects that must be ready.
	Spec ReadinessCheckSpec `json:"spec"`
	// status says whether the objects are ready. The ReadinessStatus of the same name lists those that are not. Only
	// Copse writes the status.
	// +optional
	Status ReadinessCheckStatus `json:"status,omitzero"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReadinessCheckList is a list of ReadinessCheck objects.
type ReadinessCheckList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []ReadinessCheck `json:"items"`
}

// ReadinessMode says whether a check follows its objects all the time, or passes once.
// +enum
type ReadinessMode string

const (
	// ReadinessContinuous follows the objects that exist now, so a check that is Ready can stop being Ready.
	ReadinessContinuous ReadinessMode = "Continuous"
	// ReadinessOnce makes the check a gate. A gate waits for the objects that exist when its spec is written. Once it has
	// passed or timed out, it keeps that result until the spec changes.
	ReadinessOnce ReadinessMode = "Once"
)

// ReadinessCheckSpec selects the objects that must be ready.
type ReadinessCheckSpec struct {
	// mode says whether the check follows its objects all the time, or passes once. The default is Continuous.
	// +optional
	Mode ReadinessMode `json:"mode,omitempty"`
	// targets select the objects that must be ready. At least one target is required.
	// +listType=atomic
	Targets []ReadinessTarget `json:"targets"`
	// revision is free text of at most 256 characters, and is empty by default. Change it to run a gate again; any other
	// change to the spec does that too. In a Helm chart, set it to the release's revision, so that each upgrade waits for
	// the gate.
	// +optional
	Revision string `json:"revision,omitempty"`
	// severeThreshold is how long an error, such as an image that cannot be pulled, may last before the object counts as
	// failed. Write a duration such as 0s or 3m. The default is 30s.
	// +optional
	SevereThreshold Duration `json:"severeThreshold,omitempty"`
	// retries is how many times an object may fail while a gate still waits for it, from 0 to 100. At the next failure
	// the gate abandons the object: the object stops blocking, and counts neither as ready nor toward minCount. A gate
	// never abandons an object that objectNames names. By default it abandons no object. Only the mode Once accepts this
	// field.
	// +optional
	Retries *int32 `json:"retries,omitempty"`
	// timeout is how long a gate waits before it gives up, such as 10m. The maximum is a year. By default the gate waits
	// for ever. Only the mode Once accepts this field.
	// +optional
	Timeout Duration `json:"timeout,omitempty"`
}

// Duration is a length of time with units, such as 90s or 1h30m. It is stored
// as it was written, so that GitOps tools see no drift.
type Duration string

// Value is zero if the duration is unset or malformed.
func (d Duration) Value() time.Duration {
	value, _ := time.ParseDuration(string(d))
	return value
}

// ReadinessTarget selects objects, and says how many there must be. An object must match every selecting field that
// is set. It matches a list if it matches any entry.
type ReadinessTarget struct {
	ObjectSelector `json:",inline"`

	// minCount is how many objects the target must select, at least. It may be 0. The default is 1, so a target that
	// selects nothing is never ready. Every name in objectNames must also exist, unless minCount is 0 and the mode is
	// Continuous.
	// +optional
	MinCount *int32 `json:"minCount,omitempty"`
	// ready is a CEL rule that is true when an object is ready, such as object.status.phase == 'Bound'. By default Copse
	// uses the rule on the type's CustomResourceDefinition, or else its built-in rules. Rules are not allowed on Secrets.
	// +optional
	Ready string `json:"ready,omitempty"`
	// failed is a CEL rule that is true when an object has failed. Copse tests it before ready. The default is chosen in
	// the same way as for ready.
	// +optional
	Failed string `json:"failed,omitempty"`
}

// ReadinessCheckStatus is Ready when the objects of every target are ready. It is Stalled when an object has failed,
// or a gate has timed out.
type ReadinessCheckStatus struct {
	Progress `json:",inline"`

	// gate is the stored state of a check in the mode Once. It lets every replica reach the same result, even after a
	// restart.
	// +optional
	Gate *ReadinessGate `json:"gate,omitempty"`
}

// +genclient
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReadinessStatus is a read-only view that shows what blocks the ReadinessCheck of the same name.
type ReadinessStatus struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status counts the selected objects and names the blockers.
	Status ReadinessReport `json:"status"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReadinessStatusList is a list of ReadinessStatus objects.
type ReadinessStatusList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the objects.
	Items []ReadinessStatus `json:"items"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReadinessStatusOptions are the query parameters for a get of a ReadinessStatus.
type ReadinessStatusOptions struct {
	metav1.TypeMeta `json:",inline"`

	// consistent asks for a report that reflects every earlier write, including writes to the selected objects. Copse
	// lists those objects to make sure, and returns an error if it cannot. The default is false.
	// +optional
	Consistent bool `json:"consistent,omitempty"`
}

// ReadinessReport counts a check's objects and names those that block it.
type ReadinessReport struct {
	Progress        `json:",inline"`
	ReadinessCounts `json:",inline"`

	// startTime is when the gate started. Only a check in the mode Once has it.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// completionTime is when the gate became Ready or timed out. The report does not change after that.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
	// failures lists the objects that have used one or more of their retries.
	// +optional
	// +listType=atomic
	Failures []ObjectFailures `json:"failures,omitempty"`
}

// ReadinessCounts counts a check's objects and lists its blockers.
type ReadinessCounts struct {
	// expected counts the objects that the check waits for. It leaves out objects that are being deleted. A gate also
	// counts the deleted objects that it remembers, such as a Job that has been cleaned up.
	Expected int32 `json:"expected"`
	// ready counts the expected objects that are ready.
	Ready int32 `json:"ready"`
	// abandoned counts the expected objects that have run out of retries.
	Abandoned int32 `json:"abandoned"`
	// resources gives the counts for each type, sorted.
	// +listType=atomic
	Resources []ResourceReadiness `json:"resources"`
	// blockers lists what keeps the check from being Ready, worst first. It has at most 100 entries.
	// +listType=atomic
	Blockers []Blocker `json:"blockers"`
	// blockerCount is the number of all blockers, including those that blockers leaves out.
	BlockerCount int32 `json:"blockerCount"`
}

// ResourceReadiness counts a check's objects of one type.
type ResourceReadiness struct {
	// group is the type's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the type's plural.
	Resource string `json:"resource"`
	// expected counts the selected objects.
	Expected int32 `json:"expected"`
	// ready counts the selected objects that are ready.
	Ready int32 `json:"ready"`
}

// BlockerState says in what way something is not ready.
// +enum
type BlockerState string

const (
	// BlockerInProgress is an object that may still become ready.
	BlockerInProgress BlockerState = "InProgress"
	// BlockerFailed is an object that will not become ready by itself.
	BlockerFailed BlockerState = "Failed"
	// BlockerNotFound is a target with too few objects, a named object that is missing, or a type that is not installed.
	BlockerNotFound BlockerState = "NotFound"
	// BlockerUnknown is an object or a type whose state Copse cannot tell, or an object on which a CEL rule gives an
	// error.
	BlockerUnknown BlockerState = "Unknown"
)

// Blocker is an object, a type or a target that keeps a check from being Ready.
type Blocker struct {
	// group is the API group of the object or type; empty for the core group.
	Group string `json:"group"`
	// resource is the plural of the type. For a target, it is the first type that the target names.
	Resource string `json:"resource"`
	// namespace is the object's namespace; absent for a type or a target.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// name is the object's name; absent for a type or a target.
	// +optional
	Name string `json:"name,omitempty"`
	// state says in what way the blocker is not ready.
	State BlockerState `json:"state"`
	// message says why the blocker is not ready.
	Message string `json:"message"`
	// since is when the blocker entered its state.
	Since metav1.Time `json:"since"`
}
