package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// The annotations by which Gardener's extension protocol asks for work.
const (
	OperationAnnotation = "gardener.cloud/operation"
	TimestampAnnotation = "gardener.cloud/timestamp"
)

// The values of the operation annotation. A controller removes reconcile before it works, migrate
// and restore after it has succeeded, and does nothing while it sees wait-for-state.
const (
	Reconcile    = "reconcile"
	Migrate      = "migrate"
	Restore      = "restore"
	WaitForState = "wait-for-state"
)

const extensionGroup = "extensions.gardener.cloud"

// Extension is the part of a status that the extension protocol defines.
type Extension struct {
	ObservedGeneration int64          `json:"observedGeneration"`
	LastOperation      *LastOperation `json:"lastOperation"`
	LastError          *LastError     `json:"lastError"`
}

// LastOperation is what the controller did last, or is doing.
type LastOperation struct {
	Type           string      `json:"type"`
	State          string      `json:"state"`
	Description    string      `json:"description"`
	LastUpdateTime metav1.Time `json:"lastUpdateTime"`
}

// LastError stays until an operation succeeds.
type LastError struct {
	Description    string      `json:"description"`
	Codes          []string    `json:"codes"`
	LastUpdateTime metav1.Time `json:"lastUpdateTime"`
}

func (e LastError) String() string {
	if len(e.Codes) == 0 {
		return e.Description
	}
	return fmt.Sprintf("%s (%s)", e.Description, strings.Join(e.Codes, ", "))
}

// IsExtension reports whether an object speaks the protocol: by its group, by the
// shape of its status or, until a controller has reported, by the operation that it asks for.
func IsExtension(object *unstructured.Unstructured) bool {
	if kind := object.GroupVersionKind(); kind.Group == extensionGroup {
		return kind.Kind != "Cluster" // it only carries context, and no controller answers
	}
	has := func(path ...string) bool {
		_, found, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		return found
	}
	return has("status", "lastOperation", "state") && has("status", "lastOperation", "lastUpdateTime") ||
		IsUnreported(object) && slices.Contains([]string{Reconcile, Migrate, Restore, WaitForState}, Operation(object))
}

// IsUnreported reports whether an object is a custom resource whose status holds no more than a restore writes.
func IsUnreported(object *unstructured.Unstructured) bool {
	status, _ := object.Object["status"].(map[string]any)
	for field := range status {
		if field != "state" && field != "resources" {
			return false
		}
	}
	return !isBuiltIn(object)
}

// Operation is what the object's controller has been asked to do, if anything.
func Operation(object *unstructured.Unstructured) string {
	return object.GetAnnotations()[OperationAnnotation]
}

// IsReleased reports whether an object's controller has let go of it, and has not been asked to take it back.
func IsReleased(object *unstructured.Unstructured) bool {
	extension, _ := ReadExtension(object) // a status that cannot be read proves nothing
	last, operation := extension.LastOperation, Operation(object)
	return last != nil && last.Type == "Migrate" && last.State == "Succeeded" && operation != Migrate && operation != Restore
}

// ReadExtension reads an object's status.
func ReadExtension(object *unstructured.Unstructured) (extension Extension, err error) {
	status, _ := object.Object["status"].(map[string]any)
	return extension, runtime.DefaultUnstructuredConverter.FromUnstructured(status, &extension)
}

// OfExtension judges an object in the order of Gardener's own check. Unlike
// that, it does not call an object ready whose controller has let go of it.
func OfExtension(object *unstructured.Unstructured) Health {
	extension, err := ReadExtension(object)
	if err != nil {
		return unreadable(err)
	}
	last := cmp.Or(extension.LastOperation, &LastOperation{})
	operation, isPending := object.GetAnnotations()[OperationAnnotation]
	isCurrent := extension.ObservedGeneration == object.GetGeneration()
	health := Health{State: InProgress, Since: last.LastUpdateTime.Time}
	stamp, isStamped := object.GetAnnotations()[TimestampAnnotation]
	requested, stampErr := time.Parse(time.RFC3339Nano, stamp)
	isEarlier := requested.Truncate(time.Second).After(last.LastUpdateTime.Time)
	if last.State == "Failed" && isCurrent && !isPending && !isEarlier {
		health.State = Failed // the controller has stopped trying
	}

	switch {
	case extension.LastError != nil:
		health.Message, health.HasLastError = extension.LastError.String(), true
		health.Since = cmp.Or(extension.LastError.LastUpdateTime.Time, health.Since)
		health.IsErrorSuperseded = !isCurrent || operation == Reconcile || requested.Truncate(time.Second).After(health.Since)
	case !isCurrent:
		health.Message = outdated(extension.ObservedGeneration, object)
	case isPending:
		health.Message = fmt.Sprintf("its controller has not finished the operation %q", operation)
	case extension.LastOperation == nil:
		health.Message = "its controller has not reported an operation yet"
	case last.State != "Succeeded":
		health.Message = fmt.Sprintf("%s is in state %s: %s", last.Type, last.State, last.Description)
	case isStamped && stampErr != nil:
		health.Message = fmt.Sprintf("the annotation %s is not an RFC 3339 time: %q", TimestampAnnotation, stamp)
	case isEarlier:
		health.Message = "its controller has not answered the request of " + stamp
	case last.Type == "Migrate":
		health.Message = "it has been migrated, so no controller looks after it here"
	default:
		health.State, health.Message = Ready, last.Description
	}
	return health
}
