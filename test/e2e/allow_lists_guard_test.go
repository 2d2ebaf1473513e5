package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestAllowListsCannotBeShedFromBelow(t *testing.T) {
	t.Parallel()
	root, team := admin.root(t), unique("team")
	check(t, admin.annotate(t, root, allowing("registries", "a.io")))
	check(t, admin.createAnnotatedSubnamespace(t, root, team, allowing("registries", "a.io/team")))
	tenant := admin.tenant(t, "cluster-admin", team)
	shop := tenant.subnamespace(t, team)
	inherited, effective := root+"."+registriesKey, allow.Registries.EffectiveKey()

	for _, key := range []string{inherited, effective, allow.SettersAnnotation} {
		tenant.refusedByEveryVerb(t, shop, annotation(key, "evil.io"), "only Copse sets "+key)
		expect(t, failsWith(tenant.createAnnotatedSubnamespace(t, team, unique("sub"), map[string]string{key: "evil.io"}), apierrors.IsInvalid, "only Copse sets"))
	}
	tenant.refusedByEveryVerb(t, shop, func(meta *metav1.ObjectMeta) { delete(meta.Annotations, effective) }, "only Copse sets")
	tenant.refusedByEveryVerb(t, shop, withoutLabel(allow.Label), "only Copse sets")
	tenant.refusedByEveryVerb(t, team, annotation(registriesKey, "a.io"), "ask an admin of "+root)
	tenant.refusedByEveryVerb(t, team, func(meta *metav1.ObjectMeta) { delete(meta.Annotations, registriesKey) }, "ask an admin of "+root)
	expect(t, failsWith(errorOf(tenant.requestMove(t, shop, root, dryRun)), apierrors.IsForbidden, "ask an admin of "+root))

	// Not even a cluster admin exempts a namespace, or makes a change that Copse would undo without being told.
	expect(t, failsWith(admin.annotate(t, shop, map[string]string{v1alpha1.KeepOwnKeysAnnotation: inherited}), apierrors.IsForbidden, "cannot exempt"))
	expect(t, failsWith(admin.annotate(t, team, allowing("registries", "")), apierrors.IsForbidden, "spec.annotations"))
	check(t, admin.annotate(t, shop, map[string]string{effective: "evil.io"}))
	check(t, tenant.annotate(t, shop, allowing("registries", "a.io/team/shop, evil.io")))
	tenant.awaitAllowed(t, shop, "registries@"+root+"=a.io", "registries@"+team+"=a.io/team", "registries@"+shop+"=a.io/team/shop,evil.io")
	tenant.awaitImageRefused(t, shop, "evil.io/app", root)
	tenant.awaitImageRefused(t, shop, "a.io/team/app", shop)

	for said, annotations := range map[string]map[string]string{
		"no allow-list named":       allowing("registry", "a.io"),
		"docker.io/library/NAME":    allowing("registries", "nginx"),
		"may have 3072 bytes toget": allowing("hostnames", strings.Repeat("a.com,", 300), "tolerations", strings.Repeat("spot,", 300)),
	} {
		expect(t, failsWith(tenant.annotate(t, shop, annotations), apierrors.IsForbidden, said))
		expect(t, failsWith(admin.createAnnotatedSubnamespace(t, team, unique("sub"), annotations), apierrors.IsInvalid, "spec.annotations", said))
	}
}

