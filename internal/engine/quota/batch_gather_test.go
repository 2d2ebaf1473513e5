package quota

import (
	"testing"
	"testing/synctest"
	"time"

	"copse.dev/copse/internal/cluster/work"
)

func TestPauseEndsOnceEnoughRequestsWait(t *testing.T) {
	const pause, apart = time.Minute, time.Second
	for arrivals, want := range map[int]time.Duration{enoughToCommit - 1: pause, enoughToCommit: enoughToCommit * apart} {
		synctest.Test(t, func(t *testing.T) {
			b, in, other := newBatcher(&Config{}, nil, nil), lane{root: "acme"}, lane{root: "other"}
			b.waiting[in], b.waiting[other] = &work.Fair[*waiter]{}, &work.Fair[*waiter]{}
			for i := range enoughToCommit {
				go b.submit(t.Context(), other, &waiter{path: []string{"other"}})
				if i < arrivals {
					time.AfterFunc(time.Duration(i+1)*apart, func() { b.submit(t.Context(), in, &waiter{path: []string{"acme"}}) })
				}
			}
			began := time.Now()
			b.gather(in, pause)
			if got := time.Since(began); got != want {
				t.Errorf("with %d arrivals the pause took %s, want %s", arrivals, got, want)
			}
		})
	}
}
