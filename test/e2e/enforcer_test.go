package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/test/cluster"
)

const (
	contestedWebhooks = `copse_registration_contested{kind="ValidatingWebhookConfiguration",name="copse"}`
	contestedPolicy   = `copse_registration_contested{kind="ValidatingAdmissionPolicy",name="copse-copies"}`
	// mostRepairs is more than Copse makes of one object in the first five minutes of a contest.
	mostRepairs = 15
)

// addEnforcersTerms does to some namespace selectors what the admissions enforcer of AKS does, and reports whether any lacked its terms.
func addEnforcersTerms(selectors ...*metav1.LabelSelector) (isChanged bool) {
	for _, selector := range selectors {
		if !slices.ContainsFunc(selector.MatchExpressions, func(term metav1.LabelSelectorRequirement) bool { return term.Key == "control-plane" }) {
			isChanged = true
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: "control-plane", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"true"}},
				metav1.LabelSelectorRequirement{Key: "kubernetes.azure.com/managedby", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"aks"}})
		}
	}
	return isChanged
}

// namespaceSelectorsOf can leave out the guard on namespaces, a change of which stalls every quota.
func namespaceSelectorsOf(configuration *registrationv1.ValidatingWebhookConfiguration, withGuard bool) (selectors []*metav1.LabelSelector) {
	for _, webhook := range configuration.Webhooks {
		if withGuard || webhook.Name != "namespaces.copse.dev" {
			selectors = append(selectors, webhook.NamespaceSelector)
		}
	}
	return selectors
}

// enforcer is a controller that adds those terms to Copse's webhooks and to its guard on copies, again and again.
type enforcer struct {
	ignoresOptOut, changesGuard atomic.Bool
	webhookWrites, policyWrites atomic.Int32
}

func (e *enforcer) minds(object metav1.ObjectMeta) bool {
	const optOut = "admissions.enforcer/disabled"
	return e.ignoresOptOut.Load() || object.Labels[optOut] != "true" && object.Annotations[optOut] != "true"
}

// enforce makes one pass. After an error, the next pass tries again.
func (e *enforcer) enforce(ctx context.Context) {
	configurations, policies := admin.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations(), admin.kube.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	configuration, err := configurations.Get(ctx, "copse", get)
	if err == nil && e.minds(configuration.ObjectMeta) && addEnforcersTerms(namespaceSelectorsOf(configuration, e.changesGuard.Load())...) {
		e.webhookWrites.Add(1)
		_, _ = configurations.Update(ctx, configuration, metav1.UpdateOptions{})
	}
	policy, err := policies.Get(ctx, "copse-copies", get)
	if err == nil && e.minds(policy.ObjectMeta) && addEnforcersTerms(policy.Spec.MatchConstraints.NamespaceSelector) {
		e.policyWrites.Add(1)
		_, _ = policies.Update(ctx, policy, metav1.UpdateOptions{})
	}
}

func (a *actor) webhooksCheck(t *testing.T) (found objects.SelfCheck) {
	t.Helper()
	check(t, json.Unmarshal(succeeds(a.copse.RESTClient().Get().Resource(objects.SelfChecks).Name(objects.SelfCheckWebhooks).DoRaw(t.Context()))(t), &found))
	return found
}

func (a *actor) awaitContests(t *testing.T, series ...string) {
	t.Helper()
	for _, name := range series {
		eventually(t, func() error { return equal(a.metrics(t)[name], 1) })
	}
}

// limitNewType returns a root once a quota there is enforced on a type that has had no webhook.
func limitNewType(t *testing.T) (root string) {
	t.Helper()
	root, group := admin.root(t), unique("new")+".example.com"
	admin.grantCopse(t, group)
	admin.installCRD(t, group)
	check(t, admin.createQuota(t, root, "count/buckets."+group, "0"))
	awaitVerdict(t, admin.copse.QuotaUsages(root), "budget", "Ready", "Enforced")
	output, _ := admin.tryKubectl(t.Context(), bucket(group, "one", "{}"), "create", "-n", root, "-f", "-")
	check(t, contains(output, "exceeded quota"))
	return root
}

// checkEnforcedIsTrue shows that a quota says Enforced only while the enforcer's terms leave out none of its namespaces.
func checkEnforcedIsTrue(t *testing.T, root string) {
	t.Helper()
	child := admin.child(t, root)
	awaitVerdict(t, admin.copse.QuotaUsages(root), "budget", "Ready", "Enforced")
	admin.kubectl(t, "label", "namespace", child, "control-plane=true")
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Stalled", "WebhookAltered", "control-plane", child)
	admin.kubectl(t, "label", "namespace", child, "control-plane-")
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Ready", "Enforced")
}

