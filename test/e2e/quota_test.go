package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// fillConcurrently has a tenant make 400 creates at once, across 10 children of a root that allows 100.
func fillConcurrently(t *testing.T, owner *actor) (root string, children []string, tenant *actor) {
	t.Helper()
	root = owner.root(t)
	for range 10 {
		children = append(children, owner.child(t, root))
	}
	tenant = owner.tenant(t, "admin", root, children...)
	check(t, owner.createQuota(t, root, "pods", "100"))

	var admitted atomic.Int32
	unexpected := make([]error, 400)
	var clients sync.WaitGroup
	for i := range unexpected {
		clients.Go(func() {
			if err := tenant.createPod(t, children[i%10], fmt.Sprint("pod-", i)); err == nil {
				admitted.Add(1)
			} else {
				unexpected[i] = failsWith(err, apierrors.IsForbidden, "exceeded quota: "+root+"/budget")
			}
		})
	}
	clients.Wait()
	check(t, cmp.Or(unexpected...))
	check(t, equal(admitted.Load(), 100))
	var stored int
	for _, child := range children {
		stored += len(succeeds(owner.kube.CoreV1().Pods(child).List(t.Context(), list))(t).Items)
	}
	check(t, equal(stored, 100))
	return root, children, tenant
}

func fillAndKill(t *testing.T) {
	root, children, tenant := fillConcurrently(t, admin)
	admin.whileKilled(t, func() {})
	check(t, failsWith(tenant.createPod(t, children[0], "one-more"), apierrors.IsForbidden, "exceeded quota"))
	eventually(t, tenant.uses(t, root, "pods", "100"))
}

// A count of the pods would rebuild used. Only the ledger knows of a write that has not landed.
func TestReservationSurvivesAKill(t *testing.T) {
	root := rootWithUnlandedWrite(t)
	admin.whileKilled(t, func() {})
	check(t, failsWith(admin.createPod(t, root, "next"), apierrors.IsTooManyRequests, "reserved for writes in flight: pods=1"))
}

func TestReservationOfAWriteThatNeverLandsEnds(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("takes a minute")
	}
	root := rootWithUnlandedWrite(t)
	check(t, failsWith(admin.createPod(t, root, "next"), apierrors.IsTooManyRequests, "used: pods=0, limited: pods=1, reserved for writes in flight: pods=1"))
	eventually(t, admin.uses(t, root, "pods", "0"))
	check(t, admin.createPod(t, root, "next"))
}

// rootWithUnlandedWrite has a limit of one pod, held by a create that another webhook refused.
func rootWithUnlandedWrite(t *testing.T) string {
	t.Helper()
	root := admin.root(t)
	child := admin.child(t, root)
	check(t, admin.createQuota(t, root, "pods", "1"))
	admin.doomPods(t, child)
	check(t, isDoomed(admin.createDoomedPod(t, child, create)))
	return root
}

var dryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

func TestQuotaCountsCPUAndMemoryOnEveryLevel(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	shop, sibling := admin.child(t, team), admin.child(t, root)
	tenant := admin.tenant(t, "admin", team, shop)
	check(t, admin.createPod(t, sibling, "before-the-quota", "cpu", "1", "memory", "1Gi"))
	check(t, admin.createQuota(t, root, "requests.cpu", "2", "memory", "4Gi"))
	check(t, admin.createQuota(t, team, "pods", "2"))
	eventually(t, admin.uses(t, root, "requests.cpu", "1"))

	check(t, failsWith(tenant.createPod(t, shop, "big", "cpu", "1500m", "memory", "1Gi"), apierrors.IsForbidden,
		`pods "big" is forbidden: exceeded quota: `+root+"/budget, requested: requests.cpu=1500m, used: requests.cpu=1, limited: requests.cpu=2"))
	check(t, failsWith(tenant.createPod(t, shop, "vague", "cpu", "1"), apierrors.IsForbidden, "failed quota: "+root+"/budget: must specify memory for: app"))
	succeeds(tenant.kube.CoreV1().Pods(shop).Create(t.Context(), pod("dry", "cpu", "1", "memory", "1Gi"), dryRun))(t)
	// None of these charged either quota.
	check(t, errors.Join(admin.uses(t, team, "pods", "0")(), admin.uses(t, root, "requests.cpu", "1")()))

	check(t, tenant.createPod(t, shop, "web", "cpu", "500m", "memory", "1Gi"))
	resize := func(cpu string) error {
		patch := fmt.Appendf(nil, `{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":%q}}}]}}`, cpu)
		return errorOf(admin.kube.CoreV1().Pods(shop).Patch(t.Context(), "web", types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "resize"))
	}
	eventually(t, admin.uses(t, root, "requests.cpu", "1500m"))
	check(t, failsWith(resize("2"), apierrors.IsForbidden, "requested: requests.cpu=1500m"))
	check(t, resize("1"))
	eventually(t, admin.uses(t, root, "requests.cpu", "2"))

	rows := map[string]corev1.ResourceList{}
	for _, row := range succeeds(admin.copse.QuotaUsages(root).Get(t.Context(), "budget", get))(t).Status.Namespaces {
		rows[row.Name] = row.Used
	}
	each := amounts("requests.cpu", "1", "memory", "1Gi")
	check(t, equal(rows, map[string]corev1.ResourceList{shop: each, sibling: each}))
}

