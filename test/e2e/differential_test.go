package e2e

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/dynamic"
)

// twinSpecs are valid for a ResourceQuota and for a TreeQuota.
var twinSpecs = map[string]string{
	"compute": `{hard: {pods: 9, count/pods: 11, requests.cpu: 6, memory: 9Gi, limits.memory: 20Gi, requests.example.com/gpu: 3}, scopes: [NotBestEffort]}`,
	"disk":    `{hard: {requests.ephemeral-storage: 9Gi, hugepages-2Mi: 16Mi}}`,
	"idle":    `{hard: {pods: 2}, scopes: [BestEffort]}`,
	"timed":   `{hard: {pods: 3}, scopes: [Terminating]}`,
	"lasting": `{hard: {pods: 9}, scopes: [NotTerminating]}`,
	"nosy":    `{hard: {pods: 1}, scopes: [CrossNamespacePodAffinity]}`,
	"high":    `{hard: {pods: 2}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [differential]}]}}`,
	"low":     `{hard: {pods: 8}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: NotIn, values: [differential]}]}}`,
	"fast":    `{hard: {requests.storage: 4Gi}, scopeSelector: {matchExpressions: [{scopeName: VolumeAttributesClass, operator: Exists}]}}`,
	"rest": `{hard: {services: 5, services.loadbalancers: 2, services.nodeports: 4, persistentvolumeclaims: 5, requests.storage: 10Gi,
  gold.storageclass.storage.k8s.io/requests.storage: 4Gi, gold.storageclass.storage.k8s.io/persistentvolumeclaims: 2,
  count/resourceclaims.resource.k8s.io: 4, gpu.deviceclass.resource.k8s.io/devices: 36}}`,
	"shared": `{hard: {requests.example.com/other: 12, requests.deviceclass.resource.kubernetes.io/nic: 6}}`,
}

var (
	podsV1     = corev1.SchemeGroupVersion.WithResource("pods")
	servicesV1 = corev1.SchemeGroupVersion.WithResource("services")
)

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool             { return d.IntN(n) == 0 }
func (d dice) pick(values ...string) string { return values[d.IntN(len(values))] }

func (d dice) container(name string, isBestEffort bool) corev1.Container {
	container := corev1.Container{Name: name, Image: "app"}
	if isBestEffort || d.oneIn(15) {
		return container
	}
	container.Resources.Requests = amounts("cpu", d.pick("100m", "250m", "1"), "memory", d.pick("128Mi", "1Gi", "500M"), "ephemeral-storage", d.pick("0", "1Gi"))
	container.Resources.Limits = amounts("memory", d.pick("1Gi", "2Gi"))
	if d.oneIn(4) {
		maps.Copy(container.Resources.Limits, amounts(d.pick("example.com/gpu", "example.com/other"), d.pick("1", "2"), "hugepages-2Mi", d.pick("2Mi", "6Mi")))
	}
	return container
}

func (d dice) pod() *corev1.Pod {
	isBestEffort := d.oneIn(5)
	spec := corev1.PodSpec{}
	for i := range 1 + d.IntN(2) {
		spec.Containers = append(spec.Containers, d.container(fmt.Sprint("app-", i), isBestEffort))
	}
	for i := range d.IntN(3) {
		spec.InitContainers = append(spec.InitContainers, d.container(fmt.Sprint("init-", i), isBestEffort))
		if d.oneIn(2) {
			spec.InitContainers[i].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
	}
	if isBestEffort && d.oneIn(2) {
		spec.Resources = &corev1.ResourceRequirements{Requests: amounts("cpu", "300m", "memory", "256Mi"), Limits: amounts("memory", "512Mi")}
	}
	if d.oneIn(4) {
		spec.RuntimeClassName = new("differential")
	}
	if d.oneIn(4) {
		spec.PriorityClassName = "differential"
	}
	if d.oneIn(4) {
		spec.ActiveDeadlineSeconds = new(int64(3600))
	}
	if d.oneIn(6) {
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: "zone", Namespaces: []string{"default"}}},
		}}
	}
	return &corev1.Pod{Spec: spec}
}

