package quota

import (
	"strings"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestBestEffortGoesUncheckedOnlyWhileAPartOfCopseIsDown(t *testing.T) {
	isAdmitted := func(err error) bool { return err == nil }
	busy := func(r *replica) {
		r.world.must(r.admitPod("shop/a", nil, 1))
	}
	watchFails := func(reason string) func(*replica) {
		return func(r *replica) {
			busy(r)
			r.pods.Fail(objects.WatchProblem{Reason: reason})
		}
	}
	for name, c := range map[string]struct {
		trouble func(*replica)
		verdict func(error) bool
	}{
		"writes that never land":    {busy, apierrors.IsTooManyRequests},
		"a quota with no count":     {func(r *replica) { r.addUnmeasured(lenient(measuring("1"))) }, apierrors.IsTooManyRequests},
		"quotas that are too long":  {func(r *replica) { r.addBulkyRecords(v1alpha1.EnforcementBestEffort) }, apierrors.IsForbidden},
		"a type that has just come": {watchFails(objects.ReasonTypeNotFound), apierrors.IsTooManyRequests},
		"a watch that is down":      {watchFails(objects.ReasonUnavailable), isAdmitted},
		"etcd is down":              {func(r *replica) { r.expect(isHeldUp) }, isAdmitted},
		"etcd is down, and a label tells of a Strict quota that has come since": {func(r *replica) {
			labelled := r.Forest.Position("shop").Desired()
			labelled.Labels[tree.QuotaLabel(accounting.Pods)] = tree.Strict
			r.Forest.Set(objects.Key{Name: "shop"}, labelled, r.world.revision)
			r.link.nextFate = func() fate { return arrivesLate }
		}, apierrors.IsTooManyRequests},
		"etcd is down, and the request never gets its turn": {func(r *replica) {
			r.expect(isHeldUp)
			r.world.must(r.admitPod("blog/first", nil, 1))
			r.expect(outlastsTheRequest(arrivesLate))
		}, isAdmitted},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				quota := w.setQuota("acme", pods(4))
				quota.Spec.Enforcement = v1alpha1.EnforcementBestEffort
				r := w.start()
				r.settleAll()
				c.trouble(r)
				if err := r.admitPod("shop/last", nil, 1); !c.verdict(err) {
					t.Errorf("got %v", err)
				}
				r.reservedSoon(quota) // the last batch ends
			})
		})
	}
}

func lenient(change func(int, *ledger.Quota)) func(int, *ledger.Quota) {
	return func(i int, quota *ledger.Quota) {
		change(i, quota)
		quota.Enforcement = v1alpha1.EnforcementBestEffort
	}
}

func TestReplicaThatCannotWatchNamespacesDecidesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		old := w.setQuota("acme", pods(5))
		w.setQuota("guest", pods(0))
		r := w.start()
		r.settleAll()
		r.Forest.Fail(objects.WatchProblem{Reason: objects.ReasonUnavailable, Message: "no namespaces"})
		w.place("shop", "guest")
		if err := r.admitPod("shop/a", nil, 1); !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "no namespaces") {
			t.Errorf("got %v, want 429", err)
		}
		next := pod{key: counter.ParseKey("shop/b"), uid: "b", cpu: 1}
		if err := r.Admit(t.Context(), Write{Resource: accounting.Pods.WithVersion("v1"), Object: next.written(), IsLenient: true}); err != nil {
			t.Errorf("in a tree with no Strict quota got %v", err)
		}
		if got := r.reservedSoon(old); got != 0 {
			t.Errorf("the old place is charged %d", got)
		}
		if _, _, err := r.Entering(t.Context(), r.Forest.Position("blog"), r.Forest.Position("guest")); err == nil {
			t.Error("a move was judged by counts that may be stale")
		}
	})
}
