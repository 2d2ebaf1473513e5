package health

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// report says how far an object's status describes its present spec.
type report uint8

const (
	// upToDate also stands for a status that names no generation, and for a type that has no status.
	upToDate report = iota
	// reportedFailure is an older status with a condition that says why this generation is not ready. Flux's
	// controllers write that: they move observedGeneration, which starts at -1, only when they succeed.
	reportedFailure
	unreported
)

const noStatusYet = "its controller has not written a status yet"

// reportOf also says why, unless the status is for the present spec.
func reportOf(object *unstructured.Unstructured, hasStatus bool) (_ report, why string) {
	// A built-in type may have an empty status for good, as a CronJob that has never run does.
	if hasStatus && !hasWrittenStatus(object) && !isBuiltIn(object) {
		return unreported, noStatusYet
	}
	generation := object.GetGeneration()
	ready, stalled := conditionOf(object, "Ready"), conditionOf(object, "Stalled")
	for _, c := range []condition{ready, stalled} {
		if c.isOlderThan(generation) {
			return unreported, outdated(c.generation, object)
		}
	}
	written := valueAt(object.Object, "status", "observedGeneration")
	observed, found := numberOf(written)
	// Argo Rollouts writes the generation as text, and once wrote a hash there that may be all digits.
	_, isText := written.(string)
	if !found || generation == 0 || observed == generation || observed > generation && isText {
		return upToDate, ""
	}
	isCurrent := func(c condition) bool {
		return c.hasGeneration && c.generation == generation || !c.hasGeneration && observed < 0
	}
	if ready.isFalse() && isCurrent(ready) || stalled.isTrue() && isCurrent(stalled) {
		return reportedFailure, outdated(observed, object)
	}
	return unreported, outdated(observed, object)
}

func hasWrittenStatus(object *unstructured.Unstructured) bool {
	if fields, isMap := object.Object["status"].(map[string]any); isMap {
		return len(fields) > 0
	}
	return object.Object["status"] != nil
}

func outdated(observed int64, object *unstructured.Unstructured) string {
	if observed <= 0 {
		return fmt.Sprintf("its controller has not reported on generation %d yet", object.GetGeneration())
	}
	return fmt.Sprintf("its status is for generation %d, and it is at %d", observed, object.GetGeneration())
}
