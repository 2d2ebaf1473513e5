package quota

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// In these histories acme has a fixed limit, and the namespaces below it get, change and lose guarantees, which nest.

const (
	roomIsKept   guarantee = "the root's limit holds all that exists, may land or is guaranteed"
	promiseHolds guarantee = "no quota above refuses a subtree that is within its guarantee"
	sharesFill   guarantee = "borrowers get exactly what is free, and then each guarantee fills"
)

var rootLimit, shareLimit = load{7, 14}, load{50, 100}

// change is an admitted guarantee or move, which may yet land.
type change struct {
	began time.Time
	// next is the quota that is written over old. Without it, namespace moves from one parent to another.
	next, old           *v1alpha1.TreeQuota
	namespace, from, to string
}

type shares struct {
	pending []*change
	// most is, by namespace, the largest guarantee that was ever asked for.
	most     map[string]load
	hasMoved bool
}

func stepsWithShares() []step {
	return []step{
		{12, false, (*simulation).create}, {6, true, (*simulation).resize}, {6, false, (*simulation).judge}, {10, false, (*simulation).land},
		{1, true, (*simulation).refuseAfterCopse}, {6, false, (*simulation).deletePod}, {12, false, (*simulation).advanceWatch},
		{8, false, (*simulation).settleOne}, {2, false, (*simulation).passTime}, {4, false, (*simulation).commitLate},
		{1, true, (*simulation).crash}, {1, true, (*simulation).relist}, {1, true, (*simulation).addNamespace},
		{4, false, (*simulation).askGuarantee}, {3, true, (*simulation).askMove}, {7, false, (*simulation).landChange}, {1, true, (*simulation).dropGuarantee},
	}
}

func simulateShares(t *testing.T, seed uint64, flaw flaw) *simulation {
	return simulateSteps(t, seed, flaw, stepsWithShares(), func(s *simulation) {
		s.shares = &shares{most: map[string]load{}}
		s.setQuota("acme", rootLimit.limits())
	})
}

// pledge asks a replica whose forest has caught up, as admission makes sure of.
func (s *simulation) pledge(what string, request func(*replica) pledging, next *change) {
	r := oneOf(s, s.replicas...)
	r.seeNamespaces(all)
	if s.random.IntN(3) > 0 {
		r.catchUp()
	}
	p := request(r)
	p.ID = s.unique("pledge")
	result := r.pledgeOnce(s.t.Context(), p)
	s.note("%s asks for %s, and gets the refusal %v and the delay %v", p.ID, what, result.refusal, result.delay)
	switch {
	case result.isOutage:
		r.withdraw(p.ID, p.path)
	case result.refusal != nil:
		s.seen["refused pledges"]++
	case result.delay == nil:
		s.shares.pending = append(s.shares.pending, next)
	}
}

func (s *simulation) askGuarantee() {
	namespace, amounts := oneOf(s, "team", "team", "shop", "shop", "blog"), oneOf(s, load{1, 0}, load{2, 4}, load{3, 0}, load{0, 5}, load{4, 8})
	old := s.quotas[namespace]
	next := &v1alpha1.TreeQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "budget", UID: types.UID(s.unique(namespace)), Generation: 1},
		Spec:       v1alpha1.TreeQuotaSpec{Enforcement: v1alpha1.EnforcementStrict, Hard: shareLimit.limits(), Guaranteed: amounts.limits()},
	}
	if old != nil {
		next.UID, next.Generation = old.UID, old.Generation+1
	}
	s.shares.most[namespace] = s.shares.most[namespace].atLeast(amounts)
	asked := &change{began: time.Now(), next: next, old: old, namespace: namespace}
	if !raisesGuarantee(next, old) || s.flaw.skipsPledges {
		s.shares.pending = append(s.shares.pending, asked)
		return
	}
	s.pledge(fmt.Sprint(amounts, " in ", namespace), func(r *replica) pledging { return r.pledgeOfGuarantee(specOf(next), false) }, asked)
}

// Only shop moves, and one move at a time, as the intents see to.
func (s *simulation) askMove() {
	asked := &change{began: time.Now(), namespace: "shop", from: s.parents["shop"], to: oneOf(s, "acme", "team", "blog")}
	if asked.to == asked.from || slices.ContainsFunc(s.landable(), func(c *change) bool { return c.next == nil }) {
		return
	}
	s.shares.hasMoved = true
	if s.flaw.skipsPledgesOfMoves {
		s.shares.pending = append(s.shares.pending, asked)
		return
	}
	s.pledge("a move to "+asked.to, func(r *replica) pledging {
		return pledgeOfMove(r.Forest.Position("shop"), r.Forest.Path(asked.to), false)
	}, asked)
}

