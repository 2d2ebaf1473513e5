package release

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"copse.dev/copse/internal/core/fit"
)

var versions = map[string]string{
	"Pod": "v1", "PersistentVolumeClaim": "v1", "Service": "v1", "Secret": "v1", "LimitRange": "v1", "ResourceQuota": "v1", "Node": "v1", "Namespace": "v1",
	"Deployment": "apps/v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "Job": "batch/v1", "CronJob": "batch/v1",
	"StorageClass": "storage.k8s.io/v1", "PriorityClass": "scheduling.k8s.io/v1", "Bucket": "example.com/v1",
	"AppliedQuota": "tenancy.copse.dev/v1alpha1", "Subnamespace": "tenancy.copse.dev/v1alpha1", "EffectiveHierarchyConfig": "tenancy.copse.dev/v1alpha1",
}

func isClusterScoped(kind string) bool {
	return slices.Contains([]string{"Node", "Namespace", "StorageClass", "PriorityClass"}, kind)
}

// parse reads lines of the form "Kind name[<owner] fields". Each object's UID is its name.
func parse(t *testing.T, lines string) (all []*unstructured.Unstructured) {
	t.Helper()
	lines = strings.NewReplacer(
		"OLD", "template: {spec: {containers: [{name: app, image: 'app:1', resources: {requests: {cpu: 1}}}]}}",
		"NEW", "template: {spec: {containers: [{name: app, image: 'app:2', resources: {requests: {cpu: 1}}}]}}",
		"BARE", "template: {spec: {containers: [{name: app}]}}",
		"POD", "spec: {containers: [{name: app, resources: {requests: {cpu: 1}}}]}",
		"CLAIM", "spec: {resources: {requests: {storage: 2Gi}}}",
	).Replace(lines)
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		parts := strings.SplitN(strings.TrimSpace(line)+" ", " ", 3)
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("#\n{"+parts[2]+"}"), &object.Object); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		name, owner, isOwned := strings.Cut(parts[1], "<")
		object.SetGroupVersionKind(schema.FromAPIVersionAndKind(versions[parts[0]], parts[0]))
		object.SetName(name)
		metadata := object.Object["metadata"].(map[string]any)
		metadata["uid"] = name
		if isOwned {
			metadata["ownerReferences"] = []any{map[string]any{"uid": owner, "controller": true}}
		}
		if !isClusterScoped(parts[0]) && object.GetNamespace() == "" {
			object.SetNamespace("shop")
		}
		all = append(all, object)
	}
	return all
}

// judge runs against a cluster that refuses every dry run for some quota, so that the planner must work the defaults out.
func judge(t *testing.T, live, manifests, forbidden string) (fit.Verdict, error) {
	t.Helper()
	mapper, lists := meta.NewDefaultRESTMapper(nil), map[schema.GroupVersionResource]string{}
	for kind, version := range versions {
		scope, full := meta.RESTScopeNamespace, schema.FromAPIVersionAndKind(version, kind)
		if isClusterScoped(kind) {
			scope = meta.RESTScopeRoot
		}
		mapper.Add(full, scope)
		resource, _ := meta.UnsafeGuessKindToResource(full)
		lists[resource] = kind + "List"
	}
	var stored []runtime.Object
	for _, object := range parse(t, live) {
		stored = append(stored, object)
	}
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists, stored...)
	client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		resource := action.GetResource().GroupResource()
		if action.GetVerb() == "create" {
			return true, nil, apierrors.NewForbidden(resource, "", errors.New("exceeded quota: some/other"))
		}
		return resource.Resource == forbidden, nil, apierrors.NewForbidden(resource, "", errors.New("no rights"))
	})
	return Judge(t.Context(), Cluster{Client: client, Mapper: mapper, Namespace: "shop"}, parse(t, manifests))
}

