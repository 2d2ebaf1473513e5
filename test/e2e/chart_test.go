package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/test/cluster"
)

// everyOption leaves out those that need another project's types.
const everyOption = `
image: {repository: example.com/copse, digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
imagePullSecrets: [{name: pull}]
port: 10250
flowControl: {nominalConcurrencyShares: 50}
networkPolicy: {enabled: true, apiServers: [{ipBlock: {cidr: 10.0.0.0/28}}], scrapers: [{namespaceSelector: {}}]}
etcd:
  volume: {size: 10Gi, storageClassName: fast}
  bundled: {extraArgs: [--log-level=warn]}
inventory: {kind: managedclusters, kubeconfigSecret: its}
rbac: {commonCopies: false, singletonLabel: false}
extraTypes: [{apiGroup: example.com, resources: [buckets]}]
metrics: {readers: [{kind: ServiceAccount, name: prometheus, namespace: monitoring}], dashboard: {enabled: true}}
resources: {limits: {memory: 1Gi}}
extraArgs: [-v=2, "--exclude-resources=events,leases.coordination.k8s.io"]
extraEnv: [{name: GOMEMLIMIT, value: 900MiB}]
extraVolumes: [{name: audit, configMap: {name: audit}}]
extraVolumeMounts: [{name: audit, mountPath: /etc/audit}]
affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {}}]}}
podAnnotations: {team: platform}
podLabels: {team: platform}
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
podSecurityContext: {runAsUser: 1000660000, runAsGroup: null, fsGroup: null}
`

// podsOf makes the pods that the workloads' controllers would.
func podsOf(t *testing.T, manifests string) (pods []*corev1.Pod) {
	t.Helper()
	add := func(name string, template corev1.PodTemplateSpec) {
		template.Name = name
		pods = append(pods, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec})
	}
	for _, deployment := range manifestsOf[appsv1.Deployment](t, manifests, "Deployment") {
		add(deployment.Name, deployment.Spec.Template)
	}
	for _, set := range manifestsOf[appsv1.StatefulSet](t, manifests, "StatefulSet") {
		for _, claim := range set.Spec.VolumeClaimTemplates {
			set.Spec.Template.Spec.Volumes = append(set.Spec.Template.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
			}})
		}
		add(set.Name, set.Spec.Template)
	}
	return pods
}

func TestChartPassesDryRunAndPodSecurity(t *testing.T) {
	t.Parallel()
	pods, dryRun := admin.kube.CoreV1().Pods(cluster.Namespace), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	check(t, failsWith(errorOf(pods.Create(t.Context(), pod("unrestricted"), dryRun)), apierrors.IsForbidden, `violates PodSecurity "restricted`))

	for name, form := range map[string]struct {
		manifests string
		pods      int
	}{
		"default":      {concatenated(t, deployPath("*.yaml")), 1},
		"ha":           {concatenated(t, deployPath("ha", "*.yaml")), 2},
		"every option": {succeeds(admin.tryChart(t, "template", cluster.Namespace, everyOption, haValues()))(t), 2},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, errorOf(admin.tryKubectl(t.Context(), form.manifests, "apply", "--server-side", "--force-conflicts", "--dry-run=server", "--warnings-as-errors", "-f", "-")))
			made := podsOf(t, form.manifests)
			expect(t, equal(len(made), form.pods))
			for _, pod := range made {
				expect(t, errorOf(pods.Create(t.Context(), pod, dryRun)))
			}
		})
	}
}

func TestChartRenderingsHoldNoKey(t *testing.T) {
	t.Parallel()
	secretsIn := func(manifests string) int { return len(manifestsOf[corev1.Secret](t, manifests, "Secret")) }
	expect(t, equal(secretsIn(concatenated(t, deployPath("*.yaml"))+concatenated(t, deployPath("ha", "*.yaml"))), 0))
	// This is how the manual has the plain form's user make them.
	made := succeeds(admin.tryChart(t, "template", cluster.Namespace, "", haValues(), "--show-only=templates/24-etcd-certificates.yaml"))(t)
	expect(t, equal(secretsIn(made), 2))
}

