package quota

import (
	"context"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// oneRecord is a ledger whose only quota binds every path.
type oneRecord struct {
	Ledger
	record *ledger.Record
}

func (oneRecord) Loaded() bool { return true }

func (l oneRecord) RecordsOn(...[]string) *ledger.Snapshot {
	return &ledger.Snapshot{Records: []*ledger.Record{l.record}}
}

// reporterUnderRootQuota has a root with a quota, and children that use one pod each.
func reporterUnderRootQuota(t *testing.T, children int) *reporter {
	t.Helper()
	quota := budget("acme", pods(1e6))
	config := &Config{Forest: forest.New("copse-system", func(forest.Change) {}), Views: view.NewStores(time.Now()).Quota, Ledger: oneRecord{record: ledger.New(quota)}}
	config.Quotas.Informer = cache.NewSharedIndexInformer(&cache.ListWatch{}, &v1alpha1.TreeQuota{}, 0, cache.Indexers{})
	meta := metav1.ObjectMeta{Namespace: quota.Namespace, Name: quota.Name, UID: quota.UID, Generation: quota.Generation}
	if err := config.Quotas.Informer.GetIndexer().Add(&v1alpha1.TreeQuota{ObjectMeta: meta}); err != nil {
		t.Fatal(err)
	}
	config.Forest.Replace(watches.List[*tree.Namespace]{})
	place(config.Forest, "acme", "", 1)
	usage := &v1alpha1.QuotaUsage{ObjectMeta: meta, Status: v1alpha1.QuotaUsageStatus{Hard: quota.Hard, Used: pods(int64(children))}}
	for i := range children {
		name := fmt.Sprintf("team-%04d", i)
		place(config.Forest, name, "acme", uint64(i+2))
		usage.Status.Namespaces = append(usage.Status.Namespaces, v1alpha1.NamespaceUsage{Name: name, Used: pods(1)})
	}
	config.Views.Set(usage, 1)
	return &reporter{Config: config}
}

func TestAnAppliedQuotaCostsNoMoreUnderALargerQuota(t *testing.T) {
	allocations := func(children int) float64 {
		r := reporterUnderRootQuota(t, children)
		return testing.AllocsPerRun(10, func() {
			applied, err := r.Applied(t.Context(), "team-0007")
			if err != nil || len(applied) != 1 || applied[0].Status.UsedHere.Pods().Value() != 1 {
				t.Fatalf("got %v and %v", applied, err)
			}
		})
	}
	if small, large := allocations(20), allocations(200); large > 1.5*small {
		t.Errorf("%.0f allocations among 200 namespaces, and %.0f among 20", large, small)
	}
}

func TestAListOfAppliedQuotasStopsWhenItsCallerLeaves(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	var seen int
	_, err := reporterUnderRootQuota(t, 20).AppliedIf(ctx, "", func(*metav1.ObjectMeta) bool {
		seen++
		leave()
		return true
	})
	if err == nil || seen != 1 {
		t.Errorf("got %v after %d namespaces", err, seen)
	}
}
