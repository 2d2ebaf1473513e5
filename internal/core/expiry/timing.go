package expiry

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// longestNotice is half the time for which kube-apiserver keeps an Event by default, so the warning outlasts the end.
	longestNotice = 30 * time.Minute
	// ProbeInterval is how often the leader makes sure that a renewal would be taken, while any notice runs.
	ProbeInterval = time.Second
	// longestSilence is the most time between two successful probes that does not count as an outage.
	longestSilence = 3 * ProbeInterval
)

// Notice returns how long before the end the warning comes: a quarter of the ttl, between a minute and half an hour, or all of a shorter ttl.
func Notice(ttl time.Duration) time.Duration {
	return min(ttl, max(ttl/4, time.Minute), longestNotice)
}

// Warning is what the leader remembers of an Event that announced an end. A new leader has none, so it warns again.
type Warning struct {
	// UID and ExpiresAt say which end was announced.
	UID       types.UID
	ExpiresAt time.Time
	// Until is when the notice is over. That is after ExpiresAt if the warning came late.
	Until time.Time
	// Probed is the last time at which a renewal was known to be possible. IsInterrupted says that a probe has failed since.
	Probed        time.Time
	IsInterrupted bool
}

// NewWarning returns the warning for a Subnamespace whose Event is written now.
func NewWarning(sub *v1alpha1.Subnamespace, now time.Time) Warning {
	w := Warning{UID: sub.UID, ExpiresAt: sub.Status.ExpiresAt.Time, Until: now.Add(Notice(sub.Spec.TTL.Duration)), Probed: now}
	if w.Until.Before(w.ExpiresAt) {
		w.Until = w.ExpiresAt
	}
	return w
}

// IsOver reports whether the notice has run its course, with renewals possible at its end.
func (w Warning) IsOver() bool { return !w.Probed.Before(w.Until) }

// AfterProbe returns the warning after a probe, and whether it still holds. An outage voids it, unless
// that leaves as much time to renew as it took. So one of 5 s matters only in the last 10 s, and one across the end always does.
func (w Warning) AfterProbe(now time.Time, hasSucceeded bool) (next Warning, holds bool) {
	if w.IsOver() {
		return w, true
	}
	if !hasSucceeded {
		w.IsInterrupted = true
		return w, true
	}
	silence := now.Sub(w.Probed)
	wasOutage := w.IsInterrupted || silence > longestSilence
	w.Probed, w.IsInterrupted = now, false
	return w, !wasOutage || w.Until.Sub(now) >= silence
}

// Step is what the leader does next about a Subnamespace's ttl.
type Step string

// These are the steps.
const (
	// Rest does nothing, until the Subnamespace changes or its notice is over.
	Rest Step = "Rest"
	// Wait does nothing until the warning is due.
	Wait Step = "Wait"
	// Restart has the ttl count from when the store was accepted, because that store may have lost a renewal.
	Restart Step = "Restart"
	// Warn writes the Event.
	Warn Step = "Warn"
	// Delete carries the expiry out.
	Delete Step = "Delete"
)

// Next returns the next step, and for Wait its length. warning is the latest for that name, or the zero value.
// acceptedAt is when an admin last accepted a lost store, or the zero time.
func Next(sub *v1alpha1.Subnamespace, warning Warning, acceptedAt, now time.Time) (Step, time.Duration) {
	if sub.Spec.TTL == nil || sub.Status.ExpiresAt == nil || sub.DeletionTimestamp != nil {
		return Rest, 0
	}
	ttl, end := sub.Spec.TTL.Duration, sub.Status.ExpiresAt.Time
	isWarned := warning.UID == sub.UID && warning.ExpiresAt.Equal(end)
	// These reasons are written only once a notice is over, and a renewal takes them away.
	hadNotice := HasBegun(sub) || ReasonOf(sub) == ReasonRefused || isWarned && warning.IsOver()
	untilWarning := end.Add(-Notice(ttl)).Sub(now)
	switch {
	case end.Before(End(acceptedAt, ttl)):
		return Restart, 0
	case hadNotice && now.Before(end): // the clock has been set back, or is behind the last leader's
		return Wait, end.Sub(now)
	case hadNotice:
		return Delete, 0
	case isWarned:
		return Rest, 0
	case untilWarning > 0:
		return Wait, untilWarning
	}
	return Warn, 0
}
