package copies

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

// This file lists what Kubernetes and the common platforms make for one object or one namespace.
// None of it is copied, and none of it is taken off a copy.

var localKeys = tree.CompileGlobs(slices.Concat(objects.ServerAnnotations, objects.JobUIDLabels, []string{
	// Copse's and HNC's own keys are instructions about the source.
	"copse.dev/*", exceptionDomain + "/*", hncDomain + "/*", "*." + hncDomain + "/*",
	// Kubernetes
	"deployment.kubernetes.io/*", "batch.kubernetes.io/job-tracking", "batch.kubernetes.io/cronjob-scheduled-timestamp",
	"pv.kubernetes.io/*", "volume.kubernetes.io/*", "volume.beta.kubernetes.io/storage-provisioner",
	"autoscaling.alpha.kubernetes.io/conditions", "autoscaling.alpha.kubernetes.io/current-metrics",
	// OpenShift
	"openshift.io/internal-registry-pull-secret-ref", "openshift.io/host.generated", "service.*.openshift.io/serving-cert-signed-by",
	// GKE
	"cloud.google.com/neg-status", "ingress.kubernetes.io/backends", "ingress.kubernetes.io/*forwarding-rule", "ingress.kubernetes.io/*target-proxy",
	"ingress.kubernetes.io/*url-map", "ingress.kubernetes.io/ssl-cert", "ingress.kubernetes.io/static-ip",
	"service.kubernetes.io/backend-service", "service.kubernetes.io/firewall-rule*", "service.kubernetes.io/healthcheck", "service.kubernetes.io/*-forwarding-rule",
	// Rancher
	"field.cattle.io/publicEndpoints", "field.cattle.io/projectId", "lifecycle.cattle.io/*",
	// MetalLB, Knative, Crossplane and Kopf
	"metallb.*/ip-allocated-from-pool", "serving.knative.dev/creator", "serving.knative.dev/lastModifier",
	"crossplane.io/external-name", "crossplane.io/external-create-*", "kopf.zalando.org/*",
}))

func isLocalKey(name string) bool { return localKeys.MatchString(name) }

var (
	routes          = schema.GroupResource{Group: "route.openshift.io", Resource: "routes"}
	volumeSnapshots = schema.GroupResource{Group: "snapshot.storage.k8s.io", Resource: "volumesnapshots"}
)

// localFields returns the paths of the fields that the cluster fills in for this one object, such as a volume claim's volumeName.
func localFields(resource schema.GroupResource, item *unstructured.Unstructured) [][]string {
	paths := objects.AssignedFields(item)
	switch {
	case resource == ServiceAccounts:
		paths = append(paths, []string{"secrets"})
	case resource == routes && item.GetAnnotations()["openshift.io/host.generated"] == "true":
		paths = append(paths, []string{"spec", "host"})
	case resource == jobs && item.GetLabels()["kueue.x-k8s.io/queue-name"] != "":
		paths = append(paths, []string{"spec", "suspend"})
	}
	return paths
}

// openShiftPullSecret matches the name of a pull secret that OpenShift makes. Its group is the ServiceAccount's name, cut short if long.
var openShiftPullSecret = regexp.MustCompile(`^(.+)-dockercfg-[a-z0-9]{5}$`)

// pullSecrets splits a ServiceAccount's imagePullSecrets into those that its author wrote, and those that OpenShift adds to every account.
func pullSecrets(account *unstructured.Unstructured) (written, added []any) {
	for _, entry := range objects.Entries(account.Object, "imagePullSecrets") {
		match := openShiftPullSecret.FindStringSubmatch(text(entry, "name"))
		if match != nil && strings.HasPrefix(account.GetName(), match[1]) {
			added = append(added, entry)
		} else {
			written = append(written, entry)
		}
	}
	return written, added
}

func setPullSecrets(account *unstructured.Unstructured, entries []any) {
	delete(account.Object, "imagePullSecrets")
	if len(entries) > 0 {
		account.Object["imagePullSecrets"] = entries
	}
}

func hasLocalFields(resource schema.GroupResource, item *unstructured.Unstructured) bool {
	return len(localFields(resource, item)) > 0
}

