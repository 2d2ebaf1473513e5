package health

import (
	"cmp"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

// judge is a function that returns the health of an object of one kind.
type judge func(*unstructured.Unstructured) Health

// builtInKinds has a judge for each built-in kind that has a status. A judge is not called on a status that is stale.
var builtInKinds = map[string]judge{
	"Pod":                   ofPod,
	"Job.batch":             ofJob,
	"Deployment.apps":       ofDeployment,
	"DaemonSet.apps":        ofReplicas,
	"ReplicaSet.apps":       ofReplicas,
	"StatefulSet.apps":      ofReplicas,
	"ReplicationController": ofReplicas,

	"HorizontalPodAutoscaler.autoscaling": ofAutoscaler,
	"PodDisruptionBudget.policy":          ofDisruptionBudget,
	"ResourceQuota":                       ofQuota,
	"Service":                             ofService,
	"Ingress.networking.k8s.io":           ofAddress,
	"Namespace":                           byPhase("Active"),

	"PersistentVolumeClaim":           ofVolumeClaim,
	"PersistentVolume":                byPhase("Available", "Bound"),
	"VolumeAttachment.storage.k8s.io": ofAttachment,
	"CSINode.storage.k8s.io":          ofCSINode,
	"ResourceClaim.resource.k8s.io":   ofResourceClaim,

	"CertificateSigningRequest.certificates.k8s.io":          ofSigningRequest,
	"CustomResourceDefinition.apiextensions.k8s.io":          byKstatus,
	"ValidatingAdmissionPolicy.admissionregistration.k8s.io": ofAdmissionPolicy,

	"Node":                          byCondition("Ready"),
	"ServiceCIDR.networking.k8s.io": byCondition("Ready"),
	"PodCertificateRequest.certificates.k8s.io":       byCondition("Issued", "Denied", "Failed"),
	"PodGroup.scheduling.k8s.io":                      byCondition("PodGroupInitiallyScheduled"),
	"CompositePodGroup.scheduling.k8s.io":             byCondition("CompositePodGroupInitiallyScheduled"),
	"Eviction.lifecycle.k8s.io":                       byCondition("TargetEvicted", "Failed"),
	"EvictionRequest.lifecycle.k8s.io":                byCondition("TargetEvicted", "Failed"),
	"ResourcePoolStatusRequest.resource.k8s.io":       byCondition("Complete", "Failed"),
	"StorageVersion.internal.apiserver.k8s.io":        byCondition("AllEncodingVersionsEqual"),
	"StorageVersionMigration.storagemigration.k8s.io": byCondition("Succeeded", "Failed"),

	"DeviceTaintRule.resource.k8s.io":         unlessCondition("EvictionInProgress"),
	"FlowSchema.flowcontrol.apiserver.k8s.io": unlessCondition("Dangling"),

	// A CronJob's last run may be days old and of another spec, and to be suspended is what its spec asks.
	"CronJob.batch": byExistence,
	"PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io": byExistence,
}

func byExistence(*unstructured.Unstructured) Health { return Health{State: Ready} }

// byCondition returns the judge for a kind that is ready when the condition ready is true, and has failed when any of failures is.
func byCondition(ready string, failures ...string) judge {
	return func(object *unstructured.Unstructured) Health {
		for _, name := range failures {
			if c := conditionOf(object, name); c.isTrue() {
				return failed("%s", c)
			}
		}
		switch c := conditionOf(object, ready); {
		case c.isTrue():
			return Health{State: Ready}
		case c.name != "":
			return inProgress("%s", c)
		}
		return inProgress("it has no condition %s yet", ready)
	}
}

// unlessCondition returns the judge for a kind that is ready unless the named condition is true.
func unlessCondition(name string) judge {
	return func(object *unstructured.Unstructured) Health {
		if c := conditionOf(object, name); c.isTrue() {
			return inProgress("%s", c)
		}
		return Health{State: Ready}
	}
}

func byPhase(ready ...string) judge {
	return func(object *unstructured.Unstructured) Health {
		switch phase := textAt(object.Object, "status", "phase"); {
		case slices.Contains(ready, phase):
			return Health{State: Ready}
		case phase == "Failed":
			return failed("status.phase is Failed: %s", textAt(object.Object, "status", "message"))
		default:
			return inProgress("status.phase is %s", cmp.Or(phase, "not set yet"))
		}
	}
}

// isObserved reports whether observedGeneration has caught up, for the kinds that always write it. Until it is written, their counts are zero.
func isObserved(object *unstructured.Unstructured) bool {
	return countAt(object.Object, "status", "observedGeneration") >= object.GetGeneration()
}

func ofService(service *unstructured.Unstructured) Health {
	if textAt(service.Object, "spec", "type") != "LoadBalancer" {
		return Health{State: Ready}
	}
	return ofAddress(service)
}

func ofAddress(object *unstructured.Unstructured) Health {
	health := Health{State: InProgress, Message: "its load balancer has no address yet"}
	for _, point := range objects.Entries(object.Object, "status", "loadBalancer", "ingress") {
		for _, port := range objects.Entries(point, "ports") {
			if problem := textAt(port, "error"); problem != "" {
				return inError("port %d of its load balancer has the error %s", countAt(port, "port"), problem)
			}
		}
		if textAt(point, "ip") != "" || textAt(point, "hostname") != "" {
			health = Health{State: Ready}
		}
	}
	return health
}

// ofAutoscaler judges a HorizontalPodAutoscaler. A wait for its target or its metrics is not a failure, because those take minutes to come.
func ofAutoscaler(autoscaler *unstructured.Unstructured) Health {
	able, active := conditionOf(autoscaler, "AbleToScale"), conditionOf(autoscaler, "ScalingActive")
	switch {
	case able.isFalse():
		return inProgress("%s", able)
	case active.isTrue(), active.reason == "ScalingDisabled": // its target was scaled to zero by hand
		return Health{State: Ready}
	case active.reason == "InvalidSelector", active.reason == "AmbiguousSelector":
		return inError("%s", active)
	case active.name != "":
		return inProgress("%s", active)
	}
	return inProgress("it has not read its metrics yet")
}

// ofDisruptionBudget judges a PodDisruptionBudget. It does not ask whether a disruption is allowed, since a budget may be meant to allow none.
func ofDisruptionBudget(budget *unstructured.Unstructured) Health {
	healthy, wanted := countAt(budget.Object, "status", "currentHealthy"), countAt(budget.Object, "status", "desiredHealthy")
	switch allowed := conditionOf(budget, "DisruptionAllowed"); {
	case allowed.reason == "SyncFailed":
		return inError("%s", allowed)
	case !isObserved(budget):
		return inProgress("%s", outdated(0, budget))
	case healthy < wanted:
		return inProgress("%d pods are healthy, but the budget requires %d", healthy, wanted)
	}
	return Health{State: Ready}
}

// ofQuota judges a ResourceQuota, which is ready once status.hard equals spec.hard: kube-apiserver enforces the limits in the status.
func ofQuota(quota *unstructured.Unstructured) Health {
	if !reflect.DeepEqual(valueAt(quota.Object, "spec", "hard"), valueAt(quota.Object, "status", "hard")) {
		return inProgress("its limits are not enforced yet: status.hard differs from spec.hard")
	}
	return Health{State: Ready}
}

func ofSigningRequest(request *unstructured.Unstructured) Health {
	health := byCondition("Approved", "Denied", "Failed")(request)
	if health.State == Ready && textAt(request.Object, "status", "certificate") == "" {
		return inProgress("it is approved, and its signer has not issued the certificate yet")
	}
	return health
}

// ofAdmissionPolicy judges a ValidatingAdmissionPolicy. It ignores the type check's warnings, which do not keep a policy from being enforced.
func ofAdmissionPolicy(policy *unstructured.Unstructured) Health {
	if !isObserved(policy) {
		return inProgress("%s", outdated(0, policy))
	}
	return Health{State: Ready}
}
