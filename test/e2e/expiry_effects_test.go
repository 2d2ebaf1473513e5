package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestAMoveCarriesATTLOrSaysWhatBecomesOfIt(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	ci := admin.pipeline(t, root)
	top, name := ci.subnamespace(t, root), ci.subnamespace(t, root)
	setParent := func(parent string, flags ...string) string {
		t.Helper()
		_, warnings, err := ci.tryPlugin(t, "", append([]string{"set-parent", name, parent}, flags...)...)
		check(t, err)
		return warnings
	}
	check(t, ci.patchSubnamespace(t.Context(), root, top, `{"spec":{"ttl":"9h","allowCascadingDeletion":true}}`))
	eventually(t, func() error {
		return contains(setParent(top, "--dry-run"), "Subnamespace "+top+" in "+root, ", deletes namespace "+name)
	})

	expect(t, contains(admin.kubectl(t, "label", "namespace", name, v1alpha1.ParentLabel+"="+top, "--overwrite", "--dry-run=server"), ", deletes namespace "+name))
	_, warnings, err := admin.tenant(t, "admin", top).tryPlugin(t, "", "snapshot", top, "-o", "-")
	check(t, err)
	expect(t, contains(warnings, "has a ttl, which is not saved"))

	// This move leaves a Subnamespace with no ttl behind, which the way back finds.
	admin.move(t, name, top)
	expect(t, contains(ci.apply(t, top, own("Subnamespace", name, "{ttl: 72h}")), "before its own ttl has run out"))
	expect(t, contains(ci.kubectl(t, "annotate", "subns", name, "-n", top, v1alpha1.RenewAnnotation+"=1"), "before its own ttl has run out"))
	expect(t, contains(setParent(root), "Subnamespace "+name+" in "+top, "no longer deletes namespace "+name, "keeps the ttl of 72h"))
	moved := succeeds(ci.copse.Subnamespaces(root).Get(t.Context(), name, get))(t)
	expect(t, equal(fmt.Sprint(moved.Spec.TTL), fmt.Sprint(&metav1.Duration{Duration: 72 * time.Hour})))
	expect(t, equal(succeeds(admin.kube.CoreV1().Namespaces().Get(t.Context(), name, get))(t).Annotations[v1alpha1.RetainedAnnotation], ""))
}

func TestARetainedNamespaceIsMarkedUntilItIsClaimed(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	ci := admin.pipeline(t, root)
	name, subs := ci.subnamespace(t, root), ci.copse.Subnamespaces(root)
	mark := func() string {
		return succeeds(admin.kube.CoreV1().Namespaces().Get(t.Context(), name, get))(t).Annotations[v1alpha1.RetainedAnnotation]
	}
	trial := orphaning
	trial.DryRun = dryRun.DryRun
	check(t, subs.Delete(t.Context(), name, trial))
	expect(t, equal(mark(), ""))
	check(t, subs.Delete(t.Context(), name, orphaning))
	expect(t, equal(mark(), "true"))
	awaitGone(t, subs, name)
	expect(t, lacks(admin.plugin(t, "doctor", "--print-claims"), name))
	check(t, ci.createSubnamespace(t, root, name))
	expect(t, equal(mark(), ""))
}

func TestAFullTreeQuotaDoesNotStopAnExpiry(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	ci := admin.pipeline(t, root)
	name := ci.subnamespace(t, root)
	check(t, admin.createQuota(t, root, "count/rolebindings.rbac.authorization.k8s.io", "0"))
	// The name alone gets a tenant no binding past the quota.
	eventually(t, func() error {
		_, err := ci.tryKubectl(t.Context(), "", "create", "rolebinding", expiryBinding, "-n", name, "--clusterrole", "view", "--user", "bob", "--dry-run=server")
		return contains(fmt.Sprint(err), "exceeded quota")
	})
	_, err := ci.tryKubectl(t.Context(), "", "create", "rolebinding", expiryBinding, "-n", name, "--clusterrole", expiryBinding, "--user", "bob")
	expect(t, contains(fmt.Sprint(err), "not currently held"))

	check(t, ci.patchSubnamespace(t.Context(), root, name, `{"spec":{"ttl":"1s"}}`))
	awaitGone(t, ci.copse.Subnamespaces(root), name)
	expect(t, errors.Join(equal(admin.isGoing(t, name), true), failsWith(errorOf(admin.kube.RbacV1().RoleBindings(root).Get(t.Context(), expiryBinding, get)), apierrors.IsNotFound)))
}
