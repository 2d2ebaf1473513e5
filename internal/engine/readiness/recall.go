package readiness

import (
	"fmt"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// notFound is the state of a named object that was deleted before it was ready.
const notFound = health.State(v1alpha1.BlockerNotFound)

// assessment is what a gate concludes about one name, from its record, its history and the present object.
type assessment struct {
	// standing is the version that is counted for the name. It is nil if the gate no longer counts the name.
	standing *subject
	// state and source are what the stored gate should record. source is nil if there is nothing to record.
	state  v1alpha1.GateObjectState
	source *subject
	// isLostPod marks a pod that its controller may replace.
	isLostPod bool
}

// assessCurrent returns the assessment of an object whose present version is all that matters.
func assessCurrent(s *subject) assessment {
	r := assessment{standing: s, state: v1alpha1.GateObjectPending, source: s}
	switch {
	case s.hasFailed():
		r.state = v1alpha1.GateObjectFailed
	case s.isReady():
		r.state = v1alpha1.GateObjectReady
	}
	return r
}

// asGone returns the assessment of an object that is gone, with a stand-in that has the given state and message.
func asGone(last *subject, record v1alpha1.GateObjectState, state health.State, message string) assessment {
	standing := *last
	standing.Health = health.Health{State: state, Message: message, Since: last.Since}
	standing.isSevere = false
	standing.isGone = true
	return assessment{standing: &standing, state: record, source: last}
}

func asReplaced(pod *subject) assessment {
	return assessment{state: v1alpha1.GateObjectReplaced, source: pod, isLostPod: true}
}

// blocksForGood reports whether the gate waits for an object that is gone, and that failed or ended in an unknown way.
func (r assessment) blocksForGood() bool {
	if r.standing == nil || !r.standing.isGone || r.standing.isAbandoned {
		return false
	}
	return r.standing.hasFailed() || r.standing.State == health.Unknown
}

// recall works out the assessment of a name, by a gate's rules for objects that fail, disappear and are replaced.
func (t *tally) recall(id index.ID, pods podsByController) assessment {
	// failure is the latest failed version, unless an object of this name has been ready since.
	var last, failure *subject
	for _, s := range t.versions(id) {
		isSuccessor := failure != nil && failure.uid != s.uid
		switch {
		case s.hasFailed() && (failure == nil || isSuccessor):
			failure = s
		case s.isReady(), isSuccessor && t.wasAbandoned(id, failure):
			failure = nil
		}
		last = s
	}
	alive := t.alive(id)
	switch {
	case last == nil:
		return assessment{}
	case failure != nil:
		return t.recallFailure(id, failure, last, pods)
	case alive != nil && alive.uid == last.uid:
		return assessCurrent(last)
	}
	return t.recallDeparture(id, last, pods)
}

// recallFailure judges a name that has had a failure. That stands until an object of the name is ready, or a pod's replacement is.
func (t *tally) recallFailure(id index.ID, failure, last *subject, pods podsByController) (r assessment) {
	alive := t.alive(id)
	isStillHere := alive != nil && alive.uid == failure.uid
	hasSuccessor := alive != nil && !isStillHere
	isLostPod := t.isReplaceable(id, failure) && (!isStillHere || alive.pod.hasEnded && alive.hasFailed())
	isReplaced := isLostPod && t.isReplaced(id, failure, pods)
	goneBecause := func(format string) assessment {
		return asGone(failure, v1alpha1.GateObjectFailed, health.Failed, fmt.Sprintf(format, clipForRecord(failure.Message)))
	}
	switch {
	case isReplaced && hasSuccessor:
		r = assessCurrent(alive)
	case isReplaced:
		r = asReplaced(failure)
	case isStillHere:
		r = assessment{standing: last, state: v1alpha1.GateObjectFailed, source: failure}
	case hasSuccessor:
		r = goneBecause("an earlier object with this name failed, and the new one is not ready yet; the failure was: %s")
	case isLostPod:
		r = goneBecause("it failed and is gone, and no replacement is ready yet; the failure was: %s")
	default:
		r = goneBecause("it failed and is gone, so the gate waits until a new object with the same name is ready; the failure was: %s")
	}
	r.isLostPod = isLostPod
	return r
}

// recallDeparture judges an object that is gone and had not failed.
func (t *tally) recallDeparture(id index.ID, last *subject, pods podsByController) assessment {
	isReplaceable := t.isReplaceable(id, last)
	switch {
	case last.isReady() && !t.isRunningPod(id, last):
		return asGone(last, v1alpha1.GateObjectReady, health.Ready, "")
	case isReplaceable && t.awaitsReplacement(id, last, pods):
		r := asGone(last, v1alpha1.GateObjectDeleted, health.InProgress, "it was deleted, and its controller may be about to replace it")
		r.isLostPod = true
		return r
	case isReplaceable && (last.isDeleted || last.isReady() || t.isReplaced(id, last, pods)):
		return asReplaced(last)
	case last.isDeleted && t.isNamed(id, last):
		return asGone(last, v1alpha1.GateObjectDeleted, notFound, "it was deleted before it was ready; create it again")
	case last.isDeleted:
		return assessment{}
	}
	r := asGone(last, v1alpha1.GateObjectPending, health.Unknown,
		"Copse no longer finds it and did not see how it ended, so it may have failed; create it again, or change spec.revision to restart the gate")
	r.isLostPod = isReplaceable
	return r
}
