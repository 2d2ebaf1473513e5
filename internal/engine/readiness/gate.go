package readiness

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These caps keep a check's status far below etcd's request size.
const (
	maxCutoffUIDs      = 256
	maxFailures        = 1000
	maxOutcomeBlockers = 20
)

// gateOf returns the check's stored gate, or nil if none has started for the check's present generation.
func gateOf(check *v1alpha1.ReadinessCheck) *v1alpha1.ReadinessGate {
	if gate := check.Status.Gate; gate != nil && gate.Generation == check.Generation {
		return gate
	}
	return nil
}

func (t *tally) cutoffOf(resource schema.GroupResource) *v1alpha1.GateCutoff {
	return findCutoff(t.gate, resource)
}

func findCutoff(gate *v1alpha1.ReadinessGate, resource schema.GroupResource) *v1alpha1.GateCutoff {
	if gate == nil {
		return nil
	}
	for i, cutoff := range gate.Cutoffs {
		if cutoff.Group == resource.Group && cutoff.Resource == resource.Resource {
			return &gate.Cutoffs[i]
		}
	}
	return nil
}

// isLate reports whether an object was created after the gate's cutoff for its type. It compares only times from the cluster's own clock.
func (t *tally) isLate(resource schema.GroupResource, s *subject) bool {
	cutoff := t.cutoffOf(resource)
	return cutoff != nil && (cutoff.Newest == nil || s.created.After(cutoff.Newest.Time) ||
		s.created.Equal(cutoff.Newest.Time) && cutoff.UIDs != nil && !slices.Contains(cutoff.UIDs, s.uid))
}

// readable lists the check's types whose watch has no problem.
func (t *tally) readable() (readable []objects.Type) {
	for _, of := range t.types {
		if of.Problem == nil {
			readable = append(readable, of.Type)
		}
	}
	return readable
}

// typesWithoutCutoff lists the readable types for which the gate has no cutoff yet.
func (t *tally) typesWithoutCutoff() []objects.Type {
	return slices.DeleteFunc(t.readable(), func(of objects.Type) bool { return t.cutoffOf(of.GroupResource()) != nil })
}

func (t *tally) cut(resource schema.GroupResource, listedAt uint64) v1alpha1.GateCutoff {
	cutoff := v1alpha1.GateCutoff{Group: resource.Group, Resource: resource.Resource, ResourceVersion: formatRevision(listedAt)}
	for id, s := range t.subjects {
		switch {
		case id.Resource != resource:
		case cutoff.Newest == nil || s.created.After(cutoff.Newest.Time):
			cutoff.Newest, cutoff.UIDs = &metav1.Time{Time: s.created}, append(cutoff.UIDs[:0], s.uid)
		case s.created.Equal(cutoff.Newest.Time):
			cutoff.UIDs = append(cutoff.UIDs, s.uid)
		}
	}
	slices.Sort(cutoff.UIDs)
	if len(cutoff.UIDs) > maxCutoffUIDs {
		cutoff.UIDs = nil
	}
	return cutoff
}

// wasFilled reports whether the gate has recorded that a target reached its minCount. It is false once one of the
// target's objects is abandoned, since that object may have counted towards it.
func (t *tally) wasFilled(target int) bool {
	return t.gate != nil && slices.Contains(t.gate.FilledTargets, int32(target)) && t.summed().targets[target].abandoned == 0
}

// awaitedNames returns the objectNames that must each have an object. A stored gate has only those for which it has not yet seen a ready one.
func (t *tally) awaitedNames() (awaited []v1alpha1.AwaitedName) {
	if t.gate != nil {
		awaited = slices.Clone(t.gate.AwaitedNames)
	} else {
		for i, target := range t.check.Spec.Targets {
			if !t.awaitsNames(i) {
				continue
			}
			for _, name := range slices.Compact(slices.Sorted(slices.Values(target.ObjectNames))) {
				awaited = append(awaited, v1alpha1.AwaitedName{Target: int32(i), Name: name})
			}
		}
	}
	return slices.DeleteFunc(awaited, func(a v1alpha1.AwaitedName) bool { return a.Name == selector.Wildcard })
}

// awaitsNames reports whether each missing name of a target is a blocker. In the mode Continuous, a minCount of 0
// makes the names optional, and a target that is short of its minCount has a blocker for that already.
func (t *tally) awaitsNames(target int) bool {
	if t.isOnce() {
		return true
	}
	needed := t.minCount(target)
	return needed > 0 && t.summed().targets[target].selected >= needed
}