// landable lists the changes that may yet land.
func (s *simulation) landable() []*change {
	s.shares.pending = slices.DeleteFunc(s.shares.pending, func(c *change) bool {
		return time.Since(c.began) > writeDeadline || c.next != nil && s.quotas[c.namespace] != c.old
	})
	return s.shares.pending
}

func (s *simulation) landChange() {
	if len(s.landable()) == 0 {
		return
	}
	c := oneOf(s, s.shares.pending...)
	s.shares.pending = slices.DeleteFunc(s.shares.pending, func(other *change) bool { return other == c })
	switch {
	case s.random.IntN(8) == 0:
		s.seen["pledges that never land"]++
	case c.next != nil:
		s.quotas[c.namespace] = c.next
		s.note("%s is guaranteed %v", c.namespace, loadOf(c.next.Spec.Guaranteed))
		if s.parents["shop"] == "team" && s.quotas["shop"] != nil && s.quotas["team"] != nil {
			s.seen["nested guarantees"]++
		}
		r := oneOf(s, s.replicas...)
		r.seeQuotas()
		s.settleAt(r, c.namespace)
	default:
		s.moveTo(c.namespace, c.to)
	}
}

func (s *simulation) dropGuarantee() {
	namespace := oneOf(s, "team", "shop", "blog")
	s.note("the quota of %s is deleted", namespace)
	delete(s.quotas, namespace)
	// A create that was admitted before is not kept waiting for the name to be free again.
	s.shares.pending = slices.DeleteFunc(s.shares.pending, func(c *change) bool { return c.next != nil && c.namespace == namespace })
}

// charge is the model: a subtree costs the larger of its guarantee, and what it holds with what its children cost.
func charge(top string, parents map[string]string, held, guaranteed map[string]load) load {
	taken := held[top]
	for child, parent := range parents {
		if parent == top {
			taken = taken.plus(charge(child, parents, held, guaranteed))
		}
	}
	return taken.atLeast(guaranteed[top])
}

// heldBy adds up, by namespace, the largest version of each name among some pods.
func heldBy(pods []*pod) map[string]load {
	largest, held := map[objects.Key]load{}, map[string]load{}
	for _, p := range pods {
		largest[p.key] = largest[p.key].atLeast(p.load())
	}
	for key, each := range largest {
		held[key.Namespace] = held[key.Namespace].plus(each)
	}
	return held
}

func (s *simulation) guaranteed() map[string]load {
	guaranteed := map[string]load{}
	for namespace, quota := range s.quotas {
		guaranteed[namespace] = loadOf(quota.Spec.Guaranteed)
	}
	return guaranteed
}

// checkThatRoomIsKept takes the worst of all that may land.
func (s *simulation) checkThatRoomIsKept() {
	pods, guaranteed, trees := slices.Collect(maps.Values(s.pods)), s.guaranteed(), []map[string]string{s.parents}
	for _, w := range s.writes {
		if s.canLand(w) {
			pods = append(pods, &w.next)
		}
	}
	for _, c := range s.landable() {
		if c.next != nil {
			guaranteed[c.namespace] = guaranteed[c.namespace].atLeast(loadOf(c.next.Spec.Guaranteed))
			continue
		}
		trees = append(trees, maps.Clone(s.parents))
		trees[len(trees)-1][c.namespace] = c.to
	}
	for _, parents := range trees {
		if total := charge("acme", parents, heldBy(pods), guaranteed); total.atLeast(rootLimit) != rootLimit {
			s.violate(roomIsKept, "acme is charged %v with the guarantees %v", total, guaranteed)
		}
	}
}

