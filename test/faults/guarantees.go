package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// judgeHistory has the guarantees that no wait can mend.
func judgeHistory(r round) error {
	return errors.Join(noLimitExceeded(r), noShareTaken(r), noShareRefused(r), noWriteLost(r), noNamespaceWronglyDeleted(r), noCopyWronglyDeleted(r), noCycle(r),
		restartFailsNoRequest(r), gatesPassOnlyWhenDue(r), passedGatesStay(r), partitionIsContained(r), fullStoreFailsNoRead(r), nothingExpiresEarly(r))
}

// judgeEnd has those that must come true.
func judgeEnd(r round) error {
	return errors.Join(watchersHoldTheTruth(r), replicasServeTheTruth(r), hostHasConverged(r), gatesPass(r), storeHasNoAlarm(r), noTimeIsLost(r), expiredOnesGo(r))
}

// noLimitExceeded checks each create against every state that the cluster was ever in. A move may
// take a quota past its limit, so it leaves out a namespace that has been outside the quota in this round.
//
// So may a copy from above the quota's subtree, and it can land ahead of a write that was admitted before it.
// Such a copy therefore counts against other writes only if it was there when the round began.
func noLimitExceeded(r round) (err error) {
	created := sets.New[key]()
	quotas, strangers := r.before.keysOf(treeQuotas), map[key]sets.Set[string]{}
	noteStrangers := func(now state) {
		for _, quota := range quotas {
			for _, namespace := range now.keysOf(namespaces) {
				if namespace.name != quota.namespace && !slices.Contains(now.ancestors(namespace.name), quota.namespace) {
					strangers[quota] = strangers[quota].Union(sets.New(namespace.name))
				}
			}
		}
	}
	noteStrangers(r.before)
	r.replay(func(c change, _ object, existed bool, now state) {
		if c.key.resource == namespaces {
			noteStrangers(now)
		}
		if !existed {
			created.Insert(c.key)
		}
		for _, quota := range quotas {
			limit, isLimited := r.before[quota].limits[c.key.resource]
			if existed || !isLimited {
				continue
			}
			held := slices.DeleteFunc(now.charged(c.key.resource, quota.namespace), func(k key) bool {
				isExempt := created.Has(k) && now.comesFromAbove(k, quota.namespace)
				return isExempt || strangers[quota].Has(k.namespace) || k.resource == namespaces && strangers[quota].Has(k.name)
			})
			if len(held) > limit && slices.Contains(held, c.key) {
				err = errors.Join(err, fmt.Errorf("limit exceeded: at revision %d, %s took %s to %d of %d", c.revision, c.key, quota, len(held), limit))
			}
		}
	})
	return err
}

// noWriteLost wants each object to be as the last acknowledged write left it, or as one whose outcome is unknown would.
func noWriteLost(r round) (err error) {
	acknowledged, unknown := map[key]value{}, map[key][]value{}
	for k, held := range r.before {
		if held.from == "" {
			acknowledged[k] = r.before.valueOf(k)
		}
	}
	for _, request := range slices.Concat(r.lately(unanswered), r.requests) {
		for k, written := range request.writes {
			switch request.outcome {
			case done:
				acknowledged[k] = written
			case failed, unanswered:
				unknown[k] = append(unknown[k], written)
			}
		}
	}
	// A Subnamespace is stored first, and taken back if its namespace is refused, even after its client has gone.
	for _, request := range r.lately(failed, unanswered) {
		for k, written := range request.writes {
			if k.resource == subnamespaces && written == present && !r.before.isLive(namespaceKey(k.name)) && !r.after.isLive(namespaceKey(k.name)) {
				unknown[k] = append(unknown[k], absent)
			}
		}
	}
	for k, held := range r.after {
		if _, isKnown := acknowledged[k]; !isKnown && held.from == "" {
			acknowledged[k] = absent
		}
	}
	for k, want := range acknowledged {
		got := r.after.valueOf(k)
		if got != want && !slices.Contains(unknown[k], got) && (got != absent || !r.mayHaveExpired(k)) {
			err = errors.Join(err, fmt.Errorf("write lost: %s is %s, and was acknowledged as %s", k, got, want))
		}
	}
	return err
}

