package quota

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func TestOnlyABusyTreeWaitsToBeCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPace()
		for range 100 {
			p.objectChanged("acme")
			time.Sleep(2 * time.Second / busyRate) // of the bubble's clock
		}
		if got := p.delayIn("acme"); got != 0 {
			t.Errorf("at half the busy rate, it waits %s", got)
		}
		for range 100 {
			p.objectChanged("acme")
		}
		if busy, other := p.delayIn("acme"), p.delayIn("guest"); busy != busyDelay || other != 0 {
			t.Errorf("after a burst, it waits %s, and another tree %s", busy, other)
		}
		time.Sleep(time.Second) // of the bubble's clock
		if got := p.delayIn("acme"); got != 0 {
			t.Errorf("a second later, it waits %s", got)
		}
	})
}

func TestABusyTreeIsCountedOnceItsBatchesStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		quota := w.setQuota("acme", pods(1000))
		r := w.startServing()
		const created = 300
		for i := range created {
			key := fmt.Sprint("shop/", i)
			w.must(r.admitPod(key, nil, 1))
			w.writePod(pod{key: parseKey(key), uid: types.UID(key), cpu: 1}, false)
			r.seePods(all)
			time.Sleep(10 * time.Millisecond) // of the bubble's clock
		}
		if r.pace.delayIn("acme") == 0 {
			t.Fatal("the tree is not busy")
		}
		time.Sleep(busyDelay) // of the bubble's clock
		if reserved, used := r.reservedSoon(quota), w.records[quota.UID].Used(); reserved != 0 || used.Pods().Value() != created {
			t.Errorf("%d pods are reserved and %s used, want 0 and %d", reserved, used.Pods(), created)
		}
	})
}

func TestAMoveFindsTheRoomOfDeletesThatAreNotYetInTheLedger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.setQuota("acme", pods(1))
		old := pod{key: parseKey("blog/old"), uid: "old", cpu: 1}
		w.writePod(old, false)
		w.writePod(pod{key: parseKey("guest/a"), uid: "a", cpu: 1}, false)
		r := w.start()
		r.settleAll()
		from, to := r.Forest.Position("guest"), r.Forest.Position("guest")
		to.Ancestors = []string{"acme"}
		for _, isRoomFree := range []bool{false, true} {
			if _, misfit, err := r.Entering(t.Context(), from, to); err != nil || (misfit == "") != isRoomFree {
				t.Errorf("with room %t, got %q and %v", isRoomFree, misfit, err)
			}
			if !isRoomFree {
				w.writePod(old, true)
				r.seePods(all)
			}
		}
	})
}
