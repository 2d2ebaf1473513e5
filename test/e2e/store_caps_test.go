package e2e

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (a *actor) createPolicy(t *testing.T, namespace, name string, padding int, options metav1.CreateOptions) error {
	return errorOf(a.copse.BindingPolicies(namespace).Create(t.Context(), &v1alpha1.BindingPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"pad": strings.Repeat("x", padding)}},
	}, options))
}

func (a *actor) patchPolicy(t *testing.T, namespace, name, patch string) error {
	return errorOf(a.copse.BindingPolicies(namespace).Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func paddingPatch(padding int) string {
	return `{"metadata":{"annotations":{"pad":"` + strings.Repeat("x", padding) + `"}}}`
}

func TestLargeObjectsAndFastRewritesAreRefused(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	noisy, quiet := admin.child(t, root), admin.child(t, root)
	tenant := admin.tenant(t, "admin", noisy)
	for _, options := range []metav1.CreateOptions{create, {DryRun: []string{metav1.DryRunAll}}} {
		expect(t, failsWith(tenant.createPolicy(t, noisy, "large", 200<<10, options), apierrors.IsInvalid, "metadata.annotations", "--max-object-size"))
	}
	check(t, tenant.createPolicy(t, noisy, "large", 100<<10, create))
	expect(t, failsWith(tenant.patchPolicy(t, noisy, "large", paddingPatch(200<<10)), apierrors.IsInvalid, "--max-object-size"))

	written := 100 << 10
	rewrite := func(padding int) error {
		return tenant.copse.RESTClient().Patch(types.MergePatchType).Namespace(noisy).Resource("bindingpolicies").Name("large").
			Body([]byte(paddingPatch(padding))).MaxRetries(0).Do(t.Context()).Error()
	}
	eventually(t, func() error {
		err := rewrite(written + 1)
		if err == nil {
			written++
		}
		return failsWith(err, apierrors.IsTooManyRequests, "--max-tree-write-rate")
	})
	expect(t, rewrite(written)) // it changes nothing
	expect(t, admin.createPolicy(t, quiet, "large", 100<<10, create))
	expect(t, tenant.copse.BindingPolicies(noisy).Delete(t.Context(), "large", remove))
	expect(t, equal(admin.metrics(t)[`copse_cap_refusals_total{cap="write_rate"}`] > 0, true))
}

// fillTheStore restarts Copse with room for 32 small policies in a tree, and so for 24 in the child of a root.
func fillTheStore(t *testing.T, owner *actor) {
	shared, elsewhere, legacy := owner.root(t), owner.root(t), owner.root(t)
	noisy, quiet, mover := owner.child(t, shared), owner.child(t, shared), owner.child(t, elsewhere)
	below := owner.child(t, noisy)
	tenant := owner.tenant(t, "admin", noisy, below)
	check(t, errors.Join(owner.createPolicy(t, legacy, "a", 100<<10, create), owner.createPolicy(t, legacy, "b", 100<<10, create), owner.createPolicy(t, mover, "a", 0, create)))
	check(t, owner.patchPolicy(t, legacy, "a", `{"metadata":{"finalizers":["example.com/first","example.com/second"]},"spec":{"clusterSelectors":[{},{}]}}`))
	flags := owner.cluster.Flags
	owner.whileKilled(t, func() { owner.cluster.Flags = []string{"--max-object-size=16Ki", "--max-tree-size=192Ki"} })
	owner.cluster.Flags = flags

	var writers sync.WaitGroup
	for i := range 60 {
		writers.Go(func() {
			if err := tenant.createPolicy(t, []string{noisy, below}[i%2], fmt.Sprint("policy-", i), 0, create); err != nil {
				expect(t, failsWith(err, apierrors.IsForbidden, "not enough space under the storage cap", "--max-tree-size"))
			}
		})
	}
	writers.Wait()
	eventually(t, func() error {
		return failsWith(tenant.createPolicy(t, noisy, unique("last"), 0, create), apierrors.IsForbidden, "namespace "+noisy+" and below count as 144.0 KiB")
	})
	held := succeeds(tenant.copse.BindingPolicies(noisy).List(t.Context(), list))(t).Items
	expect(t, equal(len(held)+len(succeeds(tenant.copse.BindingPolicies(below).List(t.Context(), list))(t).Items), 24))
	expect(t, equal(owner.metrics(t)[`copse_tree_stored_bytes{root="`+shared+`"}`], 144<<10))

	_, applied := tenant.tryKubectl(t.Context(), own("BindingPolicy", "applied", "{}"), "apply", "--server-side", "-n", below, "-f", "-")
	expect(t, contains(fmt.Sprint(applied), "not enough space under the storage cap"))
	expect(t, failsWith(tenant.patchPolicy(t, noisy, held[0].Name, paddingPatch(8<<10)), apierrors.IsForbidden, "not enough space under the storage cap"))
	expect(t, failsWith(tenant.createSubnamespace(t, noisy, unique("sub")), apierrors.IsForbidden, "not enough space under the storage cap"))
	expect(t, failsWith(owner.patchNamespace(t, mover, parentPatch(noisy)), apierrors.IsForbidden, "not enough space under the storage cap"))
	check(t, tenant.copse.BindingPolicies(noisy).Delete(t.Context(), held[0].Name, remove))
	eventually(t, func() error { return tenant.createPolicy(t, noisy, "again", 0, create) })
	expect(t, owner.createPolicy(t, quiet, "a", 0, create))

	// Both objects in legacy are over the cap on an object, and together over that on a tree.
	policies := owner.copse.BindingPolicies(legacy)
	expect(t, failsWith(owner.patchPolicy(t, legacy, "a", paddingPatch(101<<10)), apierrors.IsInvalid))
	check(t, owner.patchPolicy(t, legacy, "a", `{"spec":{"clusterSelectors":[{}]}}`))
	awaitObject(t, policies, "a", func(policy *v1alpha1.BindingPolicy) error { return equal(policy.Status.ObservedGeneration, 3) })
	check(t, policies.Delete(t.Context(), "a", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	check(t, owner.patchPolicy(t, legacy, "a", `{"metadata":{"finalizers":["example.com/second"]}}`))
	check(t, owner.patchPolicy(t, legacy, "a", `{"metadata":{"finalizers":null}}`))
	awaitGone(t, policies, "a")
}
