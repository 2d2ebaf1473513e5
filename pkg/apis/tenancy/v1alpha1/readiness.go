package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReadinessCheck is one object to wait on for many: it is Ready when all that
// it selects in its subtree is.
type ReadinessCheck struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec selects the objects that must be ready.
	Spec ReadinessCheckSpec `json:"spec"`
	// status gives the verdict; the ReadinessStatus of the same name has the blockers. Only Copse writes it.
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

// ReadinessMode says how a check's verdict follows its objects.
// +enum
type ReadinessMode string

const (
	// ReadinessContinuous judges the objects that exist now, so Ready can be lost again.
	ReadinessContinuous ReadinessMode = "Continuous"
	// ReadinessOnce is a gate. It expects the objects that exist when its spec is
	// written, and keeps its outcome until the spec changes.
	ReadinessOnce ReadinessMode = "Once"
)

// ReadinessCheckSpec selects the objects that must be ready.
type ReadinessCheckSpec struct {
	// mode says how the verdict follows the objects. The default is Continuous.
	// +optional
	Mode ReadinessMode `json:"mode,omitempty"`
	// targets select the objects. All of them must be ready.
	// +listType=atomic
	Targets []ReadinessTarget `json:"targets"`
	// revision is free text, of at most 256 characters. Like any change to the spec, a new one runs
	// a gate again. In a Helm chart, set it to the release's revision, so that each upgrade waits.
	// +optional
	Revision string `json:"revision,omitempty"`
	// severeThreshold is how long an error, such as an image that cannot be pulled,
	// may last before it is a failure. The default is 30s.
	// +optional
	SevereThreshold Duration `json:"severeThreshold,omitempty"`
	// retries is how often an object may turn to Failed and still be waited for. At
	// the next failure it is abandoned: it stops blocking, and counts neither as ready nor toward minCount.
	// An object in objectNames is never abandoned. If unset, none is. Only for the mode Once.
	// +optional
	Retries *int32 `json:"retries,omitempty"`
	// timeout is how long after its start the check gives up, such as 10m. If unset,
	// it waits for ever. Only for the mode Once.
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

// ReadinessTarget selects objects and says how many there must be.
type ReadinessTarget struct {
	ObjectSelector `json:",inline"`

	// minCount is how many objects the target must select. The default is 1,
	// so that a target that selects nothing is never ready.
	// +optional
	MinCount *int32 `json:"minCount,omitempty"`
	// ready is a CEL rule over the variable object, true when that is ready, such as
	// object.status.phase == 'Bound'. It replaces the built-in rule.
	// +optional
	Ready string `json:"ready,omitempty"`
	// failed is a CEL rule that is true when an object has failed. It is tested before ready.
	// +optional
	Failed string `json:"failed,omitempty"`
}

// ReadinessCheckStatus is Ready when every target is, and Stalled when an object has failed.
type ReadinessCheckStatus struct {
	Progress `json:",inline"`

	// gate is what a check in the mode Once remembers, so that replicas and restarts agree.
	// +optional
	Gate *ReadinessGate `json:"gate,omitempty"`
}

// +genclient
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReadinessStatus is a read-only view of what holds up the ReadinessCheck of the same name.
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

	// consistent asks for a report that reflects every write from before the request, to the selected
	// objects too. Copse lists them to make sure, and answers with an error if it cannot.
	// +optional
	Consistent bool `json:"consistent,omitempty"`
}

// ReadinessReport counts a check's objects and names those that block it.
type ReadinessReport struct {
	Progress        `json:",inline"`
	ReadinessCounts `json:",inline"`

	// startTime is when a check in the mode Once started.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// completionTime is when it became Ready or timed out. The report no longer changes after that.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
	// failures lists the objects that have spent retries.
	// +optional
	// +listType=atomic
	Failures []ObjectFailures `json:"failures,omitempty"`
}

// ReadinessCounts says how far a check is.
type ReadinessCounts struct {
	// expected counts the objects that the check waits for. One that is being deleted is not among them.
	// A gate also counts those that it remembers, such as a Job that has been cleaned up.
	Expected int32 `json:"expected"`
	// ready counts the expected objects that are ready.
	Ready int32 `json:"ready"`
	// abandoned counts the expected objects that have run out of retries.
	Abandoned int32 `json:"abandoned"`
	// resources splits the counts by type, sorted.
	// +listType=atomic
	Resources []ResourceReadiness `json:"resources"`
	// blockers says what is in the way, worst first. It holds at most 100 entries.
	// +listType=atomic
	Blockers []Blocker `json:"blockers"`
	// blockerCount is the number of blockers, listed or not.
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
	// ready counts those that are ready.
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
	// BlockerUnknown is an object or a type whose state cannot be read, or an object that a CEL rule fails on.
	BlockerUnknown BlockerState = "Unknown"
)

// Blocker is an object, a type or a target that keeps a check from being Ready.
type Blocker struct {
	// group is the API group of the object or type; empty for the core group.
	Group string `json:"group"`
	// resource is the plural of the type. For a target, it is the first that it names.
	Resource string `json:"resource"`
	// namespace is the object's namespace; absent for a type or a target.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// name is the object's name; absent for a type or a target.
	// +optional
	Name string `json:"name,omitempty"`
	// state says in what way it is not ready.
	State BlockerState `json:"state"`
	// message says why.
	Message string `json:"message"`
	// since is when it entered that state.
	Since metav1.Time `json:"since"`
}