// checkThePromise lets a subtree's own deletes, and its inner guarantees that were lowered, still count against it.
func (s *simulation) checkThePromise(w *write, result outcome) {
	if !errors.Is(result.refusal, ledger.ErrExceeded) || s.shares.hasMoved {
		return
	}
	if strings.Contains(result.refusal.Error(), "set aside for guarantees") {
		s.seen["refusals that guarantees tip"]++
	}
	for _, record := range s.records {
		top := record.Quota.Top()
		if top == "acme" || !s.isUnder(w.key.Namespace, top) {
			continue
		}
		inner := maps.Clone(s.shares.most)
		delete(inner, top)
		taken := charge(top, s.parents, heldBy(s.podsSince(podAccount(s.records[s.quotas["acme"].UID]).Revision)), inner).plus(w.next.load())
		isWithin := true
		for i, amount := range loadOf(record.Quota.Guaranteed) {
			isWithin = isWithin && taken[i] <= amount
		}
		if isWithin {
			s.violate(promiseHolds, "%s takes at most %v, and %s got %v", top, taken, w.attempt.ID, result.refusal)
		}
	}
}

// podsSince lists every version of a pod that has existed since a revision.
func (s *simulation) podsSince(revision uint64) (pods []*pod) {
	then := map[objects.Key]*pod{}
	for _, event := range s.podEvents {
		switch {
		case event.revision > revision:
			pods = append(pods, event.pod)
		case event.isDeleted:
			delete(then, event.key)
		default:
			then[event.key] = event.pod
		}
	}
	return slices.AppendSeq(pods, maps.Values(then))
}

// checkThatSharesFill runs at rest. It adds pods of one cpu, from the top down, and each must get in exactly if the model has room for it.
func (s *simulation) checkThatSharesFill() {
	s.shares.pending = nil
	for _, namespace := range []string{"acme", "blog", "team", "shop"} {
		for fits := true; fits && s.broken == ""; {
			for _, r := range s.replicas {
				r.catchUp()
			}
			next := pod{key: objects.Key{Namespace: namespace, Name: s.unique("last")}, uid: types.UID(s.unique("pod")), cpu: 1}
			total := charge("acme", s.parents, heldBy(append(slices.Collect(maps.Values(s.pods)), &next)), s.guaranteed())
			fits = total.atLeast(rootLimit) == rootLimit
			s.send(nil, next)
			s.judge()
			if got := s.writes[len(s.writes)-1].state; fits && got != admitted || !fits && got != turnedAway {
				s.violate(sharesFill, "a pod in %s would take acme to %v, and its state is %d", namespace, total, got)
			}
			s.land()
		}
	}
}

func TestSharesHoldInSimulation(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range *seeds {
		s := simulateShares(t, seed, flaw{})
		if s.broken != "" {
			t.Fatalf("seed %d:\n%s", seed, strings.Join(s.trace, "\n"))
		}
		for event, count := range s.seen {
			seen[event] += count
		}
	}
	t.Log(seen)
	for _, event := range []string{"nested guarantees", "refused pledges", "pledges that never land", "refusals that guarantees tip", "moves", "crashes", "lost replies"} {
		if seen[event] == 0 {
			t.Errorf("no history had %s", event)
		}
	}
}

func TestSimulationCatchesEachRuleOfSharesTakenOut(t *testing.T) {
	t.Parallel()
	// Few histories need this one, so the search starts at one that does.
	firstSeed := map[string]uint64{"older guarantees replace no newer": 479}
	forget := func(change func(*ledger.SetAside)) flaw { return flaw{misreadSetAside: change} }
	for rule, c := range map[string]struct {
		flaw   flaw
		breaks []guarantee
	}{
		"a record keeps what it sets aside":  {flaw{forgetsSetAside: true}, []guarantee{roomIsKept}},
		"a borrower leaves what is unused":   {forget(func(s *ledger.SetAside) { s.Unused = corev1.ResourceList{} }), []guarantee{roomIsKept}},
		"older guarantees replace no newer":  {forget(func(s *ledger.SetAside) { s.Specs = 0 }), []guarantee{roomIsKept}},
		"a pledge holds until it is counted": {forget(func(s *ledger.SetAside) { s.Pledges = nil }), []guarantee{roomIsKept}},
		"a guarantee must fit":               {flaw{skipsPledges: true}, []guarantee{roomIsKept}},
		"a move must fit":                    {flaw{skipsPledgesOfMoves: true}, []guarantee{roomIsKept}},
		"a subtree may use its guarantee":    {flaw{missesItsTarget: true}, []guarantee{promiseHolds}},
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			findBreak(t, firstSeed[rule], c.breaks, func(seed uint64) *simulation { return simulateShares(t, seed, c.flaw) })
		})
	}
}
