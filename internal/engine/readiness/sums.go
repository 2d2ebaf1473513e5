package readiness

import (
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/tracker"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// sums holds the counts of a tally's objects.
type sums struct {
	byType  map[schema.GroupResource]v1alpha1.ResourceReadiness
	targets []targetSums
	// names counts the expected objects that have each of the objectNames, and readyNames the ready ones.
	names, readyNames          map[v1alpha1.AwaitedName]int32
	unready, failed, abandoned map[index.ID]*subject

	// The rest is for the mode Once.
	expectations *tracker.Tracker[types.UID]
	// recalled has the names whose assessment differs from the object as it is now, or that have no object now.
	recalled map[index.ID]assessment
	// replacing are the controllers that have lost an expected pod. Their later pods are expected too.
	replacing sets.Set[controllerKey]
	// expiry is when the first wait for a replacement ends, and the sums must be computed again. It is zero if there is no wait.
	expiry time.Time
}

type targetSums struct {
	// selected leaves out the abandoned objects. Of the selected, onTime existed at
	// the start, and finished are ready and would still count if they were gone.
	selected, onTime, finished, abandoned int32
}

// summed returns the sums. If they were dropped, it computes them again from the subjects' present health.
func (t *tally) summed() *sums {
	if t.sums != nil {
		return t.sums
	}
	t.sums = &sums{
		byType: map[schema.GroupResource]v1alpha1.ResourceReadiness{}, targets: make([]targetSums, len(t.rules)),
		names: map[v1alpha1.AwaitedName]int32{}, readyNames: map[v1alpha1.AwaitedName]int32{},
		unready: map[index.ID]*subject{}, failed: map[index.ID]*subject{}, abandoned: map[index.ID]*subject{},
	}
	if t.isOnce() {
		t.sums.expectations = tracker.New[types.UID](int(ptr.Deref(t.check.Spec.Retries, tracker.Unlimited)))
		t.recallAll()
	}
	// Late objects are counted second, once it is known which targets are short of their minCount.
	for _, wantsLate := range []bool{false, true} {
		for id, r := range t.recollections() {
			if r.standing == nil {
				continue
			}
			r.standing.isLate = t.isLate(id.Resource, r.standing)
			if r.standing.isLate == wantsLate {
				t.enrol(id, r.standing)
			}
		}
	}
	t.forget()
	return t.sums
}

func (t *tally) recallAll() {
	t.sums.recalled, t.sums.replacing = map[index.ID]assessment{}, sets.New[controllerKey]()
	pods := t.newestPods()
	for id := range sets.KeySet(t.records).Union(sets.KeySet(t.histories)) {
		r := t.recall(id, pods)
		if alive := t.alive(id); alive == nil || r != assessCurrent(alive) {
			t.sums.recalled[id] = r
		}
		if r.isLostPod && (t.records[id] != nil || !t.isLate(id.Resource, r.source)) {
			t.sums.replacing.Insert(controllerOf(id, r.source))
		}
		if r.isLostPod && r.state == v1alpha1.GateObjectDeleted && t.now.Before(replacementDeadline(r.source)) {
			t.sums.expiry = earlier(t.sums.expiry, replacementDeadline(r.source))
		}
	}
}

// earlier returns the earlier of two times. A zero a stands for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}

// recollections yields each name that has an object, a record or a history. t.sums must not be nil.
func (t *tally) recollections() iter.Seq2[index.ID, assessment] {
	return func(yield func(index.ID, assessment) bool) {
		for id, s := range t.subjects {
			_, isRecalled := t.sums.recalled[id]
			if !isRecalled && !s.isTerminating && !yield(id, assessCurrent(s)) {
				return
			}
		}
		for id, r := range t.sums.recalled {
			if !yield(id, r) {
				return
			}
		}
	}
}

func (t *tally) recollectionOf(id index.ID) assessment {
	if r, found := t.sums.recalled[id]; found {
		return r
	}
	return assessCurrent(t.subjects[id])
}

func (t *tally) enrol(id index.ID, s *subject) {
	isNamed := t.isNamed(id, s)
	s.isAbandoned = false
	s.isExpected = !s.isLate || isNamed || t.records[id] != nil ||
		slices.ContainsFunc(s.targets, t.isShort) || t.sums.replacing.Has(controllerOf(id, s))
	if s.isExpected && t.isOnce() {
		if isNamed {
			t.sums.expectations.Require(s.uid)
		}
		for range t.failuresOf(id, s).Count {
			s.isAbandoned = t.sums.expectations.Retry(s.uid)
		}
		t.expect(s)
	}
	t.add(id, s, 1)
}

// expect gives the tracker an object and its readiness. It reports false if the tracker is closed to it, as after a moment when all was ready.
func (t *tally) expect(s *subject) bool {
	if !t.sums.expectations.Expect(s.uid) {
		return false
	}
	if s.isReady() {
		t.sums.expectations.Observe(s.uid)
	} else {
		t.sums.expectations.Retract(s.uid)
	}
	return true
}

// isShort reports whether a target had fewer than minCount objects at the start, and so expects all later ones too.
func (t *tally) isShort(target int) bool { return t.sums.targets[target].onTime < t.minCount(target) }

// add adds an expected object to the sums or, with the sign -1, subtracts it.
func (t *tally) add(id index.ID, s *subject, sign int32) {
	if s == nil || !s.isExpected {
		return
	}
	when := func(holds bool) int32 {
		if holds {
			return sign
		}
		return 0
	}
	isReady := !s.isAbandoned && s.isReady()
	count := t.sums.byType[id.Resource]
	count.Expected += sign
	count.Ready += when(isReady)
	t.sums.byType[id.Resource] = count
	for _, target := range s.targets {
		sum := &t.sums.targets[target]
		sum.selected += when(!s.isAbandoned)
		sum.onTime += when(!s.isAbandoned && !s.isLate)
		sum.finished += when(isReady && !t.isRunningPod(id, s))
		sum.abandoned += when(s.isAbandoned)
		if t.names(target, id.Name) {
			name := v1alpha1.AwaitedName{Target: int32(target), Name: id.Name}
			t.sums.names[name] += sign
			t.sums.readyNames[name] += when(isReady)
		}
	}
	file := func(in map[index.ID]*subject, belongs bool) {
		delete(in, id)
		if belongs && sign > 0 {
			in[id] = s
		}
	}
	file(t.sums.unready, !isReady && !s.isAbandoned)
	file(t.sums.failed, s.hasFailed())
	file(t.sums.abandoned, s.isAbandoned)
}
