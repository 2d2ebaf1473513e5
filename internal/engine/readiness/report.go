package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const maxBlockers = 100

// rank orders blockers, worst first.
type rank int

const (
	failedObject rank = iota
	unusableType
	awaitedType
	unreadableObject
	pendingObject
	missingObject
)

// finding is a blocker, and the reason that it would give the check.
type finding struct {
	v1alpha1.Blocker
	rank   rank
	reason string
	// shortage is set for a workload that is short of pods.
	shortage *shortage
}

func (f finding) compare(other finding) int {
	return cmp.Or(cmp.Compare(f.rank, other.rank), cmp.Compare(f.Since.Unix(), other.Since.Unix()), idOf(f.Blocker).Compare(idOf(other.Blocker)))
}

func idOf(b v1alpha1.Blocker) index.ID {
	return index.ID{Resource: schema.GroupResource{Group: b.Group, Resource: b.Resource}, Key: objects.Key{Namespace: b.Namespace, Name: b.Name}}
}

func describe(b v1alpha1.Blocker) string {
	if b.Namespace == "" {
		return b.Message
	}
	return fmt.Sprintf("%s: %s", idOf(b), b.Message)
}

// report returns the status of a check that has not ended.
func (t *tally) report(now time.Time) v1alpha1.ReadinessReport {
	counts, worst := t.counts(now)
	report := v1alpha1.ReadinessReport{ReadinessCounts: counts}
	var verdict conditions.Verdict
	switch message := conditions.FirstOf(describe(worst.Blocker), int(counts.BlockerCount)); {
	// Until the gate has its cutoffs the objects may be out of date, and a pipeline must not stop at a failure that is past.
	case t.isOnce() && (t.gate == nil || len(t.typesWithoutCutoff()) > 0):
		verdict = conditions.Reconciling(conditions.ReasonStarting, "Copse is listing the objects that exist now")
	case counts.BlockerCount > 0 && worst.rank <= unusableType:
		verdict = conditions.Stalled(worst.reason, message)
	case counts.BlockerCount > 0:
		verdict = conditions.Reconciling(worst.reason, message)
	case t.isOnce():
		verdict = conditions.Reconciling("Finishing", "nothing blocks the gate, and Copse is saving the result")
	default:
		verdict = allReady(counts)
	}
	report.Progress = verdict.At(t.check.Generation)
	if t.gate != nil {
		report.StartTime, report.Failures = &t.gate.StartTime, t.gate.Failures
	}
	return report
}

func allReady(counts v1alpha1.ReadinessCounts) conditions.Verdict {
	return conditions.Ready("AllReady", fmt.Sprintf("%d of %d objects are ready", counts.Ready, counts.Expected))
}

// finalReport returns the status of a check whose gate has an outcome.
func finalReport(check *v1alpha1.ReadinessCheck) v1alpha1.ReadinessReport {
	gate := check.Status.Gate
	counts := gate.Outcome.ReadinessCounts
	verdict := allReady(counts)
	switch {
	case gate.Outcome.TimedOut:
		verdict = conditions.Stalled("TimedOut", fmt.Sprintf("not ready after %s; to try again, change spec.revision, or delete and recreate the check", check.Spec.Timeout))
		if len(counts.Blockers) > 0 {
			verdict.Message += "; it waited for " + conditions.FirstOf(describe(counts.Blockers[0]), int(counts.BlockerCount))
		}
	case counts.Abandoned > 0:
		verdict = conditions.Ready("SomeAbandoned", fmt.Sprintf("%s, and %d ran out of retries; see status.failures of the ReadinessStatus for their names", verdict.Message, counts.Abandoned))
	}
	return v1alpha1.ReadinessReport{
		Progress: verdict.At(check.Generation), ReadinessCounts: counts,
		StartTime: &gate.StartTime, CompletionTime: &gate.Outcome.CompletionTime, Failures: gate.Failures,
	}
}

func (t *tally) counts(now time.Time) (counts v1alpha1.ReadinessCounts, worst finding) {
	sums := t.summed()
	counts = v1alpha1.ReadinessCounts{Abandoned: int32(len(sums.abandoned)), Resources: []v1alpha1.ResourceReadiness{}, Blockers: []v1alpha1.Blocker{}}
	for _, of := range t.types {
		count := sums.byType[of.Resource]
		count.Group, count.Resource = of.Resource.Group, of.Resource.Resource
		counts.Resources = append(counts.Resources, count)
		counts.Expected, counts.Ready = counts.Expected+count.Expected, counts.Ready+count.Ready
	}

	var findings []finding
	add := func(f finding) {
		counts.BlockerCount++
		if len(findings) < maxBlockers || f.compare(findings[maxBlockers-1]) < 0 {
			// A finding goes after its equals, so that the targets stay in their order.
			at, _ := slices.BinarySearchFunc(findings, f, func(held, f finding) int { return cmp.Or(held.compare(f), -1) })
			findings = slices.Insert(findings[:min(len(findings), maxBlockers-1)], at, f)
		}
	}
	for _, f := range t.shortfalls(now) {
		add(f)
	}
	for id, s := range sums.unready {
		add(objectFinding(id, s))
	}
	t.lacksPods = false
	for i := range findings {
		f := &findings[i]
		if f.shortage != nil {
			t.lacksPods = true
			f.Message = explainShortage(f.Blocker, f.shortage, t.surroundings, now)
		}
		counts.Blockers = append(counts.Blockers, f.Blocker)
	}
	if len(findings) > 0 {
		worst = findings[0]
	}
	return counts, worst
}

