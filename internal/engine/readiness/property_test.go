package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

// plainGate is the model. It sees every event and remembers everything, where a real gate may not.
type plainGate struct {
	minCount, retries int
	names             []string
	atStart           sets.Set[types.UID]
	// entries are the names that it has come to expect.
	entries  map[string]*plainEntry
	failures map[types.UID]int
	failing  sets.Set[types.UID]
}

type plainEntry struct {
	// uid and state are those of the latest object. failure is one that failed, if none has been ready since.
	uid, failure types.UID
	state        health.State
	// fate is empty while that object is there.
	fate health.State
}

func (m *plainGate) isAbandoned(name string, uid types.UID) bool {
	return m.failures[uid] > m.retries && !slices.Contains(m.names, name)
}

// see takes the state of an expected object.
func (m *plainGate) see(name string, f facts, fate health.State) {
	e := m.entries[name]
	if e == nil {
		e = &plainEntry{}
		m.entries[name] = e
	}
	e.uid, e.state, e.fate = f.uid, f.builtIn.State, fate
	if e.state == ready || e.failure != e.uid && m.isAbandoned(name, e.failure) {
		e.failure = ""
	}
	if e.state != failed {
		m.failing.Delete(e.uid)
	} else {
		e.failure = e.uid
		if !m.failing.Has(e.uid) {
			m.failing.Insert(e.uid)
			m.failures[e.uid]++
		}
	}
	if fate == gone && e.state != ready && e.failure == "" && !slices.Contains(m.names, name) {
		delete(m.entries, name)
	}
}

// standing is the object that counts for a name.
func (e *plainEntry) standing() types.UID { return cmp.Or(e.failure, e.uid) }

func (m *plainGate) isShort() bool {
	var onTime int
	for name, e := range m.entries {
		if m.atStart.Has(e.standing()) && !m.isAbandoned(name, e.standing()) {
			onTime++
		}
	}
	return onTime < m.minCount
}

// step takes the object that has left, if one has, and then those that are there.
func (m *plainGate) step(s *scene, left string, last facts, fate health.State) (counts string, isSatisfied bool) {
	if e := m.entries[left]; e != nil && e.uid == last.uid && e.fate == "" {
		m.see(left, last, fate)
	}
	for _, takesLate := range []bool{false, true} {
		for name, match := range s.pods {
			f := match.Object.Facts
			isExpected := m.atStart.Has(f.uid) || m.entries[name] != nil || slices.Contains(m.names, name) || takesLate && m.isShort()
			if isExpected && !f.isTerminating {
				m.see(name, f, "")
			}
		}
	}
	var isReady, abandoned int
	for name, e := range m.entries {
		if m.isAbandoned(name, e.standing()) {
			abandoned++
		} else if e.state == ready {
			isReady++
		}
	}
	hasNames := !slices.ContainsFunc(m.names, func(name string) bool { return m.entries[name] == nil })
	return fmt.Sprint(isReady, abandoned, len(m.entries)), hasNames && isReady >= m.minCount && isReady+abandoned == len(m.entries)
}

// hasLateDeparture reports whether a later object is being deleted. A new process
// cannot tell whether the gate expected it, and to be safe takes it in if the target is short.
func (m *plainGate) hasLateDeparture(s *scene) bool {
	for name, match := range s.pods {
		f, e := match.Object.Facts, m.entries[name]
		if f.isTerminating && !m.atStart.Has(f.uid) && (e == nil || e.uid != f.uid) {
			return true
		}
	}
	return false
}

// changePod returns the pod's name and its last facts, and its fate if it has left.
func (s *scene) changePod(t *rapid.T) (name string, last facts, fate health.State) {
	name = proptest.OneOf(t, "pod", "a", "b", "c", "d")
	state := proptest.OneOf(t, "state", pending, pending, failed, ready, health.Unknown, going, gone, vanished)
	old, found := s.pods[name]
	switch hasLeft := state == going || state == gone || state == vanished; {
	case !found && hasLeft:
		state = pending
	case found && old.Object.Facts.isTerminating:
		state = gone
	case hasLeft && state == vanished:
		last, fate = old.Object.Facts, vanished
	case hasLeft:
		last, fate = old.Object.Facts, gone
	}
	s.wait(proptest.OneOf(t, "wait", 0, time.Second, forgetAfter)).set(name, state)
	return name, last, fate
}

