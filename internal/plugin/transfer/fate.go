package transfer

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// fate is what a snapshot does with an object.
type fate string

const (
	isSaved       fate = "saved"
	isExtension   fate = "saved with its state"
	isOwnedData   fate = "saved without its owner"
	isCopy        fate = "copied again"
	isRemade      fate = "made again"
	isFinished    fate = "finished"
	isTerminating fate = "being deleted"
)

// fateOf decides whether an object is saved and, if not, why. readable holds the kinds that the caller could list.
func fateOf(object *unstructured.Unstructured, readable sets.Set[schema.GroupKind]) fate {
	owner := metav1.GetControllerOfNoCopy(object)
	// An owner that is not in the snapshot will not recreate the object in the target.
	isOwned := owner != nil && readable.Has(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind())
	switch {
	case object.GetDeletionTimestamp() != nil:
		return isTerminating
	case objects.IsExtension(object): // no owner can make its state again
		return isExtension
	case isOwned && holdsData(object) && owner.Kind != "ServiceAccount": // a ServiceAccount's credentials work in one cluster only
		return isOwnedData
	case isOwned:
		return isRemade
	case objects.IsCopy(object) && owner == nil: // controllers pass a copy's labels on to what they make from it
		return isCopy
	case objects.IsDefaultServiceAccount(object):
		return isRemade
	}
	phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
	switch kind := object.GroupVersionKind().GroupKind().String(); {
	case kind == "ConfigMap" && slices.Contains([]string{"kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"}, object.GetName()),
		kind == "Endpoints" && object.GetLabels()["endpoints.kubernetes.io/managed-by"] != "":
		return isRemade
	case kind == "Pod" && (phase == "Succeeded" || phase == "Failed"),
		kind == "Job.batch" && health.Of(object, true).State != health.InProgress:
		return isFinished
	}
	return isSaved
}

// holdsData reports whether an object's content may exist nowhere else, as a generated password does.
// PersistentVolumeClaims hold data too, but the survey refuses those whoever owns them.
func holdsData(object *unstructured.Unstructured) bool {
	kind := object.GroupVersionKind().GroupKind().String()
	isToken := object.Object["type"] == string(corev1.SecretTypeServiceAccountToken) // it works in one cluster only
	return kind == "ConfigMap" || kind == "Secret" && !isToken
}

// manifestOf returns what is saved of an object. That has no owner reference, so an object
// that Copse left uncopied because of its controller gets an annotation that keeps it uncopied.
func manifestOf(object *unstructured.Unstructured) *unstructured.Unstructured {
	saved := objects.Portable(object)
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil {
		return saved
	}
	if objects.IsCopy(object) || copies.IsWorkload(owner) {
		unstructured.RemoveNestedField(saved.Object, "metadata", "labels", v1alpha1.InheritedFromLabel)
		objects.Annotate(saved, v1alpha1.NoneAnnotation, "true")
	}
	return objects.Portable(saved) // this drops the labels if none is left
}

func sourceOf(duplicate *unstructured.Unstructured) string {
	return duplicate.GetLabels()[v1alpha1.InheritedFromLabel]
}
