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

// These are the states of an object that exists.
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
	// Since is the time of the latest change that the object itself records, or else of its creation.
	Since time.Time
	// HasLastError marks an error that a controller may yet get over. It is a failure if it lasts.
	HasLastError bool
	// IsErrorSuperseded says that the object was changed, or another reconcile was requested, after its last error.
	IsErrorSuperseded bool
	// LacksEvidence marks an Unknown object whose status was read, and says nothing either way.
	LacksEvidence bool

	// report says whether the status is current enough for a rule to read it.
	report report
}

// Of judges an object with no rules from users. hasStatus says whether objects of its type get a status.
func Of(object *unstructured.Unstructured, hasStatus bool) Health {
	return ofDefined(object, Definition{HasStatus: hasStatus})
}

// ofDefined judges an object as Of does, with all that its type's schema says.
func ofDefined(object *unstructured.Unstructured, definition Definition) Health {
	health := byConvention(object, definition)
	if known := knownKindOf(object); known != nil && health.State != Terminating {
		health = known.judge(object, health)
	}
	return dated(health, object)
}

// byConvention judges an object by the general rules alone, without the corrections in known.yaml.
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

// inError returns the health of an object that is in progress with an error, which becomes a failure if it lasts.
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
