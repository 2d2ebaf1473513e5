package webhook

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

func podWithImages(images ...string) *corev1.Pod {
	pod := &corev1.Pod{}
	for _, image := range images {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Image: image})
	}
	return pod
}

// repositories gives the full name of each image, worked out by hand.
var repositories = map[string]string{
	"nginx": "docker.io/library/nginx", "nginx:1.2": "docker.io/library/nginx", "nginx@sha256:ab": "docker.io/library/nginx", "library/nginx": "docker.io/library/nginx",
	"docker.io/nginx": "docker.io/library/nginx", "index.docker.io/nginx:1": "docker.io/library/nginx", "nginx-b": "docker.io/library/nginx-b",
	"team/app": "docker.io/team/app", "docker.io/team": "docker.io/library/team", "a.io": "docker.io/library/a.io", "a.io:5000": "docker.io/library/a.io",
	"a.io/team": "a.io/team", "a.io/team:1@sha256:ab": "a.io/team", "a.io/team/app:v1": "a.io/team/app", "a.io/team-b/app": "a.io/team-b/app",
	"a.io.evil.io/team/app": "a.io.evil.io/team/app", "a.io:5000/team/app:1": "a.io:5000/team/app", "evil.io/a.io/team": "evil.io/a.io/team",
	"localhost/app": "localhost/app", "Evil/app": "Evil/app", "docker.io.evil.io/nginx": "docker.io.evil.io/nginx",
}

// modelAllows is the plain meaning of a list: names are compared part by part.
func modelAllows(name allow.Name, entries []string, value string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		if name == allow.Registries {
			want, got := strings.Split(entry, "/"), strings.Split(repositories[value], "/")
			return len(got) >= len(want) && slices.Equal(got[:len(want)], want)
		}
		want, got := strings.Split(entry, "."), strings.Split(value, ".")
		return entry == value || want[0] == "*" && len(got) >= len(want) && slices.Equal(got[len(got)-len(want)+1:], want[1:])
	})
}

func TestThePoliciesAgreeWithAPlainModel(t *testing.T) {
	var images []string
	for image := range repositories {
		images = append(images, image)
	}
	slices.Sort(images)
	hosts := []string{"a.com", "*.com", "*.a.com", "x.a.com", "xa.com", "*.x.a.com", "y.x.a.com", "a.com.evil.io"}
	ingress := func(hosts ...string) runtime.Object {
		result := &networkingv1.Ingress{}
		for i, host := range hosts {
			if i%2 == 0 {
				result.Spec.Rules = append(result.Spec.Rules, networkingv1.IngressRule{Host: host})
			} else {
				result.Spec.TLS = append(result.Spec.TLS, networkingv1.IngressTLS{Hosts: []string{host}})
			}
		}
		return result
	}
	for _, c := range []struct {
		list            allow.Name
		resource        string
		entries, values []string
		object          func(...string) runtime.Object
	}{
		{allow.Registries, "pods", []string{"docker.io", "docker.io/library", "docker.io/library/nginx", "docker.io/team", "a.io", "a.io/team", "a.io/team/app", "a.io:5000", "localhost"},
			images, func(images ...string) runtime.Object { return podWithImages(images...) }},
		{allow.Hostnames, "ingresses.networking.k8s.io", hosts, append([]string{""}, hosts...), ingress},
	} {
		proptest.Check(t, func(t *rapid.T) {
			levels := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(c.entries), 0, 5), 1, 3).Draw(t, "levels")
			var path []lists
			for _, entries := range levels {
				path = append(path, lists{c.list: strings.Join(entries, ", ")})
			}
			namespace := namespaceUnder(path...)
			held := rapid.SliceOfN(rapid.SampledFrom(c.values), 0, 2).Draw(t, "held")
			var old runtime.Object
			if len(held) > 0 {
				old = c.object(held...)
			}
			for _, value := range c.values {
				got, err := judge(t.Context(), namespace, c.resource, c.object(append(slices.Clone(held), value)...), old)
				refuser := slices.IndexFunc(levels, func(entries []string) bool { return !modelAllows(c.list, entries, value) })
				isAdmitted := refuser < 0 || slices.Contains(held, value)
				namesAll := strings.Contains(got.refusal, value) && strings.Contains(got.refusal, fmt.Sprintf("%s of namespace level-%d,", c.list, refuser))
				if err != nil || (got.refusal == "") != isAdmitted || !isAdmitted && !namesAll {
					t.Fatalf("%q: got %q and %v; the first level to refuse it is %d", value, got.refusal, err, refuser)
				}
			}
		})
	}
}

