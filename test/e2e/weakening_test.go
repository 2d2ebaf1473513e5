package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestStrictestPodSecurityLevelWins(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{inheritLabels: [pod-security.kubernetes.io/enforce], tenantLabels: ["pod-security.kubernetes.io/*"]}`)
	const version = podSecurity + "-version"
	root := admin.namespace(t, unique("root"), map[string]string{v1alpha1.ParentLabel: "", podSecurity: "baseline", version: "v1.30"})
	tenant := admin.tenant(t, "cluster-admin", root)
	has := func(namespace, level, pinned string) {
		t.Helper()
		awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(namespace), namespace, "Ready", "Propagated")
		eventually(t, func() error {
			labels := admin.labelsOf(t, namespace)
			return equal([2]string{labels[podSecurity], labels[version]}, [2]string{level, pinned})
		})
	}

	strict := admin.namespace(t, unique("strict"), map[string]string{podSecurity: "restricted"})
	succeeds(admin.requestMove(t, strict, root, create))(t)
	has(strict, "restricted", "")
	eventually(t, func() error { return errorOf(tenant.kube.CoreV1().Pods(strict).List(t.Context(), list)) })
	below := tenant.subnamespace(t, strict)
	has(below, "restricted", "")
	check(t, failsWith(tenant.patchNamespace(t, below, `{"labels":{"`+version+`":"v1.0"}}`), apierrors.IsForbidden, "is inherited"))
	tenant.isRefused(t, strict, own("Subnamespace", unique("old"), "{labels: {"+version+": v1.0}}"), "Pod Security level is inherited from an ancestor, and so is its version")

	// A tenant may raise the level, by the label or by a Subnamespace, and may not lower it.
	raised, asked := tenant.subnamespace(t, root), unique("asked")
	has(raised, "baseline", "v1.30")
	check(t, tenant.patchNamespace(t, raised, `{"labels":{"`+podSecurity+`":"restricted"}}`))
	tenant.apply(t, root, own("Subnamespace", asked, "{labels: {"+podSecurity+": restricted}}"))
	has(raised, "restricted", "")
	has(asked, "restricted", "")
	check(t, failsWith(tenant.patchNamespace(t, raised, `{"labels":{"`+podSecurity+`":"privileged"}}`), apierrors.IsForbidden, "is inherited"))
	tenant.isRefused(t, root, own("Subnamespace", asked, "{labels: {"+podSecurity+": privileged}}"), `"baseline" is inherited`)

	// Nor may an early version take the inherited level's newer checks away.
	check(t, failsWith(tenant.patchNamespace(t, raised, `{"labels":{"`+version+`":"v1.0"}}`), apierrors.IsForbidden, version, "an earlier version"))
	tenant.isRefused(t, root, own("Subnamespace", asked, "{labels: {"+podSecurity+": restricted, "+version+": v1.29}}"), "an earlier version")
	check(t, tenant.patchNamespace(t, raised, `{"labels":{"`+version+`":"v1.30"}}`))
	has(raised, "restricted", "v1.30")

	// Only a cluster admin exempts a namespace, or changes what it keeps.
	lax := admin.namespace(t, unique("lax"), map[string]string{podSecurity: "privileged"})
	succeeds(admin.requestMove(t, lax, root, create))(t)
	has(lax, "baseline", "v1.30")
	exempt := fmt.Sprintf(`{"annotations":{%q:%q}}`, v1alpha1.KeepOwnKeysAnnotation, podSecurity)
	eventually(t, func() error {
		return failsWith(tenant.patchNamespace(t, lax, exempt), apierrors.IsForbidden, "ask a cluster admin")
	})
	check(t, failsWith(admin.patchNamespace(t, lax, strings.Replace(exempt, podSecurity, "a b", 1)), apierrors.IsForbidden, `"a b" is not a key`))
	check(t, admin.patchNamespace(t, lax, exempt))
	has(lax, "privileged", "")
	has(tenant.subnamespace(t, lax), "privileged", "")
	check(t, failsWith(tenant.patchNamespace(t, lax, `{"labels":{"`+podSecurity+`":null}}`), apierrors.IsForbidden, "ask a cluster admin"))
}

func TestAMoveNamesTheKeysAndQuotasThatChange(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{inheritLabels: [tier, zone], inheritAnnotations: [owner]}`)
	root := admin.root(t)
	from := admin.namespace(t, unique("from"), map[string]string{v1alpha1.ParentLabel: root, "zone": "eu"})
	to := admin.namespace(t, unique("to"), map[string]string{v1alpha1.ParentLabel: root, "tier": "gold"})
	admin.kubectl(t, "annotate", "namespace", to, "owner=finance")
	shop := admin.namespace(t, unique("shop"), map[string]string{v1alpha1.ParentLabel: from, "tier": "own"})
	tenant := admin.tenant(t, "cluster-admin", root, from, to, shop)
	cart := tenant.subnamespace(t, shop)
	check(t, tenant.createQuota(t, from, "pods", "9"))
	tenant.apply(t, from, own("TreeQuota", "carts", "{target: "+cart+", hard: {pods: 1}}"))
	said := []string{
		`changes the label tier from "own" to "gold" in `, `removes the label zone ("eu")`, `sets the annotation owner to "finance"`, cart,
		"out of the TreeQuota " + from + "/budget", "stops the TreeQuota " + from + "/carts from limiting anything",
	}

	check(t, contains(tenant.kubectl(t, "label", "namespace", shop, v1alpha1.ParentLabel+"="+to, "--overwrite", "--dry-run=server"), said...))
	_, warnings, err := tenant.tryPlugin(t, "", "set-parent", shop, to, "--dry-run")
	check(t, errors.Join(err, contains(warnings, said...)))
	loose := admin.namespace(t, unique("loose"), map[string]string{"tier": "own"})
	check(t, contains(admin.kubectl(t, "label", "namespace", loose, v1alpha1.ParentLabel+"="+to), said[0]+loose))

	preview := succeeds(tenant.requestMove(t, shop, to, dryRun))(t).Status
	check(t, equal(succeeds(tenant.requestMove(t, shop, to, create))(t).Status, preview))
	tier := v1alpha1.KeyChange{Field: "labels", Key: "tier", From: new("own"), To: new("gold")}
	check(t, errors.Join(
		equal(len(preview.Keys), 6), equal(preview.Keys[0], v1alpha1.MovedKey{KeyChange: tier, Namespace: shop}),
		equal(preview.QuotasLeft, []v1alpha1.QuotaReference{{Namespace: from, Name: "budget"}}),
		equal(preview.QuotasUnbound, []v1alpha1.QuotaReference{{Namespace: from, Name: "carts"}}),
	))
	view := succeeds(tenant.copse.EffectiveHierarchyConfigs(shop).Get(t.Context(), shop, get))(t)
	check(t, errors.Join(equal(view.Status.Overridden, []v1alpha1.KeyChange{tier}), hasVerdict(view, "Ready", "Propagated")))
	tenant.awaitEvent(t, shop, shop, "KeyOverridden", `tier from "own" to "gold"`)
}