// dropLocalFields removes an object's local fields from the content that was made of it.
func dropLocalFields(resource schema.GroupResource, item, content *unstructured.Unstructured) {
	for _, path := range localFields(resource, item) {
		unstructured.RemoveNestedField(content.Object, path...)
	}
	switch resource {
	case services:
		objects.DropAllocations(content.Object) // kube-apiserver itself keeps a Service's allocations through an update
	case ServiceAccounts:
		written, _ := pullSecrets(content)
		setPullSecrets(content, written)
	case jobs:
		// A copied Job is deleted with its source. If it expired first, it would be made again, and would run again.
		unstructured.RemoveNestedField(content.Object, "spec", "ttlSecondsAfterFinished")
	}
}

// KeepLocalFields carries an object's local fields over to the content that will replace it.
func KeepLocalFields(resource schema.GroupResource, live, content *unstructured.Unstructured) {
	for _, path := range localFields(resource, live) {
		value, found, _ := unstructured.NestedFieldNoCopy(live.Object, path...)
		_, isWritten, _ := unstructured.NestedFieldNoCopy(content.Object, path...)
		if found && !isWritten {
			utilruntime.HandleError(unstructured.SetNestedField(content.Object, value, path...)) // both are of one type, so the path fits
		}
	}
	if resource == ServiceAccounts {
		written, _ := pullSecrets(content)
		_, added := pullSecrets(live)
		setPullSecrets(content, append(written, added...))
	}
}

// holdsData reports whether deleting an object deletes stored data.
func holdsData(resource schema.GroupResource, item *unstructured.Unstructured) bool {
	return resource == volumeClaims || resource == volumeSnapshots ||
		resource == statefulSets && text(item.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
}

// whyNeverCopied says why an object belongs to its own namespace and is never copied. It returns "" if the object may be copied.
func whyNeverCopied(resource schema.GroupResource, item *unstructured.Unstructured) string {
	labels, annotations, name := item.GetLabels(), item.GetAnnotations(), item.GetName()
	has := func(keys map[string]string, names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { _, found := keys[name]; return found })
	}
	owner := metav1.GetControllerOf(item)
	switch {
	case has(annotations, "openshift.io/description"):
		return "its annotation openshift.io/description marks it as an object that OpenShift creates in each namespace"
	case labels["cattle.io/creator"] == "norman":
		return "its label cattle.io/creator=norman marks it as an object that Rancher manages"
	case owner != nil && IsWorkload(owner):
		return "Kubernetes created it for the " + owner.Kind + " " + owner.Name + ", and Copse never copies what a workload creates"
	case resource == Secrets && text(item.Object, "type") == string(corev1.SecretTypeServiceAccountToken),
		resource == Secrets && has(annotations, "openshift.io/token-secret.name", "openshift.io/internal-registry-auth-token.service-account"):
		return "it holds the token of one ServiceAccount"
	case resource == Secrets && has(annotations, "service.beta.openshift.io/originating-service-name", "service.alpha.openshift.io/originating-service-name"):
		return "it holds the certificate of one Service"
	case resource == Secrets && (text(item.Object, "type") == "helm.sh/release.v1" || labels["tfstate"] == "true"),
		resource == configMaps && (labels["owner"] == "helm" || has(labels, "kapp.k14s.io/is-app", "kapp.k14s.io/is-app-change")):
		return "it is a deploy tool's record of a release in this namespace"
	case resource == configMaps && slices.Contains([]string{"kube-root-ca.crt", "istio-ca-root-cert", "istio-ca-crl", "openshift-service-ca.crt"}, name),
		resource == configMaps && has(labels, "trust.cert-manager.io/bundle"):
		return "each namespace has its own ConfigMap " + name
	case resource == ServiceAccounts && name == "default",
		resource == ServiceAccounts && (name == "builder" || name == "deployer") && isOpenShifts(item):
		return "each namespace has its own ServiceAccount " + name
	}
	return ""
}

// IsWorkload reports whether an owner is one of the built-in kinds that make objects for one run of one workload.
func IsWorkload(owner *metav1.OwnerReference) bool {
	return owner.APIVersion == "apps/v1" && owner.Kind == "Deployment" || owner.APIVersion == "batch/v1" && owner.Kind == "CronJob" ||
		owner.APIVersion == "v1" && owner.Kind == "Pod"
}

func isOpenShifts(account *unstructured.Unstructured) bool {
	_, added := pullSecrets(account)
	return len(added) > 0
}