func TestEachListJudgesEveryFieldOfItsKind(t *testing.T) {
	namespace := namespaceUnder(lists{
		allow.Registries: "a.io", allow.Hostnames: "*.a.com", allow.StorageClasses: "fast", allow.IngressClasses: "nginx",
		allow.PriorityClasses: "low", allow.RuntimeClasses: "", allow.ServiceTypes: "ClusterIP", allow.Tolerations: "gpu",
	})
	const (
		good, route, ingresses = "containers: [{image: a.io/app}]", "httproutes.gateway.networking.k8s.io", "ingresses.networking.k8s.io"
		oldStorage             = "metadata: {annotations: {volume.beta.kubernetes.io/storage-class: slow}}"
	)
	parse := func(text string) runtime.Object {
		if text == "" {
			return nil
		}
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{"+text+"}"), &object.Object); err != nil {
			t.Fatal(err)
		}
		return object
	}
	for _, c := range []struct{ resource, object, old, refusal string }{
		{"pods", "spec: {" + good + ", priorityClassName: low, tolerations: [{key: gpu}, {key: node.kubernetes.io/not-ready}], volumes: [{name: x}]}", "", ""},
		{"pods", "spec: {" + good + ", initContainers: [{image: b.io/app}]}", "", `the image "b.io/app" is not in the allow-list registries of namespace level-0, which allows a.io;`},
		{"pods", "spec: {" + good + ", ephemeralContainers: [{image: b.io/app}]}", "spec: {" + good + "}", "b.io/app"},
		{"pods", "spec: {" + good + ", volumes: [{image: {reference: b.io/app}}]}", "", "b.io/app"},
		{"pods", "spec: {containers: [{image: a.io/x/../../app}]}", "", "/../"},
		{"pods", `spec: {containers: [{image: "b\nc` + strings.Repeat("d", 9000) + `"}]}`, "", `"b\ncd`},
		{"pods", "spec: {" + good + ", priorityClassName: high}", "", `the priority class "high"`},
		{"pods", "spec: {" + good + ", runtimeClassName: kata}", "", "runtime-classes of namespace level-0, which allows none;"},
		{"pods", "spec: {" + good + ", tolerations: [{key: node-role.kubernetes.io/control-plane}]}", "", "control-plane"},
		{"pods", "spec: {" + good + ", tolerations: [{operator: Exists}]}", "", "every taint"},
		{"pods", "spec: {" + good + ", nodeName: gpu}", "", "naming a node"},
		{"pods", "spec: {" + good + ", nodeName: gpu}", "spec: {" + good + ", nodeName: gpu}", ""},
		{"bindings", "target: {name: gpu}", "", "naming a node"},
		{"deployments.apps", "spec: {template: {spec: {containers: [{image: nginx}]}}}", "", `"nginx"`},
		{"deployments.apps", "spec: {replicas: 0, template: {spec: {containers: [{image: nginx}]}}}", "spec: {template: {spec: {containers: [{image: nginx}]}}}", ""},
		{"cronjobs.batch", "spec: {jobTemplate: {spec: {template: {spec: {" + good + ", nodeName: gpu}}}}}", "", "naming a node"},
		{"jobs.batch", "spec: {template: {spec: {" + good + ", volumes: [{ephemeral: {volumeClaimTemplate: {spec: {storageClassName: slow}}}}]}}}", "", `"slow"`},
		{"statefulsets.apps", "spec: {template: {spec: {" + good + "}}, volumeClaimTemplates: [{spec: {}}, {spec: {storageClassName: fast}}]}", "", ""},
		{"statefulsets.apps", "spec: {template: {spec: {" + good + "}}, volumeClaimTemplates: [{" + oldStorage + "}]}", "", `"slow"`},
		{"persistentvolumeclaims", "spec: {storageClassName: fast}", "", ""},
		{"persistentvolumeclaims", oldStorage + ", spec: {storageClassName: fast}", "", `the storage class "slow"`},
		{"persistentvolumeclaims", "spec: {}", "", "no storage class"},
		{"persistentvolumeclaims", "spec: {storageClassName: ''}", "", "no storage class"},
		{"services", "spec: {type: NodePort}", "", `the Service type "NodePort"`},
		{"services", "spec: {type: ClusterIP, externalIPs: [192.0.2.1]}", "spec: {type: ClusterIP, externalIPs: [192.0.2.1]}", ""},
		{"services", "spec: {type: ClusterIP, externalIPs: [192.0.2.1, 192.0.2.2]}", "spec: {type: ClusterIP, externalIPs: [192.0.2.1]}", "ExternalIPs=192.0.2.2"},
		{ingresses, "spec: {ingressClassName: nginx, rules: [{host: x.a.com}], tls: [{hosts: [x.a.com, z.a.com]}]}", "", ""},
		{ingresses, "spec: {ingressClassName: nginx, tls: [{hosts: [x.a.com, b.com]}]}", "", `the host "b.com"`},
		{ingresses, "spec: {ingressClassName: nginx, tls: [{secretName: x}]}", "", "every host"},
		{ingresses, "spec: {ingressClassName: nginx, defaultBackend: {}}", "", "every host"},
		{ingresses, "spec: {rules: [{host: x.a.com}]}", "", "no class"},
		{ingresses, "metadata: {annotations: {kubernetes.io/ingress.class: 'nginx,other'}}, spec: {ingressClassName: nginx}", "", `"nginx,other"`},
		{route, "spec: {hostnames: ['*.x.a.com']}", "", ""},
		{route, "spec: {hostnames: ['*.com']}", "", `"*.com"`},
		{route, "spec: {parentRefs: [{kind: Service}]}", "", ""},
		{route, "spec: {parentRefs: [{kind: Service}, {name: gateway}]}", "spec: {parentRefs: [{kind: Service}]}", "every host"},
	} {
		got, err := judge(t.Context(), namespace, c.resource, parse(c.object), parse(c.old))
		isShown := len(got.refusal) < 5<<10 && !strings.Contains(got.refusal, "\n") // or kube-apiserver drops the message
		if err != nil || (got.refusal == "") != (c.refusal == "") || !strings.Contains(got.refusal, c.refusal) || !isShown {
			t.Errorf("%s %.200s: got %.500q and %.500v, want %q", c.resource, c.object, got.refusal, err, c.refusal)
		}
	}
}

