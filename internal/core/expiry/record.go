// Package expiry has the rules of a Subnamespace's ttl: when it runs out, what renews it, and when Copse warns and deletes.
package expiry

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These are the reasons that a Subnamespace gives once its ttl has run out. They are stored, so a new leader goes on where the last one stopped.
const (
	// ReasonWarningFailed is Stalled: the Event that must come first cannot be written.
	ReasonWarningFailed = "ExpiryWarningFailed"
	// ReasonRefused is Stalled: the guards refuse the delete, and nothing has been touched.
	ReasonRefused = "ExpiryRefused"
	// ReasonExpiring is Reconciling: Copse is deleting what is in the subtree, from the leaves up.
	ReasonExpiring = "Expiring"
	// ReasonBlocked is Stalled: the deleting has begun, and something holds it up.
	ReasonBlocked = "ExpiryBlocked"
	// ReasonExpired is Reconciling: the Subnamespace itself is being deleted, and can no longer be renewed.
	ReasonExpired = "Expired"
)

// ReasonOf returns the reason in a Subnamespace's status if that is about expiry, and otherwise "".
func ReasonOf(sub *v1alpha1.Subnamespace) string {
	reason := conditions.VerdictOf(sub.Status.Progress).Reason
	if slices.Contains([]string{ReasonWarningFailed, ReasonRefused, ReasonExpiring, ReasonBlocked, ReasonExpired}, reason) {
		return reason
	}
	return ""
}

// HasBegun reports whether Copse may have deleted something for a Subnamespace's expiry.
func HasBegun(sub *v1alpha1.Subnamespace) bool {
	return slices.Contains([]string{ReasonExpiring, ReasonBlocked, ReasonExpired}, ReasonOf(sub))
}

// End returns when a ttl that starts at a given time runs out. A stored time has whole seconds, so it is rounded up.
func End(start time.Time, ttl time.Duration) time.Time {
	return start.Add(ttl).Add(time.Second - 1).Truncate(time.Second)
}

// IsRenewal reports whether an update starts the time afresh, or takes the ttl away.
func IsRenewal(next, old *v1alpha1.Subnamespace) bool {
	if !equality.Semantic.DeepEqual(next.Spec.TTL, old.Spec.TTL) {
		return true
	}
	return next.Spec.TTL != nil && next.Annotations[v1alpha1.RenewAnnotation] != old.Annotations[v1alpha1.RenewAnnotation]
}

// Start has a Subnamespace's ttl count from a given time, and stops an expiry that is under way.
func Start(sub *v1alpha1.Subnamespace, start time.Time) {
	sub.Status.ExpiresAt = nil
	if sub.Spec.TTL != nil {
		sub.Status.ExpiresAt = &metav1.Time{Time: End(start, sub.Spec.TTL.Duration)}
	}
	if ReasonOf(sub) != "" {
		previous := sub.Status.Progress
		sub.Status.Progress = conditions.Reconciling("Renewed", "its expiry has stopped").At(previous.ObservedGeneration)
		conditions.SetTransitionTimes(&sub.Status.Progress, previous.Conditions, metav1.NewTime(start))
	}
}

// KeepEnd corrects a write of the status, which may put the end off, but cannot bring it forward, drop it or invent one.
func KeepEnd(next, old *v1alpha1.Subnamespace) {
	if !old.Status.ExpiresAt.Before(next.Status.ExpiresAt) {
		next.Status.ExpiresAt = old.Status.ExpiresAt.DeepCopy()
	}
}

// TimeLeft gives the time until an end for people, such as "2d23h". It is "expired" once that has passed, and "" if there is no end.
func TimeLeft(end *metav1.Time, now time.Time) string {
	switch {
	case end == nil:
		return ""
	case !now.Before(end.Time):
		return "expired"
	}
	return duration.HumanDuration(end.Sub(now))
}

// RenewCommand returns the kubectl command that renews a Subnamespace.
func RenewCommand(sub *v1alpha1.Subnamespace) string {
	return "kubectl annotate subnamespace " + sub.Name + " -n " + sub.Namespace + " --overwrite " + v1alpha1.RenewAnnotation + "=$(date +%s)"
}
