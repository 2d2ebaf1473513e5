package cli

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	copsefake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
)

func objectFromYAML(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestWhySaysThatWhatAControllerMadeFromACopyIsNotCopied(t *testing.T) {
	derived := objectFromYAML(t, `{apiVersion: v1, kind: Secret, metadata: {name: tls, namespace: team,
  labels: {copse.dev/inherited-from: acme}, ownerReferences: [{kind: Certificate, name: tls, controller: true}]}}`)
	secrets := schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	judge := copies.Explainer{Resource: secrets.GroupResource(), Mode: v1alpha1.ModePropagate}

	inTeam := &inquiry{object: derived}
	inTeam.traceDown(judge)
	inShop := &inquiry{
		cluster:  &cluster{dynamic: dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), derived)},
		resource: secrets, explanation: explanation{Namespace: "shop", Name: "tls"},
		view: &v1alpha1.EffectiveHierarchyConfig{Status: v1alpha1.EffectiveHierarchyConfigStatus{
			Ancestors: []string{"acme", "team"}, Resources: []v1alpha1.ResourceCount{{Resource: "secrets", Mode: v1alpha1.ModePropagate}},
		}},
	}
	if err := inShop.traceUp(t.Context(), judge, false); err != nil {
		t.Fatal(err)
	}
	for _, reasons := range [][]string{inTeam.Reasons, inShop.Reasons} {
		if len(reasons) != 1 || !strings.Contains(reasons[0], "Copse never copies an object with that label") {
			t.Errorf("got %q", reasons)
		}
	}
}

func TestWhyQuotesTheControllerUnlessAQuotaExplainsTheShortage(t *testing.T) {
	const (
		quoted   = "its controller could not create a pod: "
		exceeded = "exceeded quota: acme/budget, requested: pods=1, used: pods=2, limited: pods=2"
	)
	for _, c := range []struct{ reason, message, available, want string }{
		{"FailedCreate", exceeded, "0", "TreeQuota acme/budget has too little left"},
		{"FailedCreate", exceeded, "1", ""},
		{"FailedCreate", "status unknown for quota: acme/budget, type: pods", "1", quoted + "status unknown for quota"},
		{"FailedCreate", "failed quota: acme/budget: waiting for the list of DeviceClasses", "1", quoted + "failed quota"},
		{"FailedCreate", "Copse could not check the quota in time, try again", "1", quoted + "Copse could not check"},
		{"FailedCreate", "exceeded quota: local, requested: pods=1, used: pods=1", "1", quoted + "exceeded quota: local"},
		{"FailedDelete", "a webhook denied the request", "1", ""},
	} {
		budget := v1alpha1.AppliedQuota{ObjectMeta: metav1.ObjectMeta{Name: "acme.budget"}, Status: v1alpha1.AppliedQuotaStatus{
			Hard: corev1.ResourceList{"pods": resource.MustParse("2")}, Available: corev1.ResourceList{"pods": resource.MustParse(c.available)},
		}}
		copse := copsefake.NewSimpleClientset()
		copse.PrependReactor("list", "appliedquotas", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, &v1alpha1.AppliedQuotaList{Items: []v1alpha1.AppliedQuota{budget}}, nil
		})
		q := &inquiry{cluster: &cluster{kube: kubefake.NewClientset(), copse: copse.TenancyV1alpha1()}}
		q.object = objectFromYAML(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{name: app}]}}},
  status: {conditions: [{type: ReplicaFailure, status: "True", reason: %s, message: %q}]}}`, c.reason, c.message))

		err := q.explainShortage(t.Context())
		if err != nil || !strings.HasPrefix(q.ShortOfPods, c.want) || (q.ShortOfPods == "") != (c.want == "") {
			t.Errorf("%s, with %s free: got %q and %v, want %q", c.message, c.available, q.ShortOfPods, err, c.want)
		}
	}
}

func TestWhyPointsToTheEventsOfAWorkloadThatRecordsNoFailure(t *testing.T) {
	for existing, want := range map[int]string{0: "kubectl get events -n shop", 1: ""} {
		q := &inquiry{cluster: &cluster{kube: kubefake.NewClientset(), copse: copsefake.NewSimpleClientset().TenancyV1alpha1()}, explanation: explanation{Namespace: "shop"}}
		q.object = objectFromYAML(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db},
  spec: {replicas: 1, template: {spec: {containers: [{name: app}]}}}, status: {replicas: %d}}`, existing))

		err := q.explainShortage(t.Context())
		if err != nil || !strings.Contains(q.ShortOfPods, want) || (q.ShortOfPods == "") != (want == "") {
			t.Errorf("with %d of 1 pods: got %q and %v, want %q", existing, q.ShortOfPods, err, want)
		}
	}
}
