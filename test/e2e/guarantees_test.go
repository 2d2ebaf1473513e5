package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// guarantee creates a quota that is named after its target, with a ceiling that is out of the way.
func (a *actor) guarantee(t *testing.T, namespace, target, name, amount string) error {
	return errorOf(a.copse.TreeQuotas(namespace).Create(t.Context(), &v1alpha1.TreeQuota{
		ObjectMeta: metav1.ObjectMeta{Name: target},
		Spec:       v1alpha1.TreeQuotaSpec{Target: target, Hard: amounts(name, "1000"), Guaranteed: amounts(name, amount)},
	}, create))
}

// setsAsidePods checks what the quota "budget" holds for unused guarantees.
func (a *actor) setsAsidePods(t *testing.T, namespace, want string) func() error {
	return func() error {
		usage, err := a.copse.QuotaUsages(namespace).Get(t.Context(), "budget", get)
		if err != nil {
			return err
		}
		return equal(usage.Status.UnusedGuarantees.Pods().String(), want)
	}
}

// race makes some requests at once. It returns how many succeeded, and wants the others refused in some words.
func race(t *testing.T, count int, request func(i int) error, words ...string) (succeeded int) {
	t.Helper()
	errs := make([]error, count)
	var clients sync.WaitGroup
	for i := range errs {
		clients.Go(func() { errs[i] = request(i) })
	}
	clients.Wait()
	refusals := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	for _, err := range refusals {
		check(t, failsWith(err, apierrors.IsForbidden, words...))
	}
	return count - len(refusals)
}

// raceForAGuaranteedShare is for a cluster of three replicas.
func raceForAGuaranteedShare(t *testing.T, owner *actor) {
	root := owner.root(t)
	prod, dev := owner.child(t, root), owner.child(t, root)
	tenant := owner.tenant(t, "admin", root, prod, dev)
	check(t, owner.createQuota(t, root, "pods", "100"))

	// Of six guarantees that each need more than half of the budget, one wins.
	rival := func(i int) string { return fmt.Sprint(root, "-rival-", i) }
	check(t, equal(race(t, 6, func(i int) error { return tenant.guarantee(t, root, rival(i), "pods", "60") }, "needed: pods=60, free: pods=40"), 1))
	check(t, tenant.copse.TreeQuotas(root).DeleteCollection(t.Context(), remove, metav1.ListOptions{FieldSelector: "metadata.name!=budget"}))
	eventually(t, tenant.setsAsidePods(t, root, "0"))

	check(t, tenant.guarantee(t, root, prod, "pods", "30"))
	createIn := func(namespace string) func(int) error {
		return func(i int) error { return tenant.createPod(t, namespace, fmt.Sprint("pod-", i)) }
	}
	check(t, equal(race(t, 400, createIn(dev), "exceeded quota: "+root+"/budget", "set aside for guarantees: pods=30"), 70))
	check(t, equal(race(t, 30, createIn(prod)), 30))
	check(t, failsWith(tenant.createPod(t, prod, "one-more"), apierrors.IsForbidden, "exceeded quota: "+root+"/budget"))
	eventually(t, tenant.uses(t, root, "pods", "100"))
}

