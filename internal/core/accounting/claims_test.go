package accounting

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

func TestServiceUsage(t *testing.T) {
	const ports, one = `ports: [{port: 80}, {port: 443, nodePort: 30443}]`, `services: 1, count/services: 1`
	checkUsage[corev1.Service](t, Services, map[string]costs{
		"a cluster IP":     {`spec: {type: ClusterIP, ports: [{port: 80}]}`, `{` + one + `}`},
		"an external name": {`spec: {type: ExternalName}`, `{` + one + `}`},
		"node ports":       {`spec: {type: NodePort, ` + ports + `}`, `{` + one + `, services.nodeports: 2}`},
		"a load balancer":  {`spec: {type: LoadBalancer, ` + ports + `}`, `{` + one + `, services.nodeports: 2, services.loadbalancers: 1}`},
		"a load balancer with only the node ports that it names": {
			`spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ` + ports + `}`, `{` + one + `, services.nodeports: 1, services.loadbalancers: 1}`,
		},
	})
}

func TestVolumeClaimUsage(t *testing.T) {
	const asks, one = `resources: {requests: {storage: 2Gi}}`, `persistentvolumeclaims: 1, count/persistentvolumeclaims: 1`
	plain := func(size string) string { return `{` + one + `, requests.storage: ` + size + `}` }
	const gold = `{` + one + `, requests.storage: 2Gi,
		gold.storageclass.storage.k8s.io/persistentvolumeclaims: 1, gold.storageclass.storage.k8s.io/requests.storage: 2Gi}`
	checkUsage[corev1.PersistentVolumeClaim](t, VolumeClaims, map[string]costs{
		"no class":       {`spec: {` + asks + `}`, plain("2Gi")},
		"an empty class": {`spec: {storageClassName: "", ` + asks + `}`, plain("2Gi")},
		"a class":        {`spec: {storageClassName: gold, ` + asks + `}`, gold},
		"the beta annotation wins": {
			`{metadata: {annotations: {volume.beta.kubernetes.io/storage-class: gold}}, spec: {storageClassName: tin, ` + asks + `}}`, gold,
		},
		"whole bytes":               {`spec: {resources: {requests: {storage: 1001m}}}`, plain("2")},
		"an expansion taken back":   {`{spec: {` + asks + `}, status: {allocatedResources: {storage: 5Gi}}}`, plain("5Gi")},
		"an expansion not yet made": {`{spec: {` + asks + `}, status: {allocatedResources: {storage: 1Gi}}}`, plain("2Gi")},
		"capacity is not charged":   {`{spec: {` + asks + `}, status: {capacity: {storage: 9Gi}}}`, plain("2Gi")},
	})
}

func TestResourceClaimUsage(t *testing.T) {
	asking := func(requests string) string { return `spec: {devices: {requests: [` + requests + `]}}` }
	some := func(class, count string) string {
		return `{deviceClassName: ` + class + `, allocationMode: ExactCount, count: ` + count + `}`
	}
	const one, everyGPU = `count/resourceclaims.resource.k8s.io: 1`, `{deviceClassName: gpu, allocationMode: All}`
	const gpus, tpus = `, gpu.deviceclass.resource.k8s.io/devices: `, `, tpu.deviceclass.resource.k8s.io/devices: `
	checkUsage[resourcev1.ResourceClaim](t, ResourceClaims, map[string]costs{
		"no request":      {asking(``), `{` + one + `}`},
		"requests add up": {asking(`{exactly: ` + some("gpu", "2") + `}, {exactly: ` + some("gpu", "3") + `}`), `{` + one + gpus + `5}`},
		"all devices":     {asking(`{exactly: ` + everyGPU + `}`), `{` + one + gpus + `32}`},
		"choices cost the most of each class": {
			asking(`{firstAvailable: [` + some("gpu", "2") + `, ` + some("tpu", "1") + `, ` + some("gpu", "4") + `]}`), `{` + one + gpus + `4` + tpus + `1}`,
		},
		"choices add to other requests": {
			asking(`{firstAvailable: [` + some("gpu", "2") + `, ` + everyGPU + `]}, {exactly: ` + some("gpu", "1") + `}`), `{` + one + gpus + `33}`,
		},
	})
}

func TestClaimPaysForTheExtendedResourcesThatItsPodHasNot(t *testing.T) {
	claim := read[resourcev1.ResourceClaim](t, ResourceClaims, `spec: {devices: {requests: [
		{exactly: {deviceClassName: old, count: 2}}, {exactly: {deviceClassName: new, count: 3}}, {exactly: {deviceClassName: nic, count: 1}}]}}`)
	nameOf := func(class string) string {
		return map[string]string{"old": "example.com/gpu", "new": "example.com/gpu"}[class]
	}
	asking := func(requests string) *Facts {
		return read[corev1.Pod](t, Pods, `spec: {containers: [{resources: {requests: {`+requests+`}}}]}`)
	}
	const spec = `hard: {requests.example.com/gpu: 9, requests.deviceclass.resource.kubernetes.io/new: 9, requests.deviceclass.resource.kubernetes.io/nic: 9}`
	const byClass = `requests.deviceclass.resource.kubernetes.io/new: 3`
	checkUnder(t, claim.Priced(nameOf, nil), spec, `{requests.example.com/gpu: 5, `+byClass+`}`)
	checkUnder(t, claim.Priced(nameOf, asking(`example.com/gpu: 4`)), spec, `{requests.example.com/gpu: 1, `+byClass+`}`)
	checkUnder(t, claim.Priced(nameOf, asking(`example.com/gpu: 8`)), spec, `{`+byClass+`}`)
	checkUnder(t, claim.Priced(nameOf, asking(`deviceclass.resource.kubernetes.io/new: 3`)), spec, `{requests.example.com/gpu: 5}`)
	checkUnder(t, claim.Priced(nameOf, nil).Priced(func(string) string { return "" }, nil), spec, `{}`)
}

// Adding 1 to either amount as it is written would take minutes.
func TestHugeAmountsAreBoundedBeforeTheyAreAdded(t *testing.T) {
	const huge = `"1e999999999"`
	pod := parse[*corev1.Pod](t, `spec: {containers: [{resources: {requests: {ephemeral-storage: `+huge+`}}}, {resources: {requests: {ephemeral-storage: 1}}}]}`)
	checkUnder(t, ReadTyped(Pods, pod), `hard: {ephemeral-storage: 1}`, `ephemeral-storage: 101E`)
	claim := parse[*corev1.PersistentVolumeClaim](t, `{spec: {resources: {requests: {storage: `+huge+`}}}, status: {allocatedResources: {storage: 1}}}`)
	checkAmounts(t, maps.Collect(ReadTyped(VolumeClaims, claim).usage.all), `{requests.storage: 101E, persistentvolumeclaims: 1, count/persistentvolumeclaims: 1}`)
}
