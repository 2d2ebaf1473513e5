package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// createDoomedPod makes a create that Copse may admit, and that never lands. It needs doomPods.
func (a *actor) createDoomedPod(t *testing.T, namespace string, options metav1.CreateOptions, requests ...string) error {
	doomed := pod(unique("doomed"), requests...)
	doomed.Labels = map[string]string{"doomed": namespace}
	return a.kube.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").
		VersionedParams(&options, metav1.ParameterCodec).Body(doomed).MaxRetries(0).Do(t.Context()).Error()
}

// doomPods adds a webhook that fails on the pods of createDoomedPod, because its Service does not exist. Copse cannot foresee that.
func (a *actor) doomPods(t *testing.T, namespaces ...string) {
	t.Helper()
	name := unique("doom")
	a.apply(t, "default", fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: doom.example.com
  clientConfig: {service: {namespace: default, name: absent}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  objectSelector: {matchExpressions: [{key: doomed, operator: In, values: [%s]}]}
  sideEffects: None
  admissionReviewVersions: [v1]`, name, strings.Join(namespaces, ",")))
	t.Cleanup(func() {
		check(t, a.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(context.WithoutCancel(t.Context()), name, remove))
	})
	eventually(t, func() error { return isDoomed(a.createDoomedPod(t, namespaces[0], dryRun, "cpu", "1m")) })
}

func isDoomed(err error) error { return failsWith(err, apierrors.IsInternalError, "doom.example.com") }

func TestCreatesThatANativeQuotaRefusesReserveNothing(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	capped, sibling := admin.child(t, root), admin.child(t, root)
	tenant := admin.tenant(t, "admin", capped)
	check(t, admin.createQuota(t, root, "requests.cpu", "4"))
	admin.kubectl(t, "create", "quota", "native", "-n", capped, "--hard=requests.cpu=1,requests.memory=1Gi")
	// Copse sees the quota a moment after kube-apiserver does.
	eventually(t, func() error {
		err := errorOf(tenant.kube.CoreV1().Pods(capped).Create(t.Context(), pod("probe", "cpu", "4", "memory", "1Mi"), dryRun))
		return failsWith(err, apierrors.IsForbidden, "copse.dev", "exceeded quota: native")
	})

	check(t, failsWith(tenant.createPod(t, capped, "big", "cpu", "4", "memory", "1Mi"), apierrors.IsForbidden,
		"exceeded quota: native, requested: requests.cpu=4, used: requests.cpu=0, limited: requests.cpu=1"))
	check(t, failsWith(tenant.createPod(t, capped, "vague", "cpu", "1"), apierrors.IsForbidden, "failed quota: native: must specify requests.memory"))
	check(t, tenant.createPod(t, capped, "fits", "cpu", "1", "memory", "1Mi"))
	check(t, admin.createPod(t, sibling, "all-the-rest", "cpu", "3"))
	eventually(t, admin.uses(t, root, "requests.cpu", "4"))
}

func TestCreatesThatNeverLandLeaveASiblingHalfOfTheRoom(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	noisy, sibling := admin.child(t, root), admin.child(t, root)
	tenant := admin.tenant(t, "admin", noisy)
	spread := []string{tenant.subnamespace(t, noisy), tenant.subnamespace(t, noisy)}
	check(t, admin.createQuota(t, root, "pods", "12"))
	admin.doomPods(t, spread...)
	// kube-apiserver reports whichever webhook answers first, so the reservations tell what Copse said.
	for i := range 8 {
		check(t, equal(tenant.createDoomedPod(t, spread[i%2], create) != nil, true))
	}
	check(t, failsWith(tenant.createPod(t, spread[0], "held-up"), apierrors.IsTooManyRequests, "admitted writes are still in flight in "+noisy))

	for i := range 6 {
		check(t, admin.createPod(t, sibling, fmt.Sprint("web-", i)))
	}
	check(t, failsWith(admin.createPod(t, sibling, "seventh"), apierrors.IsTooManyRequests, "the rest of the quota is reserved", "reserved for writes in flight: pods=6"))
}

func TestOnlyTheSubtreeOfAQuotaIsInterceptedForIt(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	measured, counted, free := admin.child(t, root), admin.child(t, root), admin.child(t, root)
	admin.apply(t, measured, own("TreeQuota", "budget", `{hard: {a.b/keys: 1}, measures: [{name: a.b/keys, resource: configmaps, expression: "size(object.?data.orValue({}))"}]}`))
	admin.apply(t, counted, own("TreeQuota", "budget", "{enforcement: Warn, hard: {configmaps: 9}}"))
	awaitVerdict(t, admin.copse.QuotaUsages(measured), "budget", "Ready", "Enforced")
	tenant := admin.tenant(t, "admin", root, free)
	below := tenant.subnamespace(t, measured)
	admin.awaitLabel(t, free, "copse.dev/quotas-labelled", "true")
	for namespace, want := range map[string]string{measured: "strict-measured", below: "strict-measured", counted: "lenient", free: ""} {
		check(t, equal(admin.labelsOf(t, namespace)["quota.copse.dev/configmaps"], want))
	}
	check(t, equal(strings.Contains(admin.kubectl(t, "get", "validatingwebhookconfiguration/copse", "-o=yaml"), root), false))

	admin.mayPatchNamespaces(t, tenant)
	for _, labels := range []string{`{"quota.copse.dev/configmaps":null}`, `{"quota.copse.dev/configmaps":"lenient"}`, `{"copse.dev/quotas-labelled":null}`} {
		check(t, failsWith(tenant.patchNamespace(t, below, `{"labels":`+labels+`}`), apierrors.IsForbidden, "only Copse sets"))
	}

	tenant.kubectl(t, "create", "configmap", "big", "-n", free, "--from-literal=a=1", "--from-literal=b=2")
	eventually(t, func() error {
		return failsWith(errorOf(tenant.requestMove(t, free, measured, dryRun)), apierrors.IsForbidden, "do not fit", "a.b/keys=3")
	})
}

// The policy stands for a leader that is slow, or absent.
func TestAQuotaThatCannotLabelItsSubtreeSaysSoAndAMoveUnderItIsCovered(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team, mover := admin.child(t, root), admin.child(t, root)
	below := admin.subnamespace(t, mover)
	check(t, admin.createQuota(t, root, "secrets", "9"))
	const label = "quota.copse.dev/pods"
	denyIn := func(namespace string) (lift func()) {
		return admin.deny(t, "namespaces", fmt.Sprintf("object.metadata.name == '%s' && '%s' in object.metadata.labels", namespace, label), func() error {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"strict"}}}`, label)
			return errorOf(admin.kube.CoreV1().Namespaces().Patch(t.Context(), namespace, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun.DryRun}))
		})
	}
	liftInTeam, liftBelow := denyIn(team), denyIn(below)
	check(t, admin.createQuota(t, team, "pods", "0"))
	awaitVerdict(t, admin.copse.QuotaUsages(team), "budget", "Stalled", "WriteFailed", "labelling namespace "+team, "the cluster forbids this")
	liftInTeam()
	awaitVerdict(t, admin.copse.QuotaUsages(team), "budget", "Ready", "Enforced")

	admin.move(t, mover, team)
	eventually(t, func() error {
		return failsWith(errorOf(admin.kube.CoreV1().Pods(below).Create(t.Context(), pod("web"), dryRun)), apierrors.IsForbidden, team+"/budget")
	})
	check(t, equal(admin.labelsOf(t, below)[label], ""))
	liftBelow()
	awaitObject(t, admin.kube.CoreV1().Namespaces(), below, func(n *corev1.Namespace) error {
		return errors.Join(equal(n.Labels[label], "strict"), equal(n.Labels["copse.dev/moving-to"], ""))
	})
}

