package fit

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func TestOnlyAQuotaThatRefusesTheNextPodIsNamed(t *testing.T) {
	const (
		full      = `{hard: {pods: 100}, used: {pods: 70}, unusedGuarantees: {pods: 30}, available: {pods: 0}}`
		own       = `{hard: {pods: 100}, used: {pods: 70}, unusedGuarantees: {pods: 30}, available: {pods: 30}}`
		noPods    = `TreeQuota acme/budget has too little left for its next pod, requested: pods=1, free: pods=0, limited: pods=100, set aside for guarantees: pods=30`
		littleCPU = `{hard: {requests.cpu: 1}, used: {requests.cpu: 600m}, available: {requests.cpu: 400m}}`
		storage   = `{hard: {requests.storage: 5Gi}, used: {requests.storage: 4Gi}, available: {requests.storage: 1Gi}}`
		claims    = `replicas: 3, volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 2Gi}}}}]`
	)
	failure := func(message string) string {
		return fmt.Sprintf(`conditions: [{type: ReplicaFailure, status: "True", message: 'pods "web-1" is forbidden: %s'}]`, message)
	}
	refused := failure(`admission webhook "x" denied the request: exceeded quota: acme/budget, requested: pods=1, used: pods=70, limited: pods=100`)
	for _, c := range []struct{ name, kind, spec, status, quota, defaults, want string }{
		{"refused", "Deployment", "replicas: 2", refused, full, "", noPods},
		{"a ReplicaSet", "ReplicaSet", "replicas: 2", refused, full, "", noPods},
		{"room has been freed", "Deployment", "replicas: 2", refused, own, "", ""},
		{"only starting", "Deployment", "replicas: 2", "", full, "", ""},
		{"another cause", "Deployment", "replicas: 2", failure("violates PodSecurity"), full, "", ""},
		{"a ResourceQuota", "Deployment", "replicas: 2", failure("exceeded quota: local, requested: pods=1, used: pods=1"), full, "", ""},
		{"a sidecar tips it", "Deployment", "replicas: 2", failure("exceeded quota: acme/budget, requested: requests.cpu=450m, used: x"), littleCPU, "100m", "requested: requests.cpu=450m, free: requests.cpu=400m"},
		{"another limit by now", "Deployment", "replicas: 2", refused, littleCPU, "500m", "requested: requests.cpu=500m"},
		{"the next in order", "StatefulSet", "replicas: 2", "replicas: 1, availableReplicas: 1", full, "", noPods},
		{"its own guarantee", "StatefulSet", "replicas: 2", "", own, "", ""},
		{"waits for a pod", "StatefulSet", "replicas: 2", "replicas: 1", full, "", ""},
		{"in parallel", "StatefulSet", "replicas: 2, podManagementPolicy: Parallel", "replicas: 1", full, "", noPods},
		{"only warned", "StatefulSet", "replicas: 2", "", `{enforcement: Warn, hard: {pods: 0}}`, "", ""},
		{"out of scope", "StatefulSet", "replicas: 2", "", `{scopes: [BestEffort], hard: {pods: 0}}`, "100m", ""},
		{"in scope", "StatefulSet", "replicas: 2", "", `{scopes: [BestEffort], hard: {pods: 0}}`, "", "limited: pods=0"},
		{"an unknown default class", "StatefulSet", "replicas: 2", "", `{scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: DoesNotExist}]}, hard: {pods: 0}}`, "", ""},
		{"unstated", "StatefulSet", "replicas: 2", "", littleCPU, "", "refuses its next pod, which must specify requests.cpu for: app"},
		{"a default that just fits", "StatefulSet", "replicas: 2", "", littleCPU, "400m", ""},
		{"a new claim", "StatefulSet", claims, "replicas: 1, availableReplicas: 1", storage, "", "volume claims of its next pod, requested: requests.storage=2Gi, free: requests.storage=1Gi"},
		{"a claim that exists", "StatefulSet", claims, "", storage, "", ""},
		{"a node lacks its pod", "DaemonSet", "", "desiredNumberScheduled: 2, currentNumberScheduled: 1", full, "", noPods},
		{"every node has one", "DaemonSet", "", "desiredNumberScheduled: 2, currentNumberScheduled: 2", full, "", ""},
		{"too few active", "Job", "parallelism: 2, completions: 4", "active: 1, uncountedTerminatedPods: {}", full, "", noPods},
		{"the last one runs", "Job", "parallelism: 2, completions: 4", "active: 1, succeeded: 3", full, "", ""},
		{"suspended", "Job", "parallelism: 1, suspend: true", "", full, "", ""},
		{"failed", "Job", "parallelism: 1", `conditions: [{type: Failed, status: "True"}]`, full, "", ""},
	} {
		version := map[bool]string{true: "batch/v1", false: "apps/v1"}[c.kind == "Job"]
		object := parse[map[string]any](t, fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: web}, spec: {template: {spec: {containers: [{name: app}]}}, %s}, status: {%s}}`,
			version, c.kind, c.spec, c.status))
		in := Surroundings{
			Quotas:           []v1alpha1.AppliedQuota{applied("acme.budget", parse[v1alpha1.AppliedQuotaStatus](t, c.quota))},
			KnowsLimitRanges: true, LacksClaim: func(name string) bool { return name != "data-web-0" },
		}
		if c.defaults != "" {
			in.LimitRanges = parse[[]corev1.LimitRange](t, `[{spec: {limits: [{type: Container, defaultRequest: {cpu: `+c.defaults+`}}]}}]`)
		}
		var got string
		if shortage := ShortageOf(&unstructured.Unstructured{Object: object}); shortage != nil {
			got = shortage.Explain(in)
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestOnlyDefaultsAreIgnoredInAStoredTemplate(t *testing.T) {
	const manifest = `{metadata: {labels: {app: web}}, spec: {serviceAccountName: web, containers: [
  {name: app, image: "r:5000/app:1", env: [{name: A}], resources: {requests: {cpu: "0.5"}}, readinessProbe: {httpGet: {port: 80}}}]}}`
	stored := parse[corev1.PodTemplateSpec](t, `{metadata: {labels: {app: web, pod-template-hash: x}, annotations: {kubectl.kubernetes.io/restartedAt: x}},
spec: {serviceAccountName: web, serviceAccount: web, dnsPolicy: ClusterFirst, securityContext: {}, terminationGracePeriodSeconds: 30, containers: [
  {name: app, image: "r:5000/app:1", imagePullPolicy: IfNotPresent, env: [{name: A}], resources: {requests: {cpu: 500m}},
   readinessProbe: {httpGet: {port: 80, path: /, scheme: HTTP}, periodSeconds: 10}}]}}`)
	for _, c := range []struct {
		old, new string
		isSame   bool
	}{
		{"", "", true}, {"port: 80", "port: 80, path: /", true}, {"app:1", "app:2", false}, {"env: [{name: A}], ", "", false},
		{`requests: {cpu: "0.5"}`, "", false}, {"name: app,", "name: app, imagePullPolicy: Always,", false}, {"{app: web}", "{app: web, v: a}", false},
		{"serviceAccountName: web, ", "", false},
	} {
		wanted := parse[corev1.PodTemplateSpec](t, strings.Replace(manifest, c.old, c.new, 1))
		if SameTemplate(&wanted, &stored) != c.isSame {
			t.Errorf("with %q for %q: want the same: %t", c.new, c.old, c.isSame)
		}
	}
}
