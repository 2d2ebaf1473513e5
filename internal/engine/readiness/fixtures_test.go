package readiness

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var pods = objects.Type{GroupVersionResource: schema.GroupVersionResource{Resource: "pods"}}

// These stand among the states.
const (
	// An extension with a lastError: a new one, and one from an hour before its latest request.
	lastError, formerError health.State = "lastError", "formerError"
	// A pod in the phase Succeeded, and one in the phase Failed.
	succeeded, crashed health.State = "succeeded", "crashed"
	// An object whose deletion has begun, one that is deleted, and one that went in a gap of the watch.
	going, gone, vanished health.State = "going", "gone", "vanished"
)

var states = map[string]health.State{
	"ready": ready, "pending": pending, "failed": failed, "succeeded": succeeded, "crashed": crashed, "going": going, "gone": gone, "vanished": vanished,
}

// scene is one check with its pods, on the leader. Each pod is selected by the first target.
// A pod whose name has a dash is controlled by what comes before that, less a template after a dot.
type scene struct {
	t interface{ Fatalf(string, ...any) }
	*tally
	now      time.Time
	stored   *v1alpha1.ReadinessGate
	problem  *objects.WatchProblem
	pods     map[string]index.Match[facts]
	revision uint64
	// isDown keeps changes from the tally, until the next restart.
	isDown bool
}

func newScene(t interface{ Fatalf(string, ...any) }, spec string) *scene {
	check := &v1alpha1.ReadinessCheck{Spec: v1alpha1.ReadinessCheckSpec{SevereThreshold: "30s", Targets: []v1alpha1.ReadinessTarget{{}}}}
	if err := yaml.UnmarshalStrict([]byte(spec), &check.Spec); err != nil {
		t.Fatalf("%s: %v", spec, err)
	}
	for i := range check.Spec.Targets {
		check.Spec.Targets[i].APIGroup, check.Spec.Targets[i].Resources = new(""), []string{"pods"}
	}
	return &scene{t: t, tally: newTally(check), now: time.Unix(1_000_000, 0), pods: map[string]index.Match[facts]{}, revision: 1}
}

func (s *scene) apply(to *tally, changes ...index.Match[facts]) {
	states := []index.TypeState{{Resource: pods.GroupResource(), WatchState: objects.WatchState{Type: pods, Problem: s.problem}}}
	// One change a turn, as with the slowest of rules.
	for isFirst := true; isFirst || len(changes) > 0; isFirst = false {
		changes = to.update(s.stored, changes, states, s.now, func() bool { return false })
	}
}

// set creates, changes or deletes a pod.
func (s *scene) set(name string, state health.State) *scene { return s.change(name, state, state) }

// end changes a pod and deletes it in one event, as a ttlSecondsAfterFinished of 0 may seem to.
func (s *scene) end(name string, state health.State) *scene { return s.change(name, state, gone) }

func (s *scene) change(name string, state, fate health.State) *scene {
	s.revision++
	f := facts{uid: types.UID(fmt.Sprint(name, s.revision)), created: s.now, builtIn: health.Health{State: health.InProgress}}
	if controller, _, found := strings.Cut(name, "-"); found {
		controller, template, _ := strings.Cut(controller, ".")
		f.pod.controller, f.pod.template = unique.Make(controller), unique.Make(template)
	}
	if old, found := s.pods[name]; found {
		f = old.Object.Facts
	}
	switch state {
	case going, gone, vanished:
		f.isTerminating = f.isTerminating || state == going
	case lastError:
		f.builtIn = health.Health{State: health.InProgress, Message: "why", HasLastError: true, Since: s.now}
	case formerError:
		f.builtIn = health.Health{State: health.InProgress, HasLastError: true, IsErrorSuperseded: true, Since: s.now.Add(-time.Hour)}
	case succeeded:
		f.builtIn, f.pod.hasEnded = health.Health{State: health.Ready, Since: s.now}, true
	case crashed:
		f.builtIn, f.pod.hasEnded = health.Health{State: health.Failed, Message: "why", Since: s.now}, true
	default:
		f.builtIn = health.Health{State: state, Message: "why", Since: s.now}
	}
	match := index.Match[facts]{
		ID:     index.ID{Resource: pods.GroupResource(), Key: objects.Key{Namespace: "shop", Name: name}},
		Object: &index.Object[facts]{ResourceVersion: fmt.Sprint(s.revision), Facts: f}, Clauses: []int{0}, HasLeft: fate == gone,
	}
	s.pods[name] = match
	if fate == gone || fate == vanished {
		delete(s.pods, name)
	}
	if fate == vanished {
		match.Object = nil
	}
	if !s.isDown {
		s.apply(s.tally, match)
	}
	return s
}

func (s *scene) down() *scene {
	s.isDown = true
	return s
}

func (s *scene) wait(d time.Duration) *scene {
	s.now = s.now.Add(d)
	s.apply(s.tally)
	return s
}

// lead stores the gate, as JSON, until it no longer changes.
func (s *scene) lead() *scene {
	s.recordLimiter = newRecordLimiter()
	for written, writes := "", 0; s.isOnce() && !s.hasEnded(); writes++ {
		s.apply(s.tally)
		next, _ := s.nextGate(map[schema.GroupResource]uint64{pods.GroupResource(): s.revision}, s.now)
		data, err := json.Marshal(next)
		if string(data) == written {
			break
		}
		if writes > 10 {
			s.t.Fatalf("the leader keeps writing:\n%s\n%s", written, data)
		}
		s.stored, written = (&v1alpha1.ReadinessGate{}), string(data)
		if err != nil || json.Unmarshal(data, s.stored) != nil {
			s.t.Fatalf("storing %s: %v", data, err)
		}
	}
	return s
}

func (s *scene) hasEnded() bool { return s.stored != nil && s.stored.Outcome != nil }

// restarted is a new process's tally.
func (s *scene) restarted() *tally {
	fresh := newTally(s.check)
	s.apply(fresh, slices.Collect(maps.Values(s.pods))...)
	return fresh
}

func (s *scene) restart() *scene {
	s.tally, s.isDown = s.restarted(), false
	return s
}

func (s *scene) view() v1alpha1.ReadinessReport {
	if s.hasEnded() {
		check := s.check.DeepCopy()
		check.Status.Gate = s.stored
		return finalReport(check)
	}
	s.apply(s.tally)
	return s.report(s.now)
}

// summarize gives, for instance, "Stalled ObjectFailed 1/3 abandoned 1 [db:Failed]".
func summarize(r v1alpha1.ReadinessReport) string {
	verdict, blockers := conditions.VerdictOf(r.Progress), []string{}
	for _, b := range r.Blockers {
		blockers = append(blockers, strings.TrimPrefix(b.Name+":"+string(b.State), ":"))
	}
	return strings.Replace(fmt.Sprintf("%s %s %d/%d abandoned %d %v", verdict.Condition, verdict.Reason, r.Ready, r.Expected, r.Abandoned, blockers), "abandoned 0 ", "", 1)
}