// failuresOf returns an object's stored failures, plus one if it has turned Failed since they were stored.
func (t *tally) failuresOf(id index.ID, s *subject) v1alpha1.ObjectFailures {
	if t.check.Spec.Retries == nil {
		return v1alpha1.ObjectFailures{}
	}
	failures := t.failures[s.uid]
	failures.Group, failures.Resource, failures.Namespace, failures.Name, failures.UID = id.Resource.Group, id.Resource.Resource, id.Namespace, id.Name, s.uid
	isAbandoned := failures.Count > *t.check.Spec.Retries && !t.isNamed(id, s)
	// A failed object that disappears has not failed again, and one that cannot be read has not recovered.
	if isAbandoned || s.isUnread || s.isGone && failures.Count > 0 {
		return failures
	}
	if s.hasFailed() && !failures.Failing {
		failures.Count++
	}
	failures.Failing = s.hasFailed()
	return failures
}

// wasAbandoned reports whether a failed object that is now gone had run out of retries.
func (t *tally) wasAbandoned(id index.ID, s *subject) bool {
	retries := t.check.Spec.Retries
	return retries != nil && max(t.failures[s.uid].Count, 1) > *retries && !t.isNamed(id, s)
}

func (t *tally) nextFailures() []v1alpha1.ObjectFailures {
	sums, all := t.summed(), slices.Clone(t.gate.Failures)
	for i, held := range all {
		id := idOf(v1alpha1.Blocker{Group: held.Group, Resource: held.Resource, Namespace: held.Namespace, Name: held.Name})
		if s := t.alive(id); s != nil && s.uid == held.UID {
			all[i] = t.failuresOf(id, s)
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(sums.failed), index.ID.Compare) {
		failures := t.failuresOf(id, sums.failed[id])
		if failures.Count > 0 && t.failures[failures.UID].Count == 0 && len(all) < maxFailures {
			all = append(all, failures)
		}
	}
	return all
}

// nextFilledTargets returns the gate's FilledTargets. It adds those that have reached minCount only if the gate cannot record all its objects.
func (t *tally) nextFilledTargets() []int32 {
	filled := slices.Clone(t.gate.FilledTargets)
	if len(t.records) < maxRecords {
		return filled
	}
	for target, sum := range t.summed().targets {
		if t.minCount(target) > 0 && sum.finished >= t.minCount(target) && !slices.Contains(filled, int32(target)) {
			filled = append(filled, int32(target))
		}
	}
	return filled
}

// deadline returns when the gate times out, or zero if it never does. It adds a second, because the start is stored in whole seconds.
func (t *tally) deadline() time.Time {
	if t.gate == nil || t.check.Spec.Timeout == "" {
		return time.Time{}
	}
	return t.gate.StartTime.Add(t.check.Spec.Timeout.Value() + time.Second)
}

// nextGate returns the gate that the leader should store. caughtUp has the types of which the tally has every write from before
// the start, each with the revision of its list. If comeBack is not zero, the leader must ask again then, even if nothing changes.
func (t *tally) nextGate(caughtUp map[schema.GroupResource]uint64, now time.Time) (next *v1alpha1.ReadinessGate, comeBack time.Time) {
	stamp := metav1.NewTime(now.Truncate(time.Second))
	next = &v1alpha1.ReadinessGate{Generation: t.check.Generation, StartTime: stamp}
	if t.gate != nil {
		next = t.gate.DeepCopy()
	}
	sums, uncut := t.summed(), t.typesWithoutCutoff()
	for _, of := range uncut {
		if listedAt, found := caughtUp[of.GroupResource()]; found {
			next.Cutoffs = append(next.Cutoffs, t.cut(of.GroupResource(), listedAt))
		}
	}
	next.AwaitedNames = t.awaitedNames()

	isCut := t.gate != nil && len(uncut) == 0
	if isCut {
		next.AwaitedNames = slices.DeleteFunc(next.AwaitedNames, func(name v1alpha1.AwaitedName) bool { return sums.readyNames[name] > 0 })
		next.Failures = t.nextFailures()
		next.FilledTargets = t.nextFilledTargets()
	}
	var isSatisfied bool
	if isCut && len(t.shortfalls(now)) == 0 {
		sums.expectations.Close()
		isSatisfied = sums.expectations.IsSatisfied()
	}
	deadline := t.deadline()
	if isSatisfied || !deadline.IsZero() && !now.Before(deadline) {
		counts, _ := t.counts(now)
		counts.Blockers = counts.Blockers[:min(len(counts.Blockers), maxOutcomeBlockers)]
		next.Outcome = &v1alpha1.GateOutcome{ReadinessCounts: counts, CompletionTime: stamp, TimedOut: !isSatisfied}
		next.Cutoffs, next.AwaitedNames, next.FilledTargets, next.Objects = nil, nil, nil, nil
		return next, time.Time{}
	}

	if isCut && t.recordLimiter.TokensAt(now) < 1 {
		return next, earlier(deadline, now.Add(recordInterval))
	}
	before := next.Objects
	t.record(next)
	if !equality.Semantic.DeepEqual(before, next.Objects) {
		t.recordLimiter.AllowN(now, 1)
	}
	return next, deadline
}
