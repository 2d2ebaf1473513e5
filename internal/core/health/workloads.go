package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"copse.dev/copse/internal/core/objects"
)

func byKstatus(object *unstructured.Unstructured) Health {
	result, err := status.Compute(object)
	switch {
	case err != nil:
		return unreadable(err)
	case result.Status == Ready:
		return Health{State: Ready}
	}
	return Health{State: result.Status, Message: result.Message}
}

// hasEnded reports whether an object is a pod that has succeeded or failed. No kubelet reports on a later generation of such a pod.
func hasEnded(object *unstructured.Unstructured) bool {
	phase := textAt(object.Object, "status", "phase")
	return object.GetAPIVersion() == "v1" && object.GetKind() == "Pod" && (phase == "Succeeded" || phase == "Failed")
}

func ofPod(pod *unstructured.Unstructured) Health {
	phase, ready := textAt(pod.Object, "status", "phase"), conditionOf(pod, "Ready")
	switch {
	case phase == "Succeeded", phase == "Running" && ready.isTrue():
		return Health{State: Ready}
	case phase == "Failed":
		return failed("Pod has failed%s", failureOf(pod))
	}
	// A node may yet come, so a pod that cannot be scheduled has not failed.
	if scheduled := conditionOf(pod, "PodScheduled"); scheduled.isFalse() {
		return inProgress("Pod has not been scheduled: %s", cmp.Or(scheduled.message, scheduled.reason))
	}
	health := inProgress("Pod is in the %s phase", cmp.Or(phase, "Pending"))
	if phase == "Running" {
		health.Message = "Pod is running but is not Ready"
	}
	for _, container := range containersOf(pod) {
		name, reason := textAt(container, "name"), textAt(container, "state", "waiting", "reason")
		const format = "the container %s is in %s: %s"
		message := textAt(container, "state", "waiting", "message")
		switch reason {
		case "CrashLoopBackOff", "InvalidImageName", "ErrImageNeverPull":
			return failed(format, name, reason, message)
		case "ErrImagePull", "ImagePullBackOff", "CreateContainerError", "RunContainerError":
			health = inError(format, name, reason, message)
		case "CreateContainerConfigError": // its Secret or ConfigMap may be on its way
			if !health.HasLastError {
				health = inProgress(format, name, reason, message)
			}
		}
	}
	return health
}

func containersOf(pod *unstructured.Unstructured) []map[string]any {
	return slices.Concat(objects.Entries(pod.Object, "status", "initContainerStatuses"), objects.Entries(pod.Object, "status", "containerStatuses"))
}

// failureOf returns a colon and the reason why a pod has failed, to end a message, or "" if the pod gives none.
func failureOf(pod *unstructured.Unstructured) string {
	if why := cmp.Or(textAt(pod.Object, "status", "message"), textAt(pod.Object, "status", "reason")); why != "" {
		return ": " + why
	}
	for _, container := range containersOf(pod) {
		if code := countAt(container, "state", "terminated", "exitCode"); code != 0 {
			return fmt.Sprintf(": the container %s exited with %d", textAt(container, "name"), code)
		}
	}
	return ""
}

func ofJob(job *unstructured.Unstructured) Health {
	// FailureTarget comes first, while the Job's last pods are being stopped.
	for _, name := range []string{"Failed", "FailureTarget"} {
		if c := conditionOf(job, name); c.isTrue() {
			return failed("Job Failed: %s", cmp.Or(c.message, c.reason, "it gives no reason"))
		}
	}
	count := func(field string) int64 { return countAt(job.Object, "status", field) }
	switch {
	case conditionOf(job, "Complete").isTrue():
		return Health{State: Ready}
	case valueAt(job.Object, "spec", "suspend") == true:
		return inProgress("it is suspended: spec.suspend is true")
	case textAt(job.Object, "status", "startTime") == "":
		return inProgress("Job not started")
	}
	return inProgress("Job in progress: %d active, %d succeeded, %d failed", count("active"), count("succeeded"), count("failed"))
}

func ofDeployment(deployment *unstructured.Unstructured) Health {
	health := ofReplicas(deployment)
	if health.State == InProgress && valueAt(deployment.Object, "spec", "paused") == true {
		return inProgress("it is paused: spec.paused is true")
	}
	// kstatus's message speaks of the old pods, but in a rolling update those only wait for the new ones.
	count := func(field string) int64 { return countAt(deployment.Object, "status", field) }
	hasOldPods, unready := count("replicas") > count("updatedReplicas"), count("replicas")-count("readyReplicas")
	if health.State == InProgress && isObserved(deployment) && hasOldPods && unready > 0 {
		health.Message = fmt.Sprintf("%d of its %d pods are not ready, and %d have the new template; %s", unready, count("replicas"), count("updatedReplicas"), health.Message)
	}
	return health
}

// WithoutReplicaFailure returns a workload's message less the refusal that it quotes, which may be out of date.
func WithoutReplicaFailure(message string) string {
	rest, _, _ := strings.Cut(message, "; ReplicaFailure is ")
	return rest
}

// ofReplicas judges a workload by kstatus and by its ready pods, which kstatus ignores for a ReplicationController or an OnDelete StatefulSet.
func ofReplicas(workload *unstructured.Unstructured) Health {
	if !isObserved(workload) {
		return inProgress("%s", outdated(0, workload))
	}
	health := byKstatus(workload)
	ready, wanted := countAt(workload.Object, "status", "readyReplicas"), countAt(workload.Object, "spec", "replicas")
	if health.State == Ready && ready < wanted {
		health = inProgress("Ready: %d/%d", ready, wanted)
	}
	if refusal := conditionOf(workload, "ReplicaFailure"); health.State == InProgress && refusal.isTrue() {
		health.Message += "; " + refusal.String()
	}
	return health
}