func TestChartRefusesBadValuesByName(t *testing.T) {
	t.Parallel()
	for values, parts := range map[string][]string{
		`replicas: 2`:                        {"replicas is 2", "set etcd.mode to bundled or external"},
		`replicas: two`:                      {"/replicas", "want integer"},
		`replicaCount: 3`:                    {"replicaCount", "not allowed"},
		`etcd: {mode: cluster}`:              {"/etcd/mode", "'embedded', 'bundled', 'external'"},
		`etcd: {volume: {size: 4GB}}`:        {"/etcd/volume/size", "4GB"},
		`etcd: {mode: external}`:             {"set etcd.external.endpoints"},
		`inventory: {kind: fleet}`:           {"/inventory/kind", "'clusterprofiles'"},
		`extraTypes: [{resources: [a]}]`:     {"/extraTypes/0", "apiGroup"},
		`extraArgs: [--etcd-servers=a]`:      {"extraArgs has --etcd-servers", "set etcd.mode"},
		`extraArgs: [--etcd_servers=a]`:      {"/extraArgs/0"},
		`podSecurityContext: {runAsUser: 0}`: {"/podSecurityContext/runAsUser"},
		`port: 443`:                          {"/port", "1,024"},
		`port: null`:                         {"port has no value", "--reset-then-reuse-values"},
		`extraArgs: [--secure-port=1]`:       {"extraArgs has --secure-port", "set port"},
		`{hostNetwork: true, port: 10250}`:   {"the kubelet", "set port to a free one"},

		`networkPolicy: {scrapers: [{podSelector: {}}]}`:               {"set networkPolicy.enabled"},
		`networkPolicy: {enabled: true, apiServers: [{cidr: a}]}`:      {"/networkPolicy/apiServers/0", "cidr"},
		`certManager: {issuerRef: {name: own}}`:                        {"set certManager.enabled"},
		`etcd: {external: {endpoints: ["https://a:2379"]}}`:            {"etcd.mode is embedded", "set etcd.mode to external"},
		`etcd: {mode: external, external: {endpoints: ["https://a"]}}`: {"set etcd.external.clientSecret"},
		`etcd: {mode: external, external: {endpoints: ["http://a"]}}`:  {"/etcd/external/endpoints/0", "https://"},
	} {
		if _, err := admin.tryChart(t, "template", cluster.Namespace, values); err == nil {
			t.Errorf("%s was accepted", values)
		} else {
			expect(t, contains(err.Error(), parts...))
		}
	}
}

// grantsOf lists the rules of the roles whose name has a prefix.
func grantsOf(t *testing.T, manifests, prefix string) (grants []string) {
	t.Helper()
	for _, kind := range []string{"ClusterRole", "Role"} {
		for _, role := range manifestsOf[rbacv1.ClusterRole](t, manifests, kind) {
			for _, rule := range role.Rules {
				if strings.HasPrefix(role.Name, prefix) {
					grants = append(grants, fmt.Sprintf("%q %s %s in %q", rule.APIGroups, rule.Resources, rule.Verbs, role.Namespace))
				}
			}
		}
	}
	return grants
}

func TestChartGrantsWhatTheValuesAskFor(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		values, role string
		want         []string
	}{
		{`inventory: {kind: managedclusters}`, "inventory", []string{`["cluster.open-cluster-management.io"] [managedclusters] [list watch] in ""`}},
		{`inventory: {kind: clusterapi}`, "inventory", []string{`["cluster.x-k8s.io"] [clusters] [list watch] in "own"`}},
		{`inventory: {kind: argocd, namespace: argocd}`, "inventory", []string{`[""] [secrets] [list watch] in "argocd"`}},
		{`inventory: {kind: managedclusters, kubeconfigSecret: its}`, "inventory", nil},
		{`rbac: {singletonLabel: false}`, "singleton-label", nil},
		{`rbac: {commonCopies: false}`, "common-copies", nil},
		{
			`extraTypes: [{apiGroup: "", resources: [secrets], copy: true}]`,
			"extra-types",
			[]string{`[""] [secrets] [get list watch create update patch delete] in ""`, `[""] [serviceaccounts] [list watch patch] in ""`},
		},
		{
			`extraTypes: [{apiGroup: a.io, resources: [seen]}, {apiGroup: a.io, resources: [labelled], singletonLabel: true}, {apiGroup: "", resources: [copied], copy: true}]`,
			"extra-types",
			[]string{`["a.io"] [seen] [get list watch] in ""`, `["a.io"] [labelled] [get list watch patch] in ""`, `[""] [copied] [get list watch create update patch delete] in ""`},
		},
	} {
		expect(t, equal(grantsOf(t, succeeds(admin.tryChart(t, "template", "own", c.values))(t), "copse:apiserver:"+c.role), c.want))
	}
}

// An alert on a metric that is not served never fires, and nothing says so.
func TestChartAlertsNameOnlyMetricsThatAreServed(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	check(t, errors.Join(admin.createQuota(t, root, "pods", "1"), admin.createPod(t, root, "one")))
	admin.tenant(t, "view", root, admin.child(t, root))
	admin.apply(t, root, own("TreeQuota", "unwatchable", "{hard: {count/things.absent.example.com: 1}}"))
	t.Cleanup(func() {
		expect(t, admin.copse.TreeQuotas(root).Delete(context.Background(), "unwatchable", remove))
	})

	named := regexp.MustCompile(`copse_\w+`).FindAllString(string(succeeds(os.ReadFile(deployPath("chart", "alerts.yaml")))(t)), -1)
	check(t, equal(slices.Contains(named, "copse_store_lost"), true))
	eventually(t, func() error {
		unserved := sets.New(named...)
		for series := range admin.metrics(t) {
			name, _, _ := strings.Cut(series, "{")
			unserved.Delete(name)
		}
		return equal(sets.List(unserved), []string{})
	})
}
