package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ReadinessGate is the memory of one run of a check in the mode Once.
type ReadinessGate struct {
	// generation is the metadata.generation that this run is for. A new one starts afresh.
	Generation int64 `json:"generation"`
	// startTime is when the run started.
	StartTime metav1.Time `json:"startTime"`
	// cutoffs tell the objects that existed at the start from later ones. A type
	// that could not be read at the start gets its entry once it can.
	// +optional
	// +listType=atomic
	Cutoffs []GateCutoff `json:"cutoffs,omitempty"`
	// awaitedNames are the objectNames that no ready object has had yet.
	// +optional
	// +listType=atomic
	AwaitedNames []AwaitedName `json:"awaitedNames,omitempty"`
	// filledTargets are the positions of the targets that have had their minCount of ready objects.
	// It stands in for ready objects that are gone and had no room in objects.
	// +optional
	// +listType=atomic
	FilledTargets []int32 `json:"filledTargets,omitempty"`
	// objects is what the gate remembers of the objects that it expects, so that
	// it can judge them once they are gone. It holds at most 256, failures first.
	// +optional
	// +listType=atomic
	Objects []GateObject `json:"objects,omitempty"`
	// hasUnlistedFailures is true if objects had no room for one that failed and is gone. This run cannot pass.
	// +optional
	HasUnlistedFailures bool `json:"hasUnlistedFailures,omitempty"`
	// failures lists the objects that have spent retries, at most 1,000.
	// +optional
	// +listType=atomic
	Failures []ObjectFailures `json:"failures,omitempty"`
	// outcome is set when the run has ended.
	// +optional
	Outcome *GateOutcome `json:"outcome,omitempty"`
}

// GateCutoff marks the newest objects of one type at the start of a run.
type GateCutoff struct {
	// group is the type's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the type's plural.
	Resource string `json:"resource"`
	// newest is the latest creationTimestamp; absent if there was no object.
	// +optional
	Newest *metav1.Time `json:"newest,omitempty"`
	// uids are the objects that were created in that second; absent if there were more than 256.
	// +optional
	// +listType=atomic
	UIDs []types.UID `json:"uids,omitempty"`
	// resourceVersion is that of the list with which the run began. A failure that was over by then is not held against it.
	// +optional
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// GateObjectState is what a gate last knew of an object.
// +enum
type GateObjectState string

const (
	// GateObjectPending is an object that was not ready. If it is gone, Copse did not see how it ended.
	GateObjectPending GateObjectState = "Pending"
	// GateObjectReady is an object that was ready. It counts even if it is gone.
	GateObjectReady GateObjectState = "Ready"
	// GateObjectFailed is an object that has failed, when none of its name has been ready since.
	GateObjectFailed GateObjectState = "Failed"
	// GateObjectDeleted is a named object that was deleted before it was ready, or a pod that its controller may replace.
	GateObjectDeleted GateObjectState = "Deleted"
	// GateObjectReplaced is a pod that no longer counts, because later pods of its controller stand for it.
	GateObjectReplaced GateObjectState = "Replaced"
)

// GateObject is what a gate remembers of one name.
type GateObject struct {
	// group is the object's API group; empty for the core group.
	// +optional
	Group string `json:"group,omitempty"`
	// resource is the plural of the object's type.
	Resource string `json:"resource"`
	// namespace is the object's namespace.
	Namespace string `json:"namespace"`
	// name is the object's name.
	Name string `json:"name"`
	// uid tells the object from another of the same name.
	UID types.UID `json:"uid"`
	// creationTimestamp is the object's.
	CreationTimestamp metav1.Time `json:"creationTimestamp"`
	// targets are the positions of the targets that selected it.
	// +listType=atomic
	Targets []int32 `json:"targets"`
	// state is what the gate last knew of it.
	State GateObjectState `json:"state"`
	// message says why it failed.
	// +optional
	Message string `json:"message,omitempty"`
	// since is when it entered that state.
	Since metav1.Time `json:"since"`
	// resourceVersion is the object's when it was first seen in that state.
	ResourceVersion string `json:"resourceVersion"`
	// pod is set for a pod that has a controller.
	// +optional
	Pod *GatePod `json:"pod,omitempty"`
}

// GatePod is what a gate needs to match a pod with its replacement.
type GatePod struct {
	// controller is the kind and the name of the pod's controller. The ReplicaSets of one Deployment share it.
	Controller string `json:"controller"`
	// template is the pod's label pod-template-hash, which tells those ReplicaSets apart.
	// +optional
	Template string `json:"template,omitempty"`
	// createdAtVersion is the resourceVersion at which the pod appeared; absent if it was found in a list.
	// +optional
	CreatedAtVersion string `json:"createdAtVersion,omitempty"`
	// hasEnded is true if its phase is Succeeded or Failed.
	// +optional
	HasEnded bool `json:"hasEnded,omitempty"`
}

// AwaitedName is an entry of a target's objectNames.
type AwaitedName struct {
	// target is the position in spec.targets.
	Target int32 `json:"target"`
	// name is the object's name.
	Name string `json:"name"`
}

// ObjectFailures counts one object's turns to Failed.
type ObjectFailures struct {
	// group is the object's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the plural of the object's type.
	Resource string `json:"resource"`
	// namespace is the object's namespace.
	Namespace string `json:"namespace"`
	// name is the object's name.
	Name string `json:"name"`
	// uid tells the object from another of the same name.
	UID types.UID `json:"uid"`
	// count is how often it has turned to Failed. Above spec.retries it is abandoned, unless a target names it.
	Count int32 `json:"count"`
	// failing is true while the latest failure lasts.
	// +optional
	Failing bool `json:"failing,omitempty"`
}

// GateOutcome is how a run ended, with the counts at that moment.
type GateOutcome struct {
	ReadinessCounts `json:",inline"`

	// completionTime is when it ended.
	CompletionTime metav1.Time `json:"completionTime"`
	// timedOut is true if it ended at spec.timeout, and not by becoming ready.
	// +optional
	TimedOut bool `json:"timedOut,omitempty"`
}
