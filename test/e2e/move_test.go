package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// opposeMoves has a tenant put each of 50 pairs of siblings under each other at once, by label and by NamespaceMove.
func opposeMoves(t *testing.T, owner *actor) {
	root := owner.root(t)
	pairs := make([][2]string, 50)
	var all []string
	for i := range pairs {
		pairs[i] = [2]string{owner.child(t, root), owner.child(t, root)}
		all = append(all, pairs[i][:]...)
	}
	tenant := owner.tenant(t, "cluster-admin", root, all...)
	errs := make([][2]error, len(pairs))
	var movers sync.WaitGroup
	for i, pair := range pairs {
		for side := range pair {
			movers.Go(func() {
				if i>>side&1 == 0 {
					errs[i][side] = tenant.patchNamespace(t, pair[side], parentPatch(pair[1-side]))
				} else {
					errs[i][side] = errorOf(tenant.requestMove(t, pair[side], pair[1-side], create))
				}
			})
		}
	}
	movers.Wait()
	for i, pair := range pairs {
		check(t, failsWith(cmp.Or(errs[i][0], errs[i][1]), apierrors.IsForbidden, "would be its own ancestor"))
		check(t, equal(errs[i][0] == nil, errs[i][1] != nil))
		var parents []string
		for _, name := range pair {
			parents = append(parents, succeeds(owner.kube.CoreV1().Namespaces().Get(t.Context(), name, get))(t).Labels[v1alpha1.ParentLabel])
		}
		check(t, equal(slices.Contains(parents, root), true))
	}
}

func TestTenantMovesWithKubectl(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	shop, team := tenant.subnamespace(t, root), tenant.subnamespace(t, root)
	for _, namespace := range []string{shop, team} {
		tenant.kubectl(t, "create", "role", "clash", "-n", namespace, "--verb=get", "--resource=pods")
	}
	for spec, want := range map[string]string{
		"{parent: " + team + "}": `Warning: roles.rbac.authorization.k8s.io "clash" is not copied`,
		"{parnet: " + team + "}": `unknown field "spec.parnet"`,
		"{}":                     "spec.parent: Required value",
	} {
		eventually(t, func() error {
			output, _ := tenant.tryKubectl(t.Context(), own("NamespaceMove", "move", spec), "create", "-n", shop, "--dry-run=server", "-f", "-")
			return contains(output, want)
		})
	}
}

// moveBetweenRolesOfOneName must run alone, because Copse leaves kube-apiserver's authorizer only 100 ms for each step.
func moveBetweenRolesOfOneName(t *testing.T) {
	roots, secret := []string{admin.root(t), admin.root(t)}, []string{"configmaps", "secrets"}
	for i, root := range roots {
		admin.kubectl(t, "create", "role", "access", "-n", root, "--verb=get", "--resource", secret[i])
		admin.kubectl(t, "create", "rolebinding", "access", "-n", root, "--role=access", "--user", root)
	}
	shop := admin.child(t, roots[0])
	admin.awaitInherited(t, shop, "rolebindings/access@"+roots[0], "roles/access@"+roots[0])
	since := metav1.ListOptions{ResourceVersion: succeeds(admin.kube.RbacV1().Roles(shop).List(t.Context(), list))(t).ResourceVersion, TimeoutSeconds: new(int64(patience.Seconds()))}
	roles, bindings := succeeds(admin.kube.RbacV1().Roles(shop).Watch(t.Context(), since))(t), succeeds(admin.kube.RbacV1().RoleBindings(shop).Watch(t.Context(), since))(t)
	defer roles.Stop()
	defer bindings.Stop()

	// What the authorizer says, all the while.
	moving, done := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	for i, root := range roots {
		asking.Go(func() {
			for moving.Err() == nil {
				review, err := admin.kube.AuthorizationV1().SubjectAccessReviews().Create(moving, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
					User: root, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: shop, Verb: "get", Resource: secret[1-i]},
				}}, create)
				if err == nil && review.Status.Allowed {
					t.Errorf("the user of %s could get %s", root, secret[1-i])
					return
				}
			}
		})
	}
	defer asking.Wait()
	defer done()

	// What etcd held, by its revisions: the old binding goes, the Role changes, the new binding comes.
	for i := range 10 {
		to := roots[(i+1)%2]
		succeeds(admin.requestMove(t, shop, to, create))(t)
		withdrawn, swapped, bound := <-bindings.ResultChan(), <-roles.ResultChan(), <-bindings.ResultChan()
		check(t, equal(fmt.Sprint(withdrawn.Type, " ", swapped.Type, " ", bound.Type), "DELETED MODIFIED ADDED"))
		var revisions []uint64
		for _, object := range []metav1.Object{withdrawn.Object.(*rbacv1.RoleBinding), swapped.Object.(*rbacv1.Role), bound.Object.(*rbacv1.RoleBinding)} {
			revisions = append(revisions, objects.Revision(object.GetResourceVersion()))
		}
		check(t, errors.Join(equal(slices.IsSorted(revisions), true), equal(bound.Object.(*rbacv1.RoleBinding).Subjects[0].Name, to)))
	}
}

