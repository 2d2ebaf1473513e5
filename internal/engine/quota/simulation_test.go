package quota

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/engine/quota/ledger"
)

var seeds = flag.Uint64("simulation.seeds", 40, "how many histories to simulate")

const (
	stepsPerHistory = 200
	// kube-apiserver waits so long for a webhook, and for a write.
	webhookDeadline, writeDeadline = 10 * time.Second, 34 * time.Second
)

type state int

const (
	waiting state = iota
	turnedAway
	admitted // and may yet land
	over
)

// write is a create or a resize, from when kube-apiserver asks about it.
type write struct {
	*waiter
	old     *pod
	next    pod
	replica *replica
	began   time.Time
	state   state
	// These are etcd's revision and the replica's forest's, at the first judgement that may have charged it.
	judgedAt       int
	forestRevision uint64
	landedAt       uint64
	// knownAsStrict is set if it was admitted unchecked. It has the generation of each quota that its replica then took to be Strict.
	knownAsStrict map[types.UID]int64
}

type membership struct{ namespace, top string }

// simulation takes three real engines through one seeded history, a step at a time.
type simulation struct {
	*world
	random   *rand.Rand
	flaw     flaw
	replicas []*replica
	writes   []*write
	isCalm   bool // etcd answers every transaction, and its watch keeps up with the replies
	// hasLenientQuotas is set once some quota has been BestEffort or Warn.
	hasLenientQuotas bool

	booked map[types.UID]booking
	// limitsSince is etcd's revision when a record was made, or last gained a name to limit.
	limitsSince map[types.UID]int
	// enteredAt is the cluster's revision when a namespace last moved under another.
	enteredAt map[membership]uint64
	mayExceed map[string]bool // by the quota's namespace

	// shares is nil unless the history has guarantees.
	shares *shares

	seen   map[string]int
	trace  []string
	broken guarantee
}

func (s *simulation) note(format string, args ...any) {
	s.trace = append(s.trace, fmt.Sprintf(format, args...))
}

func (s *simulation) startReplica() *replica {
	r := s.start()
	r.Ledger, r.ReservationLife = flawedLedger{r.Ledger, s}, cmp.Or(s.flaw.life, r.ReservationLife)
	r.link.nextFate = func() fate {
		if s.isCalm {
			r.link.deliver(all)
			return answered
		}
		switch s.random.IntN(12) {
		case 0:
			s.seen["lost replies"]++
			return replyIsLost
		case 1:
			return arrivesLate
		case 2, 3, 4: // the watch overtakes the reply
			r.link.deliver(all)
		}
		return answered
	}
	return r
}

// simulate stops at the first guarantee that is broken.
func simulate(t *testing.T, seed uint64, flaw flaw, more ...step) *simulation {
	return simulateSteps(t, seed, flaw, append(everyStep(), more...), func(s *simulation) {
		s.setQuota("acme", oneOf(s, load{4, 8}, load{6, 14}, load{5, 0}).limits())
		s.setQuota("team", oneOf(s, load{2, 0}, load{3, 7}, load{0, 6}).limits())
	})
}

func simulateSteps(t *testing.T, seed uint64, flaw flaw, kinds []step, setUp func(*simulation)) (s *simulation) {
	synctest.Test(t, func(t *testing.T) {
		s = &simulation{
			world: newWorld(t), random: rand.New(rand.NewPCG(seed, 0)), isCalm: true, seen: map[string]int{},
			booked: map[types.UID]booking{}, limitsSince: map[types.UID]int{}, enteredAt: map[membership]uint64{}, mayExceed: map[string]bool{},
		}
		s.onRecord = func(old, next *ledger.Record) {
			s.noteWrite(old, next)
			if next != nil && s.broken == "" {
				s.note("etcd has %s: %v, counted at %d", next.Quota.UID, s.booked[next.Quota.UID], podAccount(next).Revision)
			}
		}
		setUp(s)
		s.flaw, s.etcd.ignored = flaw, flaw.ignored
		s.replicas = []*replica{s.startReplica(), s.startReplica(), s.startReplica()}
		for _, r := range s.replicas {
			r.settleAll()
		}
		s.isCalm = s.random.IntN(4) == 0

		var steps []step
		for _, step := range kinds {
			if !step.isOptional || s.random.IntN(2) == 0 {
				for range step.weight {
					steps = append(steps, step)
				}
			}
		}
		for i := 0; i < stepsPerHistory && s.broken == ""; i++ {
			oneOf(s, steps...).take(s)
			s.endOverdue()
			s.checkEveryRecord()
			if s.shares != nil {
				s.checkThatRoomIsKept()
			}
		}
		if s.broken == "" {
			s.checkTheEnd()
		}
		if s.broken == "" && s.shares != nil {
			s.checkThatSharesFill()
		}
		s.seen["conflicts"] = s.etcd.conflicts
	})
	return s
}

