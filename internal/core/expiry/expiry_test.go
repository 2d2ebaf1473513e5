package expiry

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func createdAtNoon(ttl time.Duration) *v1alpha1.Subnamespace {
	sub := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{UID: "one"}, Spec: v1alpha1.SubnamespaceSpec{TTL: &metav1.Duration{Duration: ttl}}}
	Start(sub, noon)
	return sub
}

func TestTheEndIsRoundedUp(t *testing.T) {
	for _, c := range []struct{ start, ttl, want time.Duration }{
		{0, time.Hour, time.Hour}, {1, time.Hour, time.Hour + time.Second}, {0, 1500 * time.Millisecond, 2 * time.Second},
		{999 * time.Millisecond, time.Second, 2 * time.Second}, {0, 87600 * time.Hour, 87600 * time.Hour},
	} {
		if got := End(noon.Add(c.start), c.ttl).Sub(noon); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestNotice(t *testing.T) {
	for ttl, want := range map[time.Duration]time.Duration{
		5 * time.Second: 5 * time.Second, 2 * time.Minute: time.Minute, time.Hour: 15 * time.Minute, 72 * time.Hour: 30 * time.Minute,
	} {
		if got := Notice(ttl); got != want {
			t.Errorf("for %s: got %s, want %s", ttl, got, want)
		}
	}
}

func TestTimeLeft(t *testing.T) {
	end := &metav1.Time{Time: noon}
	for want, got := range map[string]string{"": TimeLeft(nil, noon), "expired": TimeLeft(end, noon), "2d23h": TimeLeft(end, noon.Add(-71*time.Hour))} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNext(t *testing.T) {
	sub := createdAtNoon(time.Hour)
	saying := func(reason string) *v1alpha1.Subnamespace {
		marked := sub.DeepCopy()
		marked.Status.Progress = conditions.Stalled(reason, "").At(1)
		return marked
	}
	running := NewWarning(sub, noon.Add(45*time.Minute))
	over := running
	over.Probed = over.Until
	renewed, remade := sub.DeepCopy(), sub.DeepCopy()
	Start(renewed, noon.Add(59*time.Minute))
	remade.UID = "two"
	for name, c := range map[string]struct {
		sub           *v1alpha1.Subnamespace
		warning       Warning
		accepted, now time.Duration
		want          Step
		wait          time.Duration
	}{
		"no ttl":                          {sub: &v1alpha1.Subnamespace{}, want: Rest},
		"early":                           {sub: sub, now: time.Minute, want: Wait, wait: 44 * time.Minute},
		"the notice is due":               {sub: sub, now: 45 * time.Minute, want: Warn},
		"long overdue, and never warned":  {sub: sub, now: 99 * time.Hour, want: Warn},
		"no probe has come since its end": {sub: sub, warning: running, now: 2 * time.Hour, want: Rest},
		"the notice is over":              {sub: sub, warning: over, now: time.Hour, want: Delete},
		"the clock went back":             {sub: sub, warning: over, now: 59 * time.Minute, want: Wait, wait: time.Minute},
		"renewed at the last":             {sub: renewed, warning: over, now: time.Hour, want: Wait, wait: 44 * time.Minute},
		"another of the same name":        {sub: remade, warning: over, now: time.Hour, want: Warn},
		"the last leader had begun":       {sub: saying(ReasonExpiring), now: 2 * time.Hour, want: Delete},
		"the last leader was refused":     {sub: saying(ReasonRefused), now: 2 * time.Hour, want: Delete},
		"the last leader could not warn":  {sub: saying(ReasonWarningFailed), now: 2 * time.Hour, want: Warn},
		"the store was accepted since":    {sub: saying(ReasonExpired), warning: over, accepted: time.Second, now: 2 * time.Hour, want: Restart},
		"the store was accepted before":   {sub: sub, warning: over, accepted: -time.Second, now: time.Hour, want: Delete},
	} {
		var accepted time.Time
		if c.accepted != 0 {
			accepted = noon.Add(c.accepted)
		}
		if got, wait := Next(c.sub, c.warning, accepted, noon.Add(c.now)); got != c.want || wait != c.wait {
			t.Errorf("%s: got %s %s, want %s %s", name, got, wait, c.want, c.wait)
		}
	}
}

// The leader is played a second at a time, through renewals, outages, restarts and the acceptance of a store that has lost a renewal.
func TestNothingEndsEarlyOrUnannounced(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		ttl := proptest.OneOf(t, "ttl", 3*time.Second, 20*time.Second, 5*time.Minute)
		sub, now := createdAtNoon(ttl), noon
		var warning Warning
		// promised is the end that the user was last given. The outage is the latest.
		var accepted, warned, outageEnded time.Time
		var outage time.Duration
		promised := now.Add(ttl)
		run := func(length time.Duration) (isDeleted bool) {
			for range length / time.Second {
				if next, holds := warning.AfterProbe(now, true); holds {
					warning = next
				} else {
					warning = Warning{}
				}
				switch step, _ := Next(sub, warning, accepted, now); step {
				case Restart:
					Start(sub, accepted)
				case Warn:
					warning, warned = NewWarning(sub, now), now
				case Delete:
					if now.Before(promised) || now.Sub(warned) < Notice(ttl) || warned.Before(promised.Add(-ttl)) || now.Sub(outageEnded) < min(outage, Notice(ttl)) {
						t.Fatalf("deleted at %s: promised %s, warned at %s, after an outage of %s until %s", now, promised, warned, outage, outageEnded)
					}
					return true
				case Rest, Wait:
				}
				now = now.Add(time.Second)
			}
			return false
		}
		for range 8 {
			if run(proptest.OneOf(t, "quiet", time.Second, ttl/2, ttl-time.Second)) {
				return
			}
			event := proptest.OneOf(t, "event", "renew", "freeze", "restart", "lose a renewal")
			if event == "renew" {
				Start(sub, now)
				promised = now.Add(ttl)
				continue
			}
			if !warning.IsOver() || event != "freeze" {
				outage = proptest.OneOf(t, "outage", 4*time.Second, 30*time.Second, time.Hour)
				now = now.Add(outage)
				outageEnded = now
			}
			if event != "freeze" {
				warning = Warning{}
			}
			if event == "lose a renewal" {
				accepted, promised = now, now.Add(ttl)
			}
		}
		if !run(ttl + 2*Notice(ttl) + 3*time.Second) {
			t.Fatalf("it never ends: %+v, %+v", sub.Status, warning)
		}
	})
}

func TestAnOutageVoidsAWarningOnlyNearItsEnd(t *testing.T) {
	sub := createdAtNoon(time.Hour)
	for name, c := range map[string]struct {
		from, to         time.Duration
		hasFailed, holds bool
	}{
		"no outage, across the end": {-time.Second, time.Second, false, true},
		"a failed probe, across it": {-time.Second, time.Second, true, false},
		"a silence across it":       {-time.Second, 3 * time.Second, false, false},
		"just before it":            {-9 * time.Second, -4 * time.Second, false, false},
		"well before it":            {-10 * time.Second, -5 * time.Second, true, true},
		"after it":                  {0, time.Hour, true, true},
	} {
		w := NewWarning(sub, noon.Add(45*time.Minute))
		w.Probed = w.Until.Add(c.from)
		if c.hasFailed {
			w, _ = w.AfterProbe(w.Probed, false)
		}
		if _, holds := w.AfterProbe(w.Until.Add(c.to), true); holds != c.holds {
			t.Errorf("%s: got %t", name, holds)
		}
	}
}
