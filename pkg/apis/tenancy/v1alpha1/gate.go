package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ReadinessGate is the stored state of one run of a gate, which is a check in the mode Once. To see a gate's
// progress, read its ReadinessStatus instead.
type ReadinessGate struct {
	// generation is the metadata.generation that this run is for. A new generation starts a new run.
	Generation int64 `json:"generation"`
	// startTime is when the run started.
	StartTime metav1.Time `json:"startTime"`
	// cutoffs let Copse tell the objects that existed at the start from those created later. If Copse could not read a
	// type at the start, it adds the type's entry as soon as it can.
	// +optional
	// +listType=atomic
	Cutoffs []GateCutoff `json:"cutoffs,omitempty"`
	// awaitedNames are the entries of objectNames for which the gate has not yet seen a ready object.
	// +optional
	// +listType=atomic
	AwaitedNames []AwaitedName `json:"awaitedNames,omitempty"`
	// filledTargets are the indexes in spec.targets of the targets that have reached minCount ready objects. Such a
	// target stays satisfied even if those objects are deleted and did not fit in the list objects.
	// +optional
	// +listType=atomic
	FilledTargets []int32 `json:"filledTargets,omitempty"`
	// objects records the last known state of the objects that the gate waits for, so that the gate can still judge them
	// after they are deleted. It has at most 256 entries, and failed objects get an entry first.
	// +optional
	// +listType=atomic
	Objects []GateObject `json:"objects,omitempty"`
	// hasUnlistedFailures is true if an object failed and was deleted while the list objects was full. This run then
	// cannot pass.
	// +optional
	HasUnlistedFailures bool `json:"hasUnlistedFailures,omitempty"`
	// failures lists the objects that have used one or more of their retries. It has at most 1,000 entries.
	// +optional
	// +listType=atomic
	Failures []ObjectFailures `json:"failures,omitempty"`
	// outcome is set when the run has ended.
	// +optional
	Outcome *GateOutcome `json:"outcome,omitempty"`
}

// GateCutoff identifies the newest objects of one type at the start of a run.
type GateCutoff struct {
	// group is the type's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the type's plural.
	Resource string `json:"resource"`
	// newest is the latest creationTimestamp among the objects. It is absent if there was no object.
	// +optional
	Newest *metav1.Time `json:"newest,omitempty"`
	// uids identify the objects that were created in the second that newest gives. The list is absent if there were more
	// than 256.
	// +optional
	// +listType=atomic
	UIDs []types.UID `json:"uids,omitempty"`
	// resourceVersion is the version of the list of objects with which the run began. The gate ignores a failure that had
	// ended before this version.
	// +optional
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// GateObjectState is what a gate last knew of an object.
// +enum
type GateObjectState string

const (
	// GateObjectPending is an object that was not ready. If the object is gone, Copse did not see whether it failed.
	GateObjectPending GateObjectState = "Pending"
	// GateObjectReady is an object that was ready. It counts as ready even if it is gone.
	GateObjectReady GateObjectState = "Ready"
	// GateObjectFailed is an object that has failed. No object of the same name has been ready since.
	GateObjectFailed GateObjectState = "Failed"
	// GateObjectDeleted is an object in objectNames that was deleted before it was ready, or a deleted pod that its
	// controller may replace.
	GateObjectDeleted GateObjectState = "Deleted"
	// GateObjectReplaced is a pod that no longer counts, because its controller has replaced it with later pods.
	GateObjectReplaced GateObjectState = "Replaced"
)

// GateObject is what a gate remembers about one object.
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
	// uid distinguishes the object from another of the same name.
	UID types.UID `json:"uid"`
	// creationTimestamp is when the object was created.
	CreationTimestamp metav1.Time `json:"creationTimestamp"`
	// targets are the indexes in spec.targets of the targets that selected the object.
	// +listType=atomic
	Targets []int32 `json:"targets"`
	// state is the last state in which the gate saw the object.
	State GateObjectState `json:"state"`
	// message says why the object failed.
	// +optional
	Message string `json:"message,omitempty"`
	// since is when the object entered its state.
	Since metav1.Time `json:"since"`
	// resourceVersion is the object's version when Copse first saw it in this state.
	ResourceVersion string `json:"resourceVersion"`
	// pod is set for a pod that has a controller.
	// +optional
	Pod *GatePod `json:"pod,omitempty"`
}

// GatePod is what a gate needs to match a pod with its replacement.
type GatePod struct {
	// controller is the kind and the name of the pod's controller. All the ReplicaSets of one Deployment count as one
	// controller.
	Controller string `json:"controller"`
	// template is the pod's label pod-template-hash, which distinguishes the ReplicaSets of one Deployment.
	// +optional
	Template string `json:"template,omitempty"`
	// createdAtVersion is the resourceVersion at which Copse saw the pod being created. It is absent if Copse first found
	// the pod in a list.
	// +optional
	CreatedAtVersion string `json:"createdAtVersion,omitempty"`
	// hasEnded is true if the pod's phase is Succeeded or Failed.
	// +optional
	HasEnded bool `json:"hasEnded,omitempty"`
}

// AwaitedName is an entry of a target's objectNames.
type AwaitedName struct {
	// target is the target's index in spec.targets.
	Target int32 `json:"target"`
	// name is the object's name.
	Name string `json:"name"`
}

// ObjectFailures counts how many times one object has failed.
type ObjectFailures struct {
	// group is the object's API group; empty for the core group.
	Group string `json:"group"`
	// resource is the plural of the object's type.
	Resource string `json:"resource"`
	// namespace is the object's namespace.
	Namespace string `json:"namespace"`
	// name is the object's name.
	Name string `json:"name"`
	// uid distinguishes the object from another of the same name.
	UID types.UID `json:"uid"`
	// count is how many times the object has failed. When count exceeds spec.retries, the gate abandons the object,
	// unless objectNames names it.
	Count int32 `json:"count"`
	// failing is true while the latest failure lasts.
	// +optional
	Failing bool `json:"failing,omitempty"`
}

// GateOutcome says how a run ended, and gives the counts at that moment.
type GateOutcome struct {
	ReadinessCounts `json:",inline"`

	// completionTime is when the run ended.
	CompletionTime metav1.Time `json:"completionTime"`
	// timedOut is true if the run ended because spec.timeout had passed.
	// +optional
	TimedOut bool `json:"timedOut,omitempty"`
}
