package readiness

import (
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// tally is the state of one generation of a check: its objects and their sums. What it reports depends only on the spec, the
// stored gate and the objects, so replicas agree. Its histories bridge the time until the leader has stored them.
type tally struct {
	check *v1alpha1.ReadinessCheck
	rules []health.Rules
	types []index.TypeState
	// now is the time of the latest update, and drainedAt the time at which its changes were taken from the index.
	now, drainedAt time.Time
	// subjects are the objects that are selected now.
	subjects map[index.ID]*subject
	// messageBytes is the sum of their ownBytes.
	messageBytes int64
	// isFollowing says that every type has been listed, so that a new object is one that has just appeared.
	isFollowing bool
	// noticed has the time at which each of the shortfalls was first seen.
	noticed map[string]time.Time

	// surroundings is set for each turn. lacksPods says that some blocker of the latest report was short of pods.
	surroundings surroundingsOf
	lacksPods    bool

	// gate is the stored gate, or nil until a check in the mode Once has started. failures and records index it.
	gate      *v1alpha1.ReadinessGate
	failures  map[types.UID]v1alpha1.ObjectFailures
	records   map[index.ID]*subject
	histories map[index.ID]*history
	// recordLimiter paces the changes that this replica, as the leader, makes to the records.
	recordLimiter *rate.Limiter

	// sums caches the result of summed. It is set to nil when the set of expected objects may have changed.
	sums *sums
}

func newTally(check *v1alpha1.ReadinessCheck) *tally {
	var rules []health.Rules
	for _, target := range check.Spec.Targets {
		rules = append(rules, health.NewRules(target.Ready, target.Failed))
	}
	return tallyOf(check, rules)
}

func tallyOf(check *v1alpha1.ReadinessCheck, rules []health.Rules) *tally {
	return &tally{check: check, rules: rules, subjects: map[index.ID]*subject{}, histories: map[index.ID]*history{}, recordLimiter: newRecordLimiter()}
}

// extraBytes is about what the tally keeps beyond bytesPerSubject for each selected object.
func (t *tally) extraBytes() int64 { return t.messageBytes + int64(len(t.histories))*bytesPerSubject/2 }

func (t *tally) isOnce() bool { return t.check.Spec.Mode == v1alpha1.ReadinessOnce }

func (t *tally) minCount(target int) int32 {
	return ptr.Deref(t.check.Spec.Targets[target].MinCount, 1)
}

// update applies the stored gate, and judges the changed objects for as long as hasTime allows.
// It returns the changes that are left. The tally must not be read until none is.
func (t *tally) update(
	gate *v1alpha1.ReadinessGate, changes []index.Match[facts], states []index.TypeState, now time.Time, hasTime func() bool,
) (rest []index.Match[facts]) {
	t.types, t.now = states, now
	t.takeGate(gate)
	if t.sums != nil && !t.sums.expiry.IsZero() && !now.Before(t.sums.expiry) {
		t.sums = nil
	}
	for i, change := range changes {
		if i > 0 && !hasTime() {
			return changes[i:]
		}
		t.take(change)
	}
	t.isFollowing = !slices.ContainsFunc(states, func(of index.TypeState) bool { return of.Problem != nil })
	for id, held := range t.summed().unready {
		if !held.isSevere && t.isSevere(held, now) {
			next := *held
			next.isSevere = true
			t.put(id, &next, false)
		}
	}
	return nil
}

func (t *tally) takeGate(gate *v1alpha1.ReadinessGate) {
	if gate == t.gate {
		return
	}
	isSame := equality.Semantic.DeepEqual(gate, t.gate)
	t.gate = gate
	if isSame {
		return
	}
	t.sums, t.failures, t.records = nil, map[types.UID]v1alpha1.ObjectFailures{}, map[index.ID]*subject{}
	if gate == nil {
		return
	}
	for _, failures := range gate.Failures {
		t.failures[failures.UID] = failures
	}
	for _, record := range gate.Objects {
		t.records[idOfRecord(record)] = subjectOf(record)
	}
}

func (t *tally) take(change index.Match[facts]) {
	if change.Object == nil {
		t.put(change.ID, nil, true)
		return
	}
	old := t.subjects[change.ID]
	if (change.HasLeft || change.Object.Facts.isTerminating) && lacksFields(change, t.rules) {
		t.takeUnreadDeparture(change, old)
		return
	}
	t.put(change.ID, t.nextSubject(change, old), change.HasLeft)
}

func (t *tally) nextSubject(change index.Match[facts], old *subject) *subject {
	next := judge(change, t.rules, old, t.now)
	next.isSevere = t.isSevere(next, t.now)
	if old != nil && old.uid == next.uid {
		next.appearedAt = old.appearedAt
	} else if t.isFollowing {
		next.appearedAt = next.revision
	}
	return next
}

// takeUnreadDeparture takes an object that has left or is being deleted, with no fields to judge it by. Unless an earlier verdict
// says how it ended, it is like one that went unseen, since it may have failed. If its fields come later, it is judged then.
func (t *tally) takeUnreadDeparture(change index.Match[facts], old *subject) {
	isSame := old != nil && old.uid == change.Object.Facts.uid
	switch {
	case isSame && !change.HasLeft:
		// The next drain gives it again. Until its fields are read, the type's problem blocks the check.
	case isSame && (old.isTerminating || !old.isUnread && old.revision == objects.Revision(change.Object.ResourceVersion)):
		t.put(change.ID, new(*old), true)
	default:
		last := t.nextSubject(change, old)
		last.wasFoundTerminating = last.isTerminating && !isSame
		last.isTerminating = false
		t.put(change.ID, last, false)
		t.put(change.ID, nil, true)
	}
}

// isSevere reports whether a lastError has outlasted the threshold. It also asks the gate, since after a restart an old error may look new.
func (t *tally) isSevere(s *subject, now time.Time) bool {
	return s.HasLastError && (!now.Before(t.severeAt(s)) || t.failures[s.uid].Failing)
}

func (t *tally) severeAt(s *subject) time.Time {
	return s.Since.Add(t.check.Spec.SevereThreshold.Value())
}

// put stores a new version of an object. If hasLeft is set, the object has left the selection, and next is its last version or nil.
func (t *tally) put(id index.ID, next *subject, hasLeft bool) {
	old := t.subjects[id]
	if old == nil && next == nil {
		return
	}
	if t.isOnce() {
		t.remember(id, old, next, hasLeft)
	}
	if old != nil {
		t.messageBytes -= int64(old.ownBytes)
	}
	if hasLeft {
		next = nil
		delete(t.subjects, id)
	} else {
		t.subjects[id] = next
		t.messageBytes += int64(next.ownBytes)
	}
	if t.sums == nil {
		return
	}
	if t.isOnce() && !t.track(id, old, next) {
		t.sums = nil
		return
	}
	if !t.isOnce() && next != nil {
		next.isExpected = !next.isTerminating
	}
	t.add(id, old, -1)
	t.add(id, next, 1)
}

// track tells the tracker of a change. It reports false if the change may alter who is expected, abandoned or replaced.
func (t *tally) track(id index.ID, old, next *subject) bool {
	if old == nil || next == nil || next.uid != old.uid || !slices.Equal(next.targets, old.targets) || next.pod.controller != old.pod.controller {
		return false
	}
	_, isRecalled := t.sums.recalled[id]
	mayReplace := t.sums.replacing.Has(controllerOf(id, next)) && next.isReady() != old.isReady()
	if isRecalled || t.histories[id] != nil || mayReplace {
		return false
	}
	next.isLate, next.isExpected, next.isAbandoned = old.isLate, old.isExpected, old.isAbandoned
	return !next.isExpected || t.expect(next)
}

func (t *tally) names(target int, name string) bool {
	return slices.Contains(t.check.Spec.Targets[target].ObjectNames, name)
}

func (t *tally) isNamed(id index.ID, s *subject) bool {
	return slices.ContainsFunc(s.targets, func(target int) bool { return t.names(target, id.Name) })
}