func TestGuaranteesHoldInSimulation(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range *seeds {
		s := simulate(t, seed, flaw{})
		if s.broken != "" {
			t.Fatalf("seed %d:\n%s", seed, strings.Join(s.trace, "\n"))
		}
		for event, count := range s.seen {
			seen[event] += count
		}
	}
	t.Logf("%d histories of %d steps: %v", *seeds, stepsPerHistory, seen)
	for _, event := range []string{
		"admissions", "refusals", "withdrawals", "conflicts", "lost replies", "late commits", "crashes", "moves", "quota changes", "reads of overdue attempts",
	} {
		if seen[event] == 0 {
			t.Errorf("no history had %s", event)
		}
	}
}

var copying = step{6, false, (*simulation).writeCopy}

func TestGuaranteesHoldBesideCopies(t *testing.T) {
	t.Parallel()
	var pastALimit, beforeACount, refused int
	for seed := range *seeds {
		s := simulate(t, seed, flaw{}, copying)
		if s.broken != "" {
			t.Fatalf("seed %d:\n%s", seed, strings.Join(s.trace, "\n"))
		}
		pastALimit += s.seen["copies past a limit"]
		beforeACount += s.seen["copies before a count"]
		refused += s.seen["copies refused from within"]
	}
	if min(pastALimit, beforeACount, refused) == 0 {
		t.Errorf("%d copies passed a limit, %d came before a count and %d were refused; want some of each", pastALimit, beforeACount, refused)
	}
}

func TestSimulationCatchesACopyThatIsNotCharged(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		if simulate(t, seed, flaw{leavesCopiesUncharged: true}, copying).broken == neverBelowTheTruth {
			return
		}
	}
	t.Errorf("%d histories do without the charge", *seeds)
}

var relaxing = step{2, false, (*simulation).changeEnforcement}

func TestGuaranteesHoldBesideBestEffortAndWarnQuotas(t *testing.T) {
	t.Parallel()
	var unchecked, warned int
	for seed := range *seeds {
		s := simulate(t, seed, flaw{}, relaxing)
		if s.broken != "" {
			t.Fatalf("seed %d:\n%s", seed, strings.Join(s.trace, "\n"))
		}
		unchecked += s.seen["unchecked admissions"]
		warned += s.seen["warnings"]
	}
	if min(unchecked, warned) == 0 {
		t.Errorf("%d writes went unchecked, and %d got a warning; want some of each", unchecked, warned)
	}
}

func TestSimulationCatchesAStrictQuotaThatFailsOpen(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		if simulate(t, seed, flaw{failsOpen: true}, relaxing).broken == neverBelowTheTruth {
			return
		}
	}
	t.Errorf("%d histories admit every write when etcd gives no answer, and break no guarantee", *seeds)
}

func TestASeedRepeatsItsHistory(t *testing.T) {
	t.Parallel()
	first, again, other := simulate(t, 1, flaw{}), simulate(t, 1, flaw{}), simulate(t, 2, flaw{})
	if !slices.Equal(first.trace, again.trace) || slices.Equal(first.trace, other.trace) {
		t.Error("want one history for each seed")
	}
}