func TestASubnamespaceTakesNoLiveNamespaceUnasked(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	team, restored := tenant.subnamespace(t, root), tenant.subnamespace(t, root)
	shop := tenant.subnamespace(t, team)
	claim := func(who *actor, name, from string) error {
		return errorOf(who.copse.Subnamespaces(restored).Create(t.Context(), &v1alpha1.Subnamespace{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{v1alpha1.MoveFromAnnotation: from}},
		}, create))
	}
	for _, who := range []*actor{admin, tenant} {
		cure := fmt.Sprintf("%s=%q", v1alpha1.MoveFromAnnotation, team)
		check(t, failsWith(who.createSubnamespace(t, restored, shop), apierrors.IsAlreadyExists, "is under "+team, cure))
		check(t, failsWith(claim(who, shop, root), apierrors.IsAlreadyExists, cure))
	}
	check(t, failsWith(admin.createSubnamespace(t, restored, admin.root(t)), apierrors.IsAlreadyExists, "is a root"))
	check(t, equal(admin.kubectl(t, "get", "subns", "-n", restored, "-o=name"), ""))
	check(t, equal(admin.labelsOf(t, shop)[v1alpha1.ParentLabel], team))

	// The annotation gives no right, and a refusal for lack of one does not say where the namespace is.
	outsider := admin.tenant(t, "admin", restored)
	refusal := claim(outsider, shop, team)
	check(t, errors.Join(failsWith(refusal, apierrors.IsAlreadyExists, "ask an admin of "+root), equal(strings.Contains(refusal.Error(), team), false)))
	check(t, claim(tenant, shop, team))
	check(t, equal(admin.labelsOf(t, shop)[v1alpha1.ParentLabel], restored))
}