// noNamespaceWronglyDeleted wants a request, which was not refused, behind each deletion, other than a preview's.
func noNamespaceWronglyDeleted(r round) (err error) {
	requests := slices.Concat(r.lately(unanswered), r.requests)
	r.replay(func(c change, old object, existed bool, now state) {
		if c.key.resource == namespaces && existed && !old.isTerminating && !now.isLive(c.key) && !isPreview(c.key.name) &&
			!slices.ContainsFunc(requests, func(asked request) bool { return asked.writes[c.key] == absent && asked.outcome != refused }) {
			err = errors.Join(err, fmt.Errorf("namespace wrongly deleted: %s, at revision %d", c.key.name, c.revision))
		}
	})
	return err
}

// noCopyWronglyDeleted lets a copy go only if, at some moment of its life in this round, it was not due.
func noCopyWronglyDeleted(r round) (err error) {
	mayGo := sets.New[key]()
	noteUndue := func(now state) {
		for k, held := range now {
			if held.from != "" && !now.isDue(k, held.from) {
				mayGo.Insert(k)
			}
		}
	}
	noteUndue(r.before)
	r.replay(func(c change, old object, _ bool, now state) {
		if c.next == nil && old.from != "" {
			if !mayGo.Has(c.key) {
				err = errors.Join(err, fmt.Errorf("copy wrongly deleted: %s from %s, at revision %d", c.key, old.from, c.revision))
			}
			mayGo.Delete(c.key)
		}
		noteUndue(now)
	})
	return err
}

// noCycle wants no two opposing moves both to have landed.
func noCycle(r round) (err error) {
	r.replay(func(c change, _ object, _ bool, now state) {
		if c.key.resource == namespaces && slices.Contains(now.ancestors(c.key.name), c.key.name) {
			err = errors.Join(err, fmt.Errorf("cycle: %s is its own ancestor at revision %d", c.key.name, c.revision))
		}
	})
	return err
}

// restartFailsNoRequest wants a verdict for every request of a rolling restart, at the first try. Only
// what an earlier fault left in flight may be waited for, as docs/concepts/quota.md and docs/concepts/trees.md state.
func restartFailsNoRequest(r round) (err error) {
	if r.fault != rollingRestart {
		return nil
	}
	hasLeftovers := len(r.lately(failed, unanswered)) > 0
	for _, request := range r.requests {
		waited := strings.Contains(request.message, "admitted writes are still in flight") || strings.Contains(request.message, "waiting for an earlier change")
		if request.outcome != done && request.outcome != refused && (!waited || !hasLeftovers) {
			err = errors.Join(err, fmt.Errorf("request failed in a rolling restart: %s", request))
		}
	}
	return err
}

// gatesPassOnlyWhenDue wants a request, which was not refused, behind the ConfigMap of each gate that is Ready.
func gatesPassOnlyWhenDue(r round) (err error) {
	requests := slices.Concat(r.earlier, r.requests)
	for _, gate := range r.after.gates() {
		isAskedFor := func(asked request) bool { return asked.writes[awaitedBy(gate)] == present && asked.outcome != refused }
		if r.after[gate].isReady && !slices.ContainsFunc(requests, isAskedFor) {
			err = errors.Join(err, fmt.Errorf("gate wrongly passed: %s, whose object never existed", gate))
		}
	}
	return err
}

// passedGatesStay wants a gate to stay Ready although its ConfigMap goes. Only after a lost store does it run again.
func passedGatesStay(r round) (err error) {
	if r.fault == restoreEtcd || r.fault == wipeEtcd {
		return nil
	}
	for _, gate := range r.after.gates() {
		if r.before[gate].isReady && !r.after[gate].isReady {
			err = errors.Join(err, fmt.Errorf("gate's outcome lost: %s had passed", gate))
		}
	}
	return err
}

// gatesPass wants each gate whose ConfigMap exists to be Ready.
func gatesPass(r round) (err error) {
	for _, gate := range r.after.gates() {
		if r.after.isLive(awaitedBy(gate)) && !r.after[gate].isReady {
			err = errors.Join(err, fmt.Errorf("%s has not passed, and its object exists", gate))
		}
	}
	return err
}

