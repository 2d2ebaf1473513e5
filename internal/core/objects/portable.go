package objects

import (
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// ConfirmationAnnotation must be "true" before Gardener lets an extension object be deleted.
	ConfirmationAnnotation = "confirmation.gardener.cloud/deletion"
	// TransferredAnnotation on an extension object is the UID of the namespace, in another cluster, that a transfer gave it to.
	TransferredAnnotation = "copse.dev/transferred-to"
)

// ServerAnnotations are the annotations that Kubernetes' own controllers write anew on each object.
var ServerAnnotations = []string{"deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"}

// localKeys are labels and annotations that are true in one cluster only.
var localKeys = slices.Concat(ServerAnnotations, []string{
	TimestampAnnotation, ConfirmationAnnotation, TransferredAnnotation, OriginAnnotation, DigestAnnotation,
	v1alpha1.SingletonLabel, corev1.ServiceAccountUIDKey,
})

// Portable returns what is worth saving of an object, with the UID that says where it came from.
// An extension object keeps its state and its references, and is marked wait-for-state.
func Portable(object *unstructured.Unstructured) *unstructured.Unstructured {
	content := object.DeepCopy().Object
	status, _ := content["status"].(map[string]any)
	delete(content, "status")
	delete(content, "metadata")
	saved := Ref(object.GroupVersionKind(), object.GetNamespace(), object.GetName())
	maps.Copy(saved.Object, content)
	saved.SetUID(object.GetUID())
	saved.SetLabels(object.GetLabels())
	saved.SetAnnotations(object.GetAnnotations())
	dropKeys(saved, func(key string) bool { return slices.Contains(localKeys, key) })

	if IsExtension(object) {
		Annotate(saved, OperationAnnotation, WaitForState)
		maps.DeleteFunc(status, func(field string, _ any) bool { return field != "state" && field != "resources" })
		if len(status) > 0 {
			saved.Object["status"] = status
		}
		return saved // its controller adds the finalizer when it takes over
	}
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		saved.SetFinalizers(finalizers)
	}
	dropAssigned(saved)
	return saved
}

// dropAssigned removes what a cluster gives an object of a built-in kind, and another would refuse or misread.
func dropAssigned(saved *unstructured.Unstructured) {
	drop := func(path ...string) { unstructured.RemoveNestedField(saved.Object, path...) }
	assigned := AssignedFields(saved)
	for _, path := range assigned {
		drop(path...)
	}
	switch saved.GroupVersionKind().GroupKind().String() {
	case "Service":
		DropAllocations(saved.Object)
	case "ServiceAccount":
		dropAddedPullSecrets(saved)
	case "Pod":
		drop("spec", "nodeName")
		drop("spec", "ephemeralContainers")
	case "Secret":
		if saved.Object["type"] == string(corev1.SecretTypeServiceAccountToken) {
			drop("data")
			dropKeys(saved, func(key string) bool { return strings.HasPrefix(key, "kubernetes.io/legacy-token-") })
		}
	case "PersistentVolumeClaim":
		dropKeys(saved, func(key string) bool {
			return strings.HasPrefix(key, "pv.kubernetes.io/") || strings.HasPrefix(key, "volume.kubernetes.io/") || key == "volume.beta.kubernetes.io/storage-provisioner"
		})
	case "Job.batch":
		if len(assigned) > 0 {
			dropKeys(saved, func(key string) bool { return slices.Contains(JobUIDLabels, key) })
		}
	}
}

// JobUIDLabels are the labels by which kube-apiserver links a Job to its pods.
var JobUIDLabels = []string{batchv1.ControllerUidLabel, "controller-uid"}

// AssignedFields gives the paths of the fields that Kubernetes fills in for one object, and that can never change.
func AssignedFields(object *unstructured.Unstructured) [][]string {
	switch object.GroupVersionKind().GroupKind().String() {
	case "PersistentVolumeClaim":
		return [][]string{{"spec", "volumeName"}}
	case "Job.batch":
		if isManual, _, _ := unstructured.NestedBool(object.Object, "spec", "manualSelector"); isManual {
			return nil
		}
		paths := [][]string{{"spec", "selector"}}
		for _, key := range JobUIDLabels {
			paths = append(paths, []string{"spec", "template", "metadata", "labels", key})
		}
		return paths
	}
	return nil
}

// DropAllocations removes the addresses and ports that no two Services can share.
func DropAllocations(service map[string]any) {
	if address, _, _ := unstructured.NestedString(service, "spec", "clusterIP"); address != corev1.ClusterIPNone {
		unstructured.RemoveNestedField(service, "spec", "clusterIP")
		unstructured.RemoveNestedField(service, "spec", "clusterIPs")
	}
	unstructured.RemoveNestedField(service, "spec", "healthCheckNodePort")
	for _, port := range Entries(service, "spec", "ports") {
		delete(port, "nodePort")
	}
}

// References names the objects in an extension object's status.resources.
func References(object *unstructured.Unstructured) (refs []*unstructured.Unstructured) {
	for _, entry := range Entries(object.Object, "status", "resources") {
		ref, _, _ := unstructured.NestedStringMap(entry, "resourceRef")
		if ref["apiVersion"] == "" {
			ref = map[string]string{"apiVersion": "v1", "kind": ref["kind"], "name": ref["name"]}
		}
		refs = append(refs, Ref(schema.FromAPIVersionAndKind(ref["apiVersion"], ref["kind"]), object.GetNamespace(), ref["name"]))
	}
	return refs
}

// IsCopy reports whether an object has the label that marks Copse's copy of an object in an ancestor namespace.
func IsCopy(object *unstructured.Unstructured) bool {
	_, found := object.GetLabels()[v1alpha1.InheritedFromLabel]
	return found
}

// Annotate sets one annotation.
func Annotate(object *unstructured.Unstructured, key, value string) {
	annotations := map[string]string{}
	maps.Copy(annotations, object.GetAnnotations())
	annotations[key] = value
	object.SetAnnotations(annotations)
}

// dropKeys removes the labels and annotations that isDropped accepts. It leaves no empty map, so that equal objects have equal digests.
func dropKeys(object *unstructured.Unstructured, isDropped func(key string) bool) {
	kept := func(keys map[string]string) map[string]string {
		maps.DeleteFunc(keys, func(key, _ string) bool { return isDropped(key) })
		if len(keys) == 0 {
			return nil
		}
		return keys
	}
	object.SetLabels(kept(object.GetLabels()))
	object.SetAnnotations(kept(object.GetAnnotations()))
}