func TestACopyIsJudgedByTheListsAtOrAboveItsSource(t *testing.T) {
	namespace := namespaceUnder(lists{allow.ServiceTypes: "ClusterIP, NodePort"}, lists{allow.ServiceTypes: "ClusterIP"}, lists{allow.ServiceTypes: ""})
	for _, c := range []struct{ writer, source, serviceType, refusedBy string }{
		{copseUser, "level-0", "NodePort", ""},
		{copseUser, "level-0", "LoadBalancer", "level-0"},
		{copseUser, "level-1", "ClusterIP", ""},
		{copseUser, "level-1", "NodePort", "level-1"},
		{copseUser, "level-1", "LoadBalancer", "level-0"},
		{copseUser, "elsewhere", "ClusterIP", "level-2"},
		{copseUser, "", "ClusterIP", "level-2"},
		{"tenant", "level-0", "ClusterIP", "level-2"},
	} {
		service := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceType(c.serviceType)}}
		if c.source != "" {
			service.Labels = map[string]string{v1alpha1.InheritedFromLabel: c.source}
		}
		got, err := judgeAs(t.Context(), c.writer, namespace, "services", service, nil)
		if err != nil || (got.refusal == "") != (c.refusedBy == "") || !strings.Contains(got.refusal, c.refusedBy) {
			t.Errorf("%+v: got %q and %v", c, got.refusal, err)
		}
	}
}

