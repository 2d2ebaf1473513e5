package readiness

import (
	"fmt"
	"slices"
	"strconv"
	"time"
	"unique"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	maxRecords = 256
	// A gate may write its records recordBurst times in a row, and then once in each recordInterval.
	recordBurst    = 20
	recordInterval = time.Second
)

func newRecordLimiter() *rate.Limiter {
	return rate.NewLimiter(rate.Every(recordInterval), recordBurst)
}

func clipForRecord(text string) string { return fmt.Sprintf("%.256s", text) }

// need is the priority of a record when the gate has no room for all of them. The lowest value is kept first.
type need int

const (
	blocksForGood need = iota
	hasFailed
	isNamed
	isPending
	isReady
	noLongerCounts
	needs
)

func (t *tally) needOf(id index.ID, r assessment) need {
	switch {
	case r.standing == nil || r.standing.isAbandoned:
		return noLongerCounts
	case r.blocksForGood():
		return blocksForGood
	case r.state == v1alpha1.GateObjectFailed:
		return hasFailed
	case t.isNamed(id, r.source):
		return isNamed
	case r.state == v1alpha1.GateObjectReady:
		return isReady
	}
	return isPending
}

// record updates next.Objects, for the types that have a cutoff in next.
func (t *tally) record(next *v1alpha1.ReadinessGate) {
	// Within one priority, objects that have a record keep it, or the gate would be written over and over.
	var held, added [needs][]index.ID
	for id, r := range t.recollections() {
		if r.source == nil || findCutoff(next, id.Resource) == nil {
			continue
		}
		need := t.needOf(id, r)
		isExpected := r.standing != nil && r.standing.isExpected || r.standing == nil && !t.isLate(id.Resource, r.source)
		switch {
		case t.records[id] != nil:
			held[need] = append(held[need], id)
		case isExpected && len(added[need]) <= maxRecords:
			added[need] = append(added[need], id)
		}
	}
	if len(held[blocksForGood])+len(added[blocksForGood]) > maxRecords {
		next.HasUnlistedFailures = true
	}
	var chosen []index.ID
	for need := range needs {
		chosen = slices.Concat(chosen, held[need], added[need])
	}
	chosen = chosen[:min(len(chosen), maxRecords)]
	slices.SortFunc(chosen, index.ID.Compare)

	before := map[index.ID]v1alpha1.GateObject{}
	for _, record := range next.Objects {
		before[idOfRecord(record)] = record
	}
	next.Objects = nil
	for _, id := range chosen {
		record := recordOf(id, t.recollectionOf(id))
		next.Objects = append(next.Objects, carryOver(before[id], record))
	}
}

// carryOver keeps in a new record what the earlier one, perhaps another leader's, first saw of the same object and state.
func carryOver(was, record v1alpha1.GateObject) v1alpha1.GateObject {
	if was.UID != record.UID {
		return record
	}
	if was.State == record.State {
		record.Message, record.ResourceVersion = was.Message, was.ResourceVersion
	}
	hasStoppedSince := record.Pod != nil && record.State == v1alpha1.GateObjectDeleted && was.Since.Before(&record.Since)
	if was.State == record.State && !hasStoppedSince {
		record.Since = was.Since
	}
	if was.Pod != nil && record.Pod != nil {
		record.Pod.CreatedAtVersion = was.Pod.CreatedAtVersion
	}
	return record
}

func idOfRecord(record v1alpha1.GateObject) index.ID {
	return idOf(v1alpha1.Blocker{Group: record.Group, Resource: record.Resource, Namespace: record.Namespace, Name: record.Name})
}

func recordOf(id index.ID, r assessment) v1alpha1.GateObject {
	s := r.source
	record := v1alpha1.GateObject{
		Group: id.Resource.Group, Resource: id.Resource.Resource, Namespace: id.Namespace, Name: id.Name,
		UID: s.uid, CreationTimestamp: metav1.NewTime(s.created),
		State: r.state, Since: metav1.NewTime(s.Since.Truncate(time.Second)), ResourceVersion: formatRevision(s.revision),
	}
	for _, target := range s.targets {
		record.Targets = append(record.Targets, int32(target))
	}
	if r.state == v1alpha1.GateObjectFailed {
		record.Message = clipForRecord(s.Message)
	}
	if s.pod.isControlled() {
		record.Pod = &v1alpha1.GatePod{
			Controller: s.pod.controller.Value(), Template: s.pod.template.Value(), CreatedAtVersion: formatRevision(s.appearedAt), HasEnded: s.pod.hasEnded,
		}
	}
	return record
}

// subjectOf turns a stored record back into a subject.
func subjectOf(record v1alpha1.GateObject) *subject {
	s := &subject{
		Health: health.Health{State: health.InProgress, Message: "it is not ready", Since: record.Since.Time},
		uid:    record.UID, created: record.CreationTimestamp.Time, revision: objects.Revision(record.ResourceVersion),
		isDeleted:  record.State == v1alpha1.GateObjectDeleted,
		isReplaced: record.State == v1alpha1.GateObjectReplaced,
	}
	if record.State == v1alpha1.GateObjectReady {
		s.State, s.Message = health.Ready, ""
	}
	if record.State == v1alpha1.GateObjectFailed {
		s.State, s.Message = health.Failed, record.Message
	}
	for _, target := range record.Targets {
		s.targets = append(s.targets, int(target))
	}
	if pod := record.Pod; pod != nil {
		s.pod = podFacts{controller: unique.Make(pod.Controller), template: unique.Make(pod.Template), hasEnded: pod.HasEnded}
		s.appearedAt = objects.Revision(pod.CreatedAtVersion)
	}
	return s
}

func formatRevision(revision uint64) string {
	if revision == 0 {
		return ""
	}
	return strconv.FormatUint(revision, 10)
}
