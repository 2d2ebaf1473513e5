package objects

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// These are the annotations by which Gardener's extension protocol asks a controller for work.
const (
	OperationAnnotation = "gardener.cloud/operation"
	TimestampAnnotation = "gardener.cloud/timestamp"
)

// These are the values of the operation annotation. A controller removes reconcile before it works, migrate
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

// LastError is the controller's latest error. It stays in the status until an operation succeeds.
type LastError struct {
	Description    string      `json:"description"`
	Codes          []string    `json:"codes"`
	LastUpdateTime metav1.Time `json:"lastUpdateTime"`
}

// String returns the description, followed by any error codes.
func (e LastError) String() string {
	if len(e.Codes) == 0 {
		return e.Description
	}
	return fmt.Sprintf("%s (%s)", e.Description, strings.Join(e.Codes, ", "))
}

// IsExtension reports whether an object follows Gardener's extension protocol. It tells by the object's group, by the
// shape of its status or, until a controller has reported, by the operation that it asks for.
func IsExtension(object *unstructured.Unstructured) bool {
	if kind := object.GroupVersionKind(); kind.Group == extensionGroup {
		return kind.Kind != "Cluster" // a Cluster only carries context, and no controller answers it
	}
	has := func(path ...string) bool {
		_, found, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		return found
	}
	return has("status", "lastOperation", "state") && has("status", "lastOperation", "lastUpdateTime") ||
		IsUnreported(object) && slices.Contains([]string{Reconcile, Migrate, Restore, WaitForState}, Operation(object))
}

// HasExtensionMarks reports whether a custom resource's group and annotations alone show that it follows the protocol.
func HasExtensionMarks(group string, object metav1.Object) bool {
	annotations := object.GetAnnotations()
	return group == extensionGroup || annotations[OperationAnnotation] != "" || annotations[TimestampAnnotation] != ""
}

// IsUnreported reports whether an object is a custom resource whose status holds at most state and resources, which a restore writes.
func IsUnreported(object *unstructured.Unstructured) bool {
	status, _ := object.Object["status"].(map[string]any)
	for field := range status {
		if field != "state" && field != "resources" {
			return false
		}
	}
	return !IsBuiltIn(object)
}

// Operation returns the operation that the object's controller has been asked for, or "".
func Operation(object *unstructured.Unstructured) string {
	return object.GetAnnotations()[OperationAnnotation]
}

// IsReleased reports whether an object's controller has let go of it by a successful Migrate, and no migrate or restore is pending.
func IsReleased(object *unstructured.Unstructured) bool {
	extension, _ := ReadExtension(object) // a status that cannot be read proves nothing
	last, operation := extension.LastOperation, Operation(object)
	return last != nil && last.Type == "Migrate" && last.State == "Succeeded" && operation != Migrate && operation != Restore
}

// ReadExtension decodes the extension protocol's fields from an object's status.
func ReadExtension(object *unstructured.Unstructured) (extension Extension, err error) {
	status, _ := object.Object["status"].(map[string]any)
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(status, &extension)
	return extension, err
}