func removeWhatOthersAdd(t *testing.T) {
	for object, added := range map[string]string{
		"validatingadmissionpolicy/copse-copies":        `{"matchConditions":[{"name":"loophole","expression":"true"}]}`,
		"validatingadmissionpolicybinding/copse-copies": `{"matchResources":{"objectSelector":{"matchExpressions":[{"key":"loophole","operator":"DoesNotExist"}]}}}`,
	} {
		admin.kubectl(t, "patch", object, "--type=merge", "-p", `{"spec":`+added+`}`)
		eventually(t, func() error { return lacks(admin.kubectl(t, "get", object, "-o=jsonpath={.spec}"), "loophole") })
	}
}

func TestCopseBacksOffFromAnEnforcer(t *testing.T) {
	t.Run("that adds a field once", removeWhatOthersAdd)
	t.Run("that writes back", backOffFromAController)
	t.Run("in kube-apiserver's admission", backOffFromAMutation)
	eventually(t, func() error { return equal(admin.webhooksCheck(t).Cure, "") })
	check(t, equal(admin.metrics(t)[contestedWebhooks], 0))
}

func backOffFromAController(t *testing.T) {
	eventually(t, func() error { return equal(admin.webhooksCheck(t).Cure, "") })
	logged := func() string { return string(succeeds(os.ReadFile(admin.cluster.LogPath(cluster.Replica(0))))(t)) }
	loggedBefore := len(logged())
	both := []string{"validatingwebhookconfiguration/copse", "validatingadmissionpolicy/copse-copies"}
	for _, verb := range []string{"label", "annotate"} {
		admin.kubectl(t, slices.Concat([]string{verb, "--overwrite"}, both, []string{"example.com/" + verb + "=kept"})...)
	}
	var e enforcer
	e.enforce(t.Context())
	check(t, equal(e.webhookWrites.Load()+e.policyWrites.Load(), 0))

	e.ignoresOptOut.Store(true)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(ctx, e.enforce, 20*time.Millisecond) })
	defer running.Wait()
	defer stop()
	admin.awaitContests(t, contestedWebhooks, contestedPolicy)
	root := limitNewType(t)
	checkEnforcedIsTrue(t, root)
	e.changesGuard.Store(true)
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Stalled", "WebhookAltered", "a namespace could leave its tree")
	eventually(t, func() error {
		return contains(admin.webhooksCheck(t).Message, "ValidatingWebhookConfiguration copse (", "a different namespaceSelector", "copse-copies (it has a different spec.matchConstraints")
	})

	t.Logf("The enforcer wrote the webhooks %d times, and the policy %d times", e.webhookWrites.Load(), e.policyWrites.Load())
	check(t, equal(max(e.webhookWrites.Load(), e.policyWrites.Load()) <= mostRepairs, true))
	check(t, equal(strings.Count(logged()[loggedBefore:], "Something else keeps changing"), len(both)))
	for _, object := range both {
		check(t, contains(admin.kubectl(t, "get", object, "-o=yaml"), "example.com/label: kept", "example.com/annotate: kept"))
	}
}

// No webhook may change a webhook configuration, so a proxy before kube-apiserver plays its admission.
func backOffFromAMutation(t *testing.T) {
	var writes atomic.Int32
	token := strings.TrimSpace(admin.kubectl(t, "create", "token", "copse", "-n", cluster.Namespace))
	_, kubeconfig := admin.front(t, token, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/validatingwebhookconfigurations/copse") {
			writes.Add(1)
			if err := mutateConfiguration(r); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
	flags := admin.cluster.Flags
	defer admin.whileKilled(t, func() { admin.cluster.Flags = flags })
	admin.whileKilled(t, func() { admin.cluster.Flags = append(slices.Clone(flags), "--kubeconfig="+kubeconfig) })

	root := limitNewType(t)
	admin.awaitContests(t, contestedWebhooks)
	checkEnforcedIsTrue(t, root)
	t.Logf("Copse wrote the webhooks %d times", writes.Load())
	check(t, equal(writes.Load() <= mostRepairs, true))
	check(t, failsWith(errorOf(admin.as("nobody").copse.RESTClient().Get().Resource(objects.SelfChecks).Name(objects.SelfCheckWebhooks).DoRaw(t.Context())), apierrors.IsForbidden))
}

func mutateConfiguration(r *http.Request) error {
	var configuration registrationv1.ValidatingWebhookConfiguration
	body, readErr := io.ReadAll(r.Body)
	_, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &configuration)
	if err := errors.Join(readErr, err); err != nil {
		return fmt.Errorf("reading the configuration: %w", err)
	}
	addEnforcersTerms(namespaceSelectorsOf(&configuration, false)...)
	body, err = json.Marshal(configuration)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Type", "application/json")
	return err
}
