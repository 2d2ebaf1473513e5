package quota

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// step is one kind of event. A seed leaves out each optional kind half of the time, so that
// some histories are calm enough to hold every limit, and others dwell on a few kinds of trouble.
type step struct {
	weight     int
	isOptional bool
	take       func(*simulation)
}

func everyStep() []step {
	return []step{
		{12, false, (*simulation).create},
		{8, true, (*simulation).resize},
		{6, false, (*simulation).judge},
		{10, false, (*simulation).land},
		{1, true, (*simulation).refuseAfterCopse},
		{5, false, (*simulation).deletePod},
		{10, false, (*simulation).advanceWatch},
		{6, false, (*simulation).settleOne},
		{2, false, (*simulation).passTime},
		{5, false, (*simulation).commitLate},
		{1, true, (*simulation).crash},
		{1, true, (*simulation).relist},
		{1, true, (*simulation).addNamespace},
		{2, true, (*simulation).move},
		{3, true, (*simulation).changeQuota},
	}
}

func oneOf[T any](s *simulation, values ...T) T { return values[s.random.IntN(len(values))] }

func (s *simulation) anyPod() *pod {
	if len(s.pods) == 0 {
		return nil
	}
	return oneOf(s, slices.SortedFunc(maps.Values(s.pods), func(a, b *pod) int { return cmp.Compare(a.revision, b.revision) })...)
}

// Few names, so that creates meet each other and objects that exist.
func (s *simulation) create() {
	namespace := oneOf(s, append(s.namespaces(), "shop", s.placements[len(s.placements)-1].name)...)
	s.send(nil, pod{key: objects.Key{Namespace: namespace, Name: oneOf(s, "a", "a", "b")}, uid: types.UID(s.unique("pod")), cpu: oneOf[int64](s, 1, 2, 3)})
}

// kube-apiserver may send an old object that is out of date.
func (s *simulation) resize() {
	old := s.anyPod()
	if old == nil {
		return
	}
	if earlier := oneOf(s, s.podEvents[max(len(s.podEvents)-4, 0):]...); !earlier.isDeleted && s.random.IntN(3) == 0 {
		old = earlier.pod
	}
	s.send(old, pod{key: old.key, uid: old.uid, cpu: max(old.cpu+oneOf[int64](s, -2, 1, 1, 2), 1)})
}

// Copse copies a pod from some ancestor, or updates a copy.
func (s *simulation) writeCopy() {
	next := pod{key: objects.Key{Namespace: oneOf(s, "team", "shop", "shop", "blog"), Name: "copy"}, uid: types.UID(s.unique("copy")), cpu: oneOf[int64](s, 1, 3)}
	old := s.pods[next.key]
	if old != nil {
		next.uid, next.cpu = old.uid, old.cpu+1
	}
	if above := s.path(next.key.Namespace)[1:]; len(above) > 0 {
		s.sendFrom(oneOf(s, above...), old, next)
	}
}

func (s *simulation) send(old *pod, next pod) { s.sendFrom("", old, next) }

// sendFrom takes the source of a copy, or "" for a tenant's write.
func (s *simulation) sendFrom(source string, old *pod, next pod) {
	r := oneOf(s, s.replicas...)
	for r.Forest.Namespace(next.key.Namespace) == nil { // as Admit waits for it
		r.seeNamespaces(1)
	}
	w := &write{old: old, next: next, replica: r, began: time.Now(), waiter: &waiter{
		resource: accounting.Pods, key: next.key, attempt: ledger.Attempt{ID: s.unique("write"), UID: next.uid},
		after: s.factsOf(&next), judged: make(chan outcome, 1), source: source, leavesOutExempt: s.flaw.leavesCopiesUncharged,
	}}
	if old != nil {
		w.attempt.Base, w.waiter.old, w.before = old.revision, &accounting.Object{}, s.factsOf(old)
	}
	s.writes = append(s.writes, w)
	s.note("%s asks replica %d for %v in place of %v", w.attempt.ID, slices.Index(s.replicas, r), next, old)
	if s.random.IntN(4) > 0 {
		s.judgeAt(r)
	}
}

func (s *simulation) where(state state) []*write {
	return slices.DeleteFunc(slices.Clone(s.writes), func(w *write) bool { return w.state != state })
}

func (s *simulation) judge() {
	if writes := s.where(waiting); len(writes) > 0 {
		s.judgeAt(oneOf(s, writes...).replica)
	}
}

