package fit

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

func cpu(cores int) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceRequestsCPU: *resource.NewQuantity(int64(cores), resource.DecimalSI)}
}

func podOf(cores int) Unit {
	container := map[string]any{"name": "app", "resources": map[string]any{"requests": map[string]any{"cpu": fmt.Sprint(cores)}}}
	return Unit{{Resource: accounting.Pods, Fields: map[string]any{"spec": map[string]any{"containers": []any{container}}}}}
}

func applied(name string, status v1alpha1.AppliedQuotaStatus) v1alpha1.AppliedQuota {
	return v1alpha1.AppliedQuota{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: status}
}

// highestUse tries every order in which a controller may delete old pods and create new ones. It returns the highest use just after a create.
func highestUse(old []int, made, each, count, most int) (highest int) {
	if made < count && len(old)+made < most {
		highest = (made + 1) * each
		for _, cost := range old {
			highest += cost
		}
		highest = max(highest, highestUse(old, made+1, each, count, most))
	}
	for i := range old {
		highest = max(highest, highestUse(slices.Delete(slices.Clone(old), i, i+1), made, each, count, most))
	}
	return highest
}

func TestARolloutFitsOnlyIfNoOrderOfItsStepsIsRefused(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		old := rapid.SliceOfN(rapid.IntRange(1, 4), 0, 4).Draw(t, "old")
		each, count, surge := rapid.IntRange(1, 4).Draw(t, "each"), rapid.IntRange(1, 4).Draw(t, "count"), rapid.IntRange(0, 3).Draw(t, "surge")
		others, hard := rapid.IntRange(0, 5).Draw(t, "others"), rapid.IntRange(0, 25).Draw(t, "hard")
		change := Change{Namespace: "shop", New: podOf(each), Count: int64(count), Rolling: &Rolling{Surge: int64(surge)}}
		used := others
		for _, cost := range old {
			change.Old, used = append(change.Old, podOf(cost)), used+cost
		}
		if len(old) > 0 && rapid.Bool().Draw(t, "scalesOld") {
			change.Rolling.ScalesOld = true
			slices.Sort(old)
			for len(old) < count {
				old = append(old, old[len(old)-1])
			}
			old = old[len(old)-count:]
		}
		var budgets Budgets
		budgets.AddApplied("shop", []v1alpha1.AppliedQuota{applied("acme.budget", v1alpha1.AppliedQuotaStatus{Hard: cpu(hard), Used: cpu(used), Available: cpu(max(hard-used, 0))})})

		verdict := Judge([]Change{change}, budgets)
		limit, over := verdict.Limits[0], max(others+highestUse(old, 0, each, count, count+surge)-hard, 0)
		if limit.Over.Value() != int64(over) || verdict.Fits() != (over == 0) || limit.FitsFinally != (others+count*each <= hard) {
			t.Fatalf("got over by %s, and FitsFinally %t; want over by %d", &limit.Over, limit.FitsFinally, over)
		}
	})
}

// The model charges the quota the larger of each subtree's use and its guarantee. Two namespaces lie in each subtree.
func TestNamespacesDoNotCountTheSameRoomTwice(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		guaranteed := rapid.SliceOfN(rapid.SampledFrom([]int{0, 0, 3, 6}), 3, 3).Draw(t, "guaranteed")
		used := rapid.SliceOfN(rapid.IntRange(0, 6), 3, 3).Draw(t, "used")
		needed := rapid.SliceOfN(rapid.IntRange(0, 4), 6, 6).Draw(t, "needed")
		free := rapid.IntRange(0, 12).Draw(t, "free")
		var allUsed, unused, after int
		for i := range guaranteed {
			allUsed, unused = allUsed+used[i], unused+max(guaranteed[i]-used[i], 0)
			after += max(guaranteed[i], used[i]+needed[2*i]+needed[2*i+1])
		}
		hard := allUsed + unused + free

		var budgets Budgets
		var changes []Change
		for i, cores := range needed {
			namespace, subtree := fmt.Sprint("n", i), i/2
			quotas := []v1alpha1.AppliedQuota{applied("acme.budget", v1alpha1.AppliedQuotaStatus{
				Hard: cpu(hard), Used: cpu(allUsed), UnusedGuarantees: cpu(unused), Available: cpu(free + max(guaranteed[subtree]-used[subtree], 0)),
			})}
			if guaranteed[subtree] > 0 {
				quotas = append(quotas, applied(fmt.Sprint("acme.share", subtree), v1alpha1.AppliedQuotaStatus{Hard: cpu(99), Guaranteed: cpu(guaranteed[subtree])}))
			}
			budgets.AddApplied(namespace, quotas)
			changes = append(changes, Change{Namespace: namespace, New: podOf(1), Count: int64(cores)})
		}
		verdict := Judge(changes, budgets)
		if verdict.Fits() != (after <= hard) || !verdict.Fits() && verdict.Limits[0].Over.Value() != int64(after-hard) {
			t.Fatalf("the release brings the quota to %d of %d, but got %+v", after, hard, verdict)
		}
	})
}

func TestGuaranteesThatMayLieWithinOneAnotherAreNotTakenForSure(t *testing.T) {
	var budgets Budgets
	budget := applied("acme.budget", v1alpha1.AppliedQuotaStatus{Hard: cpu(20), UnusedGuarantees: cpu(20), Available: cpu(5)})
	for _, namespace := range []string{"a", "b"} {
		budgets.AddApplied(namespace, []v1alpha1.AppliedQuota{budget, applied("acme."+namespace, v1alpha1.AppliedQuotaStatus{Hard: cpu(9), Guaranteed: cpu(5)})})
	}
	for count, doubts := range map[int64]int{2: 0, 4: 1} {
		verdict := Judge([]Change{{Namespace: "a", New: podOf(1), Count: count}, {Namespace: "b", New: podOf(1), Count: count}}, budgets)
		if !verdict.Fits() || len(verdict.Unknown) != doubts {
			t.Errorf("%d pods each: got %+v, want a fit with %d doubts", count, verdict, doubts)
		}
	}
}

func TestARefusedDryRunShowsASidecarToEveryQuota(t *testing.T) {
	pod := podOf(1)
	pod[0].Refusal = ParseRefusal("exceeded quota: acme/budget, requested: requests.cpu=3, used: requests.cpu=0, limited: requests.cpu=2")
	var budgets Budgets
	status := v1alpha1.AppliedQuotaStatus{Hard: cpu(2)}
	budgets.AddApplied("shop", []v1alpha1.AppliedQuota{applied("acme.budget", status), applied("shop.share", status)})
	limits := Judge([]Change{{Namespace: "shop", New: pod, Count: 1}}, budgets).Limits
	if len(limits) != 2 || limits[0].Over.Value() != 1 || limits[1].Over.Value() != 1 {
		t.Errorf("got %+v, want both over by 1", limits)
	}
}
