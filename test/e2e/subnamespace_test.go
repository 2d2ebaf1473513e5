package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const podSecurity = "pod-security.kubernetes.io/enforce"

func (a *actor) phase(t *testing.T, namespace string) corev1.NamespacePhase {
	t.Helper()
	found, err := a.kube.CoreV1().Namespaces().Get(t.Context(), namespace, get)
	if apierrors.IsNotFound(err) {
		return "absent"
	}
	return succeeds(found, err)(t).Status.Phase
}

func useSubnamespacesAtOnce(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{inheritLabels: ["pod-security.kubernetes.io/*"], resources: [{resource: secrets, mode: AllowPropagate}]}`)
	root := admin.namespace(t, unique("root"), map[string]string{v1alpha1.ParentLabel: "", podSecurity: "baseline"})
	check(t, admin.annotate(t, root, allowing("registries", "docker.io/library/app")))
	tenant := admin.tenant(t, "admin", root)
	tenant.awaitImageRefused(t, root, "nginx", root)
	tenant.apply(t, root, registrySecret("pull"))
	tenant.awaitPullSecrets(t, root, "pull")
	options := metav1.ListOptions{LabelSelector: v1alpha1.ParentLabel + "=" + root}
	options.ResourceVersion = succeeds(admin.kube.CoreV1().Namespaces().List(t.Context(), options))(t).ResourceVersion
	options.TimeoutSeconds = new(int64(10 * patience.Seconds()))
	births := succeeds(admin.kube.CoreV1().Namespaces().Watch(t.Context(), options))(t)
	defer births.Stop()

	for range 100 {
		name := tenant.subnamespace(t, root)
		// Both pods are sent at once, so that each is the very next request.
		var refusal error
		var beside sync.WaitGroup
		beside.Go(func() { refusal = tenant.tryImage(t, name, "nginx") })
		first, err := tenant.kube.CoreV1().Pods(name).Create(t.Context(), pod("first"), create)
		beside.Wait()
		check(t, errors.Join(err, isRefusedBy(refusal, "registries", root)))
		check(t, equal(pullSecretNames(first.Spec.ImagePullSecrets), []string{"pull"}))

		birth := <-births.ResultChan()
		for birth.Type == watch.Modified {
			birth = <-births.ResultChan()
		}
		born := birth.Object.(*corev1.Namespace)
		check(t, errors.Join(equal(born.Name, name), equal(born.Labels[podSecurity], "baseline"), equal(depthLabels(born), map[string]string{root: "1", name: "0"})))
	}
}

func TestDryRunAndFailedCreatesLeaveNothing(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	leftNothing := func(name string) {
		t.Helper()
		check(t, errors.Join(equal(admin.phase(t, name), "absent"), equal(admin.kubectl(t, "get", "subns", "-n", root, "-o=name"), "")))
	}
	name := unique("sub")
	for _, how := range [][]string{{"create"}, {"apply", "--server-side"}} {
		succeeds(tenant.tryKubectl(t.Context(), own("Subnamespace", name, "{}"), append(how, "-n", root, "--dry-run=server", "-f", "-")...))(t)
		leftNothing(name)
	}
	output, _ := tenant.tryKubectl(t.Context(), own("Subnamespace", name, "{labels: {owner: me}}"), "create", "-n", root, "-f", "-")
	check(t, contains(output, "spec.labels[owner]", "tenantLabels"))
	leftNothing(name)
	for wrong, cure := range map[string]string{"kube-mine": "cannot be in a tree", "a.b": "at most 63", fmt.Sprintf("%064d", 1): "at most 63"} {
		check(t, failsWith(tenant.createSubnamespace(t, root, wrong), apierrors.IsInvalid, "metadata.name", cure))
	}
	check(t, failsWith(admin.createSubnamespace(t, "default", name), apierrors.IsInvalid, "must be in a namespace that is in a tree"))

	// This policy passes the dry run, so the record is stored and must be taken back.
	admin.apply(t, root, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [namespaces]}]}
  validations: [{expression: "object.metadata.name != '%[1]s' || request.dryRun && has(object.metadata.labels) && 'copse.dev/parent' in object.metadata.labels", message: not this name}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, name))
	eventually(t, func() error {
		return failsWith(errorOf(admin.kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, dryRun)), apierrors.IsInvalid)
	})
	check(t, failsWith(tenant.createSubnamespace(t, root, name), apierrors.IsInvalid, "not this name"))
	leftNothing(name)
}

func TestOfTwoClaimsToANameOneWinsAndTheOtherGets409(t *testing.T) {
	t.Parallel()
	parents := []string{admin.root(t), admin.root(t)}
	tenants := []*actor{admin.tenant(t, "admin", parents[0]), admin.tenant(t, "admin", parents[1])}
	for range 10 {
		name, errs := unique("contested"), make([]error, 2)
		var both sync.WaitGroup
		for i := range errs {
			both.Go(func() { errs[i] = tenants[i].createSubnamespace(t, parents[i], name) })
		}
		both.Wait()
		winner := 0
		if errs[0] != nil {
			winner = 1
		}
		check(t, errs[winner])
		check(t, failsWith(errs[1-winner], apierrors.IsAlreadyExists, "choose another name"))
		check(t, failsWith(errorOf(admin.copse.Subnamespaces(parents[1-winner]).Get(t.Context(), name, get)), apierrors.IsNotFound))
		check(t, equal(succeeds(admin.kube.CoreV1().Namespaces().Get(t.Context(), name, get))(t).Labels[v1alpha1.ParentLabel], parents[winner]))
	}
}

func TestDeletingASubnamespaceTakesOnlyWhatWasMeant(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	subs := tenant.copse.Subnamespaces(root)
	team, leaf := tenant.subnamespace(t, root), tenant.subnamespace(t, root)
	shop := tenant.subnamespace(t, team)
	isRefused := func(name string, parts ...string) {
		t.Helper()
		check(t, failsWith(subs.Delete(t.Context(), name, remove), apierrors.IsForbidden, parts...))
		check(t, failsWith(subs.DeleteCollection(t.Context(), remove, list), apierrors.IsForbidden))
		check(t, errors.Join(equal(admin.phase(t, team), "Active"), equal(admin.phase(t, leaf), "Active")))
	}
	isRefused(team, "it has the child "+shop, "spec.allowCascadingDeletion")
	check(t, failsWith(admin.kube.CoreV1().Namespaces().Delete(t.Context(), team, remove), apierrors.IsForbidden, v1alpha1.AllowCascadingDeletionAnnotation))

	tenant.apply(t, leaf, "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data}\nspec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
	isRefused(leaf, "PersistentVolumeClaim data", "spec.allowCascadingDeletion")

	tenant.kubectl(t, "patch", "subns", team, "-n", root, "--type=merge", "-p", `{"spec":{"allowCascadingDeletion":true}}`)
	adopted := admin.child(t, shop)
	isRefused(team, "namespace "+adopted+" is below it", "move or delete")
	admin.move(t, adopted, root)

	check(t, subs.Delete(t.Context(), team, metav1.DeleteOptions{DryRun: dryRun.DryRun}))
	check(t, equal(admin.phase(t, team), "Active"))
	check(t, subs.Delete(t.Context(), team, remove))
	awaitGone(t, admin.kube.CoreV1().Namespaces(), team)
	awaitGone(t, admin.kube.CoreV1().Namespaces(), shop)

	tenant.kubectl(t, "patch", "subns", leaf, "-n", root, "--type=merge", "-p", `{"spec":{"deletionPolicy":"Retain"}}`)
	check(t, subs.Delete(t.Context(), leaf, remove))
	check(t, equal(admin.phase(t, leaf), "Active"))
	check(t, tenant.createSubnamespace(t, root, leaf)) // a Subnamespace made it, so it can be claimed again
	awaitVerdict(t, subs, leaf, "Ready", "Propagated")

	for _, options := range []metav1.DeleteOptions{{PropagationPolicy: new(metav1.DeletePropagationOrphan)}, {OrphanDependents: new(true)}} {
		orphan := tenant.subnamespace(t, root)
		check(t, subs.Delete(t.Context(), orphan, options))
		check(t, equal(admin.phase(t, orphan), "Active"))
	}
}

func TestSubnamespaceLeavesAloneANamespaceThatIsNoLongerItsOwn(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	subs := tenant.copse.Subnamespaces(root)
	moved, replaced := tenant.subnamespace(t, root), tenant.subnamespace(t, root)
	awaitVerdict(t, subs, moved, "Ready", "Propagated")
	awaitVerdict(t, subs, replaced, "Ready", "Propagated")

	admin.move(t, moved, admin.child(t, root))
	check(t, admin.kube.CoreV1().Namespaces().Delete(t.Context(), replaced, remove))
	awaitVerdict(t, subs, replaced, "Stalled", "NamespaceMissing")
	awaitGone(t, admin.kube.CoreV1().Namespaces(), replaced)
	admin.namespace(t, replaced, map[string]string{v1alpha1.ParentLabel: root})

	for _, name := range []string{moved, replaced} {
		awaitVerdict(t, subs, name, "Stalled", "NotOwned")
		check(t, subs.Delete(t.Context(), name, remove))
		check(t, equal(admin.phase(t, name), "Active"))
	}
}

func TestAdoptionAndItsParentsDeletionNeverBothSucceed(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	for range 20 {
		parent, loose := admin.child(t, root), admin.namespace(t, unique("loose"), nil)
		var adoption, deletion error
		var both sync.WaitGroup
		both.Go(func() { adoption = admin.patchNamespace(t, loose, parentPatch(parent)) })
		both.Go(func() { deletion = admin.kube.CoreV1().Namespaces().Delete(t.Context(), parent, remove) })
		both.Wait()
		check(t, equal(adoption == nil, deletion != nil))
		check(t, failsWith(cmp.Or(adoption, deletion), apierrors.IsForbidden))
	}
}

func TestNamesAreBoundByPrefixAndByExistingGrants(t *testing.T) {
	t.Parallel()
	root, elsewhere := admin.root(t), admin.root(t)
	admin.kubectl(t, "annotate", "namespace", root, v1alpha1.NamePrefixAnnotation+"="+root+"-")
	tenant := admin.tenant(t, "admin", root)
	check(t, tenant.createSubnamespace(t, root, root+"-team"))
	check(t, failsWith(tenant.createSubnamespace(t, root+"-team", unique("shop")), apierrors.IsForbidden, `must start with "`+root+`-"`))

	admin.kubectl(t, "create", "rolebinding", "ci", "-n", elsewhere, "--clusterrole=admin", "--serviceaccount="+root+"-a:ci")
	admin.kubectl(t, "create", "rolebinding", "user", "-n", elsewhere, "--clusterrole=admin", "--user=system:serviceaccount:"+root+"-b:ci")
	admin.kubectl(t, "create", "clusterrolebinding", root, "--clusterrole=view", "--group=system:serviceaccounts:"+root+"-c")
	tenant.kubectl(t, "create", "rolebinding", "own", "-n", root, "--clusterrole=view", "--serviceaccount="+root+"-d:ci")
	for _, name := range []string{root + "-a", root + "-b", root + "-c"} {
		eventually(t, func() error {
			return failsWith(errorOf(tenant.copse.Subnamespaces(root).Create(t.Context(), &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, dryRun)),
				apierrors.IsForbidden, "grants rights to ServiceAccounts", "choose another name")
		})
	}
	check(t, tenant.createSubnamespace(t, root, root+"-d"))
}

func TestMyNamespacesAreExactlyTheCallersOwn(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team, other := admin.child(t, root), admin.child(t, root)
	shop := admin.child(t, team)
	tenant := admin.tenant(t, "view", team, shop)
	user := tenant.config.Impersonate.UserName
	// A binding that names the user and grants nothing is a candidate, and no more.
	admin.kubectl(t, "create", "rolebinding", "empty", "-n", other, "--clusterrole=none", "--user", user, "--serviceaccount="+other+":"+user)
	admin.kubectl(t, "create", "rolebinding", "robot", "-n", shop, "--clusterrole=view", "--serviceaccount="+shop+":robot")
	sees := func(caller *actor, options metav1.ListOptions, want map[string]string) {
		t.Helper()
		eventually(t, func() error {
			got := map[string]string{}
			for _, item := range succeeds(caller.copse.MyNamespaces().List(t.Context(), options))(t).Items {
				got[item.Name] = item.Status.Parent
			}
			return equal(got, want)
		})
	}
	sees(tenant, list, map[string]string{team: root, shop: team})
	sees(tenant, metav1.ListOptions{LabelSelector: v1alpha1.ParentLabel + "=" + root}, map[string]string{team: root})
	sees(admin.as("system:serviceaccount:"+shop+":robot"), list, map[string]string{shop: team})
	sees(admin.as("system:serviceaccount:"+other+":robot"), list, map[string]string{})
	sees(admin, metav1.ListOptions{FieldSelector: "status.parent=" + root}, map[string]string{team: root, other: root})
	check(t, contains(tenant.kubectl(t, "get", "myns", shop), "PARENT", team))
	check(t, failsWith(errorOf(tenant.copse.MyNamespaces().Get(t.Context(), other, get)), apierrors.IsNotFound))
}
