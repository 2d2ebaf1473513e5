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

// In these manifests, VALUE stands for what a list judges.
const (
	listedContainers = "containers: [{name: app, image: a.io/team/app}]"
	listedPod        = "apiVersion: v1, kind: Pod, spec: {" + listedContainers
	listedTemplate   = "selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}, spec: {containers: [{name: app, image: 'VALUE'}]}}"
	listedIngress    = "apiVersion: networking.k8s.io/v1, kind: Ingress, "
	listedClaim      = "apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"
	listedService    = "apiVersion: v1, kind: Service, spec: {ports: [{port: 80}], "
)

// listCase is one list. Both the root and the middle level allow the first value, only the root the second, and neither the third.
type listCase struct {
	name, ofRoot, ofMiddle string
	values                 [3]string
	manifests              []string
}

func listCases(both, upper, neither string) []listCase {
	ofClasses := func(name string, manifests ...string) listCase {
		return listCase{name, both + ", " + upper, both, [3]string{both, upper, neither}, manifests}
	}
	return []listCase{
		// The middle level also names a registry that the root lacks, which allows nothing.
		{"registries", "a.io, docker.io/library/nginx", "a.io/team, a.io.evil.io", [3]string{"a.io/team/app:1", "a.io/team-b/app", "a.io.evil.io/team/app"}, []string{
			"apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: 'VALUE'}]}",
			listedPod + ", initContainers: [{name: init, image: 'VALUE'}]}",
			"apiVersion: apps/v1, kind: Deployment, spec: {" + listedTemplate + "}",
			"apiVersion: apps/v1, kind: DaemonSet, spec: {" + listedTemplate + "}",
			"apiVersion: batch/v1, kind: CronJob, spec: {schedule: '@daily', jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: 'VALUE'}]}}}}}",
		}},
		{"hostnames", "*.a.com", "*.team.a.com", [3]string{"shop.team.a.com", "*.a.com", "team.a.com.evil.io"}, []string{
			listedIngress + "spec: {ingressClassName: " + both + ", rules: [{host: 'VALUE'}]}",
			listedIngress + "spec: {ingressClassName: " + both + ", rules: [{host: x.team.a.com}], tls: [{hosts: [x.team.a.com, 'VALUE']}]}",
			"apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, spec: {hostnames: ['VALUE']}",
		}},
		ofClasses("storage-classes",
			listedClaim+", storageClassName: VALUE}",
			listedClaim+"}, metadata: {annotations: {volume.beta.kubernetes.io/storage-class: VALUE}}",
			"apiVersion: apps/v1, kind: StatefulSet, spec: {"+strings.Replace(listedTemplate, "VALUE", "a.io/team/app", 1)+
				", volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: VALUE}}]}"),
		ofClasses("ingress-classes",
			listedIngress+"spec: {ingressClassName: VALUE, rules: [{host: x.team.a.com}]}",
			listedIngress+"spec: {rules: [{host: x.team.a.com}]}, metadata: {annotations: {kubernetes.io/ingress.class: VALUE}}"),
		ofClasses("priority-classes", listedPod+", priorityClassName: VALUE}"),
		ofClasses("runtime-classes", listedPod+", runtimeClassName: VALUE}"),
		ofClasses("tolerations", listedPod+", tolerations: [{key: VALUE, operator: Exists}]}"),
		{"service-types", "ClusterIP, NodePort", "ClusterIP", [3]string{"ClusterIP", "NodePort", "LoadBalancer"}, []string{listedService + "type: VALUE}"}},
	}
}