func TestWithNoRoomForTheListsEveryListIsEmpty(t *testing.T) {
	namespace := namespaceUnder()
	namespace.Labels[allow.Label] = allow.NoRoom
	got, err := judge(t.Context(), namespace, "pods", podWithImages("a.io/app"), nil)
	if err != nil || !strings.Contains(got.refusal, "no space for its allow-lists") {
		t.Errorf("got %q and %v", got.refusal, err)
	}
}

func TestThePoliciesReadTheListsThatThePluginShows(t *testing.T) {
	for _, p := range allowPolicies(copseUser) {
		var read []allow.Name
		for _, name := range allow.Names {
			if strings.Contains(*p.spec.Variables[0].Expression, name.EffectiveKey()) {
				read = append(read, name)
			}
		}
		for _, rule := range p.spec.MatchConstraints.ResourceRules {
			for _, resource := range rule.Resources {
				shown := allow.NamesFor(schema.GroupResource{Group: rule.APIGroups[0], Resource: resource})
				if !strings.Contains(resource, "/") && resource != "bindings" && !slices.Equal(shown, read) {
					t.Errorf("%s: the policy reads %v, and the plugin shows %v", resource, read, shown)
				}
			}
		}
	}
}

func TestALargePodInTheDeepestTreeStaysWithinCELsCostLimit(t *testing.T) {
	// In the worst tree each level has narrow entries of its own, and the few wide ones that cover those of all other levels.
	const bits = 6
	directory := func(bitsOfLevel string) string { return "a.io/" + strings.Join(strings.Split(bitsOfLevel, ""), "/") }
	var crossing, alike []lists
	var image string
	for level := range tree.MaxDepth + 1 {
		own := fmt.Sprintf("%0*b", bits, level)
		var entries []string
		for i := range bits {
			entries = append(entries, directory(own[:i]+string(rune(own[i]^1))))
		}
		for len(entries) < allow.MaxEntries {
			image = fmt.Sprint(directory(own), "/x", len(entries))
			entries = append(entries, image)
		}
		crossing = append(crossing, lists{allow.Registries: strings.Join(entries, ",")})
	}
	for range crossing {
		alike = append(alike, crossing[tree.MaxDepth])
	}
	for containers, path := range map[int][]lists{32: crossing, 500: alike} {
		got, err := judge(t.Context(), namespaceUnder(path...), "pods", podWithImages(slices.Repeat([]string{image}, containers)...), nil)
		t.Logf("%d containers cost %d", containers, got.cost)
		if err != nil || got.refusal != "" {
			t.Errorf("%d containers: got %q and %.300v", containers, got.refusal, err)
		}
	}
}

func TestAPodCostsTheSameUnderThreeLevelsAsUnderOne(t *testing.T) {
	level := lists{allow.Registries: "a.io/team", allow.PriorityClasses: "low", allow.RuntimeClasses: "", allow.Tolerations: ""}
	one, oneErr := judge(t.Context(), namespaceUnder(level), "pods", podWithImages("a.io/team/app:1"), nil)
	three, threeErr := judge(t.Context(), namespaceUnder(level, level, level), "pods", podWithImages("a.io/team/app:1"), nil)
	t.Logf("a pod costs %d", one.cost)
	if oneErr != nil || threeErr != nil || one.cost == 0 || one != three {
		t.Errorf("got %v and %v under one, %v and %v under three", one, oneErr, three, threeErr)
	}
}
