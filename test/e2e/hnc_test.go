package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"copse.dev/copse/internal/plugin/hnc"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const copiedTypes = "roles,rolebindings,networkpolicies,secrets"

// snapshot has a line for each object in the imported namespaces, with one field of its metadata.
func (a *actor) snapshot(t *testing.T, types, field string) string {
	t.Helper()
	all := a.kubectl(t, "get", types, "-A", "-o", `jsonpath={range .items[*]}{.metadata.namespace}/{.metadata.name} {.kind} {.metadata.`+field+`}{"\n"}{end}`)
	return strings.Join(regexp.MustCompile(`(?m)^/?(h-|config ).*$`).FindAllString(all, -1), "\n")
}

// pollAccess tries two tenants' inherited rights, and HNC's depth label, without pause until stop is called.
func (a *actor) pollAccess(t *testing.T) (stop func() (rounds int, err error)) {
	t.Helper()
	auditor, lead := a.as("h-auditor"), a.as("h-lead")
	round := func(ctx context.Context) error {
		below, err := a.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: "h-acme.tree.hnc.x-k8s.io/depth,tier=gold"})
		return errors.Join(err, equal(len(below.Items), len(hncParents)),
			errorOf(auditor.kube.CoreV1().Pods("h-cart").List(ctx, list)), errorOf(auditor.kube.CoreV1().Pods("h-other").List(ctx, list)),
			errorOf(lead.kube.CoreV1().Secrets("h-shop").Get(ctx, "pull", get)), errorOf(lead.kube.CoreV1().Secrets("h-cart").Get(ctx, "pull", get)))
	}
	eventually(t, func() error { return round(t.Context()) })
	polling, cancel := context.WithCancel(t.Context())
	rounds, ended := 0, make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && polling.Err() == nil; rounds++ {
			err = round(t.Context())
		}
		ended <- err
	}()
	return func() (int, error) {
		cancel()
		err := <-ended
		return rounds, err
	}
}

func TestImportTakesOverFromHNCWithNoLossOfAccess(t *testing.T) {
	if testing.Short() {
		t.Skip("holds up every other test")
	}
	resetConfig(t)
	admin.installHNC(t)
	uids := admin.snapshot(t, copiedTypes+",namespaces", "uid")

	manifests, notes, err := admin.tryPlugin(t, "", "import", "hnc")
	check(t, err)
	expect(t, contains(notes, "SubnamespaceAnchor h-other/h-shop: left out"))
	expect(t, contains(manifests, "stripAnnotations:\n  - example.com/local"))
	expect(t, errors.Join(contains(manifests, "hncLabels: true", `cost-centre: "7"`), lacks(manifests, "hnc.x-k8s.io", "status", "uid", "creationTimestamp")))
	saved := admin.kubectl(t, "get", hncTypes+",namespaces,deployments", "-A", "-o", "yaml")
	fromFiles, _, err := admin.tryPlugin(t, saved, "import", "hnc", "-f", "-")
	expect(t, errors.Join(err, equal(fromFiles, manifests)))
	expect(t, contains(admin.as("h-lead").pluginFails(t, "import", "hnc"), "run it as a cluster admin"))

	admin.kubectl(t, "create", "rolebinding", "bots", "-n", "h-shop", "--clusterrole", "view", "--user", "nobody")
	admin.kubectl(t, "patch", "rolebinding", "bots", "-n", "h-shop", "-p", `{"subjects":[{"kind":"ServiceAccount","name":"bot"}]}`)
	admin.kubectl(t, "create", "rolebinding", "bots", "-n", "h-cart", "--clusterrole", "view", "--user", "nobody")
	admin.kubectl(t, "label", "rolebinding", "bots", "-n", "h-cart", "hnc.x-k8s.io/inherited-from=h-shop")
	versions := admin.snapshot(t, copiedTypes+",namespaces,hierarchyconfigs.tenancy.copse.dev", "resourceVersion")
	expect(t, contains(admin.pluginFails(t, "import", "hnc", "--apply"), "HNC is running", "delete ValidatingWebhookConfiguration hnc-", "RoleBinding h-shop/bots would lose", "Nothing was written"))
	expect(t, contains(admin.plugin(t, "import", "hnc", "--apply", "--dry-run"), "Namespace h-acme configured (dry run)", "Subnamespace h-shop/h-cart created (dry run)"))
	expect(t, equal(admin.snapshot(t, copiedTypes+",namespaces,hierarchyconfigs.tenancy.copse.dev", "resourceVersion"), versions))
	for _, namespace := range []string{"h-shop", "h-cart"} {
		admin.kubectl(t, "delete", "rolebinding", "bots", "-n", namespace)
	}

	stopPolling := admin.pollAccess(t)
	stopHNCLeavingNoDeadAPIService(t)
	eventually(t, func() error {
		return equal(admin.kubectl(t, "get", "deployment", "hnc-controller-manager", "-n", "hnc-system", "-o", "jsonpath={.status.replicas}"), "")
	})
	_, report, err := admin.tryPlugin(t, "", "import", "hnc", "--apply")
	check(t, err)
	expect(t, contains(report, "imported: 5. Stalled namespaces: 0. HNC's copies that Copse did not adopt: 1.", "kubectl copse why rolebindings.rbac.authorization.k8s.io/stale -n h-other"))
	expect(t, equal(strings.Count(admin.snapshot(t, copiedTypes, "labels"), v1alpha1.InheritedFromLabel), hncCopies))
	expect(t, contains(admin.plugin(t, "why", "rolebinding/stale", "-n", "h-other"), "HNC copied this object from h-acme. Copse has not adopted it"))

	awaitVerdict(t, admin.copse.Subnamespaces("h-team"), "h-shop", "Ready", "Propagated")
	everything := func() string {
		return admin.snapshot(t, copiedTypes+",namespaces", "resourceVersion") + admin.snapshot(t, "subnamespaces,treequotas,hierarchyconfigs.tenancy.copse.dev", "generation")
	}
	versions = everything()
	again := admin.plugin(t, "import", "hnc", "--apply")
	expect(t, errors.Join(equal(strings.Count(again, " unchanged\n"), 7), equal(strings.Count(again, "\n"), 7), equal(everything(), versions)))
	expect(t, equal(admin.plugin(t, "import", "hnc"), manifests))
	// Git can take over from here.
	succeeds(admin.tryKubectl(t.Context(), manifests, "diff", "--server-side", "-f", "-"))(t)

	admin.kubectl(t, "patch", "treequota", "budget", "-n", "h-acme", "--type=merge", "-p", `{"spec":{"hard":{"pods":"2"}}}`)
	fromFiles, _, err = admin.tryPlugin(t, saved, "import", "hnc", "--apply", "--dry-run", "-f", "-", "-o", "yaml")
	expect(t, errors.Join(err, contains(fromFiles, "- action: kept\n  kind: TreeQuota")))

	admin.followHNCGuide(t, "## Remove HNC")
	rounds, err := stopPolling()
	t.Logf("access was tried in %d rounds", rounds)
	expect(t, errors.Join(err, equal(rounds > 1, true), equal(admin.snapshot(t, copiedTypes+",namespaces", "uid"), uids)))
	expect(t, failsWith(errorOf(admin.dynamic.Resource(hnc.GroupVersion.WithResource("subnamespaceanchors")).List(t.Context(), list)), apierrors.IsNotFound))
	checkImportedTreeWorks(t)
}