func TestAllowListsNestAndHoldWhileCopseIsStopped(t *testing.T) {
	classes := []string{unique("both"), unique("upper"), unique("neither")}
	var objects []string
	for _, name := range classes {
		objects = append(objects,
			"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: "+name+"}, value: 1}",
			"{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: "+name+"}, handler: runc}")
	}
	admin.apply(t, "default", "---\n"+strings.Join(objects, "\n---\n")+`
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: httproutes.gateway.networking.k8s.io, annotations: {api-approved.kubernetes.io: "unapproved, a stand-in"}}
spec:
  group: gateway.networking.k8s.io
  scope: Namespaced
  names: {kind: HTTPRoute, plural: httproutes}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`)
	cases := listCases(classes[0], classes[1], classes[2])
	var ofRoot, ofMiddle []string
	for _, c := range cases {
		ofRoot, ofMiddle = append(ofRoot, c.name, c.ofRoot), append(ofMiddle, c.name, c.ofMiddle)
	}
	root, middle := admin.root(t), unique("middle")
	tenant := admin.tenant(t, "cluster-admin", root)
	check(t, admin.annotate(t, root, allowing(ofRoot...)))
	check(t, tenant.createAnnotatedSubnamespace(t, root, middle, allowing(ofMiddle...)))
	leaf := tenant.subnamespace(t, middle)
	tenant.awaitImageRefused(t, root, "redis", root)
	eventually(t, func() error {
		return tenant.tryCreate(t, leaf, "apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, spec: {hostnames: [x.team.a.com]}", dryRun)
	})
	running := succeeds(tenant.kube.CoreV1().Pods(leaf).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "running"}, Spec: podWithImage("a.io/team/app").Spec,
	}, create))(t)

	holds := func() {
		for _, c := range cases {
			for _, manifest := range c.manifests {
				try := func(namespace string, value int) error {
					return tenant.tryCreate(t, namespace, strings.ReplaceAll(manifest, "VALUE", c.values[value]), dryRun)
				}
				err := errors.Join(try(leaf, 0), try(root, 1), isRefusedBy(try(leaf, 1), c.name, middle, c.values[1]), isRefusedBy(try(leaf, 2), c.name, root, c.values[2]))
				if err != nil {
					t.Errorf("%s: %v", manifest, err)
				}
			}
		}
		expect(t, tenant.tryImage(t, root, "nginx:1.27"))
		for manifest, said := range map[string]string{
			listedPod + ", nodeName: control-plane}":                                         "naming a node",
			listedPod + ", tolerations: [{operator: Exists}]}":                               "every taint",
			listedService + "externalIPs: [192.0.2.1]}":                                      "ExternalIPs=192.0.2.1",
			listedIngress + "spec: {ingressClassName: " + classes[0] + ", rules: [{}]}":      "every host",
			"apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, spec: {rules: [{}]}": "every host",
		} {
			expect(t, failsWith(tenant.tryCreate(t, leaf, manifest, dryRun), apierrors.IsForbidden, said, "of namespace "+root))
		}
		pods := tenant.kube.CoreV1().Pods(leaf)
		debug := []byte(`{"spec":{"ephemeralContainers":[{"name":"debug","image":"busybox"}]}}`)
		expect(t, isRefusedBy(errorOf(pods.Patch(t.Context(), running.Name, types.StrategicMergePatchType, debug, metav1.PatchOptions{}, "ephemeralcontainers")), "registries", root, "busybox"))
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: running.Name}, Target: corev1.ObjectReference{Name: "control-plane"}}
		expect(t, isRefusedBy(pods.Bind(t.Context(), binding, dryRun), "tolerations", root, "naming a node"))
		expect(t, admin.as("system:kube-scheduler").kube.CoreV1().Pods(leaf).Bind(t.Context(), binding, dryRun))

		// Where the feature is off, as in Kubernetes 1.34, the volume is stored without its image.
		client, withVolume := tenant.parsed(t, leaf, listedPod+", volumes: [{name: data, image: {reference: evil.io/data}}]}")
		if stored, err := client.Create(t.Context(), withVolume, dryRun); err == nil {
			expect(t, equal(strings.Contains(fmt.Sprint(stored.Object["spec"]), "evil.io"), false))
		} else if !apierrors.IsInvalid(err) {
			expect(t, isRefusedBy(err, "registries", root, "evil.io/data"))
		}
	}
	holds()
	admin.whileKilled(t, holds)

	// A class is judged after defaulting.
	admin.apply(t, "default", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/none, metadata: {name: "+classes[1]+
		", annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}\n")
	t.Cleanup(func() {
		check(t, admin.kube.StorageV1().StorageClasses().Delete(context.WithoutCancel(t.Context()), classes[1], remove))
	})
	eventually(t, func() error { return tenant.tryCreate(t, root, listedClaim+"}", dryRun) })
	expect(t, isRefusedBy(tenant.tryCreate(t, leaf, listedClaim+"}", dryRun), "storage-classes", middle, classes[1]))
}

