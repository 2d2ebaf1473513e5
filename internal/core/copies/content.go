package copies

import (
	"crypto/sha256"
	"encoding/json"
	"maps"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These are the types that copying treats specially.
var (
	Roles           = schema.GroupResource{Group: rbacv1.GroupName, Resource: "roles"}
	RoleBindings    = schema.GroupResource{Group: rbacv1.GroupName, Resource: "rolebindings"}
	configMaps      = schema.GroupResource{Resource: "configmaps"}
	Secrets         = schema.GroupResource{Resource: "secrets"}
	services        = schema.GroupResource{Resource: "services"}
	volumeClaims    = schema.GroupResource{Resource: "persistentvolumeclaims"}
	jobs            = schema.GroupResource{Group: "batch", Resource: "jobs"}
	statefulSets    = schema.GroupResource{Group: "apps", Resource: "statefulsets"}
	ServiceAccounts = schema.GroupResource{Resource: "serviceaccounts"}
)

// BackupLabel keeps Velero from saving copies, which Copse makes again after a restore.
const BackupLabel = "velero.io/exclude-from-backup"

type digest [sha256.Size]byte

// ContentOf returns what a copy of the object should hold, less its namespace and its inherited-from label.
func ContentOf(resource schema.GroupResource, item *unstructured.Unstructured) *unstructured.Unstructured {
	content := &unstructured.Unstructured{Object: maps.Clone(item.Object)}
	delete(content.Object, "metadata")
	delete(content.Object, "status")
	content = content.DeepCopy()

	labels, annotations := objects.WithoutOwnership(item.GetLabels()), objects.WithoutOwnership(item.GetAnnotations())
	_, isCopy := labels[v1alpha1.InheritedFromLabel]
	isLocal := func(key, _ string) bool { return isLocalKey(key) }
	maps.DeleteFunc(labels, isLocal)
	maps.DeleteFunc(annotations, isLocal)
	labels[BackupLabel] = "true"
	content.SetName(item.GetName())
	content.SetLabels(labels)
	content.SetAnnotations(annotations)

	dropLocalFields(resource, item, content)
	if resource == RoleBindings && !isCopy {
		// A ServiceAccount subject with no namespace gets the source's. In a descendant, it would otherwise name the descendant's account.
		for _, subject := range objects.Entries(content.Object, "subjects") {
			if subject["kind"] == rbacv1.ServiceAccountKind && text(subject, "namespace") == "" {
				subject["namespace"] = item.GetNamespace()
			}
		}
	}
	return content
}

// bodyOf returns a digest of a copy's content, less its metadata and spec.replicas, and the length of that as JSON.
func bodyOf(content *unstructured.Unstructured) (digest, int) {
	body := maps.Clone(content.Object)
	delete(body, "metadata")
	if spec, isMap := body["spec"].(map[string]any); isMap && replicasOf(content) >= 0 {
		spec = maps.Clone(spec)
		delete(spec, "replicas")
		body["spec"] = spec
	}
	data, err := json.Marshal(body)
	utilruntime.Must(err) // it was decoded from JSON
	return sha256.Sum256(data), len(data)
}

// assignedMetadata is about how many bytes kube-apiserver adds to a small object: its UID, times and managed fields.
const assignedMetadata = 512

// metadataSize estimates the bytes that a copy's metadata takes in the cluster's etcd.
func metadataSize(content *unstructured.Unstructured) int {
	size := assignedMetadata
	for _, part := range []map[string]string{content.GetLabels(), content.GetAnnotations()} {
		for name, value := range part {
			size += len(name) + len(value)
		}
	}
	return size
}

// replicasOf returns spec.replicas, or -1 if that is not a whole number.
func replicasOf(item *unstructured.Unstructured) int64 {
	replicas, found, _ := unstructured.NestedInt64(item.Object, "spec", "replicas")
	if !found || replicas < 0 {
		return -1
	}
	return replicas
}

func text(fields map[string]any, path ...string) string {
	value, _, _ := unstructured.NestedString(fields, path...)
	return value
}