// judgeAt decides all that wait at a replica as one batch. After a conflict, others may come between.
func (s *simulation) judgeAt(r *replica) {
	writes := slices.DeleteFunc(s.where(waiting), func(w *write) bool { return w.replica != r })
	in := lane{root: "acme", resource: accounting.Pods, isForCopies: len(writes) > 0 && writes[len(writes)-1].source != ""}
	writes = slices.DeleteFunc(writes, func(w *write) bool { return (w.source != "") != in.isForCopies })
	batch := make([]*waiter, len(writes))
	for i, w := range writes {
		batch[i] = w.waiter
	}
	decided := r.batcher.decide(s.t.Context(), in, batch)
	if decided == 0 && s.random.IntN(3) > 0 {
		decided = r.batcher.decide(s.t.Context(), in, batch)
	}
	for _, w := range writes[:decided] {
		result := <-w.judged
		s.note("%s gets the refusal %v and the delay %v", w.attempt.ID, result.refusal, result.delay)
		s.checkThatCopyPassed(w, result)
		if s.shares != nil {
			s.checkThePromise(w, result)
		}
		if !w.mayHoldRoom {
			w.judgedAt, w.forestRevision = len(s.etcd.log), s.placements[r.seenPlacements-1].revision
		}
		s.checkThatWarnNeverObjects(w, result)
		w.mayHoldRoom = w.mayHoldRoom || result.isOutage
		switch {
		case result.isOutage && s.hasLenientQuotas:
			s.admitIfItMayGoUnchecked(w)
		case result.refusal != nil:
			s.seen["refusals"]++
			s.turnAway(w)
		case result.delay == nil:
			s.seen["admissions"]++
			w.state = admitted
			s.checkThatGrowthFits(w)
		}
	}
}

// admitIfItMayGoUnchecked does what Admit does when etcd gives no answer.
func (s *simulation) admitIfItMayGoUnchecked(w *write) {
	path := w.replica.Forest.Position(w.key.Namespace).Path()
	records := w.replica.Ledger.RecordsOn(path).Records
	if !w.mayGoUnchecked(records, path, outage) && !s.flaw.failsOpen {
		return
	}
	s.note("%s is admitted unchecked", w.attempt.ID)
	s.seen["unchecked admissions"]++
	w.state, w.knownAsStrict = admitted, map[types.UID]int64{}
	for _, record := range records {
		if record.Quota.Enforcement == v1alpha1.EnforcementStrict {
			w.knownAsStrict[record.Quota.UID] = record.Quota.Generation
		}
	}
}

func (s *simulation) changeEnforcement() {
	namespace, r := oneOf(s, "acme", "team", "team"), oneOf(s, s.replicas...)
	if s.quotas[namespace] == nil {
		return
	}
	enforcement := oneOf(s, v1alpha1.EnforcementBestEffort, v1alpha1.EnforcementBestEffort, v1alpha1.EnforcementWarn, v1alpha1.EnforcementStrict)
	s.setQuota(namespace, s.quotas[namespace].Spec.Hard).Spec.Enforcement = enforcement
	s.note("the quota of %s becomes %s", namespace, enforcement)
	s.hasLenientQuotas, s.mayExceed[namespace] = true, true
	r.seeQuotas()
	s.settleAt(r, namespace)
}

func (s *simulation) turnAway(w *write) {
	w.state = turnedAway
	if w.mayHoldRoom && !s.flaw.keepsRefusals {
		s.seen["withdrawals"]++
		w.replica.withdraw(w.attempt.ID, w.replica.Forest.Path(w.key.Namespace))
	}
}

// endOverdue applies kube-apiserver's deadlines.
func (s *simulation) endOverdue() {
	for _, w := range s.writes {
		if age := time.Since(w.began); w.state == waiting && age > webhookDeadline {
			s.turnAway(w)
		} else if w.state == admitted && age > writeDeadline {
			w.state = over
		}
	}
}

func (s *simulation) land() {
	writes := s.where(admitted)
	if len(writes) == 0 {
		return
	}
	w := oneOf(s, writes...)
	w.state = over
	if s.pods[w.key] == w.old {
		s.writePod(w.next, false)
		w.landedAt = s.revision
		s.note("%s lands at %d", w.attempt.ID, s.revision)
	}
}

func (s *simulation) refuseAfterCopse() {
	if writes := s.where(admitted); len(writes) > 0 {
		oneOf(s, writes...).state = over
	}
}

func (s *simulation) deletePod() {
	if victim := s.anyPod(); victim != nil {
		s.writePod(*victim, true)
		s.note("%s is deleted at %d", victim.key, s.revision)
	}
}

