package readiness

import (
	"cmp"
	"slices"
	"time"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/objects"
)

// forgetAfter is how long a replica keeps a departure that the stored gate has no use for. It cannot
// drop one at once: a record of the object may be on its way, and would then look like an unseen deletion.
const forgetAfter = time.Minute

// history is what this replica has seen of one name, beyond the object that has it now.
// Every replica keeps it, so that a new leader knows what happened while there was none.
type history struct {
	// verdict is the latest version that had failed, or that was ready after a failure.
	verdict *subject
	// departed is the last version of the latest object to leave the selection, which it did at leftAt.
	departed *subject
	leftAt   time.Time
	// wasIgnored is set if the gate did not expect the object at the time. The history
	// then does not count, even if the gate goes on to expect later objects.
	wasIgnored bool
}

// historyOf returns a name's history for writing. It starts a new one if none counts.
func (t *tally) historyOf(id index.ID) *history {
	h := cmp.Or(t.historyThatCounts(id), &history{})
	h.wasIgnored = false
	t.histories[id] = h
	return h
}

// historyThatCounts returns a name's history, or nil if there is none or it was ignored.
// An ignored history still counts if the gate has a record of the same object: the leader did expect it.
func (t *tally) historyThatCounts(id index.ID) *history {
	h, record := t.histories[id], t.records[id]
	isRecorded := func(s *subject) bool { return s != nil && record != nil && s.uid == record.uid }
	if h != nil && h.wasIgnored && !isRecorded(h.verdict) && !isRecorded(h.departed) {
		return nil
	}
	return h
}

// remember adds a change to the history. next is nil if the object is gone and its last version was not seen.
//
// An object leaves the gate when its deletion begins, and is judged as it was then.
// What follows is its shutdown: a healthy pod often ends in the phase Failed.
func (t *tally) remember(id index.ID, old, next *subject, hasLeft bool) {
	isSame := old != nil && next != nil && old.uid == next.uid
	switch {
	case old != nil && old.isTerminating && (next == nil || isSame):
		if hasLeft {
			t.noteRemoval(id, old)
		}
	case next == nil:
		t.noteDeparture(id, old)
	case hasLeft || next.isTerminating:
		last := *next
		last.isDeleted = true
		last.wasFoundTerminating = next.isTerminating && !isSame
		before := t.records[id]
		if isSame {
			before = old
		}
		// Its controller may already report the deletion, which says nothing of how it did.
		if next.isTerminating && !next.hasFailed() && before != nil && before.uid == next.uid && before.isReady() {
			last.Health = before.Health
		}
		if !last.hasFailed() {
			last.Since = t.now
		}
		t.noteVerdict(id, &last)
		t.noteDeparture(id, &last)
	default:
		t.noteVerdict(id, next)
	}
}

func (t *tally) noteDeparture(id index.ID, last *subject) {
	h := t.historyOf(id)
	h.departed, h.leftAt = last, t.now
}

// noteRemoval resets a departure's time when the terminating object is finally removed, since the wait for a pod's replacement starts then.
func (t *tally) noteRemoval(id index.ID, removed *subject) {
	h := t.histories[id]
	if h == nil || h.departed == nil || h.departed.uid != removed.uid || h.departed.hasFailed() {
		return
	}
	last := *h.departed
	last.Since = t.now
	h.departed, h.leftAt = &last, t.now
}

func (t *tally) noteVerdict(id index.ID, s *subject) {
	record := t.records[id]
	mayFollowFailure := t.histories[id] != nil || record != nil && record.hasFailed()
	if isNews := s.hasFailed() || s.isReady() && mayFollowFailure; !isNews {
		return
	}
	h := t.historyOf(id)
	// A failure keeps its first version, since a pod's replacement is one that comes after that.
	isSameFailure := h.verdict != nil && h.verdict.uid == s.uid && h.verdict.hasFailed() && s.hasFailed()
	if !isSameFailure || !t.isOfThisRun(id, h.verdict) {
		h.verdict = s
	}
}

// isOfThisRun reports whether a version from the history matters to the gate. A version from before
// the gate's start does not: a replica's watch may have been behind then.
func (t *tally) isOfThisRun(id index.ID, s *subject) bool {
	if record := t.records[id]; record != nil && record.uid == s.uid {
		// The record supersedes an earlier failure. An earlier ready version still ends the failure of a predecessor.
		return s.revision >= record.revision || s.isReady()
	}
	cutoff := t.cutoffOf(id.Resource)
	if cutoff == nil {
		return false
	}
	start := objects.Revision(cutoff.ResourceVersion)
	isAfterStart := start == 0 || s.revision > start
	return isAfterStart && (!s.wasFoundTerminating || t.isLate(id.Resource, s))
}

// alive returns the object that has the name now, or nil if there is none or it is being deleted.
func (t *tally) alive(id index.ID) *subject {
	if s := t.subjects[id]; s != nil && !s.isTerminating {
		return s
	}
	return nil
}

// versions lists all that the stored gate and this replica know of a name, oldest first.
func (t *tally) versions(id index.ID) []*subject {
	versions := []*subject{t.records[id]}
	if h := t.historyThatCounts(id); h != nil {
		for _, s := range []*subject{h.verdict, h.departed} {
			if s != nil && t.isOfThisRun(id, s) {
				versions = append(versions, s)
			}
		}
	}
	versions = append(versions, t.alive(id))
	versions = slices.DeleteFunc(versions, func(s *subject) bool { return s == nil })
	slices.SortStableFunc(versions, func(a, b *subject) int { return cmp.Compare(a.revision, b.revision) })
	return versions
}

// forget marks the histories that the gate ignores. It drops those of objects that left
// more than forgetAfter ago, unless the leader has yet to record them.
func (t *tally) forget() {
	for id, h := range t.histories {
		r := t.recollectionOf(id)
		isExpected := r.standing != nil && r.standing.isExpected
		if r.standing != nil && !isExpected {
			h.wasIgnored = true
		}
		if t.subjects[id] != nil || t.records[id] != nil || t.now.Sub(h.leftAt) < forgetAfter {
			continue
		}
		isAwaitingLeader := isExpected && (len(t.records) < maxRecords || r.blocksForGood() && !t.gate.HasUnlistedFailures)
		if !isAwaitingLeader {
			delete(t.histories, id)
		}
	}
}
