package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/test/cluster"
)

// doctorFinds returns one check of a doctor that passes, as "RESULT: MESSAGE CURE".
func (a *actor) doctorFinds(t *testing.T, name string, args ...string) string {
	t.Helper()
	type finding struct{ Check, Result, Message, Cure string }
	report := decoded[struct{ Checks []finding }](t, a.plugin(t, append([]string{"doctor", "-o", "json"}, args...)...))
	at := slices.IndexFunc(report.Checks, func(f finding) bool { return f.Check == name })
	if at < 0 {
		t.Fatalf("the doctor has no check %s", name)
	}
	found := report.Checks[at]
	return found.Result + ": " + found.Message + " " + found.Cure
}

// It is not parallel, because the doctor sees every argocd-cm in the cluster.
func TestPluginDoctorChecksArgoCDsExclusions(t *testing.T) {
	home := admin.root(t)
	tenant := admin.tenant(t, "admin", home)
	expect(t, contains(admin.doctorFinds(t, "Argo CD"), "OK: this cluster has no argocd-cm"))
	expect(t, contains(tenant.doctorFinds(t, "Argo CD", "-n", home), "Skipped: you may not list ConfigMaps in all namespaces"))

	tenant.kubectl(t, "create", "configmap", "argocd-cm", "-n", home)
	defer admin.kubectl(t, "delete", "configmap", "argocd-cm", "-n", home)
	expect(t, contains(admin.doctorFinds(t, "Argo CD"), "Warning: "+home+"/argocd-cm lets Argo CD watch views "+
		"(BindingResolution, ClusterBindingResolution, EffectiveHierarchyConfig, QuotaUsage, ReadinessStatus)", "stops Argo CD's cache"))

	example := admin.kubectl(t, "create", "--dry-run=client", "-o", "json", "-f", filepath.Join(admin.cluster.Root, "artifacts", "examples", "argocd", "argocd-cm.yaml"))
	exclusions := decoded[corev1.ConfigMap](t, example).Data["resource.exclusions"]
	address := "https://" + succeeds(admin.kube.CoreV1().Services("default").Get(t.Context(), "kubernetes", get))(t).Spec.ClusterIP + ":443"
	onlyFor := func(cluster string) string { return strings.Replace(exclusions, `"*"`, `"`+cluster+`"`, 1) }
	for _, c := range []struct {
		who             *actor
		key, text, want string
	}{
		{admin, "resource.exclusions", exclusions, "OK: Copse's views are excluded by " + home + "/argocd-cm"},
		{tenant, "resource.exclusions", exclusions, "OK: Copse's views are excluded by " + home + "/argocd-cm; other namespaces were not checked"},
		{admin, "resource.exclusions", strings.Replace(exclusions, "- QuotaUsage", "- Other", 1), "lets Argo CD watch views (QuotaUsage)"},
		{admin, "resource.exclusions", onlyFor(address), "OK: "},
		{admin, "resource.exclusions", onlyFor("in-cluster"), "lets Argo CD watch views in the cluster " + address},
		{tenant, "resource.exclusions", onlyFor(address), "Skipped: an argocd-cm has rules for certain clusters"},
		{admin, "resource.inclusions", "[{apiGroups: ['*.copse.dev'], kinds: [TreeQuota]}]", "OK: "},
		{admin, "resource.exclusions", "- [", "Warning: " + home + "/argocd-cm cannot be checked (resource.exclusions: "},
	} {
		settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "argocd-cm"}, Data: map[string]string{c.key: c.text}}
		succeeds(tenant.kube.CoreV1().ConfigMaps(home).Update(t.Context(), settings, metav1.UpdateOptions{}))(t)
		expect(t, contains(c.who.doctorFinds(t, "Argo CD", "-n", home), c.want))
	}
}

// serveAsIfInPods returns the address of a proxy to the cluster that gives another Service in place of Copse's.
// The real one must stay an ExternalName, because Copse runs outside a pod here.
func (a *actor) serveAsIfInPods(t *testing.T, service string) string {
	t.Helper()
	services := "/api/v1/namespaces/" + cluster.Namespace + "/services/"
	server := succeeds(url.Parse(a.config.Host))(t)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: succeeds(rest.TransportFor(a.config))(t),
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(server)
			if request.In.Method == http.MethodGet && request.In.URL.Path == services+"copse" {
				request.Out.URL.Path = services + service
			}
		},
	})
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestPluginDoctorWarnsOfOneReplicaUnderStrictQuotas(t *testing.T) {
	root := admin.root(t)
	check(t, admin.createQuota(t, root, "pods", "1"))
	expect(t, contains(admin.doctorFinds(t, "Replicas"), "Skipped: no ready pod is behind the Service copse-system/copse"))
	expect(t, contains(admin.tenant(t, "admin", root).doctorFinds(t, "Replicas", "-n", root), "Skipped: you lack permission"))

	// The Service and the pods' labels are those of the plain manifests.
	name := unique("copse")
	var service corev1.Service
	manifest := admin.kubectl(t, "create", "--dry-run=client", "-o", "yaml", "-f", filepath.Join(admin.cluster.Root, "artifacts", "deploy", "30-server.yaml"))
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		if strings.Contains(document, "\nkind: Service\n") {
			check(t, yaml.Unmarshal([]byte(document), &service))
		}
	}
	service.Name = name
	succeeds(admin.kube.CoreV1().Services(cluster.Namespace).Create(t.Context(), &service, create))(t)
	defer admin.kubectl(t, "delete", "service,pods", "-n", cluster.Namespace, "-l", "test="+name)
	admin.kubectl(t, "label", "service", name, "-n", cluster.Namespace, "test="+name)
	pods := admin.kube.CoreV1().Pods(cluster.Namespace)
	addPod := func(number int, phase corev1.PodPhase, ready corev1.ConditionStatus) {
		replica := pod(fmt.Sprint(name, "-", number))
		replica.Labels = labels.Merge(service.Spec.Selector, labels.Set{"test": name})
		replica.Spec.ServiceAccountName = "copse"
		replica.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}}
		replica.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
		replica = succeeds(pods.Create(t.Context(), replica, create))(t)
		replica.Status.Phase, replica.Status.Conditions = phase, []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
		succeeds(pods.UpdateStatus(t.Context(), replica, metav1.UpdateOptions{}))(t)
	}
	server := "--server=" + admin.serveAsIfInPods(t, name)

	addPod(0, corev1.PodFailed, corev1.ConditionFalse)
	addPod(1, corev1.PodRunning, corev1.ConditionTrue)
	expect(t, contains(admin.doctorFinds(t, "Replicas", server), "Warning: there is only one replica", "Strict quota", "Run three replicas"))
	addPod(2, corev1.PodPending, corev1.ConditionFalse)
	expect(t, contains(admin.doctorFinds(t, "Replicas", server), "Warning: only one replica of 2 is ready", "kubectl get pods -n copse-system"))
	addPod(3, corev1.PodRunning, corev1.ConditionTrue)
	expect(t, contains(admin.doctorFinds(t, "Replicas", server), "OK: 2 of 3 replicas are ready"))
}