func TestAllowListsLeaveOlderObjectsManageable(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	deployments, web := tenant.parsed(t, root, "apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, "+strings.Replace(listedTemplate, "VALUE", "nginx", 1)+"}")
	succeeds(deployments.Create(t.Context(), web, create))(t)
	hasPods := func(want int) {
		t.Helper()
		eventually(t, func() error {
			return equal(len(succeeds(tenant.kube.CoreV1().Pods(root).List(t.Context(), list))(t).Items), want)
		})
	}
	hasPods(2)
	check(t, admin.annotate(t, root, allowing("registries", "a.io", "service-types", "")))
	tenant.awaitImageRefused(t, root, "nginx", root)
	tenant.awaitAllowed(t, root, "registries@"+root+"=a.io", "service-types@"+root+"=")
	said := tenant.plugin(t, "why", "deploy/web", "-n", root)
	expect(t, errors.Join(contains(said, "Must pass these allow-lists", "from "+root, "a.io"), equal(strings.Contains(said, "service-types"), false)))

	patch := func(text string) error {
		return errorOf(deployments.Patch(t.Context(), "web", types.StrategicMergePatchType, []byte(text), metav1.PatchOptions{}))
	}
	check(t, patch(`{"metadata":{"labels":{"tier":"web"}},"spec":{"replicas":1}}`))
	hasPods(1)
	// A change to the template is admitted too, with a warning that its pods will not be.
	expect(t, equal(strings.Contains(tenant.kubectl(t, "label", "deploy/web", "owner=ann", "-n", root), "Warning"), false))
	expect(t, contains(tenant.kubectl(t, "rollout", "restart", "deploy/web", "-n", root), "Warning", "new pods of this workload will be refused", `"nginx" is not in the allow-list registries of namespace `+root))
	check(t, isRefusedBy(patch(`{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"nginx:2"}]}}}}`), "registries", root, "nginx:2"))
	expect(t, equal(strings.Contains(tenant.kubectl(t, "set", "image", "deploy/web", "app=a.io/app", "-n", root, "--dry-run=server"), "Warning"), false))
	check(t, deployments.Delete(t.Context(), "web", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	hasPods(0)
}

func TestAllowListsJudgeACopyAsTheyDoItsSource(t *testing.T) {
	resetConfig(t)
	admin.grantCopse(t, "networking.k8s.io")
	t.Cleanup(func() {
		check(t, admin.kube.RbacV1().ClusterRoles().Delete(context.WithoutCancel(t.Context()), "networking.k8s.io", remove))
	})
	admin.configure(t, "{resources: [{group: networking.k8s.io, resource: ingresses}]}")
	root, team := admin.root(t), unique("team")
	tenant := admin.tenant(t, "admin", root)
	check(t, admin.tryCreate(t, root, listedIngress+"metadata: {name: web}, spec: {rules: [{host: a.com}]}", create))

	// A lower list keeps out neither the copy nor the access that waits for it, and still judges the tenant's own objects.
	check(t, tenant.createAnnotatedSubnamespace(t, root, team, allowing("hostnames", "b.com")))
	admin.awaitAllowed(t, team, "hostnames@"+team+"=b.com")
	succeeds(tenant.kube.NetworkingV1().Ingresses(team).Get(t.Context(), "web", get))(t)
	expect(t, isRefusedBy(tenant.tryCreate(t, team, listedIngress+"spec: {rules: [{host: a.com}]}", dryRun), "hostnames", team))

	// A source that is older than a list at or above it spreads no further.
	check(t, admin.annotate(t, root, allowing("hostnames", "b.com")))
	admin.awaitAllowed(t, root, "hostnames@"+root+"=b.com")
	shop := admin.subnamespace(t, team)
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(shop), shop, "Stalled", "WriteFailed", `"a.com"`, "allow-list hostnames of namespace "+root)
	admin.awaitEvent(t, root, "web", "WriteFailed", "allow-list hostnames")
	check(t, admin.annotate(t, root, allowing("hostnames", "a.com")))
	eventually(t, func() error { return errorOf(tenant.kube.NetworkingV1().Ingresses(shop).Get(t.Context(), "web", get)) })
}
