package readiness

import (
	"fmt"
	"testing"
	"time"

	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const ready, pending, failed = health.Ready, health.InProgress, health.Failed

func TestVerdicts(t *testing.T) {
	with := func(spec string) *scene { return newScene(t, spec) }
	down := func(s *scene, reason string) *scene {
		s.problem = &objects.WatchProblem{Reason: reason}
		return s
	}
	const always, once, retrying = "{}", "{mode: Once}", "{mode: Once, retries: 1}"
	for name, c := range map[string]struct {
		scene *scene
		want  string
	}{
		"nothing selected":             {with(always).set("old", going), "Reconciling TooFewObjects 0/0 [NotFound]"},
		"nothing needed":               {with("{targets: [{minCount: 0}]}"), "Ready AllReady 0/0 []"},
		"an empty second target":       {with("{targets: [{}, {}]}").set("web", ready), "Reconciling TooFewObjects 1/1 [NotFound]"},
		"worst first":                  {with(always).set("a", pending).set("b", health.Unknown).set("c", failed), "Stalled ObjectFailed 0/3 [c:Failed b:Unknown a:InProgress]"},
		"then the oldest":              {with(always).set("b", pending).wait(time.Minute).set("a", pending).set("b", pending), "Reconciling ObjectNotReady 0/2 [b:InProgress a:InProgress]"},
		"no CRD":                       {down(with(always), objects.ReasonTypeNotFound), "Reconciling TypeNotFound 0/0 [NotFound NotFound]"},
		"a lost watch":                 {down(with(always).set("web", ready), objects.ReasonUnavailable), "Reconciling TypeUnavailable 1/1 [Unknown]"},
		"no right":                     {down(with(once).set("web", ready), objects.ReasonForbidden).lead(), "Stalled TypeForbidden 1/1 [Unknown]"},
		"a passing lastError":          {with(always).set("net", lastError).wait(29 * time.Second), "Reconciling ObjectNotReady 0/1 [net:InProgress]"},
		"a lastError, dated anew":      {with(always).set("net", lastError).wait(20*time.Second).set("net", lastError).wait(10 * time.Second), "Stalled ObjectFailed 0/1 [net:Failed]"},
		"a former error":               {with(always).set("net", formerError).wait(29 * time.Second), "Reconciling ObjectNotReady 0/1 [net:InProgress]"},
		"a former error that stays":    {with(always).set("net", formerError).wait(29*time.Second).set("net", formerError).wait(time.Second), "Stalled ObjectFailed 0/1 [net:Failed]"},
		"a second lastError":           {with(always).set("net", lastError).wait(time.Minute).set("net", ready).set("net", lastError), "Reconciling ObjectNotReady 0/1 [net:InProgress]"},
		"no verdict before a start":    {with(once).set("job", failed), "Reconciling Starting 0/1 [job:Failed]"},
		"no Ready before it is stored": {with(once).set("web", pending).lead().set("web", ready), "Reconciling Finishing 1/1 []"},
		"the latch":                    {with(once).set("web", ready).lead().set("web", failed), "Ready AllReady 1/1 []"},
		"ready at different times":     {with(once).set("a", ready).set("b", pending).lead().set("a", pending).set("b", ready).lead(), "Reconciling ObjectNotReady 1/2 [a:InProgress]"},
		"later, in the same second":    {with(once).set("web", pending).lead().set("late", failed).set("web", ready).lead(), "Ready AllReady 1/1 []"},
		"the check came first":         {with(once).lead().set("a", pending).lead().set("b", pending).set("a", ready).lead(), "Reconciling ObjectNotReady 1/2 [b:InProgress]"},
		"deleted on the way":           {with(once).set("a", ready).set("b", pending).set("c", going).lead().set("b", gone).lead(), "Ready AllReady 1/1 []"},
		"a name to come":               {with("{mode: Once, targets: [{objectNames: [a, b]}]}").set("a", ready).lead(), "Reconciling ObjectNotFound 1/1 [b:NotFound]"},
		"a misspelt name":              {with("{targets: [{objectNames: [web, dbb]}]}").set("web", ready), "Reconciling ObjectNotFound 1/1 [dbb:NotFound]"},
		"every name":                   {with("{targets: [{objectNames: [web, db]}]}").set("web", ready).set("db", ready), "Ready AllReady 2/2 []"},
		"a named one goes":             {with("{targets: [{objectNames: [web, db]}]}").set("web", ready).set("db", ready).set("db", going), "Reconciling ObjectNotFound 1/1 [db:NotFound]"},
		"optional names":               {with("{targets: [{objectNames: [web, db], minCount: 0}]}").set("web", ready), "Ready AllReady 1/1 []"},
		"a name has come":              {with("{mode: Once, targets: [{objectNames: [a, b]}]}").set("a", ready).lead().set("b", pending).lead(), "Reconciling ObjectNotReady 1/2 [b:InProgress]"},
		"a retry left":                 {with(retrying).set("job", failed).lead().restart().lead(), "Stalled ObjectFailed 0/1 [job:Failed]"},
		"abandoned for good": {
			with("{mode: Once, retries: 0}").set("a", failed).set("b", pending).lead().set("a", ready).lead(), "Reconciling ObjectNotReady 0/2 abandoned 1 [b:InProgress]",
		},
		"one lastError, one retry": {
			with(retrying).set("net", lastError).lead().wait(time.Minute).lead().set("net", lastError).restart().lead().wait(time.Minute).lead(), "Stalled ObjectFailed 0/1 [net:Failed]",
		},
		"not timed out yet": {with("{mode: Once, timeout: 1m}").set("web", pending).lead().wait(time.Minute).lead(), "Reconciling ObjectNotReady 0/1 [web:InProgress]"},
		"timed out":         {with("{mode: Once, timeout: 1m}").set("web", pending).lead().wait(61*time.Second).restart().lead().set("web", ready), "Stalled TimedOut 0/1 [web:InProgress]"},
	} {
		if got := summarize(c.scene.view()); got != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, c.want)
		}
	}
}

func TestBlockersAreCappedWorstFirstWithTheTrueTotal(t *testing.T) {
	s := newScene(t, "{}")
	for i := range 250 {
		s.set(fmt.Sprintf("web%03d", i), pending)
	}
	got := s.set("zoo", failed).view()
	if len(got.Blockers) != maxBlockers || got.BlockerCount != 251 || got.Blockers[0].Name != "zoo" || got.Blockers[99].Name != "web098" {
		t.Errorf("got %d: %s", got.BlockerCount, summarize(got))
	}
	if want := "pods shop/zoo: why (and 250 more)"; got.Conditions[0].Message != want {
		t.Errorf("got %q, want %q", got.Conditions[0].Message, want)
	}
}

func TestAChangeJudgesThatObjectAlone(t *testing.T) {
	for _, mode := range []v1alpha1.ReadinessMode{v1alpha1.ReadinessContinuous, v1alpha1.ReadinessOnce} {
		s := newScene(t, "{targets: [{minCount: 2}], mode: "+string(mode)+"}").set("db", pending).set("web", pending).lead()
		db, sums := s.subjects[s.pods["db"].ID], s.sums
		s.set("web", ready)
		if s.subjects[s.pods["db"].ID] != db || s.sums != sums || s.view().Ready != 1 {
			t.Errorf("%s: another object was judged, or all were summed again: %s", mode, summarize(s.view()))
		}
	}
}
