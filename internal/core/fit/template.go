package fit

import (
	"cmp"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// templateDefaults has, by a field's name, the values that kube-apiserver gives it in a pod template that leaves it out.
var templateDefaults = map[string][]any{
	"apiVersion": {"v1"}, "defaultMode": {int64(0o644)}, "dnsPolicy": {"ClusterFirst"}, "expirationSeconds": {int64(3600)},
	"failureThreshold": {int64(3)}, "path": {"/"}, "periodSeconds": {int64(10)}, "protocol": {"TCP"}, "restartPolicy": {"Always"},
	"schedulerName": {corev1.DefaultSchedulerName}, "scheme": {"HTTP"}, "service": {""}, "successThreshold": {int64(1)},
	"terminationGracePeriodSeconds": {int64(30)}, "terminationMessagePath": {corev1.TerminationMessagePathDefault},
	"terminationMessagePolicy": {"File"}, "timeoutSeconds": {int64(1)}, "type": {""}, "volumeMode": {"Filesystem"},
}

// restartedAt is the annotation of kubectl rollout restart, which applying a manifest leaves in place.
const restartedAt = "kubectl.kubernetes.io/restartedAt"

// SameTemplate reports whether applying a manifest's pod template leaves a stored one as it is, so that no pod is replaced.
// A field that only the stored one has counts as a change, unless it holds a default: the manifest may have dropped it.
func SameTemplate(wanted, stored *corev1.PodTemplateSpec) bool {
	return isStoredAs("", comparedFields(wanted), comparedFields(stored))
}

func comparedFields(template *corev1.PodTemplateSpec) map[string]any {
	template = template.DeepCopy()
	delete(template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	delete(template.Annotations, restartedAt)
	spec := &template.Spec
	spec.ServiceAccountName, spec.DeprecatedServiceAccount = cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount), ""
	for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range containers {
			containers[i].ImagePullPolicy = cmp.Or(containers[i].ImagePullPolicy, defaultPullPolicy(containers[i].Image))
		}
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(template)
	utilruntime.Must(err) // a built-in type always converts
	return fields
}

func defaultPullPolicy(image string) corev1.PullPolicy {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(path.Base(name), ":")
	if tag == "latest" || !hasTag && !hasDigest {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

// isStoredAs compares the values of one field. Either is nil if the field is absent.
func isStoredAs(field string, wanted, stored any) bool {
	switch stored := stored.(type) {
	case map[string]any:
		fields, _ := wanted.(map[string]any)
		for name := range sets.KeySet(fields).Union(sets.KeySet(stored)) {
			if !isStoredAs(name, fields[name], stored[name]) {
				return false
			}
		}
		return true
	case []any:
		items, _ := wanted.([]any)
		return slices.EqualFunc(items, stored, func(a, b any) bool { return isStoredAs(field, a, b) })
	}
	return wanted == stored || wanted == nil && slices.Contains(templateDefaults[field], stored)
}