func TestAQuotaCountsCopsesOwnKindsAndNamesOnlyWhatItsAuthorMayList(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	tenant := admin.tenant(t, "admin", root, team)
	const checks, subnamespaces = "count/readinesschecks.tenancy.copse.dev", "count/subnamespaces.tenancy.copse.dev"
	newCheck := func(name string) string { return own("ReadinessCheck", name, "{targets: [{resources: [pods]}]}") }
	tenant.apply(t, team, newCheck("before"))
	check(t, tenant.createQuota(t, team, checks, "2", subnamespaces, "1"))
	below := tenant.subnamespace(t, team)
	tenant.apply(t, below, newCheck("second"))
	eventually(t, tenant.uses(t, team, checks, "2"))
	tenant.isRefused(t, below, newCheck("third"), "exceeded quota: "+team+"/budget", checks+"=2")
	check(t, failsWith(tenant.createSubnamespace(t, below, unique("sub")), apierrors.IsForbidden, "exceeded quota", subnamespaces+"=1"))

	tenant.isRefused(t, below, own("TreeQuota", "views", "{hard: {count/quotausages.tenancy.copse.dev: 1}}"), "only these can be counted")
	tenant.isRefused(t, below, own("TreeQuota", "foreign", "{hard: {count/csistoragecapacities.storage.k8s.io: 1}}"), "cannot list csistoragecapacities")
}
