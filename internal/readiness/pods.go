package readiness

import (
	"strings"
	"time"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/selector"
)

// replacementTime is how long a gate waits for a controller to replace a pod that was deleted.
const replacementTime = 5 * time.Second

// podFacts are zero for anything but a pod that has a controller.
type podFacts struct {
	// controller is its kind and name.
	controller unique.Handle[string]
	hasEnded   bool
}

func (p podFacts) isControlled() bool { return p != podFacts{} }

func podFactsOf(object *unstructured.Unstructured) podFacts {
	if object.GetAPIVersion() != "v1" || object.GetKind() != "Pod" {
		return podFacts{}
	}
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil {
		return podFacts{}
	}
	// A Deployment names each ReplicaSet with this suffix, and replaces the pods of one by those of the next.
	name := owner.Name
	hash, _, _ := unstructured.NestedString(object.Object, "metadata", "labels", appsv1.DefaultDeploymentUniqueLabelKey)
	if hash != "" {
		name = strings.TrimSuffix(name, "-"+hash)
	}
	phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
	return podFacts{
		// A tenant can write an owner of any length.
		controller: unique.Make(clipForRecord(owner.Kind + "/" + name)),
		hasEnded:   phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed),
	}
}

type controllerKey struct {
	namespace  string
	controller unique.Handle[string]
}

func controllerOf(id selector.ID, s *subject) controllerKey {
	return controllerKey{id.Namespace, s.pod.controller}
}

// newestPods sums up the pods of one controller.
type newestPods struct {
	// appearedAt is the latest revision at which one appeared. The other two are of the ready ones alone.
	appearedAt, readyAppearedAt uint64
	readyCreated                time.Time
}

type podsByController map[controllerKey]newestPods

// newestPods takes in those that are gone, since a replacement may finish and be cleaned up too.
func (t *tally) newestPods() podsByController {
	pods := podsByController{}
	add := func(id selector.ID, s *subject) {
		if s == nil || !s.pod.isControlled() {
			return
		}
		appearedAt := s.appearedAt
		if record := t.records[id]; record != nil && record.uid == s.uid {
			appearedAt = record.appearedAt // this replica may have found it in a list
		}
		newest := pods[controllerOf(id, s)]
		newest.appearedAt = max(newest.appearedAt, appearedAt)
		if s.isReady() {
			newest.readyAppearedAt = max(newest.readyAppearedAt, appearedAt)
		}
		if s.isReady() && s.created.After(newest.readyCreated) {
			newest.readyCreated = s.created
		}
		pods[controllerOf(id, s)] = newest
	}
	for id := range t.subjects {
		add(id, t.alive(id))
	}
	for id, h := range t.histories {
		add(id, h.departed)
	}
	for id, record := range t.records {
		add(id, record)
	}
	return pods
}

// isReplaceable reports whether a pod of another name may stand for this one.
func (t *tally) isReplaceable(id selector.ID, s *subject) bool {
	return s.pod.isControlled() && !t.isNamed(id, s)
}

// isRunningPod reports whether a pod is of use only while it exists, unlike one that has done its work.
func (t *tally) isRunningPod(id selector.ID, s *subject) bool {
	return t.isReplaceable(id, s) && !s.pod.hasEnded
}

func (t *tally) isRecordedAsReplaced(id selector.ID, s *subject) bool {
	record := t.records[id]
	return record != nil && record.uid == s.uid && record.isReplaced
}

// isReplaced reports whether a later pod of the same controller is ready. One that ran beside
// the lost pod is no replacement: a Job with two pods at a time may give up when one fails.
func (t *tally) isReplaced(id selector.ID, lost *subject, pods podsByController) bool {
	newest := pods[controllerOf(id, lost)]
	cameLater := newest.readyAppearedAt > lost.revision
	// Only dates can place a pod that was found in a list, and they are in whole seconds.
	isDatedLater := newest.readyCreated.After(lost.created)
	if lost.pod.hasEnded {
		isDatedLater = isDatedLater && !newest.readyCreated.Before(lost.Since.Truncate(time.Second))
	}
	return cameLater || isDatedLater || t.isRecordedAsReplaced(id, lost)
}

// awaitsReplacement keeps a gate from passing between a pod's deletion and the creation of the next.
func (t *tally) awaitsReplacement(id selector.ID, last *subject, pods podsByController) bool {
	hasCome := pods[controllerOf(id, last)].appearedAt > last.revision
	return last.isDeleted && !hasCome && t.now.Before(replacementDeadline(last)) && !t.isRecordedAsReplaced(id, last)
}

func replacementDeadline(deleted *subject) time.Time {
	return deleted.Since.Truncate(time.Second).Add(replacementTime)
}