// partitionIsContained wants the other replicas to answer a get. The one that is cut off must fail or warn: it cannot know that its view is current.
func partitionIsContained(r round) (err error) {
	for _, request := range r.requests {
		if request.action == askCutOff && request.outcome == done {
			err = errors.Join(err, fmt.Errorf("a replica answered without its etcd, and gave no warning: %s", request))
		}
		if request.action == askConnected && request.outcome != done {
			err = errors.Join(err, fmt.Errorf("a partition stopped another replica: %s", request))
		}
	}
	return err
}

// fullStoreFailsNoRead wants reads, and the deletes of pods, to go on while Copse's etcd is full and while it is repaired.
func fullStoreFailsNoRead(r round) (err error) {
	if r.fault != fillEtcd {
		return nil
	}
	for _, request := range r.requests {
		if (request.action == "read" || request.action == "delete "+pods) && request.outcome != done {
			err = errors.Join(err, fmt.Errorf("request failed in a full store: %s", request))
		}
	}
	return err
}

// storeHasNoAlarm wants Copse to have cleared the alarm of a full etcd, since nobody else does.
func storeHasNoAlarm(r round) error {
	if len(r.alarms) > 0 {
		return fmt.Errorf("the store still has the alarms %v", r.alarms)
	}
	return nil
}

// watchersHoldTheTruth judges clients that have watched since before the first fault.
func watchersHoldTheTruth(r round) error { return compareSights(r.after, r.watchers) }

// replicasServeTheTruth judges each replica's own answers.
func replicasServeTheTruth(r round) error { return compareSights(r.after, r.replicas) }

func compareSights(truth state, sights []sight) (err error) {
	facts := factsOf(truth)
	for _, seen := range sights {
		for k := range sets.KeySet(facts).Union(sets.KeySet(seen.facts)) {
			isInScope := k.resource == seen.resource && (seen.namespace == "" || seen.namespace == k.namespace)
			// A namespace that is being emptied holds nothing for certain.
			if isInScope && !truth[namespaceKey(k.namespace)].isTerminating && seen.facts[k] != facts[k] {
				err = errors.Join(err, fmt.Errorf("%s has %s as %q, and it is %q", seen.who, k, seen.facts[k], facts[k]))
			}
		}
	}
	return err
}

// hostHasConverged wants every copy and depth label in place, no other, and every status to say so.
// A full quota is no excuse: no quota of the workload has a copy whose source is in its own subtree.
func hostHasConverged(r round) (err error) {
	due := r.after.copiesDue()
	for k, from := range due {
		if r.after[k].from != from {
			err = errors.Join(err, fmt.Errorf("%s is not copied from %s", k, from))
		}
	}
	for k, held := range r.after {
		switch {
		case held.from != "" && due[k] == "" && r.after.isLive(namespaceKey(k.namespace)):
			err = errors.Join(err, fmt.Errorf("%s is still copied from %s", k, held.from))
		case k.resource == namespaces && !held.isTerminating && !maps.Equal(held.depths, depthsOf(r.after, k.name)):
			err = errors.Join(err, fmt.Errorf("%s has the depth labels %v", k, held.depths))
		// A Subnamespace whose create or delete was cut short has no namespace, and is not Ready.
		case !held.isReady && (k.resource == treeQuotas || k.resource == subnamespaces && r.after.isLive(namespaceKey(k.name))):
			err = errors.Join(err, fmt.Errorf("%s is not Ready", k))
		}
	}
	return err
}

func depthsOf(s state, namespace string) map[string]int {
	above, depths := s.ancestors(namespace), map[string]int{namespace: 0}
	for i, ancestor := range above {
		depths[ancestor] = len(above) - i
	}
	return depths
}

// nothingLingers judges the end of a run: every namespace has finished deleting, and every reservation has ended.
func nothingLingers(s state, reserved map[key]int) (err error) {
	for k, held := range s {
		if held.isTerminating {
			err = errors.Join(err, fmt.Errorf("%s is still terminating", k))
		}
	}
	for quota, count := range reserved {
		if count > 0 {
			err = errors.Join(err, fmt.Errorf("%s still has %d reserved", quota, count))
		}
	}
	return err
}