func TestGateAgreesWithAPlainModelAndWithARestart(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		m := &plainGate{
			minCount: rapid.IntRange(0, 3).Draw(t, "minCount"), retries: proptest.OneOf(t, "retries", 0, 1, 100),
			// The scene's target selects every pod, whatever it names.
			names:   proptest.OneOf(t, "names", nil, nil, []string{"a"}),
			atStart: sets.New[types.UID](), entries: map[string]*plainEntry{}, failures: map[types.UID]int{}, failing: sets.New[types.UID](),
		}
		s := newScene(t, fmt.Sprintf("{mode: Once, retries: %d, targets: [{minCount: %d, objectNames: %v}]}", m.retries, m.minCount, m.names))
		for range 6 {
			s.changePod(t)
		}
		for _, match := range s.pods {
			m.atStart.Insert(match.Object.Facts.uid)
		}
		want, isSatisfied := m.step(s, "", facts{}, "")
		for range 40 {
			got := s.lead().view()
			if fmt.Sprint(got.Ready, got.Abandoned, got.Expected) != want || isSatisfied != (conditions.VerdictOf(got.Progress).Condition == v1alpha1.ConditionReady) {
				t.Fatalf("got %s, want ready, abandoned and expected %s, and satisfied %t", summarize(got), want, isSatisfied)
			}
			if isSatisfied {
				return
			}
			if !m.hasLateDeparture(s) {
				sameAfterRestart(t, s)
				if proptest.OneOf(t, "restart", false, false, true) {
					s.restart()
				}
			}
			name, last, fate := s.changePod(t)
			want, isSatisfied = m.step(s, name, last, fate)
		}
	})
}

// Here the leader stores the gate only now and then, and the process restarts with what was stored.
func TestNoGatePassesOnAFailureThatItStored(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		s := newScene(t, "{mode: Once, targets: [{minCount: 4}]}").lead()
		unrecovered, stored := sets.New[string](), sets.New[string]()
		for step := 0; step < 60 && !s.hasEnded(); step++ {
			name, _, _ := s.changePod(t)
			if pod, found := s.pods[name]; found && pod.Object.Facts.builtIn.State == failed {
				unrecovered.Insert(name)
			} else if found && pod.Object.Facts.builtIn.State == ready {
				unrecovered.Delete(name)
				stored.Delete(name)
			}
			switch proptest.OneOf(t, "then", "nothing", "lead", "restart") {
			case "lead":
				s.lead()
				stored = unrecovered.Clone()
			case "restart":
				s.restart()
				unrecovered = stored.Clone()
			}
			if s.hasEnded() && unrecovered.Len() > 0 {
				t.Fatalf("it passed, though %v failed", sets.List(unrecovered))
			}
			for name := range unrecovered {
				if !slices.ContainsFunc(s.view().Blockers, func(b v1alpha1.Blocker) bool { return b.Name == name }) {
					t.Fatalf("%s failed, and does not block: %s", name, summarize(s.view()))
				}
			}
		}
	})
}

func TestContinuousCheckDependsOnlyOnTheObjectsNow(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		s := newScene(t, "{targets: [{minCount: 2}]}")
		t.Repeat(map[string]func(*rapid.T){"pod": func(t *rapid.T) { s.changePod(t) }, "": func(t *rapid.T) { sameAfterRestart(t, s) }})
	})
}

// sameAfterRestart leaves out the order of the blockers, which goes by when this process saw them.
func sameAfterRestart(t *rapid.T, s *scene) {
	reports := []v1alpha1.ReadinessReport{s.view(), s.restarted().report(s.now)}
	for _, r := range reports {
		slices.SortFunc(r.Blockers, func(a, b v1alpha1.Blocker) int { return idOf(a).Compare(idOf(b)) })
	}
	if got, want := summarize(reports[0]), summarize(reports[1]); got != want {
		t.Fatalf("got %s, and after a restart %s", got, want)
	}
}
