package health

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

// report says how far an object's status describes its present spec.
type report uint8

const (
	// upToDate is a status for the present generation. It also stands for one that names no generation, and for a type with no status.
	upToDate report = iota
	// reportedFailure is an older status with a condition that says why this generation is not ready. Flux's
	// controllers write that: they move observedGeneration, which starts at -1, only when they succeed.
	reportedFailure
	unreported
)

const noStatusYet = "its controller has not written a status yet"

// reportOf says how far an object's status describes its present spec. why explains any result but upToDate.
func reportOf(object *unstructured.Unstructured, hasStatus bool) (_ report, why string) {
	// A built-in type may have an empty status for good, as a CronJob that has never run does.
	if hasStatus && !hasWrittenStatus(object) && !objects.IsBuiltIn(object) {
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
	if generation == 0 || found && observed == generation {
		return upToDate, ""
	}
	if !found || observed > generation && isText {
		status, _ := object.Object["status"].(map[string]any)
		stated := generationsOfConditions(status, 0)
		if len(stated) > 0 && slices.Max(stated) < generation {
			return unreported, outdated(slices.Max(stated), object)
		}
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

// generationsOfConditions lists the generations that the conditions of a status, and those of its parts, name.
func generationsOfConditions(fields map[string]any, depth int) (stated []int64) {
	for _, c := range conditionsIn(fields) {
		if c.hasGeneration {
			stated = append(stated, c.generation)
		}
	}
	if depth == maxDepth {
		return stated
	}
	for key, value := range fields {
		parts := objects.Entries(fields, key)
		if part, isMap := value.(map[string]any); isMap {
			parts = append(parts, part)
		}
		if len(parts) == 0 || key == "conditions" || phraseOf(key).has(otherTimes) {
			continue
		}
		for _, part := range parts {
			stated = append(stated, generationsOfConditions(part, depth+1)...)
		}
	}
	return stated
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
	return fmt.Sprintf("its status is for generation %d, but the object is at generation %d", observed, object.GetGeneration())
}
