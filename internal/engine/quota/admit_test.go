package quota

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// startServing returns a replica that has counted every quota, and that settles by itself.
func (w *world) startServing() *replica {
	r := w.start()
	r.settleAll()
	go r.settler.queue.Run(w.t.Context())
	synctest.Wait()
	return r
}

// expect lines up mishaps for the next transactions. The rest are answered.
func (r *replica) expect(mishaps ...mishap) {
	r.link.nextFate = func() fate {
		if len(mishaps) == 0 {
			return answered
		}
		next := mishaps[0]
		mishaps = mishaps[1:]
		return next(r)
	}
}

func (r *replica) admitPod(key string, old *pod, cpu int64) error {
	ctx, cancel := context.WithTimeout(r.world.t.Context(), webhookDeadline)
	defer cancel()
	next := pod{key: counter.ParseKey(key), uid: types.UID(key), cpu: cpu}
	write := Write{ID: "review", Resource: accounting.Pods.WithVersion("v1"), Object: next.written()}
	if old != nil {
		write.Old = old.written()
	}
	return r.Admit(ctx, write)
}

// reservedSoon is what a quota has reserved after a second: long enough to settle, and too short to expire.
func (r *replica) reservedSoon(quota *v1alpha1.TreeQuota) int64 {
	r.link.deliver(all)
	time.Sleep(time.Second) // of the bubble's clock
	synctest.Wait()
	return loadOf(r.world.records[quota.UID].Reserved())[0]
}

// A mishap befalls one transaction.
type mishap func(*replica) fate

func losesReply(*replica) fate { return replyIsLost }
func isHeldUp(*replica) fate   { return arrivesLate }

func outlastsTheRequest(then fate) mishap {
	return func(*replica) fate {
		time.Sleep(webhookDeadline + time.Millisecond) // of the bubble's clock
		return then
	}
}

func TestOnlyAnAdmittedRequestKeepsItsRoom(t *testing.T) {
	newQuotaFollows := func(r *replica) fate {
		r.world.setQuota("shop", load{0, 1}.limits())
		time.AfterFunc(time.Millisecond, r.settleAll)
		return replyIsLost
	}
	for name, c := range map[string]struct {
		mishaps  []mishap
		verdict  func(error) bool
		reserved int64
	}{
		"admitted after a lost reply":        {[]mishap{losesReply}, func(err error) bool { return err == nil }, 1},
		"refused after a lost reply":         {[]mishap{newQuotaFollows}, apierrors.IsForbidden, 0},
		"given up after a lost reply":        {[]mishap{losesReply, outlastsTheRequest(answered)}, apierrors.IsTooManyRequests, 0},
		"given up during its commit":         {[]mishap{outlastsTheRequest(answered)}, apierrors.IsTooManyRequests, 0},
		"given up before its commit arrives": {[]mishap{isHeldUp, outlastsTheRequest(arrivesLate)}, apierrors.IsTooManyRequests, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				quota := w.setQuota("acme", pods(1))
				r := w.startServing()
				r.expect(c.mishaps...)
				if err := r.admitPod("shop/a", nil, 2); !c.verdict(err) {
					t.Fatalf("got %v", err)
				}
				r.reservedSoon(quota)
				for _, txn := range w.etcd.late {
					w.etcd.apply(txn)
				}
				if got := r.reservedSoon(quota); got != c.reserved {
					t.Errorf("%d pods are reserved, want %d", got, c.reserved)
				}
			})
		})
	}
}

func TestWithdrawalLeavesTheRoomOfTheSameReviewSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		quota := w.setQuota("acme", pods(1))
		r := w.startServing()
		r.expect(outlastsTheRequest(answered))
		if first, second := r.admitPod("shop/a", nil, 1), r.admitPod("shop/a", nil, 1); first == nil || second != nil {
			t.Fatalf("got %v and %v, want only the second admitted", first, second)
		}
		if got := r.reservedSoon(quota); got != 1 {
			t.Errorf("%d pods are reserved, want 1", got)
		}
	})
}

// With no verdict, an update goes unchecked if it grows no Strict quota. That must be so where it is now.
func TestRequestThatWaitsFollowsItsNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.setQuota("acme", load{0, 2}.limits())
		w.setQuota("guest", load{0, 9}.limits()).Spec.Enforcement = v1alpha1.EnforcementBestEffort
		w.writePod(pod{key: counter.ParseKey("guest/a"), uid: "guest/a", cpu: 1}, false)
		r := w.start()
		r.settleAll()
		// The first judgement ends in a delay, as another replica has counted a namespace that this one has not seen.
		w.place("new", "guest")
		w.start().settleAll()
		r.link.deliver(all)
		r.expect(func(*replica) fate {
			w.place("guest", "acme")
			r.seeNamespaces(all)
			r.link.nextFate = func() fate { return arrivesLate }
			return answered
		})
		if err := r.admitPod("guest/a", w.pods[counter.ParseKey("guest/a")], 5); !apierrors.IsTooManyRequests(err) {
			t.Errorf("got %v, want 429", err)
		}
	})
}

func TestRequestThatDoesNotFitWaitsForADeleteOnItsWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.setQuota("acme", pods(1))
		old := pod{key: counter.ParseKey("blog/old"), uid: "old", cpu: 1}
		w.writePod(old, false)
		r := w.start()
		r.settleAll()
		if err := r.admitPod("blog/old", nil, 1); !apierrors.IsAlreadyExists(err) {
			t.Errorf("a duplicate got %v", err)
		}
		w.writePod(old, true)
		if err := r.admitPod("shop/a", nil, 1); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "exceeded quota: acme/budget") {
			t.Errorf("with the watch stalled, got %v", err)
		}
		time.AfterFunc(releaseGrace/2, func() { r.seePods(all) })
		if err := r.admitPod("shop/a", nil, 1); err != nil {
			t.Errorf("with the delete on its way, got %v", err)
		}
	})
}

func TestEarlierNamespaceOfTheNameEndsNoReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		quota := w.setQuota("acme", corev1.ResourceList{accounting.Descendants: resource.MustParse("3")})
		r := w.start()
		r.settleAll()
		admitBlog := func() error {
			return r.AdmitNamespace(t.Context(), r.Forest.Position("blog"), false)
		}
		if err := admitBlog(); !apierrors.IsAlreadyExists(err) {
			t.Errorf("a duplicate got %v", err)
		}

		delete(w.parents, "blog")
		time.AfterFunc(time.Second, func() { r.Forest.Delete(objects.Key{Name: "blog"}, nil, w.revision+1) })
		w.must(admitBlog())
		r.settleAll()
		time.Sleep(2 * time.Second) // of the bubble's clock
		r.settleAll()
		if got := w.records[quota.UID].Reserved()[accounting.Descendants]; got.Value() != 1 {
			t.Errorf("%s namespaces are reserved, want 1", &got)
		}
	})
}

func TestARequestStopsWaitingForReservationsThatDoNotLand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.setQuota("acme", pods(1))
		r := w.startServing()
		w.must(r.admitPod("blog/never-lands", nil, 1))
		for _, longest := range []time.Duration{stuckTime + longestRetryPause, 0} {
			began := time.Now()
			err := r.admitPod("shop/a", nil, 1)
			_, isRepeatedAtOnce := apierrors.SuggestsClientDelay(err)
			if !apierrors.IsTooManyRequests(err) || isRepeatedAtOnce || time.Since(began) > longest {
				t.Errorf("got %v after %s of the bubble's clock; want 429 without Retry-After, within %s", err, time.Since(began), longest)
			}
		}
	})
}
