package lifecycle

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
)

type goal int

const (
	ready goal = iota
	released
	gone
)

// judge decides when a wait is over, and does no I/O. It is shown one object's versions in order.
//
// Timestamps alone cannot tell a new result from an old one: they count whole seconds, on two
// clocks. So where the judge has seen the request pending, it goes by the order of events instead.
type judge struct {
	goal      goal
	hasStatus bool
	// stamp, if set, is the only request whose result counts. uid, if set, is the only object.
	stamp string
	uid   types.UID

	// operation is the operation annotation of the previous version.
	operation string
	// earlier is the last report that is known to answer some other request; nil if no request was seen.
	earlier *objects.Extension
	// isAnswered is set once the controller has reported something newer than earlier.
	isAnswered bool
	// isErring is set from the request's first error until no error is left.
	isErring bool
}

type verdict struct {
	isDone bool
	// fatal, if set, ends the wait at once.
	fatal error
	// isErring says that the object reports an error, which ends the wait if it lasts for SevereThreshold.
	isErring  bool
	message   string
	lastError *objects.LastError
}

// observe returns the verdict on the object's next version. A nil object means that it does not exist.
func (j *judge) observe(object *unstructured.Unstructured) verdict {
	switch {
	case object == nil || j.uid != "" && object.GetUID() != j.uid:
		j.earlier, j.isAnswered, j.isErring = nil, false, false
		return verdict{isDone: j.goal != ready, message: "it does not exist"}
	case objects.IsExtension(object):
		return j.ofExtension(object)
	case j.goal == gone:
		return verdict{message: finalizing(object)}
	}
	found := health.Of(object, j.hasStatus)
	// Only a custom health rule could tell, and a wait has none. So the wait ends as for an error, and does not run until its timeout.
	if found.LacksEvidence && j.goal == ready {
		return verdict{isErring: true, message: health.NoEvidence + "; wait for it with a ReadinessCheck, in which you can write a health rule"}
	}
	return verdict{isDone: j.goal == ready && found.State == health.Ready, isErring: found.State == health.Failed, message: found.Message}
}

func (j *judge) ofExtension(object *unstructured.Unstructured) verdict {
	report, err := objects.ReadExtension(object)
	if err != nil {
		return verdict{isErring: true, message: "its status cannot be read: " + err.Error()}
	}
	result := verdict{lastError: report.LastError}
	if stamp := object.GetAnnotations()[objects.TimestampAnnotation]; j.stamp != "" && stamp != j.stamp {
		if parseStamp(stamp).After(parseStamp(j.stamp)) {
			result.fatal = fmt.Errorf("the request made at %s was replaced by a request made at %s; wait again, for the newer request", j.stamp, stamp)
		} else {
			result.message = "it does not show the request made at " + j.stamp
		}
		return result
	}
	operation := objects.Operation(object)
	j.follow(report, operation)
	last := cmp.Or(report.LastOperation, &objects.LastOperation{})
	isFresh := j.isAnswered || j.earlier == nil &&
		!last.LastUpdateTime.Time.Before(parseStamp(object.GetAnnotations()[objects.TimestampAnnotation]).Truncate(time.Second))
	// An error stays in the status while the next attempt runs, so it is this request's only once an attempt has ended in it.
	isOwnError := last.State != "Processing" || j.earlier != nil && !reflect.DeepEqual(report.LastError, j.earlier.LastError)
	j.isErring = report.LastError != nil && (j.isErring || isFresh && isOwnError)
	result.isErring = j.isErring

	switch {
	case j.goal == gone:
		result.message = finalizing(object)
	case j.goal == released:
		result.isDone, result.message = objects.IsReleased(object), "its controller has not released it yet"
	case operation == objects.Reconcile:
		result.message = "its controller has not taken the request yet"
	case operation == "" && j.earlier != nil && !j.isAnswered:
		result.message = "its controller has taken the request, and has not reported on it yet"
	default:
		if j.isAnswered { // whatever the clocks say
			object = object.DeepCopy()
			unstructured.RemoveNestedField(object.Object, "metadata", "annotations", objects.TimestampAnnotation)
		}
		found := health.Of(object, j.hasStatus)
		result.isDone, result.message = found.State == health.Ready, found.Message
		if found.State == health.Failed {
			result.fatal = fmt.Errorf("%w, and its controller has given up", ErrFailed)
		}
	}
	if result.isErring {
		result.message = report.LastError.String()
	}
	return result
}

// follow works out whether a report answers the request.
func (j *judge) follow(report objects.Extension, operation string) {
	switch {
	// Until the controller takes a reconcile, even a new report is that of an operation that was under way.
	case j.goal == ready && operation == objects.Reconcile,
		j.earlier == nil && (j.goal != ready || operation != ""):
		j.earlier, j.isAnswered, j.isErring = &report, false, false
	case j.earlier == nil:
	case !reflect.DeepEqual(report.LastOperation, j.earlier.LastOperation), !reflect.DeepEqual(report.LastError, j.earlier.LastError):
		j.isAnswered = true
	case j.operation == objects.Restore && operation == "": // the annotation stays until the restore has succeeded
		j.isAnswered = true
	}
	j.operation = operation
}

// parseStamp parses a timestamp annotation, and returns the zero time if it is not valid.
func parseStamp(stamp string) time.Time {
	parsed, _ := time.Parse(time.RFC3339Nano, stamp)
	return parsed
}

func finalizing(object *unstructured.Unstructured) string {
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		return fmt.Sprintf("it is held by the finalizers %q", finalizers)
	}
	return "it is being deleted"
}