// The first replica's pods, and the second's namespaces, lag far behind.
func (s *simulation) advanceWatch() {
	i, events := s.random.IntN(len(s.replicas)), oneOf(s, 1, 2, all, all)
	r, isStalled := s.replicas[i], s.random.IntN(10) > 0
	for watch, advance := range []func(int){r.seePods, r.seeNamespaces, r.link.deliver, func(int) { r.seeQuotas() }} {
		if s.random.IntN(3) > 0 && (watch != i || i > 1 || !isStalled) {
			advance(events)
		}
	}
}

func (s *simulation) settleOne() {
	s.settleAt(oneOf(s, s.replicas...), oneOf(s, "acme", "acme", "team", "team", "shop", "blog"))
}

func (s *simulation) settleAt(r *replica, namespace string) {
	s.note("replica %d settles %s", slices.Index(s.replicas, r), namespace)
	// The world moves on between the reads of overdue attempts and the commit that rests on them.
	var read map[objects.Key]*pod
	r.Reader = reads{s.cluster, func(key objects.Key) *pod {
		if read == nil {
			s.seen["reads of overdue attempts"]++
			read = maps.Clone(s.pods)
			for range s.random.IntN(4) {
				oneOf(s, s.create, s.land, s.deletePod, s.advanceWatch)()
			}
		}
		if s.flaw.read != nil {
			return s.flaw.read(r, key)
		}
		return read[key]
	}}
	for range oneOf(s, 1, 2) { // the queue tries again after a conflict
		read = nil
		if err := r.settler.settle(s.t.Context(), objects.Key{Namespace: namespace, Name: "budget"}); err != nil {
			s.note("and fails: %v", err)
		}
	}
}

// One replica sets its timer before the pause, and it fires after.
func (s *simulation) passTime() {
	r, namespace, pause := oneOf(s, s.replicas...), oneOf(s, "acme", "team"), oneOf(s, 2*time.Second, 30*time.Second, 61*time.Second)
	r.link.deliver(all)
	s.settleAt(r, namespace)
	s.note("%v pass", pause)
	time.Sleep(pause) // of the bubble's clock
	s.endOverdue()
	s.settleAt(r, namespace)
}

func (s *simulation) commitLate() {
	if len(s.etcd.late) > 0 {
		i, before := s.random.IntN(len(s.etcd.late)), len(s.etcd.log)
		s.note("a transaction arrives late")
		s.etcd.apply(s.etcd.late[i])
		s.etcd.late = slices.Delete(s.etcd.late, i, i+1)
		s.seen["late commits"] += len(s.etcd.log) - before
	}
}

func (s *simulation) crash() {
	i := s.random.IntN(len(s.replicas))
	s.note("replica %d restarts", i)
	s.seen["crashes"]++
	for _, w := range s.where(waiting) {
		if w.replica == s.replicas[i] {
			w.state = over
		}
	}
	s.replicas[i].stop()
	s.replicas[i] = s.startReplica()
}

func (s *simulation) relist() { oneOf(s, s.replicas...).listPods() }

// A new namespace is empty, so it excuses nothing.
func (s *simulation) addNamespace() {
	s.place(s.unique("new"), oneOf(s, "acme", "team", "shop"))
	s.note("placed %v", s.placements[len(s.placements)-1])
}

func (s *simulation) move() {
	s.moveTo(oneOf(s, "shop", "guest"), oneOf(s, "acme", "team", "blog", ""))
}

func (s *simulation) moveTo(namespace, parent string) {
	before := &cluster{parents: maps.Clone(s.parents)}
	s.place(namespace, parent)
	s.note("placed %v", s.placements[len(s.placements)-1])
	s.seen["moves"]++
	for name := range s.parents {
		for _, top := range s.path(name) {
			if !before.isUnder(name, top) {
				s.enteredAt[membership{name, top}], s.mayExceed[top] = s.revision, true
			}
		}
	}
}

// A quota is made, edited or deleted. The replica that took the write often hears of it first.
func (s *simulation) changeQuota() {
	namespace, r := oneOf(s, "acme", "team", "team", "shop", "blog"), oneOf(s, s.replicas...)
	if s.quotas[namespace] != nil && s.random.IntN(4) == 0 {
		delete(s.quotas, namespace)
	} else {
		s.setQuota(namespace, oneOf(s, load{2, 0}, load{4, 0}, load{0, 6}, load{3, 5}, load{5, 12}).limits())
	}
	s.note("the quota of %s changes", namespace)
	s.seen["quota changes"]++
	s.mayExceed[namespace] = true
	if s.random.IntN(4) > 0 {
		r.seeQuotas()
		s.settleAt(r, namespace)
	}
}
