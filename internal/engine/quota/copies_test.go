package quota

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// addRecords makes quotas in shop that only the ledger knows of, as if another replica had just taken them.
func (r *replica) addRecords(count int, change func(int, *ledger.Quota)) {
	for i := range count {
		quota := budget("shop", pods(9))
		quota.Name, quota.UID, quota.Enforcement = fmt.Sprint("q", i), types.UID(fmt.Sprint("shop", i)), v1alpha1.EnforcementStrict
		change(i, &quota)
		r.world.must(r.Ledger.Create(r.world.t.Context(), ledger.New(quota)))
	}
	r.link.deliver(all)
}

func measuring(expression string) func(int, *ledger.Quota) {
	return func(i int, quota *ledger.Quota) {
		quota.Hard = corev1.ResourceList{"a.b/n": resource.MustParse("1"), "pods": resource.MustParse("9")}
		quota.Measures = []v1alpha1.Measure{{Name: "a.b/n", Resource: "pods", Expression: expression + strings.Repeat(" ", i)}}
	}
}

// addUnmeasured makes a quota in shop, and a pod there that no worker measures.
func (r *replica) addUnmeasured(change func(int, *ledger.Quota)) {
	r.world.writePod(pod{key: counter.ParseKey("shop/old"), uid: "old", cpu: 1}, false)
	r.seePods(all)
	r.addRecords(1, change)
}

// addBulkyRecords makes two records of 900 kB in shop, which do not fit in one commit.
func (r *replica) addBulkyRecords(enforcement v1alpha1.Enforcement) {
	for _, name := range []string{"long", "longer"} {
		quota := budget("shop", pods(9))
		quota.Name, quota.UID, quota.Enforcement = name, types.UID(name), enforcement
		record := ledger.New(quota)
		record.Accounts["secrets"] = &ledger.Account{Members: ledger.Members{Digest: strings.Repeat("a", 900_000)}}
		r.world.must(r.Ledger.Create(r.world.t.Context(), record))
	}
	r.link.deliver(all)
}

func (r *replica) admitCopy(source, key string) error {
	ctx, cancel := context.WithTimeout(r.world.t.Context(), webhookDeadline)
	defer cancel()
	copied := pod{key: counter.ParseKey(key), uid: types.UID(key), cpu: 1}
	return r.Admit(ctx, Write{ID: "review", Resource: accounting.Pods.WithVersion("v1"), Object: copied.written(), Source: source})
}

func TestNothingInAQuotaBelowItsSourceHoldsUpACopy(t *testing.T) {
	limiting := func(hard corev1.ResourceList) func(int, *ledger.Quota) {
		return func(_ int, quota *ledger.Quota) { quota.Hard = hard }
	}
	for name, c := range map[string]struct {
		obstruct func(*replica)
		// chargesTeam is false if the caps leave out even the quota that is set on the tenant.
		chargesTeam bool
	}{
		"the limit": {func(r *replica) { r.addRecords(1, limiting(pods(0))) }, true},
		"must specify": {func(r *replica) {
			r.addRecords(1, limiting(corev1.ResourceList{"memory": resource.MustParse("1")}))
		}, true},
		"a measure that fails":     {func(r *replica) { r.addRecords(1, measuring("object.nothing")) }, true},
		"a negative measure":       {func(r *replica) { r.addRecords(1, measuring("-1")) }, true},
		"a measure with no count":  {func(r *replica) { r.addUnmeasured(measuring("1")) }, true},
		"too many measures":        {func(r *replica) { r.addRecords(2*maxExemptMeasures, measuring("2")) }, true},
		"too many quotas":          {func(r *replica) { r.addRecords(ledger.MaxRecordsPerCommit+1, limiting(pods(9))) }, true},
		"quotas that are too long": {func(r *replica) { r.addBulkyRecords(v1alpha1.EnforcementStrict) }, false},
		"writes that never land": {func(r *replica) {
			r.addRecords(1, limiting(pods(4)))
			r.world.must(r.admitPod("shop/a", nil, 1))
			r.world.must(r.admitPod("shop/b", nil, 1))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				above, below := w.setQuota("acme", pods(20)), w.setQuota("team", pods(20))
				r := w.start()
				r.settleAll()
				c.obstruct(r)
				if err := r.admitCopy("shop", "shop/within"); err == nil {
					t.Fatal("the obstacle stops no write that is not exempt")
				}
				began := time.Now()
				if err := r.admitCopy("acme", "shop/copy"); err != nil || time.Since(began) > 0 { // by the bubble's clock
					t.Fatalf("got %v after %v", err, time.Since(began))
				}
				isCharged := func(quota *v1alpha1.TreeQuota) bool {
					return len(podAccount(w.records[quota.UID]).Reservations["shop/copy"].Attempts) == 1
				}
				if !isCharged(above) || isCharged(below) != c.chargesTeam {
					t.Errorf("charged to acme: %t, to team: %t", isCharged(above), isCharged(below))
				}
			})
		})
	}
}

func TestQuotaThatKeepsChangingHoldsUpACopyOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.setQuota("shop", pods(1))
		r, rival := w.start(), w.start()
		r.settleAll()
		r.link.nextFate = func() fate {
			time.Sleep(300 * time.Millisecond) // of the bubble's clock
			w.setQuota("shop", pods(1))
			rival.settleAll()
			return answered
		}
		if err := r.admitCopy("acme", "shop/copy"); err != nil || w.etcd.conflicts == 0 {
			t.Errorf("got %v after %d conflicts", err, w.etcd.conflicts)
		}
		time.Sleep(time.Second) // of the bubble's clock, for the lane to finish its pause
	})
}

func TestWithoutEtcdOnlyACopyFromAbovePassesAStrictQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.setQuota("team", pods(5))
		r := w.start()
		r.settleAll()
		r.link.nextFate = func() fate { return arrivesLate }
		if above, within := r.admitCopy("acme", "shop/a"), r.admitCopy("team", "shop/b"); above != nil || !apierrors.IsTooManyRequests(within) {
			t.Errorf("from above got %v, and from within %v", above, within)
		}
	})
}