func TestARetainedNamespaceKeepsNoRevokedAccess(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	division, team := admin.branch(t, root)
	kept := unique("kept")
	admin.apply(t, team, own("Subnamespace", kept, "{deletionPolicy: Retain}"))
	below := admin.subnamespace(t, kept)
	director, lead := admin.tenant(t, "admin", division, below), admin.tenant(t, "admin", team, below)
	platform, owner := admin.tenant(t, "admin", root, below), admin.tenant(t, "admin", kept, below)
	auditor := admin.tenant(t, "view", root, below)
	admin.kubectl(t, "create", "role", "pods", "-n", root, "--verb=list", "--resource=pods")
	admin.kubectl(t, "create", "rolebinding", "pods", "-n", root, "--role=pods", "--user=lister-"+root)
	for _, namespace := range []string{kept, below} {
		eventually(t, func() error {
			return errorOf(admin.as("lister-"+root).kube.CoreV1().Pods(namespace).List(t.Context(), list))
		})
	}
	nameOf := func(a *actor) string { return a.config.Impersonate.UserName }
	awaitShutOut := func(users ...*actor) {
		t.Helper()
		for _, user := range users {
			for _, namespace := range []string{kept, below} {
				eventually(t, func() error {
					return failsWith(errorOf(user.kube.CoreV1().Pods(namespace).List(t.Context(), list)), apierrors.IsForbidden)
				})
			}
		}
	}

	for _, how := range []string{"--dry-run=server", "--wait=false"} {
		var left, lost string
		for line := range strings.Lines(admin.kubectl(t, "delete", "subns", division, "-n", root, how)) {
			if strings.Contains(line, kept+" is retained") {
				left = line
			} else if strings.Contains(line, kept+" loses") {
				lost = line
			}
		}
		check(t, errors.Join(contains(left, nameOf(platform), nameOf(owner)), contains(lost, nameOf(director), nameOf(lead))))
	}
	awaitGone(t, admin.kube.CoreV1().Namespaces(), team)
	awaitShutOut(director, lead)
	check(t, contains(admin.kubectl(t, "get", "namespace", kept, "-o=yaml"), "copse.dev/deleted-ancestors"))
	owner.awaitEvent(t, kept, nameOf(lead), "CopyWithdrawn", team+" was deleted")
	awaitObject(t, owner.copse.EffectiveHierarchyConfigs(kept), kept, func(view *v1alpha1.EffectiveHierarchyConfig) error {
		return contains(fmt.Sprint(view.Status.Withdrawn), "the namespace "+team+" was deleted")
	})

	// What is left can still be revoked, from above the break and from below it.
	succeeds(platform.kube.CoreV1().Pods(below).List(t.Context(), list))(t)
	admin.kubectl(t, "delete", "rolebinding", nameOf(platform), "-n", root)
	admin.kubectl(t, "patch", "rolebinding", nameOf(owner), "-n", kept, "--type=json", "-p", `[{"op":"replace","path":"/subjects/0/name","value":"successor"}]`)
	awaitShutOut(platform, owner)
	eventually(t, func() error { return errorOf(admin.as("successor").kube.CoreV1().Pods(below).List(t.Context(), list)) })

	// So can a binding that is narrowed, and one whose Role is.
	admin.kubectl(t, "annotate", "rolebinding", nameOf(auditor), "-n", root, v1alpha1.TreeSelectAnnotation+"=!"+division)
	admin.kubectl(t, "patch", "role", "pods", "-n", root, "--type=json", "-p", `[{"op":"replace","path":"/rules/0/verbs","value":["get"]}]`)
	awaitShutOut(auditor, admin.as("lister-"+root))

	succeeds(admin.requestMove(t, kept, root, create))(t)
	check(t, equal(strings.Contains(admin.kubectl(t, "get", "namespace", kept, "-o=yaml"), "copse.dev/deleted-ancestors"), false))
}

func TestAnExportedCopyIsRefusedWhereItWouldVanish(t *testing.T) {
	t.Parallel()
	root, foreign, plain := admin.root(t), admin.child(t, admin.root(t)), admin.namespace(t, unique("plain"), nil)
	team := admin.child(t, root)
	admin.kubectl(t, "create", "role", "reader", "-n", root, "--verb=get", "--resource=pods")
	admin.awaitInherited(t, team, "roles/reader@"+root)
	admin.awaitInherited(t, foreign)
	exported := succeeds(admin.kube.RbacV1().Roles(team).Get(t.Context(), "reader", get))(t)
	manifest := func(name string) string {
		return fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s, labels: {%s: %s}}}",
			name, v1alpha1.InheritedFromLabel, exported.Labels[v1alpha1.InheritedFromLabel])
	}
	cure := "remove the label " + v1alpha1.InheritedFromLabel
	for _, namespace := range []string{plain, foreign, root} {
		admin.isRefused(t, namespace, manifest("saved"), "not an ancestor of "+namespace, cure)
	}
	// Applied over an object of that name, it would take that object with it.
	admin.kubectl(t, "create", "role", "reader", "-n", plain, "--verb=list", "--resource=pods")
	admin.isRefused(t, plain, manifest("reader"), cure)
	// Below its source's namespace it may be part of a restore.
	check(t, contains(admin.apply(t, team, manifest("renamed")), "Warning", "Copse deletes it unless", cure))
	admin.awaitEvent(t, team, "renamed", "CopyWithdrawn", "its source in "+root+" was deleted")
}
