package transfer

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// fate is what a snapshot does with an object.
type fate string

const (
	isSaved       fate = "saved"
	isExtension   fate = "saved with its state"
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
	case isOwned:
		return isRemade
	case objects.IsCopy(object):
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

func sourceOf(duplicate *unstructured.Unstructured) string {
	return duplicate.GetLabels()[v1alpha1.InheritedFromLabel]
}
