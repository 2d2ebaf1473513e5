package e2e

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestASelectionOfMyNamespacesIsWholeAndNoMore(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team, other := admin.child(t, root), admin.child(t, root)
	shop := admin.child(t, team)
	tenant := admin.tenant(t, "view", team, shop)
	check(t, admin.createQuota(t, root, "pods", "7"))
	// want has the number of quotas that each namespace shows: the root's stands on the highest that are listed.
	sees := func(caller *actor, selector string, want map[string]int) {
		t.Helper()
		eventually(t, func() error {
			got := map[string]int{}
			for _, item := range succeeds(caller.copse.MyNamespaces().List(t.Context(), metav1.ListOptions{FieldSelector: selector}))(t).Items {
				got[item.Name] = len(item.Status.Quotas)
			}
			return equal(got, want)
		})
	}
	sees(admin, "subtree="+root, map[string]int{root: 1, team: 0, other: 0, shop: 0})
	sees(admin, "subtree="+team, map[string]int{team: 1, shop: 0})
	sees(admin, "status.parent="+root, map[string]int{team: 1, other: 1})
	sees(tenant, "subtree="+root, map[string]int{team: 1, shop: 0})
	sees(tenant, "subtree="+root+",metadata.name!="+team, map[string]int{shop: 1})
	sees(tenant, "subtree="+other, map[string]int{})
	for _, selector := range []string{"subtree!=" + team, "subtree=", "orphans=yes", "subtree=" + root + ",subtree=" + team} {
		expect(t, failsWith(errorOf(tenant.copse.MyNamespaces().List(t.Context(), metav1.ListOptions{FieldSelector: selector})), apierrors.IsBadRequest))
	}
}
