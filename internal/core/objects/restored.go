package objects

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These annotations hold the UID and the digest of the saved object that a restore used. By them, a second run recognizes its own work.
const (
	OriginAnnotation = "copse.dev/restored-from"
	DigestAnnotation = "copse.dev/restored-digest"
)

// Digest hashes a saved object, less its UID. Finalizers are left out too, because controllers add and drop them as they work.
func Digest(saved *unstructured.Unstructured) string {
	content := saved.DeepCopy()
	content.SetUID("")
	content.SetFinalizers(nil)
	data, err := json.Marshal(content.Object)
	utilruntime.Must(err) // it was decoded from JSON
	return fmt.Sprintf("%.16x", sha256.Sum256(data))
}

// IsFrom reports whether an object is the one that was saved, or was restored from it.
func IsFrom(object, saved metav1.Object) bool {
	origin, isRestored := object.GetAnnotations()[OriginAnnotation]
	return IsOriginal(object, saved) || isRestored && origin == string(saved.GetUID())
}

// IsOriginal reports whether an object is the very one that was saved.
func IsOriginal(object, saved metav1.Object) bool {
	return saved.GetUID() != "" && object.GetUID() == saved.GetUID()
}

// IsDefaultServiceAccount reports whether an object is a namespace's ServiceAccount default, unchanged since Kubernetes made it.
func IsDefaultServiceAccount(object *unstructured.Unstructured) bool {
	return object.GetAPIVersion() == "v1" && object.GetKind() == "ServiceAccount" &&
		Digest(Portable(object)) == Digest(Ref(object.GroupVersionKind(), object.GetNamespace(), "default"))
}

// CheckEquivalent returns nil if an existing object can be taken for the saved one of the same name, and otherwise an error that says why not.
func CheckEquivalent(existing, saved *unstructured.Unstructured) error {
	isExtension, remove := IsExtension(saved), "delete it there"
	if isExtension {
		remove = "migrate and then delete it there" // a plain delete would take its external resource
	}
	switch target, isTransferred := existing.GetAnnotations()[TransferredAnnotation]; {
	case existing.GetDeletionTimestamp() != nil:
		return errors.New("an object of that name in the target is being deleted; try again when it is gone")
	case IsOriginal(existing, saved) && isTransferred && IsReleased(existing):
		return fmt.Errorf("it was transferred to the namespace with UID %s; once no controller owns it there, remove its annotation %s", target, TransferredAnnotation)
	case IsOriginal(existing, saved):
		return nil
	case IsFrom(existing, saved) && IsReleased(existing):
		return errors.New("it was restored to the target before, and has since been migrated away from there; delete it in the target")
	case IsFrom(existing, saved) && existing.GetAnnotations()[DigestAnnotation] == Digest(saved):
		return nil
	case !isExtension && Digest(Portable(existing)) == Digest(saved):
		return nil
	case IsFrom(existing, saved):
		return fmt.Errorf("the target was restored from another version of it, and nothing is overwritten; to take this version, %s", remove)
	case IsCopy(existing):
		return fmt.Errorf("the target has a copy of that name from namespace %s; rename one of the two", existing.GetLabels()[v1alpha1.InheritedFromLabel])
	}
	return fmt.Errorf("the target has another object of that name, and nothing is overwritten; rename one of the two, or %s", remove)
}

// DropMoveRequest takes copse.dev/move-from off an object. On a Subnamespace it is an instruction for
// the one create that carried it; repeated by a restore, it would take a live namespace from its parent.
func DropMoveRequest(object *unstructured.Unstructured) {
	annotations := object.GetAnnotations()
	delete(annotations, v1alpha1.MoveFromAnnotation)
	if len(annotations) == 0 {
		annotations = nil
	}
	object.SetAnnotations(annotations)
}
