// Package health says whether one object is ready.
package health

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"copse.dev/copse/internal/core/objects"
)

// State is kstatus's word for an object's health.
type State = status.Status

// The states of an object that exists.
const (
	Ready       = status.CurrentStatus
	InProgress  = status.InProgressStatus
	Failed      = status.FailedStatus
	Terminating = status.TerminatingStatus
	Unknown     = status.UnknownStatus
)

// Health is a state and its cause.
type Health struct {
	State   State
	Message string
	// Since is the latest change that the object itself dates; at the earliest, its creation.
	Since time.Time
	// HasLastError marks an error that a controller may yet get over. It is a failure if it lasts.
	HasLastError bool
	// IsErrorSuperseded says that the object has been changed, or asked again, since that error.
	IsErrorSuperseded bool
	// LacksEvidence marks an Unknown object whose status was read, and says nothing either way.
	LacksEvidence bool

	// report tells rules whether the status is fit to be read.
	report report
}

// Of judges an object with no rules from users. hasStatus says whether objects of its type get a status.
func Of(object *unstructured.Unstructured, hasStatus bool) Health {
	return ofDefined(object, Definition{HasStatus: hasStatus})
}

// ofDefined is Of with all that the type's schema says.
func ofDefined(object *unstructured.Unstructured, definition Definition) Health {
	health := byConvention(object, definition)
	if known := knownKindOf(object); known != nil && health.State != Terminating {
		health = known.judge(object, health)
	}
	return dated(health, object)
}

// byConvention is Of without the table of known kinds.
func byConvention(object *unstructured.Unstructured, definition Definition) (health Health) {
	report, why := reportOf(object, definition.HasStatus)
	ofBuiltIn := builtInKinds[object.GroupVersionKind().GroupKind().String()]
	switch {
	case object.GetDeletionTimestamp() != nil:
		health = Health{State: Terminating, Message: "it is being deleted"}
	case objects.IsExtension(object):
		health = unlessContradicted(OfExtension(object), object)
	case report == unreported && !hasEnded(object), report == reportedFailure && ofBuiltIn != nil:
		health = Health{State: InProgress, Message: why}
	case ofBuiltIn != nil:
		health = ofBuiltIn(object)
	case !hasWrittenStatus(object):
		health = Health{State: Ready}
	default:
		health = byEvidence(object, why, definition.readyCount)
	}
	health.report = report
	return health
}

func inProgress(format string, args ...any) Health {
	return Health{State: InProgress, Message: fmt.Sprintf(format, args...)}
}

// inError is in progress, and a failure if it lasts.
func inError(format string, args ...any) Health {
	return Health{State: InProgress, Message: fmt.Sprintf(format, args...), HasLastError: true}
}

func failed(format string, args ...any) Health {
	return Health{State: Failed, Message: fmt.Sprintf(format, args...)}
}

func unreadable(err error) Health {
	return Health{State: Unknown, Message: "its status cannot be read: " + err.Error()}
}

func dated(health Health, object *unstructured.Unstructured) Health {
	health.Message = strings.TrimSpace(health.Message)
	if !health.Since.IsZero() {
		return health
	}
	health.Since = object.GetCreationTimestamp().Time
	for _, condition := range objects.Entries(object.Object, "status", "conditions") {
		changed, err := time.Parse(time.RFC3339, textAt(condition, "lastTransitionTime"))
		if err == nil && changed.After(health.Since) {
			health.Since = changed
		}
	}
	return health
}
