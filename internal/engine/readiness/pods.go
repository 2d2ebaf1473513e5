package readiness

import (
	"cmp"
	"strings"
	"time"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/cluster/index"
)

// replacementTime is how long a gate waits for a controller to replace a pod that was deleted.
const replacementTime = 5 * time.Second

// podFacts is what a gate needs to recognize a pod's replacement. It is zero for anything but a pod that has a controller.
type podFacts struct {
	// controller is the kind and name of the pod's controller.
	controller unique.Handle[string]
	// template is the pod-template-hash, which tells apart the ReplicaSets of one Deployment.
	template unique.Handle[string]
	hasEnded bool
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
		template:   unique.Make(hash),
		hasEnded:   phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed),
	}
}

type controllerKey struct {
	namespace  string
	controller unique.Handle[string]
}

func controllerOf(id index.ID, s *subject) controllerKey {
	return controllerKey{id.Namespace, s.pod.controller}
}

// newestPods sums up the pods of one controller.
type newestPods struct {
	// appearedAt is the latest revision at which a pod appeared, and readyAppearedAt the same for the ready pods.
	appearedAt, readyAppearedAt uint64
	// ready is the youngest ready pod, and listedReady the youngest ready pod that was first seen in a list. Either may be nil.
	ready, listedReady *subject
}

type podsByController map[controllerKey]newestPods

// newestPods sums up each controller's pods. It includes those that are gone, since a replacement may finish and be cleaned up too.
func (t *tally) newestPods() podsByController {
	pods := podsByController{}
	add := func(id index.ID, s *subject) {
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
			newest.ready = younger(newest.ready, s)
		}
		if s.isReady() && appearedAt == 0 {
			newest.listedReady = younger(newest.listedReady, s)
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

// younger returns the pod that was created later; a may be nil. It breaks a tie by UID, so that replicas agree.
func younger(a, b *subject) *subject {
	if a == nil || cmp.Or(b.created.Compare(a.created), cmp.Compare(b.uid, a.uid)) > 0 {
		return b
	}
	return a
}

// isReplaceable reports whether a pod of another name may stand for this one.
func (t *tally) isReplaceable(id index.ID, s *subject) bool {
	return s.pod.isControlled() && !t.isNamed(id, s)
}

// isRunningPod reports whether s is a replaceable pod that has not ended. Such a pod counts only while it exists.
func (t *tally) isRunningPod(id index.ID, s *subject) bool {
	return t.isReplaceable(id, s) && !s.pod.hasEnded
}

func (t *tally) isRecordedAsReplaced(id index.ID, s *subject) bool {
	record := t.records[id]
	return record != nil && record.uid == s.uid && record.isReplaced
}

// isReplaced reports whether a later pod of the same controller is ready. One that ran beside
// the lost pod is no replacement: a Job with two pods at a time may give up when one fails.
func (t *tally) isReplaced(id index.ID, lost *subject, pods podsByController) bool {
	newest := pods[controllerOf(id, lost)]
	isCreatedLater := func(s *subject) bool { return s != nil && s.created.After(lost.created) }
	switch {
	case t.isRecordedAsReplaced(id, lost), newest.readyAppearedAt > lost.revision:
		return true
	// A Deployment starts the pods of its next template before it stops the old ones.
	case isCreatedLater(newest.ready) && newest.ready.pod.template != lost.pod.template:
		return true
	// Only dates can place a pod that was found in a list, and they are in whole seconds.
	case !isCreatedLater(newest.listedReady):
		return false
	case lost.hasFailed():
		return !newest.listedReady.created.Before(lost.Since.Truncate(time.Second))
	}
	return t.isLate(id.Resource, newest.listedReady)
}

// awaitsReplacement reports whether a gate still waits for a deleted pod's successor. That keeps it from passing between
// the deletion and the next pod's creation. A StatefulSet creates the next only once the old pod has stopped.
func (t *tally) awaitsReplacement(id index.ID, last *subject, pods podsByController) bool {
	hasCome := pods[controllerOf(id, last)].appearedAt > last.revision
	isStopping := t.subjects[id] != nil && t.subjects[id].uid == last.uid
	isDue := isStopping || t.now.Before(replacementDeadline(last))
	return last.isDeleted && !hasCome && isDue && !t.isRecordedAsReplaced(id, last)
}

func replacementDeadline(deleted *subject) time.Time {
	return deleted.Since.Truncate(time.Second).Add(replacementTime)
}
