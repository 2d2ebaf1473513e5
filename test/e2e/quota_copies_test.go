package e2e

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestTenantCannotKeepACopyOutWithAQuota(t *testing.T) {
	resetConfig(t)
	inheritPastTenantQuotas(t, admin)
}

// inheritPastTenantQuotas leaves the HierarchyConfig propagating NetworkPolicies.
func inheritPastTenantQuotas(t *testing.T, owner *actor) {
	const policies = "count/networkpolicies.networking.k8s.io"
	owner.configure(t, "{resources: [{group: networking.k8s.io, resource: networkpolicies}]}")
	policy := func(name, metadata, app string) string {
		return fmt.Sprintf("apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: %s, %s}\nspec: {podSelector: {matchLabels: {app: %s}}}\n", name, metadata, app)
	}
	awaitPolicy := func(t *testing.T, namespace, app string) {
		t.Helper()
		awaitObject(t, owner.kube.NetworkingV1().NetworkPolicies(namespace), "isolate", func(held *networkingv1.NetworkPolicy) error {
			return equal(held.Spec.PodSelector.MatchLabels["app"], app)
		})
	}
	newTeam := func(t *testing.T) (root, team, mid string, tenant *actor) {
		root = owner.root(t)
		team = owner.child(t, root)
		owner.apply(t, root, policy("isolate", "", "first"))
		tenant = owner.tenant(t, "admin", team)
		return root, team, tenant.subnamespace(t, team), tenant
	}

	t.Run("by its limit", func(t *testing.T) {
		root, team, mid, tenant := newTeam(t)
		tenant.apply(t, team, own("TreeQuota", "budget", "{target: "+mid+", hard: {"+policies+": 1}}"))
		free := tenant.subnamespace(t, mid)
		awaitPolicy(t, free, "first")
		eventually(t, tenant.uses(t, team, policies, "2"))

		// The copies fill the quota for everyone else, and the label alone exempts nobody.
		tenant.isRefused(t, free, policy("own", "", "own"), "exceeded quota: "+team+"/budget")
		owner.isRefused(t, free, policy("forged", "labels: {"+v1alpha1.InheritedFromLabel+": "+root+"}", "own"), "exceeded quota: "+team+"/budget")
	})

	t.Run("by a measure", func(t *testing.T) {
		root, team, mid, tenant := newTeam(t)
		awaitPolicy(t, mid, "first")
		tenant.apply(t, team, own("TreeQuota", "budget", `{target: `+mid+`, hard: {example.com/n: 1}, measures: [{name: example.com/n,
  group: networking.k8s.io, resource: networkpolicies, expression: "{'first': 0, 'large': 5, 'negative': -1}[object.spec.podSelector.matchLabels.app]"}]}`))
		for _, app := range []string{"large", "negative", "unmeasurable"} {
			tenant.isRefused(t, mid, policy("own", "", app), team+"/budget")
			owner.apply(t, root, policy("isolate", "", app))
			awaitPolicy(t, mid, app)
		}
	})

	t.Run("but a source within the subtree cannot multiply past the limit", func(t *testing.T) {
		root, team, mid, tenant := newTeam(t)
		awaitPolicy(t, mid, "first")
		owner.apply(t, root, own("TreeQuota", "budget", "{target: "+team+", hard: {"+policies+": 3}}"))
		eventually(t, owner.uses(t, root, policies, "2"))
		tenant.apply(t, team, policy("own", "", "own"))
		eventually(t, func() error {
			return contains(tenant.kubectl(t, "get", "events", "-n", team, "--field-selector=reason=WriteFailed"), "exceeded quota: "+root+"/budget")
		})
		check(t, failsWith(errorOf(owner.kube.NetworkingV1().NetworkPolicies(mid).Get(t.Context(), "own", get)), apierrors.IsNotFound))
		tenant.kubectl(t, "delete", "networkpolicy/own", "-n", team)
	})
}

func TestCopyPassesMoreQuotasThanACommitHolds(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	mid := admin.child(t, team)
	tenant := admin.tenant(t, "admin", team, mid)
	var writes errgroup.Group
	writes.SetLimit(16)
	for i := range 121 {
		writes.Go(func() error {
			return errorOf(tenant.copse.TreeQuotas(team).Create(t.Context(), &v1alpha1.TreeQuota{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("q", i)},
				Spec:       v1alpha1.TreeQuotaSpec{Target: mid, Hard: amounts("count/roles.rbac.authorization.k8s.io", "9")},
			}, create))
		})
	}
	check(t, writes.Wait())
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "auditor"}}
	eventually(t, func() error {
		return failsWith(errorOf(tenant.kube.RbacV1().Roles(mid).Create(t.Context(), role, dryRun)), apierrors.IsForbidden, "more than 120 TreeQuotas")
	})

	// The quotas bind neither of the namespaces above.
	succeeds(admin.kube.RbacV1().Roles(root).Create(t.Context(), role, create))(t)
	awaitObject(t, tenant.kube.RbacV1().Roles(mid), role.Name, func(copied *rbacv1.Role) error { return equal(copied.Labels[v1alpha1.InheritedFromLabel], root) })
	check(t, tenant.copse.TreeQuotas(team).DeleteCollection(t.Context(), remove, list))
}
