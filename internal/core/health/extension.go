package health

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

// OfExtension judges a Gardener extension object, with its tests in the order of Gardener's own health check. Unlike
// that check, it does not call an object ready whose controller has let go of it.
func OfExtension(object *unstructured.Unstructured) Health {
	extension, err := objects.ReadExtension(object)
	if err != nil {
		return unreadable(err)
	}
	last := cmp.Or(extension.LastOperation, &objects.LastOperation{})
	operation, isPending := object.GetAnnotations()[objects.OperationAnnotation]
	isCurrent := extension.ObservedGeneration == object.GetGeneration()
	health := Health{State: InProgress, Since: last.LastUpdateTime.Time}
	stamp, isStamped := object.GetAnnotations()[objects.TimestampAnnotation]
	requested, stampErr := time.Parse(time.RFC3339Nano, stamp)
	isEarlier := requested.Truncate(time.Second).After(last.LastUpdateTime.Time)
	if last.State == "Failed" && isCurrent && !isPending && !isEarlier {
		health.State = Failed // the controller has stopped trying
	}

	switch {
	case extension.LastError != nil:
		health.Message, health.HasLastError = extension.LastError.String(), true
		health.Since = cmp.Or(extension.LastError.LastUpdateTime.Time, health.Since)
		health.IsErrorSuperseded = !isCurrent || operation == objects.Reconcile || requested.Truncate(time.Second).After(health.Since)
	case !isCurrent:
		health.Message = outdated(extension.ObservedGeneration, object)
	case isPending:
		health.Message = fmt.Sprintf("its controller has not finished the operation %q", operation)
	case extension.LastOperation == nil:
		health.Message = "its controller has not reported an operation yet"
	case last.State != "Succeeded":
		health.Message = fmt.Sprintf("%s is in state %s: %s", last.Type, last.State, last.Description)
	case isStamped && stampErr != nil:
		health.Message = fmt.Sprintf("the annotation %s is not an RFC 3339 time: %q", objects.TimestampAnnotation, stamp)
	case isEarlier:
		health.Message = "its controller has not answered the request that was made at " + stamp
	case last.Type == "Migrate":
		health.Message = "it has been migrated, so no controller manages it in this cluster"
	default:
		health.State, health.Message = Ready, last.Description
	}
	return health
}