func (d dice) object() (schema.GroupVersionResource, runtime.Object) {
	switch d.IntN(8) {
	case 0, 1:
		service := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceType(d.pick("ClusterIP", "NodePort", "LoadBalancer"))}}
		for i := range 1 + d.Int32N(2) {
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("port-", i), Port: 80 + i})
		}
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			service.Spec.AllocateLoadBalancerNodePorts = new(d.oneIn(2))
		}
		return servicesV1, service
	case 2:
		claim := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: new(d.pick("gold", "plain")),
			Resources: corev1.VolumeResourceRequirements{Requests: amounts("storage", d.pick("1Gi", "3Gi", "1500M"))},
		}}
		if d.oneIn(2) {
			claim.Spec.VolumeAttributesClassName = new("fast")
		}
		return corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), claim
	case 3:
		request := []resourcev1.DeviceRequest{
			{Name: "r", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: d.pick("gpu", "nic"), Count: 3}},
			{Name: "r", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu", AllocationMode: resourcev1.DeviceAllocationModeAll}},
			{Name: "r", FirstAvailable: []resourcev1.DeviceSubRequest{{Name: "a", DeviceClassName: "gpu", Count: 2}, {Name: "b", DeviceClassName: "gpu", Count: 5}}},
		}[d.IntN(3)]
		return resourcev1.SchemeGroupVersion.WithResource("resourceclaims"),
			&resourcev1.ResourceClaim{Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{request}}}}
	}
	return podsV1, d.pod()
}

var denial = regexp.MustCompile(`(exceeded|failed) quota: (?:[^/ ]+/)?(\w+)(.*)`)

// sameVerdict also compares the words, where both sides name the same one of the quotas that refuse.
func sameVerdict(native, copse error) (isRefused bool, err error) {
	if native == nil || copse == nil {
		return false, errors.Join(native, copse)
	}
	theirs, ours := denial.FindStringSubmatch(native.Error()), denial.FindStringSubmatch(copse.Error())
	if theirs == nil || ours == nil || !apierrors.IsForbidden(copse) {
		return true, errors.Join(native, copse)
	}
	if theirs[2] != ours[2] {
		return true, nil
	}
	return true, equal(ours[1]+ours[3], theirs[1]+theirs[3])
}

