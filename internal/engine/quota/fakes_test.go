package quota

import (
	"strconv"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func pods(n int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(n, resource.DecimalSI)}
}

func budget(namespace string, hard corev1.ResourceList) ledger.Quota {
	return ledger.Quota{Namespace: namespace, Name: "budget", UID: types.UID(namespace), Generation: 1, TreeQuotaSpec: v1alpha1.TreeQuotaSpec{Hard: hard}}
}

func podFacts(t *testing.T, pod map[string]any) *accounting.Facts {
	t.Helper()
	facts, err := accounting.Read(accounting.Pods, pod, nil)
	if err != nil {
		t.Fatal(err)
	}
	return facts
}

func place(forest *forest.Forest, name, parent string, revision uint64) {
	forest.Set(objects.Key{Name: name}, &tree.Namespace{Name: name, ResourceVersion: strconv.FormatUint(revision, 10), Labels: map[string]string{v1alpha1.ParentLabel: parent}}, revision)
}

// fakeWatches hands the counters' sinks to a test, which feeds them.
type fakeWatches struct {
	sinks   map[schema.GroupResource]watches.Sink[*counter.Object]
	classes watches.Sink[*string]
}

func newFakeWatches() *fakeWatches {
	return &fakeWatches{sinks: map[schema.GroupResource]watches.Sink[*counter.Object]{}}
}

func (w *fakeWatches) Objects(resource schema.GroupResource, _ watches.Projection[*counter.Object], sink watches.Sink[*counter.Object]) (stop func()) {
	w.sinks[resource] = sink
	return func() {}
}

func (*fakeWatches) ResourceQuotas(watches.Sink[*accounting.NativeQuota]) (stop func()) {
	return func() {}
}

func (w *fakeWatches) DeviceClasses(sink watches.Sink[*string]) (stop func()) {
	w.classes = sink
	return func() {}
}

// follow starts the counters that some quotas need.
func follow(counters *counter.Set, quotas ...ledger.Quota) {
	wanted, limitsExtended := map[schema.GroupResource]*objects.WatchProblem{}, false
	for _, quota := range quotas {
		limitsExtended = limitsExtended || accounting.LimitsExtended(&quota.TreeQuotaSpec)
		for _, need := range newClaim(quota).needs {
			wanted[need.Resource] = nil
		}
	}
	counters.Follow(wanted, limitsExtended)
}

// acme counts for some quotas in the tree of acme, with its children shop and blog. It has listed no pods.
type acme struct {
	*fakeWatches
	counters *counter.Set
	forest   *forest.Forest
}

func newAcme(quotas ...ledger.Quota) acme {
	a := acme{fakeWatches: newFakeWatches(), forest: forest.New("copse-system", func(forest.Change) {})}
	place(a.forest, "acme", "", 1)
	place(a.forest, "shop", "acme", 2)
	place(a.forest, "blog", "acme", 3)
	a.counters = counter.NewSet(a.forest, a, nil, ledger.NewEtcd(nil, "", nil).Guarantors, func(counter.Change) {})
	follow(a.counters, append(quotas, budget("acme", pods(1)))...)
	a.list(accounting.Pods)
	return a
}

func (a acme) list(resource schema.GroupResource) {
	a.sinks[resource].Replace(watches.List[*counter.Object]{Type: objects.Type{Namespaced: true}, Revision: 10})
}

// podRound returns a round of pods. The test must change no counter while it uses the round.
func (a acme) podRound(records ...*ledger.Record) (r *round) {
	a.counters.Hold(accounting.Pods, func(counts counter.Counts) { r = newRound(records, counts, a.forest) })
	return r
}
