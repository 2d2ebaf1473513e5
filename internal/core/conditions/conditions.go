// Package conditions turns an engine's verdict into the three conditions that every kind has.
package conditions

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// ReasonStarting is the reason that a ReadinessCheck in the mode Once gives until it knows which objects it expects.
const ReasonStarting = "Starting"

// Object is any of Copse's kinds that has conditions, whether it is stored or a view.
type Object interface {
	runtime.Object
	metav1.Object
	GetProgress() *v1alpha1.Progress
}

// Verdict says which of the conditions Ready, Reconciling and Stalled is true, and why.
type Verdict struct {
	Condition, Reason, Message string
}

// Ready returns the verdict that a spec is in force.
func Ready(reason, message string) Verdict {
	return Verdict{v1alpha1.ConditionReady, reason, message}
}

// Reconciling returns the verdict that Copse is still working to put a spec in force.
func Reconciling(reason, message string) Verdict {
	return Verdict{v1alpha1.ConditionReconciling, reason, message}
}

// Stalled returns the verdict that a spec cannot be put in force until someone acts.
func Stalled(reason, message string) Verdict {
	return Verdict{v1alpha1.ConditionStalled, reason, message}
}

// At expands the verdict into the three conditions, for one generation. SetTransitionTimes adds their transition times.
func (v Verdict) At(generation int64) v1alpha1.Progress {
	result := v1alpha1.Progress{ObservedGeneration: generation, Conditions: make([]metav1.Condition, 0, 3)}
	for _, name := range []string{v1alpha1.ConditionReady, v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled} {
		condition := metav1.Condition{Type: name, Status: metav1.ConditionFalse, Reason: v.Reason, ObservedGeneration: generation}
		if name == v.Condition {
			condition.Status = metav1.ConditionTrue
		}
		if name == v.Condition || name == v1alpha1.ConditionReady {
			condition.Message = Clip(v.Message)
		}
		result.Conditions = append(result.Conditions, condition)
	}
	return result
}

// VerdictOf returns the verdict that a status holds, or the zero Verdict if none of its conditions is true.
func VerdictOf(status v1alpha1.Progress) Verdict {
	for _, condition := range status.Conditions {
		if condition.Status == metav1.ConditionTrue {
			return Verdict{condition.Type, condition.Reason, condition.Message}
		}
	}
	return Verdict{}
}

// SetTransitionTimes sets the lastTransitionTime of each condition in next: to the time in previous if its status is unchanged, and otherwise to now.
func SetTransitionTimes(next *v1alpha1.Progress, previous []metav1.Condition, now metav1.Time) {
	for i := range next.Conditions {
		condition := &next.Conditions[i]
		condition.LastTransitionTime = now.Rfc3339Copy()
		if old := meta.FindStatusCondition(previous, condition.Type); old != nil && old.Status == condition.Status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
	}
}

// Clip cuts a message to 1,024 characters, because it may quote text from a user's object.
func Clip(message string) string {
	const limit = 1024
	if len(message) <= limit {
		return message // not a copy, since thousands of views have the same message
	}
	return fmt.Sprintf("%.*s", limit, message)
}

// FirstOf returns the first of several findings with a count of the rest, as in "x (and 2 more)".
func FirstOf(first string, total int) string {
	if total > 1 {
		return fmt.Sprintf("%s (and %d more)", first, total-1)
	}
	return first
}

// FirstFew joins the first five names with commas, and counts the rest.
func FirstFew(names []string) string {
	const few = 5
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
