package portable

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"

	"copse.dev/copse/internal/health"
	"copse.dev/copse/internal/kinds"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A restored object says what it was made from. That is how a second run tells its own work from another's.
const (
	OriginAnnotation = "copse.dev/restored-from"
	digestAnnotation = "copse.dev/restored-digest"
)

// Digest covers a saved object's content. Finalizers are left out: controllers add and drop them as they work.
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

// IsPristine reports whether an object is the ServiceAccount that every namespace gets, as Kubernetes makes it.
func IsPristine(object *unstructured.Unstructured) bool {
	return object.GetAPIVersion() == "v1" && object.GetKind() == "ServiceAccount" &&
		Digest(Of(object)) == Digest(kinds.Ref(object.GroupVersionKind(), object.GetNamespace(), "default"))
}

// StandsFor says why an object that exists cannot be taken for the saved one of its name.
func StandsFor(existing, saved *unstructured.Unstructured) error {
	isExtension, remove := health.IsExtension(saved), "delete it there"
	if isExtension {
		remove = "migrate and then delete it there" // a plain delete would take its external resource
	}
	switch target, isTransferred := existing.GetAnnotations()[TransferredAnnotation]; {
	case existing.GetDeletionTimestamp() != nil:
		return errors.New("its namesake in the target is being deleted; try again when that is gone")
	case IsOriginal(existing, saved) && isTransferred && health.IsReleased(existing):
		return fmt.Errorf("it was transferred to the namespace with UID %s; once no controller owns it there, remove its annotation %s", target, TransferredAnnotation)
	case IsOriginal(existing, saved):
		return nil
	case IsFrom(existing, saved) && health.IsReleased(existing):
		return errors.New("the target has had it before, and has let go of it; delete it there")
	case IsFrom(existing, saved) && existing.GetAnnotations()[digestAnnotation] == Digest(saved):
		return nil
	case !isExtension && Digest(Of(existing)) == Digest(saved):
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

// Place creates a saved object, less its status, unless one exists that stands for it.
func Place(ctx context.Context, client dynamic.ResourceInterface, saved *unstructured.Unstructured, dryRun []string) (*unstructured.Unstructured, error) {
	manifest := saved.DeepCopy()
	delete(manifest.Object, "status")
	manifest.SetUID("")
	DropMoveRequest(manifest)
	Annotate(manifest, OriginAnnotation, string(saved.GetUID()))
	Annotate(manifest, digestAnnotation, Digest(saved))

	// Reading first spares a quota the duplicate, and needs no right to create what is there.
	existing, err := client.Get(ctx, saved.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// Strict, or an older CRD would drop the fields that it does not know.
		created, err := client.Create(ctx, manifest, metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
		if !apierrors.IsAlreadyExists(err) {
			return created, err
		}
		if existing, err = client.Get(ctx, saved.GetName(), metav1.GetOptions{}); err != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, err
	}
	if IsPristine(existing) && !IsFrom(existing, saved) {
		manifest.SetResourceVersion(existing.GetResourceVersion())
		return client.Update(ctx, manifest, metav1.UpdateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
	}
	return existing, StandsFor(existing, saved)
}