func TestDryRunOfAMoveListsWhatTheMoveThenDoes(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	from, to := tenant.subnamespace(t, root), tenant.subnamespace(t, root)
	shop := tenant.subnamespace(t, from)
	cart := tenant.subnamespace(t, shop)
	for _, role := range [][2]string{{from, "old"}, {from, "both"}, {to, "both"}, {to, "new"}, {to, "narrow"}} {
		tenant.kubectl(t, "create", "role", role[1], "-n", role[0], "--verb=get", "--resource=pods")
	}
	tenant.kubectl(t, "annotate", "role", "narrow", "-n", to, v1alpha1.TreeSelectAnnotation+"=!"+cart)
	check(t, errors.Join(tenant.createQuota(t, to, "pods", "1"), tenant.createPod(t, cart, "a"), tenant.createPod(t, cart, "b")))
	eventually(t, func() error {
		return failsWith(errorOf(tenant.requestMove(t, shop, to, dryRun)), apierrors.IsForbidden, "do not fit", to+"/budget", "requested: pods=2")
	})
	check(t, tenant.kube.CoreV1().Pods(cart).Delete(t.Context(), "b", remove))

	copies := func() sets.Set[v1alpha1.MovedCopy] {
		held := sets.New[v1alpha1.MovedCopy]()
		for _, namespace := range []string{shop, cart} {
			for _, role := range succeeds(admin.kube.RbacV1().Roles(namespace).List(t.Context(), list))(t).Items {
				held.Insert(v1alpha1.MovedCopy{Namespace: namespace, InheritedObject: v1alpha1.InheritedObject{
					Group: rbacv1.GroupName, Resource: "roles", Name: role.Name, From: role.Labels[v1alpha1.InheritedFromLabel],
				}})
			}
		}
		return held
	}
	var preview *v1alpha1.NamespaceMove
	eventually(t, func() (err error) {
		if preview, err = tenant.requestMove(t, shop, to, dryRun); err != nil {
			return err
		}
		return errors.Join(equal(len(preview.Status.Gained), 5), equal(len(preview.Status.Lost), 4))
	})
	before := copies()
	check(t, equal(succeeds(tenant.copse.MyNamespaces().Get(t.Context(), shop, get))(t).Status.Parent, from))

	moved := succeeds(tenant.requestMove(t, shop, to, create))(t)
	after := copies()
	check(t, errors.Join(
		equal(moved.Status, preview.Status),
		equal(sets.New(preview.Status.Gained...), after.Difference(before)),
		equal(sets.New(preview.Status.Lost...), before.Difference(after)),
		equal(preview.Status.Quotas, []v1alpha1.QuotaReference{{Namespace: to, Name: "budget"}}),
	))
	check(t, failsWith(tenant.createPod(t, cart, "b"), apierrors.IsForbidden, to+"/budget"))
}