func TestAllowListsFollowMovesAndAdoptions(t *testing.T) {
	t.Parallel()
	root, strict := admin.root(t), unique("strict")
	tenant := admin.tenant(t, "admin", root)
	check(t, tenant.createAnnotatedSubnamespace(t, root, strict, allowing("registries", "a.io")))
	shop := tenant.subnamespace(t, root)
	cart := tenant.subnamespace(t, shop)
	key := strict + "." + registriesKey
	said := func(args ...string) string {
		stdout, stderr, err := tenant.tryPlugin(t, "", args...)
		check(t, err)
		return stdout + stderr
	}

	preview := succeeds(tenant.requestMove(t, shop, strict, dryRun))(t).Status.Keys
	change := v1alpha1.KeyChange{Field: "annotations", Key: key, To: new("a.io")}
	expect(t, errors.Join(equal(len(preview), 2), equal(slices.ContainsFunc(preview, func(moved v1alpha1.MovedKey) bool {
		return equal(moved, v1alpha1.MovedKey{KeyChange: change, Namespace: cart}) == nil
	}), true)))
	check(t, tenant.tryImage(t, cart, "nginx"))
	succeeds(tenant.requestMove(t, shop, strict, create))(t)
	check(t, isRefusedBy(tenant.tryImage(t, cart, "nginx"), "registries", strict))
	expect(t, contains(said("set-parent", shop, root), "removes the annotation "+key))
	eventually(t, func() error { return tenant.tryImage(t, cart, "nginx") })
	expect(t, equal(admin.labelsOf(t, cart)[allow.Label], ""))

	// A claim returns when the lists hold. In a namespace that is made by hand, they come before the tenant's access.
	claimed := admin.namespace(t, unique("claimed"), nil)
	check(t, admin.createSubnamespace(t, strict, claimed))
	check(t, isRefusedBy(admin.tryImage(t, claimed, "nginx"), "registries", strict))
	byHand := admin.child(t, strict)
	eventually(t, func() error {
		err := tenant.tryImage(t, byHand, "nginx")
		if err == nil {
			t.Fatal("the tenant had access before the list")
		}
		return isRefusedBy(err, "registries", strict)
	})
}

