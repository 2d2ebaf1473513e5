package fit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

// maxKeptBytes bounds what a Shortage keeps of a template, and of its claims, since the server holds one for each workload that is short.
const maxKeptBytes = 2048

// ShortageOf returns the next pod of a workload, or nil if the object is no workload or its controller does not want another pod now.
func ShortageOf(object *unstructured.Unstructured) *Shortage {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	s, w := &Shortage{}, workload(object.Object)
	var isShort bool
	switch object.GroupVersionKind().GroupKind().String() {
	case "Deployment.apps", "ReplicaSet.apps", "ReplicationController":
		s.refusal = w.recordedRefusal()
		isShort = s.refusal != nil
	case "StatefulSet.apps":
		isShort = w.isObserved() && w.statefulSetWantsPod()
	case "DaemonSet.apps":
		isShort = w.isObserved() && w.count("status", "currentNumberScheduled") < w.count("status", "desiredNumberScheduled")
	case "Job.batch":
		isShort = w.jobWantsPod()
	}
	if !isShort {
		return nil
	}
	var typed struct {
		Spec struct {
			Template             corev1.PodTemplateSpec         `json:"template"`
			VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
		} `json:"spec"`
	}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(w, &typed) != nil {
		return nil
	}
	if template := costFieldsOf(&typed.Spec.Template.Spec); template.Size() <= maxKeptBytes {
		s.template = template
	}
	ordinal, size := w.count("spec", "ordinals", "start")+w.count("status", "replicas"), 0
	for _, template := range typed.Spec.VolumeClaimTemplates {
		claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: ClaimName(template.Name, object.GetName(), ordinal)}, Spec: template.Spec}
		size += claim.Size()
		if size <= maxKeptBytes {
			s.claims = append(s.claims, claim)
		}
	}
	return s
}

// CreateFailureOf returns the error that a workload's controller recorded when it could not create a pod, whatever the cause. It returns "" if there is none.
func CreateFailureOf(object *unstructured.Unstructured) string {
	failure := workload(object.Object).trueCondition("ReplicaFailure")
	if object.GetDeletionTimestamp() != nil || failure.text("reason") == "FailedDelete" {
		return ""
	}
	return conditions.Clip(failure.text("message"))
}

// ClaimName is the name of the claim that a StatefulSet makes from a template for one of its pods.
func ClaimName(template, statefulSet string, ordinal int64) string {
	return fmt.Sprintf("%s-%s-%d", template, statefulSet, ordinal)
}

func costFieldsOf(spec *corev1.PodSpec) *corev1.PodTemplateSpec {
	reduce := func(containers []corev1.Container) (reduced []corev1.Container) {
		for _, c := range containers {
			reduced = append(reduced, corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return reduced
	}
	kept := corev1.PodSpec{
		Containers: reduce(spec.Containers), InitContainers: reduce(spec.InitContainers), Resources: spec.Resources,
		PriorityClassName: spec.PriorityClassName, ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
	}
	if spec.Affinity != nil {
		kept.Affinity = &corev1.Affinity{PodAffinity: spec.Affinity.PodAffinity, PodAntiAffinity: spec.Affinity.PodAntiAffinity}
	}
	return &corev1.PodTemplateSpec{Spec: kept}
}

// workload reads a workload's fields without converting all of it, which most objects never need.
type workload map[string]any

func (w workload) count(path ...string) int64 {
	count, _, _ := unstructured.NestedInt64(w, path...)
	return count
}

func (w workload) text(path ...string) string {
	text, _, _ := unstructured.NestedString(w, path...)
	return text
}

func (w workload) isObserved() bool {
	return w.count("status", "observedGeneration") >= w.count("metadata", "generation")
}

// trueCondition returns the first true condition of any of the types, or nil.
func (w workload) trueCondition(types ...string) workload {
	for _, entry := range objects.Entries(w, "status", "conditions") {
		if condition := workload(entry); condition.text("status") == "True" && slices.Contains(types, condition.text("type")) {
			return condition
		}
	}
	return nil
}

// recordedRefusal returns a TreeQuota's refusal from the condition ReplicaFailure, or nil if something else keeps the pods away.
func (w workload) recordedRefusal() *Refusal {
	refusal := ParseRefusal(conditions.Clip(w.trueCondition("ReplicaFailure").text("message")))
	if refusal == nil || !strings.Contains(refusal.Quota, "/") {
		return nil
	}
	return refusal
}

// statefulSetWantsPod is false while a StatefulSet that starts its pods in order waits for one of them.
func (w workload) statefulSetWantsPod() bool {
	existing := w.count("status", "replicas")
	isWaiting := w.text("spec", "podManagementPolicy") != "Parallel" && w.count("status", "availableReplicas") < existing
	return existing < w.count("spec", "replicas") && !isWaiting
}

func (w workload) jobWantsPod() bool {
	isSuspended, _, _ := unstructured.NestedBool(w, "spec", "suspend")
	uncounted, _, _ := unstructured.NestedMap(w, "status", "uncountedTerminatedPods")
	isManagedElsewhere := !slices.Contains([]string{"", "kubernetes.io/job-controller"}, w.text("spec", "managedBy"))
	hasEnded := w.trueCondition("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet") != nil
	// With pods on their way out, or indexes given up, the counts do not show how many more it wants.
	isUnclear := len(uncounted) > 0 || w.count("status", "terminating") > 0 || w.text("status", "failedIndexes") != ""
	if isSuspended || isManagedElsewhere || hasEnded || isUnclear {
		return false
	}
	wanted, succeeded := w.count("spec", "parallelism"), w.count("status", "succeeded")
	if completions, isSet, _ := unstructured.NestedInt64(w, "spec", "completions"); isSet {
		wanted = min(wanted, completions-succeeded)
	} else if succeeded > 0 {
		return false
	}
	return w.count("status", "active") < wanted
}