func TestFullQuotaFreesUpAndCanBeRaisedOrDeleted(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	check(t, admin.createQuota(t, root, "pods", "1"))
	pods := admin.kube.CoreV1().Pods(root)
	isFull := func() {
		check(t, failsWith(admin.createPod(t, root, unique("extra")), apierrors.IsForbidden, "exceeded quota"))
	}

	check(t, admin.createPod(t, root, "deleted"))
	isFull()
	check(t, pods.Delete(t.Context(), "deleted", remove))
	eventually(t, func() error { return admin.createPod(t, root, "finished") })
	isFull()
	succeeds(pods.Patch(t.Context(), "finished", types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status"))(t)
	eventually(t, func() error { return admin.createPod(t, root, "twice") })
	eventually(t, admin.uses(t, root, "pods", "1"))
	check(t, failsWith(admin.createPod(t, root, "twice"), apierrors.IsAlreadyExists))

	admin.kubectl(t, "patch", "treequota/budget", "-n", root, "--type=merge", "-p", `{"spec":{"hard":{"pods":"2"}}}`)
	check(t, admin.createPod(t, root, "raised"))
	isFull()
	check(t, admin.copse.TreeQuotas(root).Delete(t.Context(), "budget", remove))
	eventually(t, func() error { return admin.createPod(t, root, "unlimited") })
}

func TestQuotaBindsFromTheMomentItOrANamespaceExists(t *testing.T) {
	t.Parallel()
	for range 10 {
		root := admin.root(t)
		check(t, admin.createQuota(t, root, "pods", "0"))
		check(t, failsWith(admin.createPod(t, root, "first"), apierrors.IsForbidden, "exceeded quota"))
		check(t, failsWith(admin.createPod(t, admin.child(t, admin.child(t, root)), "first"), apierrors.IsForbidden, "exceeded quota"))
	}
}

func TestUsageFollowsANamespaceThatLeaves(t *testing.T) {
	t.Parallel()
	from, to := admin.root(t), admin.root(t)
	shop := admin.child(t, from)
	check(t, errors.Join(admin.createQuota(t, from, "pods", "5"), admin.createQuota(t, to, "pods", "1"), admin.createPod(t, shop, "web")))
	admin.move(t, shop, to)
	eventually(t, admin.uses(t, from, "pods", "0"))
	eventually(t, admin.uses(t, to, "pods", "1"))
	check(t, failsWith(admin.createPod(t, shop, "more"), apierrors.IsForbidden, to+"/budget"))

	admin.move(t, shop, "nowhere")
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(shop), shop, "Stalled", "ParentMissing")
	check(t, failsWith(admin.createPod(t, shop, "more"), apierrors.IsForbidden, "nothing may use more of a quota"))

	admin.kubectl(t, "label", "namespace", from, v1alpha1.ParentLabel+"-")
	awaitVerdict(t, admin.copse.TreeQuotas(from), "budget", "Stalled", "NotInTree")
}