func TestAllowListsAreNotKeptOutByATenant(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.subnamespace(t, root)
	tenant := admin.tenant(t, "cluster-admin", team)
	shop := tenant.subnamespace(t, team)
	fill := func() {
		room := apivalidation.TotalAnnotationSizeLimitB - len("junk")
		for key, value := range succeeds(tenant.kube.CoreV1().Namespaces().Get(t.Context(), team, get))(t).Annotations {
			room -= len(key) + len(value)
		}
		check(t, tenant.annotate(t, team, map[string]string{"junk": strings.Repeat("x", room)}))
	}
	refusesAllUntilEmptied := func(namespace, reason string) {
		t.Helper()
		eventually(t, func() error {
			return failsWith(tenant.tryImage(t, namespace, "a.io/team/app"), apierrors.IsForbidden, "no space for its allow-lists")
		})
		awaitVerdict(t, tenant.copse.EffectiveHierarchyConfigs(namespace), namespace, "Stalled", reason, "annotations")
		check(t, tenant.patchNamespace(t, team, `{"annotations":{"junk":null}}`))
		eventually(t, func() error { return tenant.tryImage(t, namespace, "a.io/team/app") })
	}
	fill()
	check(t, admin.annotate(t, root, allowing("registries", "a.io")))
	refusesAllUntilEmptied(team, "WriteFailed")
	fill()
	narrow := func(entries string) {
		patch := fmt.Appendf(nil, `{"spec":{"annotations":{%q:%q}}}`, registriesKey, entries)
		succeeds(admin.copse.Subnamespaces(root).Patch(t.Context(), team, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	}
	narrow("a.io/team")
	refusesAllUntilEmptied(shop, "NoRoomForAllowLists")
	tenant.awaitImageRefused(t, shop, "a.io/other", team)

	// A Subnamespace's update returns when its list holds in the whole subtree.
	for i := range 10 {
		narrow(fmt.Sprint("a.io/team/", i))
		expect(t, errors.Join(tenant.tryImage(t, shop, fmt.Sprint("a.io/team/", i)), isRefusedBy(tenant.tryImage(t, shop, "a.io/team/app"), "registries", team)))
	}
	narrow("a.io/team")
	check(t, admin.annotate(t, root, allowing("registries", "b.io, a.io")))
	eventually(t, func() error { // the wait that the docs give for an ancestor's list
		return equal(tenant.kubectl(t, "get", "namespace", shop, "-o", `jsonpath={.metadata.annotations.`+root+`\.allow\.copse\.dev/registries}`), "a.io,b.io")
	})

	// Nor is a list kept out by editing the namespaces without pause, so that a write which rests on what was read meets a conflict.
	editing, stop := context.WithCancel(t.Context())
	var editors sync.WaitGroup
	defer editors.Wait()
	defer stop()
	for _, name := range []string{team, shop} {
		editors.Go(func() {
			for i := 0; editing.Err() == nil; i++ {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"edit":"%d"}}}`, i)
				_, _ = tenant.kube.CoreV1().Namespaces().Patch(editing, name, types.MergePatchType, patch, metav1.PatchOptions{})
			}
		})
	}
	narrow("a.io/team/shop")
	tenant.awaitImageRefused(t, shop, "a.io/team/app", team)
}

func TestAllowListsAreNotReadyWhileTheirPolicyIsAltered(t *testing.T) {
	root := admin.root(t)
	check(t, admin.annotate(t, root, allowing("registries", "a.io")))
	admin.awaitAllowed(t, root, "registries@"+root+"=a.io")
	// Copse writes the binding back at once three times, and then pauses.
	bindings := admin.kube.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	eventually(t, func() error {
		succeeds(bindings.Patch(t.Context(), "copse-allow-routes", types.MergePatchType, []byte(`{"spec":{"validationActions":["Audit"]}}`), metav1.PatchOptions{}))(t)
		view := succeeds(admin.copse.EffectiveHierarchyConfigs(root).Get(t.Context(), root, get))(t)
		return hasVerdict(view, "Stalled", "PolicyAltered", "copse-allow-routes", "validationActions")
	})
	admin.awaitAllowed(t, root, "registries@"+root+"=a.io")
	eventually(t, func() error { return equal(admin.webhooksCheck(t).Cure, "") })
}

func TestAllowListsOfItsOwnAreRestoredWithASubtree(t *testing.T) {
	t.Parallel()
	root, team := admin.root(t), unique("team")
	check(t, admin.annotate(t, root, allowing("registries", "a.io")))
	check(t, admin.createAnnotatedSubnamespace(t, root, team, allowing("registries", "a.io/team")))
	check(t, admin.annotate(t, team, allowing("service-types", "ClusterIP")))
	admin.awaitAllowed(t, team, "registries@"+root+"=a.io", "registries@"+team+"=a.io/team", "service-types@"+team+"=ClusterIP")
	file := t.TempDir() + "/saved"
	admin.plugin(t, "snapshot", team, "-o", file)
	check(t, admin.copse.Subnamespaces(root).Delete(t.Context(), team, remove))
	awaitGone[*corev1.Namespace](t, admin.kube.CoreV1().Namespaces(), team)

	warnings := func(args ...string) string {
		_, stderr, err := admin.tryPlugin(t, "", append([]string{"restore", "-f", file}, args...)...)
		check(t, err)
		return stderr
	}
	check(t, admin.annotate(t, root, allowing("registries", "a.io, b.io")))
	admin.awaitAllowed(t, root, "registries@"+root+"=a.io,b.io")
	for _, parent := range []string{root, ""} {
		expect(t, contains(warnings("--dry-run", "--parent="+parent), "the allow-list registries of namespace "+root+" is not restored", registriesKey+`="a.io"`))
	}
	check(t, admin.annotate(t, root, allowing("registries", "a.io/team/shop")))
	admin.awaitAllowed(t, root, "registries@"+root+"=a.io/team/shop")
	expect(t, equal(strings.Contains(warnings(), "is not restored"), false))
	admin.awaitAllowed(t, team, "registries@"+root+"=a.io/team/shop", "registries@"+team+"=a.io/team", "service-types@"+team+"=ClusterIP")
}