func TestGuaranteesNestAndAreBorrowedBeyond(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team, other := admin.child(t, root), admin.child(t, root)
	prod := admin.child(t, team)
	lead, neighbour := admin.tenant(t, "admin", team, prod), admin.tenant(t, "admin", other)
	// The root spells the name in the other way.
	check(t, admin.createQuota(t, root, "cpu", "10"))
	check(t, admin.guarantee(t, root, team, "requests.cpu", "6"))
	check(t, neighbour.createPod(t, other, "all", "cpu", "4"))

	refusal := neighbour.createPod(t, other, "more", "cpu", "1")
	check(t, failsWith(refusal, apierrors.IsForbidden, "used: cpu=4, limited: cpu=10, set aside for guarantees: cpu=6"))
	check(t, equal(contains(refusal.Error(), team) == nil, false))
	applied := succeeds(neighbour.copse.AppliedQuotas(other).Get(t.Context(), root+".budget", get))(t)
	check(t, equal(applied.Status.UnusedGuarantees.Cpu().String(), "6"))
	available := func(who *actor, namespace string) string {
		return succeeds(who.copse.AppliedQuotas(namespace).Get(t.Context(), root+".budget", get))(t).Status.Available.Cpu().String()
	}
	eventually(t, func() error {
		return equal([]string{available(neighbour, other), available(lead, prod)}, []string{"0", "6"})
	})
	checkFit := func(who *actor, namespace string) error {
		const manifest = "{apiVersion: v1, kind: Pod, metadata: {name: fit}, spec: {containers: [{name: app, image: app, resources: {requests: {cpu: 1}}}]}}"
		_, _, err := who.tryPlugin(t, manifest, "fit", "-n", namespace, "-f", "-")
		return err
	}
	check(t, contains(fmt.Sprint(checkFit(neighbour, other)), root+"/budget"))
	check(t, checkFit(lead, prod))

	// A tenant can set aside only what it could have used, even for a namespace that it has yet to make.
	check(t, failsWith(neighbour.guarantee(t, other, other+"-later", "cpu", "1"), apierrors.IsForbidden, "spec.guaranteed does not fit", "free: cpu=0"))
	check(t, failsWith(lead.guarantee(t, team, prod, "requests.cpu", "7"), apierrors.IsForbidden, "needed: cpu=1, free: cpu=0"))
	check(t, lead.guarantee(t, team, prod, "requests.cpu", "4"))
	check(t, hasVerdict(succeeds(lead.copse.QuotaUsages(team).Get(t.Context(), prod, get))(t), "Ready", "Enforced"))
	check(t, lead.createPod(t, team, "rest", "cpu", "2"))
	check(t, failsWith(lead.createPod(t, team, "more", "cpu", "1"), apierrors.IsForbidden, "set aside for guarantees: cpu=4"))
	check(t, lead.createPod(t, prod, "own", "cpu", "4"))
	check(t, failsWith(lead.createPod(t, prod, "borrowed", "cpu", "1"), apierrors.IsForbidden, "exceeded quota"))

	check(t, neighbour.kube.CoreV1().Pods(other).Delete(t.Context(), "all", remove))
	eventually(t, admin.uses(t, root, "cpu", "6"))
	check(t, lead.createPod(t, prod, "borrowed", "cpu", "3"))
}

func TestALimitThatIsLoweredSaysWhichGuaranteesItBreaks(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	prod := admin.child(t, root)
	tenant := admin.tenant(t, "admin", root, prod)
	check(t, admin.createQuota(t, root, "pods", "10"))
	share := own("TreeQuota", "prod", "{target: "+prod+", hard: {pods: 20}, guaranteed: {pods: 6}}")
	check(t, contains(tenant.apply(t, root, share), "Warning: spec.hard[pods]: 20 can never be reached, because the quota "+root+"/budget above it allows only 10"))

	lowered := admin.apply(t, root, own("TreeQuota", "budget", "{hard: {pods: 1}}"))
	check(t, contains(lowered, "Warning: spec.hard[pods]: 1 is less than the 6 that is guaranteed"))
	awaitVerdict(t, tenant.copse.TreeQuotas(root), "prod", "Stalled", "GuaranteeNotKept", root+"/budget allows 1")
	// The limit still holds, and what room there is goes to the guarantee.
	check(t, failsWith(tenant.createPod(t, root, "borrower"), apierrors.IsForbidden, "set aside for guarantees"))
	check(t, tenant.createPod(t, prod, "first"))
	check(t, failsWith(tenant.createPod(t, prod, "second"), apierrors.IsForbidden, "exceeded quota"))

	admin.apply(t, root, own("TreeQuota", "budget", "{hard: {pods: 6}}"))
	awaitVerdict(t, tenant.copse.TreeQuotas(root), "prod", "Ready", "Enforced")
	check(t, tenant.copse.TreeQuotas(root).Delete(t.Context(), "prod", remove))
	eventually(t, tenant.setsAsidePods(t, root, "0"))
	check(t, tenant.createPod(t, root, "borrower"))
}