func TestWhatAReleaseTakes(t *testing.T) {
	const (
		web      = "Deployment web spec: {replicas: 2, OLD}\nReplicaSet web-1<web spec: {OLD}\nPod a<web-1 POD\nPod b<web-1 POD"
		db       = "StatefulSet db spec: {replicas: 1, OLD}\nPod db-0<db POD\nPersistentVolumeClaim data-db-0 CLAIM\nPersistentVolumeClaim data-db-7 CLAIM"
		defaults = "LimitRange d spec: {limits: [{type: Container, default: {cpu: 2}}]}"
		fast     = "StorageClass fast metadata: {annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}"
		onFast   = "hard: {fast.storageclass.storage.k8s.io/requests.storage: 9Gi}"
		pods     = "hard: {pods: 9}"
		cpu      = "hard: {requests.cpu: 9}"
	)
	hook := func(name, event string, parallelism int) string {
		return fmt.Sprintf("\nJob %s metadata: {annotations: {helm.sh/hook: '%s'}}, spec: {parallelism: %d, NEW}", name, event, parallelism)
	}
	// want gives each limit as "name peak/final", and then a part of each refusal and doubt.
	for _, c := range []struct{ name, quota, live, manifests, forbidden, want string }{
		{"install", "hard: {pods: 9, count/replicasets.apps: 9, count/deployments.apps: 9}", "", "Deployment web spec: {replicas: 3, NEW}", "",
			"count/deployments.apps 1/1; count/replicasets.apps 1/1; pods 3/3"},
		{"unchanged", "hard: {pods: 9, count/replicasets.apps: 9, count/deployments.apps: 9}", web, "Deployment web spec: {OLD}", "", ""},
		{"scaled", pods, web, "Deployment web spec: {replicas: 5, OLD}", "", "pods 3/3"},
		{"scaled down", pods, web, "Deployment web spec: {replicas: 1, OLD}", "", "pods -1/-1"},
		{"rollout", "hard: {pods: 9, count/replicasets.apps: 9}", web, "Deployment web spec: {NEW}", "", "count/replicasets.apps 1/1; pods 1/0"},
		{"surge rounds up", pods, web, "Deployment web spec: {strategy: {rollingUpdate: {maxSurge: 51%}}, NEW}", "", "pods 2/0"},
		{"recreate", pods, web, "Deployment web spec: {strategy: {type: Recreate}, NEW}", "", "pods 0/0"},
		{"recreate with more and smaller pods", cpu, web, "Deployment web spec: {replicas: 4, strategy: {type: Recreate}, " +
			"template: {spec: {containers: [{name: app, image: 'app:2', resources: {requests: {cpu: 250m}}}]}}}", "", "requests.cpu -1/-1"},
		{"rollback", "hard: {count/replicasets.apps: 9}", web + "\nReplicaSet web-0<web spec: {NEW}", "Deployment web spec: {NEW}", "", ""},
		{"terminating", pods, web + "\nPod c<web-1 metadata: {deletionTimestamp: '2020-01-01T00:00:00Z'}, POD", "Deployment web spec: {NEW}", "", "pods 0/-1"},
		{"a sidecar", pods, web + "\nPod c<web-1 spec: {containers: [{name: app}, {name: proxy}]}", "Deployment web spec: {replicas: 3, strategy: {type: Recreate}, NEW}", "",
			"pods 0/0; more containers than its template"},
		{"twice", pods, "", "Deployment web spec: {NEW}\nDeployment web spec: {replicas: 2, NEW}", "", "pods 2/2"},
		{"defaults", cpu, defaults, "Deployment web spec: {replicas: 2, BARE}", "", "requests.cpu 4/4"},
		{"defaults in the release", cpu, "", defaults + "\nDeployment web spec: {BARE}", "", "requests.cpu 2/2"},
		{"unstated", cpu, "", "Deployment web spec: {BARE}", "", "must specify requests.cpu for: app"},
		{"scope", pods + ", scopes: [BestEffort]", "", "Deployment a spec: {BARE}\nDeployment b spec: {NEW}", "", "pods 1/1"},
		{"default priority", pods + ", scopes: [PriorityClass]", "PriorityClass p globalDefault: true", "Pod a POD", "", "pods 1/1"},
		{"hidden priority", pods + ", scopes: [PriorityClass]", "", "Pod a POD", "priorityclasses", "may not list PriorityClasses"},
		{"claims", "hard: {pods: 9, requests.storage: 9Gi}", db, "StatefulSet db spec: {replicas: 3, NEW, volumeClaimTemplates: [{metadata: {name: data}, CLAIM}]}", "",
			"pods 2/2; requests.storage 4Gi/4Gi"},
		{"default class", onFast, fast, "PersistentVolumeClaim c CLAIM", "", "fast.storageclass.storage.k8s.io/requests.storage 2Gi/2Gi"},
		{"hidden class", onFast, fast, "PersistentVolumeClaim c CLAIM", "storageclasses", "may not list StorageClasses"},
		{"a claim grows", onFast, "PersistentVolumeClaim c spec: {storageClassName: fast, resources: {requests: {storage: 1Gi}}}", "PersistentVolumeClaim c CLAIM", "",
			"fast.storageclass.storage.k8s.io/requests.storage 1Gi/1Gi"},
		{"ephemeral", "hard: {requests.storage: 9Gi}", "", "Deployment web spec: {replicas: 2, template: {spec: {volumes: [{name: v, ephemeral: {volumeClaimTemplate: {CLAIM}}}]}}}", "",
			"requests.storage 4Gi/4Gi"},
		{"job", "hard: {pods: 9, count/pods: 9}", "", "Job j spec: {parallelism: 2, completions: 5, NEW}", "", "count/pods 5/5; pods 2/2"},
		{"few completions", pods, "", "Job j spec: {parallelism: 4, completions: 1, NEW}", "", "pods 1/1"},
		{"finished job", pods, "Job j spec: {NEW}, status: {conditions: [{type: Complete, status: 'True'}]}", "Job j spec: {NEW}", "", ""},
		{"cron", "hard: {pods: 9, count/jobs.batch: 9}", "", "CronJob c spec: {jobTemplate: {spec: {NEW}}}", "", "count/jobs.batch 4/4; pods 1/1; lets runs overlap"},
		{"existing pod", pods, "Pod a POD", "Pod a POD", "", ""},
		{"daemons", pods, "Node a\nNode b\nNode c spec: {taints: [{key: gpu, effect: NoSchedule}]}", "DaemonSet d spec: {NEW}", "", "pods 2/2"},
		{"hidden nodes", pods, "", "DaemonSet d spec: {NEW}", "nodes", "may not list nodes"},
		{"hooks before", pods, "", "Deployment web spec: {NEW}" + hook("a", "pre-install", 3) + hook("b", "pre-install", 2) + hook("c", "test, pre-upgrade", 8), "", "pods 3/1"},
		{"a hook after", pods, web, "Deployment web spec: {OLD}" + hook("a", "post-install,post-upgrade", 2), "", "pods 2/0"},
		{"service", "hard: {services: 9, services.nodeports: 9}", "Service s spec: {}", "Service s spec: {type: NodePort, ports: [{port: 1}, {port: 2}]}", "", "services.nodeports 2/2"},
		{"measure", "hard: {example.com/size: 9}, measures: [{name: example.com/size, group: example.com, resource: buckets, expression: object.spec.size}]",
			"Bucket b spec: {size: 2}", "Bucket b spec: {size: 5}", "", "example.com/size 3/3; whatever a controller makes"},
		{"Helm's Secret", "hard: {secrets: 1}", "", "Secret s", "", "secrets 1/1; one more Secret"},
		{"a new namespace", "hard: {pods: 9, namespaces: 9}", "", "Subnamespace sub\nPod a metadata: {namespace: sub}, POD", "", "namespaces 1/1; pods 1/1; namespace sub is new"},
		{"a ResourceQuota", "hard: {services: 1}", "ResourceQuota q spec: {hard: {pods: 1}}", "Pod a POD", "", "pods 1/1"},
	} {
		verdict, err := judge(t, "AppliedQuota acme.budget status: {"+c.quota+"}\n"+c.live, c.manifests, c.forbidden)
		var got []string
		for _, limit := range verdict.Limits {
			got = append(got, fmt.Sprintf("%s %s/%s", limit.Name, &limit.Peak, &limit.Final))
		}
		got = slices.Concat(got, verdict.Refusals, verdict.Unknown)
		want := strings.FieldsFunc(c.want, func(r rune) bool { return r == ';' })
		if err != nil || !slices.EqualFunc(got, want, func(got, want string) bool { return strings.Contains(got, strings.TrimSpace(want)) }) {
			t.Errorf("%s: got %q and %v, want %q", c.name, got, err, want)
		}
	}
}

func TestABadManifestIsNamedWithItsField(t *testing.T) {
	for manifest, want := range map[string]string{
		"Deployment web spec: {replicas: two}":                               "spec.replicas",
		"Deployment web spec: {replicas: -1}":                                "Deployment shop/web: spec.replicas must not be negative",
		"Deployment web spec: {strategy: {rollingUpdate: {maxSurge: lots}}}": "spec.strategy.rollingUpdate.maxSurge",
		"Pod a metadata: {namespace: shpo}":                                  `"shpo" not found`,
	} {
		if _, err := judge(t, "AppliedQuota acme.budget status: {hard: {pods: 1}}", manifest, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", manifest, err, want)
		}
	}
}
