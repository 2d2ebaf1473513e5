package accounting

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

func addService(service *corev1.Service, usage corev1.ResourceList) {
	isLoadBalancer := service.Spec.Type == corev1.ServiceTypeLoadBalancer
	if isLoadBalancer {
		usage[corev1.ResourceServicesLoadBalancers] = whole(1)
	}
	allocates := service.Spec.Type == corev1.ServiceTypeNodePort || isLoadBalancer && ptr.Deref(service.Spec.AllocateLoadBalancerNodePorts, true)
	var nodePorts int64
	for _, port := range service.Spec.Ports {
		if allocates || isLoadBalancer && port.NodePort != 0 {
			nodePorts++
		}
	}
	usage[corev1.ResourceServicesNodePorts] = whole(nodePorts)
}

func (f *Facts) addVolumeClaim(claim *corev1.PersistentVolumeClaim, usage corev1.ResourceList) {
	f.addClasses(
		ptr.Deref(claim.Spec.VolumeAttributesClassName, ""),
		ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, ""),
		ptr.Deref(claim.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName,
	)
	// If an expansion was taken back, the claim is still charged for the storage that was allocated for it.
	size := bounded(claim.Spec.Resources.Requests[corev1.ResourceStorage])
	if allocated := bounded(claim.Status.AllocatedResources[corev1.ResourceStorage]); allocated.Cmp(size) > 0 {
		size = allocated
	}
	size = size.DeepCopy()
	size.RoundUp(0)
	usage[corev1.ResourceRequestsStorage] = size
	if class := volume.GetPersistentVolumeClaimClass(claim); class != "" {
		usage[corev1.ResourceName(class+storageClassInfix)+corev1.ResourcePersistentVolumeClaims] = whole(1)
		usage[corev1.ResourceName(class+storageClassInfix)+corev1.ResourceRequestsStorage] = size
	}
}

// addResourceClaim charges each request of a claim for the most devices that it could be given of each DeviceClass.
func addResourceClaim(claim *resourcev1.ResourceClaim, usage corev1.ResourceList) {
	for _, request := range claim.Spec.Devices.Requests {
		var most corev1.ResourceList
		for _, choice := range request.FirstAvailable {
			most = quota.Max(most, devices(choice.DeviceClassName, choice.AllocationMode, choice.Count))
		}
		if exact := request.Exactly; exact != nil {
			most = devices(exact.DeviceClassName, exact.AllocationMode, exact.Count)
		}
		maps.Copy(usage, quota.Add(usage, most))
	}
}

func devices(class string, mode resourcev1.DeviceAllocationMode, count int64) corev1.ResourceList {
	if mode == resourcev1.DeviceAllocationModeAll {
		count = resourcev1.AllocationResultsMaxSize
	}
	return corev1.ResourceList{corev1.ResourceName(class + corev1.ResourceClaimsPerClass): whole(count)}
}