func TestAMoveTakesItsGuaranteesAlongAndMustFit(t *testing.T) {
	t.Parallel()
	root, small := admin.root(t), admin.root(t)
	team := admin.child(t, root)
	apps := []string{admin.child(t, team), admin.child(t, team), admin.child(t, team)}
	tenant := admin.tenant(t, "admin", root, append(apps, team)...)
	check(t, cmp.Or(admin.createQuota(t, root, "pods", "4"), admin.createQuota(t, small, "pods", "3")))
	check(t, tenant.guarantee(t, root, team, "pods", "3"))
	for _, app := range apps {
		check(t, tenant.createPod(t, app, "web"))
	}
	moveTo := func(who *actor, namespace, parent string) error {
		return errorOf(who.copse.NamespaceMoves(namespace).Create(t.Context(), &v1alpha1.NamespaceMove{Spec: v1alpha1.NamespaceMoveSpec{Parent: &parent}}, create))
	}

	// One pod is free. Each of these moves would fit by itself.
	check(t, equal(race(t, len(apps), func(i int) error { return moveTo(tenant, apps[i], root) }, "leaves a guaranteed share", "free: pods=0"), 1))
	eventually(t, tenant.setsAsidePods(t, root, "1"))
	check(t, tenant.createPod(t, team, "last"))

	// team's three pods fit in the other tree, but not once it has a guarantee of its own beside them.
	check(t, tenant.copse.TreeQuotas(root).Delete(t.Context(), team, remove))
	admin.apply(t, root, own("TreeQuota", "budget", "{hard: {pods: 9}}"))
	check(t, tenant.guarantee(t, team, team+"-prod", "pods", "1"))
	check(t, failsWith(moveTo(admin, team, small), apierrors.IsForbidden, "its objects and guarantees do not fit", "requested: pods=4"))
	admin.apply(t, small, own("TreeQuota", "budget", "{hard: {pods: 4}}"))
	check(t, moveTo(admin, team, small))
	eventually(t, admin.setsAsidePods(t, small, "1"))
	eventually(t, admin.setsAsidePods(t, root, "0"))
}

func TestNamespacesAndCountedObjectsCanBeGuaranteed(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	tenant := admin.tenant(t, "admin", root, team)
	check(t, admin.createQuota(t, root, "namespaces", "2", "count/secrets", "1"))
	tenant.apply(t, root, own("TreeQuota", "team", "{target: "+team+", hard: {namespaces: 2, secrets: 1}, guaranteed: {namespaces: 1, secrets: 1}}"))
	createSecret := func(namespace string) error {
		return errorOf(tenant.kube.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key"}}, create))
	}
	check(t, failsWith(tenant.createSubnamespace(t, root, unique("sub")), apierrors.IsForbidden, "set aside for guarantees: namespaces=1"))
	check(t, failsWith(createSecret(root), apierrors.IsForbidden, "set aside for guarantees: count/secrets=1"))
	tenant.subnamespace(t, team)
	check(t, createSecret(team))
}

func TestATargetThatIsMadeLaterMustFitWhereItIsMade(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team, later := admin.child(t, root), unique("later")
	tenant := admin.tenant(t, "admin", root, team)
	check(t, cmp.Or(admin.createQuota(t, root, "pods", "9"), tenant.createQuota(t, team, "pods", "2")))
	check(t, tenant.guarantee(t, root, later, "pods", "3"))
	awaitVerdict(t, tenant.copse.TreeQuotas(root), later, "Stalled", "TargetNotBelow", "stays set aside")
	eventually(t, tenant.setsAsidePods(t, root, "3"))
	check(t, failsWith(tenant.createSubnamespace(t, team, later), apierrors.IsForbidden, "guarantees this namespace a share, which does not fit", team+"/budget"))
	check(t, tenant.createSubnamespace(t, root, later))
	awaitVerdict(t, tenant.copse.TreeQuotas(root), later, "Ready", "Enforced")
	check(t, tenant.setsAsidePods(t, root, "3")())
}