func TestTreeQuotaAgreesWithTheNativeResourceQuota(t *testing.T) {
	t.Parallel()
	plain, root := admin.namespace(t, unique("native"), nil), admin.root(t)
	admin.apply(t, plain, `---
{apiVersion: v1, kind: List, items: [
  {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: differential}, value: 10},
  {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: nic}, spec: {extendedResourceName: example.com/other}},
  {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: differential}, handler: any, overhead: {podFixed: {cpu: 50m, memory: 64Mi}}}]}`)
	for name, spec := range twinSpecs {
		admin.apply(t, plain, object("ResourceQuota", "{name: "+name+"}", "spec: "+spec))
		admin.apply(t, root, own("TreeQuota", name, spec))
	}
	usageAgrees := func() error {
		theirs, ours := map[string]corev1.ResourceList{}, map[string]corev1.ResourceList{}
		for _, quota := range succeeds(admin.kube.CoreV1().ResourceQuotas(plain).List(t.Context(), list))(t).Items {
			theirs[quota.Name] = quota.Status.Used
		}
		for _, usage := range succeeds(admin.copse.QuotaUsages(root).List(t.Context(), list))(t).Items {
			if quotamath.IsZero(usage.Status.Reserved) {
				ours[usage.Name] = usage.Status.Used
			}
		}
		return equal(ours, theirs)
	}
	eventually(t, usageAgrees)

	type stored struct {
		resource schema.GroupVersionResource
		name     string
	}
	var existing []stored
	var admitted, refused int
	d := dice{rand.New(rand.NewPCG(1, 2))}
	for step := range 200 {
		target := stored{name: fmt.Sprint("object-", step)}
		var write func(dynamic.ResourceInterface) error
		patch := func(body string, subresource ...string) func(dynamic.ResourceInterface) error {
			return func(client dynamic.ResourceInterface) error {
				return errorOf(client.Patch(t.Context(), target.name, types.MergePatchType, []byte(body), metav1.PatchOptions{}, subresource...))
			}
		}
		isCreate := len(existing) == 0 || d.IntN(10) < 7
		if isCreate {
			var typed runtime.Object
			target.resource, typed = d.object()
			item := &unstructured.Unstructured{Object: succeeds(runtime.DefaultUnstructuredConverter.ToUnstructured(typed))(t)}
			item.SetName(target.name)
			write = func(client dynamic.ResourceInterface) error { return errorOf(client.Create(t.Context(), item, create)) }
		} else {
			i := d.IntN(len(existing))
			target = existing[i]
			switch {
			case target.resource == podsV1 && d.oneIn(4):
				write = patch(`{"status":{"phase":"Succeeded"}}`, "status")
			case target.resource == podsV1 && d.oneIn(3):
				write = patch(`{"spec":{"activeDeadlineSeconds":1800}}`)
			case target.resource == servicesV1 && d.oneIn(2):
				write = patch(`{"spec":{"type":"LoadBalancer"}}`)
			default:
				existing = slices.Delete(existing, i, i+1)
				write = func(client dynamic.ResourceInterface) error {
					err := client.Delete(t.Context(), target.name, remove)
					eventually(t, func() error {
						return failsWith(errorOf(client.Get(t.Context(), target.name, get)), apierrors.IsNotFound)
					})
					return err
				}
			}
		}
		clients := admin.dynamic.Resource(target.resource)
		ours := write(clients.Namespace(root))
		var isRefused bool
		var err error
		// The native quota refuses from a cache, which may be behind the status that was compared.
		eventually(t, func() error {
			theirs := write(clients.Namespace(plain))
			isRefused, err = sameVerdict(theirs, ours)
			if err != nil && apierrors.IsForbidden(theirs) {
				return fmt.Errorf("step %d, %v: %w", step, target, err)
			}
			return nil
		})
		if err != nil {
			t.Fatalf("step %d, %v: %v", step, target, err)
		}
		if isRefused {
			refused++
		} else {
			admitted++
		}
		if isCreate && !isRefused {
			existing = append(existing, target)
		}
		eventually(t, usageAgrees)
	}
	t.Logf("%d writes admitted and %d refused by both", admitted, refused)
	check(t, equal(min(admitted, refused) >= 40, true))
}

// A finalizer holds a pod between the two writes of its delete.
func TestPodPastItsGracePeriodCostsOnlyItsCount(t *testing.T) {
	t.Parallel()
	const spec = `{hard: {pods: 1, count/pods: 2}}`
	plain, root := admin.namespace(t, unique("native"), nil), admin.root(t)
	admin.apply(t, plain, object("ResourceQuota", "{name: budget}", "spec: "+spec))
	admin.apply(t, root, own("TreeQuota", "budget", spec))
	for _, namespace := range []string{plain, root} {
		pods := admin.tenant(t, "edit", namespace).kube.CoreV1().Pods(namespace)
		for _, name := range []string{"first", "second"} {
			held := pod(name)
			held.Finalizers = []string{"example.com/hold"}
			eventually(t, func() error { return errorOf(pods.Create(t.Context(), held, create)) })
			check(t, pods.Delete(t.Context(), name, remove))
		}
		eventually(t, func() error {
			return failsWith(errorOf(pods.Create(t.Context(), pod("third"), dryRun)), apierrors.IsForbidden, "used: count/pods=2, limited: count/pods=2")
		})
		check(t, equal(len(succeeds(pods.List(t.Context(), list))(t).Items), 2))
	}
}