func objectFinding(id index.ID, s *subject) finding {
	f := finding{Blocker: blocker(id.Resource, v1alpha1.BlockerState(s.State), s.Message, s.Since), rank: pendingObject, reason: "ObjectNotReady"}
	f.Namespace, f.Name = id.Namespace, id.Name
	if !s.isTerminating && !s.isDeleted && !s.isGone {
		f.shortage = s.shortage
	}
	switch {
	case s.hasFailed():
		f.State, f.rank, f.reason = v1alpha1.BlockerFailed, failedObject, "ObjectFailed"
	case s.State == health.Unknown:
		f.rank = unreadableObject
	case s.State == notFound:
		f.rank, f.reason = missingObject, "ObjectNotFound"
	}
	return f
}

func blocker(resource schema.GroupResource, state v1alpha1.BlockerState, message string, since time.Time) v1alpha1.Blocker {
	return v1alpha1.Blocker{Group: resource.Group, Resource: resource.Resource, State: state, Message: message, Since: metav1.NewTime(since.Truncate(time.Second))}
}

// shortfalls returns the blockers that are not about an existing object: types that cannot be read, and objects that are missing.
func (t *tally) shortfalls(now time.Time) (findings []finding) {
	noticed := map[string]time.Time{}
	since := func(what ...any) time.Time {
		key := fmt.Sprintln(what...)
		noticed[key] = cmp.Or(t.noticed[key], now)
		return noticed[key]
	}
	for _, of := range t.types {
		if of.Problem == nil {
			continue
		}
		f := finding{Blocker: blocker(of.Resource, v1alpha1.BlockerUnknown, of.Problem.Message, since(of.Resource, of.Problem.Reason)), rank: unusableType, reason: of.Problem.Reason}
		// A CRD often comes with the rollout that is being waited for, and an outage passes.
		switch of.Problem.Reason {
		case objects.ReasonTypeNotFound:
			f.State, f.rank = v1alpha1.BlockerNotFound, awaitedType
		case objects.ReasonUnavailable:
			f.rank = awaitedType
		}
		findings = append(findings, f)
	}
	sums := t.summed()
	add := func(target int, name string, state v1alpha1.BlockerState, rank rank, reason, message string) {
		resource := selector.Resources(t.check.Spec.Targets[target].ObjectSelector)[0]
		f := finding{Blocker: blocker(resource, state, message, since(target, name, reason)), rank: rank, reason: reason}
		f.Name = name
		findings = append(findings, f)
	}
	for _, awaited := range t.awaitedNames() {
		if sums.names[awaited] == 0 {
			message := fmt.Sprintf("spec.targets[%d] names %s, but no object with that name matches the target yet", awaited.Target, awaited.Name)
			add(int(awaited.Target), awaited.Name, v1alpha1.BlockerNotFound, missingObject, "ObjectNotFound", message)
		}
	}
	for target, sum := range sums.targets {
		switch needed := t.minCount(target); {
		case sum.selected >= needed || t.wasFilled(target):
		case sum.selected+sum.abandoned >= needed:
			add(target, "", v1alpha1.BlockerFailed, failedObject, "ObjectFailed", t.tooManyAbandoned(target))
		default:
			message := fmt.Sprintf("spec.targets[%d] selects %d objects, but its minCount is %d", target, sum.selected, needed)
			add(target, "", v1alpha1.BlockerNotFound, missingObject, "TooFewObjects", message)
		}
	}
	if t.gate != nil && t.gate.HasUnlistedFailures {
		message := fmt.Sprintf("more than %d objects failed and were deleted, which is more than a gate can remember; change spec.revision to restart the gate", maxRecords)
		add(0, "", v1alpha1.BlockerFailed, failedObject, "ObjectFailed", message)
	}
	t.noticed = noticed
	return findings
}

func (t *tally) tooManyAbandoned(target int) string {
	sums := t.summed()
	var abandoned []index.ID
	for id, s := range sums.abandoned {
		if slices.Contains(s.targets, target) {
			abandoned = append(abandoned, id)
		}
	}
	first := slices.MinFunc(abandoned, index.ID.Compare)
	which := first.String()
	if s := sums.abandoned[first]; s.hasFailed() {
		which += ": " + clipForRecord(s.Message)
	}
	return fmt.Sprintf("spec.targets[%d] has a minCount of %d but only %d objects left, because %d ran out of retries (%s); recreate the failed objects, or lower minCount",
		target, t.minCount(target), sums.targets[target].selected, len(abandoned), conditions.FirstOf(which, len(abandoned)))
}

// nextChangeAt returns when time alone next changes the report, as when a lastError becomes severe, or zero for never.
func (t *tally) nextChangeAt() time.Time {
	sums := t.summed()
	next := sums.expiry
	for _, s := range sums.unready {
		if s.HasLastError && !s.isSevere {
			next = earlier(next, t.severeAt(s))
		}
	}
	return next
}
