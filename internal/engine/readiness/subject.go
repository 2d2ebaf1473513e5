package readiness

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
)

// facts are what is kept of each object of a watched type, selected or not.
type facts struct {
	uid     types.UID
	created time.Time
	// builtIn is the object's health before a target's rules apply. It includes the rules of its CustomResourceDefinition.
	builtIn health.Health
	pod     podFacts
	// shortage is nil unless the object is a workload that is short of pods.
	shortage *shortage
	// isTerminating marks an object that is being deleted. The other fields describe it as if it were not.
	isTerminating bool
}

func project(object *unstructured.Unstructured, typeRules health.TypeRules, hasStatus bool) *index.Object[facts] {
	object, isTerminating := beforeDeletion(object)
	f := facts{
		uid: object.GetUID(), created: object.GetCreationTimestamp().Time,
		builtIn: typeRules.Judge(object, hasStatus), pod: podFactsOf(object), shortage: shortageOf(object), isTerminating: isTerminating,
	}
	f.builtIn.Message = conditions.Clip(f.builtIn.Message)
	return &index.Object[facts]{ResourceVersion: object.GetResourceVersion(), Labels: object.GetLabels(), Facts: f}
}

// beforeDeletion undoes what a deletion does to an object's metadata. A Job whose ttlSecondsAfterFinished
// is 0 may first be seen finished when it is already being deleted, and a gate must know how it ended.
func beforeDeletion(object *unstructured.Unstructured) (before *unstructured.Unstructured, isTerminating bool) {
	if object.GetDeletionTimestamp() == nil {
		return object, false
	}
	before = object.DeepCopy()
	before.SetDeletionTimestamp(nil)
	before.SetGeneration(max(object.GetGeneration()-1, 0))
	return before, true
}

// bytesPerSubject is about what the index and a tally keep for one selected object, with a message of up to shortMessage bytes.
const (
	bytesPerSubject = 1024
	shortMessage    = 256
)

// subject is a selected object, as one check judges it.
type subject struct {
	// Since is when the state, or the lastError, began.
	health.Health
	uid     types.UID
	created time.Time
	// dated is the time of the latest change that the object itself gives a time for.
	dated   time.Time
	targets []int
	// revision is this version's resourceVersion. appearedAt is the first version's, or zero if the object was found in a list.
	revision, appearedAt uint64
	pod                  podFacts
	shortage             *shortage
	// isSevere says that its lastError has outlasted the threshold.
	isSevere      bool
	isTerminating bool
	// isUnread says that its rules could not run, because the fields that they read were not known.
	isUnread bool
	// ownBytes is what a long message takes beyond bytesPerSubject.
	ownBytes int32

	// These are for a version from a history or a record. isDeleted says that the object was seen to
	// leave, wasFoundTerminating that it was never seen before that, and isReplaced that a later pod stands for it.
	isDeleted, wasFoundTerminating, isReplaced bool
	// isGone marks a stand-in for an object that no longer exists.
	isGone bool

	isLate, isExpected, isAbandoned bool
}

func (s *subject) isReady() bool { return s.State == health.Ready }

func (s *subject) hasFailed() bool { return s.State == health.Failed || s.isSevere }

// lacksFields reports whether the rules of a match read fields that are not known.
func lacksFields(match index.Match[facts], rules []health.Rules) bool {
	return match.Content == nil && slices.ContainsFunc(match.Clauses, func(target int) bool { return len(rules[target].Fields) > 0 })
}

var worstFirst = []health.State{health.Failed, health.Unknown, health.InProgress, health.Ready}

// judge returns an object's worst health under the rules of the targets that select it. old is the previous subject, or nil.
func judge(match index.Match[facts], rules []health.Rules, old *subject, now time.Time) *subject {
	f := match.Object.Facts
	var content map[string]any
	if match.Content != nil {
		utilruntime.Must(json.Unmarshal(match.Content, &content))
	}
	s := &subject{uid: f.uid, created: f.created, dated: f.builtIn.Since, targets: match.Clauses, isUnread: lacksFields(match, rules)}
	s.revision, s.pod, s.isTerminating = objects.Revision(match.Object.ResourceVersion), f.pod, f.isTerminating
	s.shortage = f.shortage
	for i, target := range match.Clauses {
		judged := health.Health{State: health.Unknown, Message: "Copse has not yet read the fields of this object that the check's rules need", Since: f.builtIn.Since}
		if match.Content != nil || len(rules[target].Fields) == 0 {
			judged = rules[target].Judge(content, f.builtIn)
		}
		worse := slices.Index(worstFirst, s.State) - slices.Index(worstFirst, judged.State)
		if i == 0 || worse > 0 || worse == 0 && judged.HasLastError {
			s.Health = judged
		}
	}
	if s.Message != f.builtIn.Message { // which is clipped already, and shared among checks
		s.Message = conditions.Clip(s.Message)
		s.ownBytes = int32(max(len(s.Message)-shortMessage, 0))
	}

	switch isSame := old != nil && old.uid == s.uid; {
	// A pipeline that ships the fix must not stop at once on the error that it is fixing.
	case s.IsErrorSuperseded && (!isSame || !old.IsErrorSuperseded):
		s.Since = now
	// A controller gives its lastError a new time at each try, so the earlier time is kept.
	case isSame && s.HasLastError && old.HasLastError && (s.IsErrorSuperseded || old.Since.Before(s.dated)),
		isSame && !s.HasLastError && !old.HasLastError && old.State == s.State:
		s.Since = old.Since
	// A condition keeps its date when only its reason turns into an error, so the error is dated when it is first seen.
	case isSame && s.HasLastError && !old.HasLastError && !s.dated.After(old.dated):
		s.Since = now
	case isSame && s.HasLastError && old.HasLastError && !old.IsErrorSuperseded && !s.dated.After(old.dated):
		s.Since = old.Since
	// The object does not date this change, or another machine's clock is ahead.
	case isSame && s.dated.Equal(old.dated) && !s.HasLastError, s.dated.After(now):
		s.Since = now
	}
	return s
}