func stopHNCLeavingNoDeadAPIService(t *testing.T) {
	admin.registerDeadHNCAPIService(t)
	doomed := admin.namespace(t, unique("doomed"), nil)
	check(t, admin.kube.CoreV1().Namespaces().Delete(t.Context(), doomed, remove))
	refusal := admin.pluginFails(t, "import", "hnc", "--apply")
	expect(t, errors.Join(contains(refusal, "delete APIService "+hncAPIService, "Nothing was written"), lacks(refusal, "APIService v1alpha2.hnc")))
	expect(t, contains(admin.doctorFinds(t, "Discovery"), "Warning: no namespace finishes deleting", hncAPIService))
	awaitObject(t, admin.kube.CoreV1().Namespaces(), doomed, func(namespace *corev1.Namespace) error {
		return contains(fmt.Sprint(namespace.Status.Conditions), "DiscoveryFailed", "resources.hnc.x-k8s.io")
	})

	admin.followHNCGuide(t, "### 4. Stop HNC")
	awaitGone(t, admin.kube.CoreV1().Namespaces(), doomed)
}

func checkImportedTreeWorks(t *testing.T) {
	lead := admin.as("h-lead")
	lead.plugin(t, "create", "h-new", "-n", "h-shop")
	born := succeeds(admin.kube.CoreV1().Namespaces().Get(t.Context(), "h-new", get))(t)
	expect(t, contains(labels.FormatLabels(born.Labels), "h-acme.tree.hnc.x-k8s.io/depth=3", "tier=gold", "env=prod"))
	check(t, errors.Join(lead.createPod(t, "h-new", "one"), lead.createPod(t, "h-cart", "two")))
	expect(t, failsWith(lead.createPod(t, "h-shop", "three"), apierrors.IsForbidden, "exceeded quota: h-acme/budget"))

	// What HNC wrote now goes with its source.
	admin.kubectl(t, "label", "namespace", "h-acme", "tier-")
	lead.kubectl(t, "patch", "subnamespace", "h-shop", "-n", "h-team", "--type=merge", "-p", `{"spec":{"labels":null}}`)
	admin.kubectl(t, "delete", "rolebinding", "readers", "-n", "h-acme")
	awaitGone(t, admin.kube.RbacV1().RoleBindings("h-cart"), "readers")
	awaitObject(t, admin.kube.CoreV1().Namespaces(), "h-cart", func(cart *corev1.Namespace) error { return lacks(fmt.Sprint(cart.Labels), "tier", "env:") })
}

func TestImportedManifestsApplyInOneGo(t *testing.T) {
	resetConfig(t)
	name := unique("git")
	saved := strings.NewReplacer("acme", name, "team-a", name+"-team", "shop", name+"-shop").
		Replace(string(succeeds(os.ReadFile(filepath.Join(admin.cluster.Root, "internal", "plugin", "cli", "testdata", "hnc.yaml")))(t)))
	manifests, _, err := admin.tryPlugin(t, saved, "import", "hnc", "-f", "-", "-o", "json")
	check(t, err)
	succeeds(admin.tryKubectl(t.Context(), manifests, "apply", "--warnings-as-errors", "-f", "-"))(t)
	awaitObject(t, admin.kube.CoreV1().Namespaces(), name+"-shop", func(shop *corev1.Namespace) error {
		return contains(labels.FormatLabels(shop.Labels), name+".tree.hnc.x-k8s.io/depth=2", "tier=gold", "env=prod")
	})

	// An anchor in a file must not hand a tenant a namespace that was never theirs.
	foreign := admin.namespace(t, unique("foreign"), nil)
	_, refusal, err := admin.tryPlugin(t, strings.ReplaceAll(saved, name+"-shop", foreign), "import", "hnc", "-f", "-", "--apply")
	expect(t, errors.Join(equal(err != nil, true), contains(refusal, "is not HNC's subnamespace")))
}
