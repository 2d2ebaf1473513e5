package health

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestEveryBuiltInKindWithAStatusHasAJudge(t *testing.T) {
	// Reviews are never stored, and no cluster serves the group extensions any more.
	neverStored := sets.New("authentication.k8s.io", "authorization.k8s.io", "imagepolicy.k8s.io", "extensions")
	withStatus := sets.New("CustomResourceDefinition.apiextensions.k8s.io")
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		_, hasStatus := goType.FieldByName("Status")
		_, hasMetadata := goType.FieldByName("ObjectMeta")
		if hasStatus && hasMetadata && !neverStored.Has(kind.Group) && kind.Kind != "Scale" && kind.Kind != "PodStatusResult" {
			withStatus.Insert(kind.GroupKind().String())
		}
	}
	if differing := withStatus.SymmetricDifference(sets.KeySet(builtInKinds)); differing.Len() > 0 {
		t.Errorf("these kinds have a status or a judge, but not both: %v", sets.List(differing))
	}
}

// TestBuiltInKinds gives the start of the verdict for objects at generation 1, by kind.
func TestBuiltInKinds(t *testing.T) {
	const balancer, address = `spec: {type: LoadBalancer}, `, `status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}`
	waiting := func(reason string) string {
		return `status: {phase: Pending, initContainerStatuses: [{name: app, state: {waiting: {reason: ` + reason + `}}}]}`
	}
	for name, cases := range map[string]map[string]string{
		"Service": {
			`spec: {type: ClusterIP}, status: {loadBalancer: {}}`: "Current",
			balancer + `status: {loadBalancer: {}}`:               "InProgress: its load balancer has no address yet",
			balancer + address:                                    "Current",
			balancer + `status: {loadBalancer: {ingress: [{hostname: a, ports: [{port: 80, error: Taken}]}]}}`: "Erring: port 80",
		},
		"Ingress.networking.k8s.io": {`status: {loadBalancer: {}}`: "InProgress: its load balancer has no address yet", address: "Current"},
		"PersistentVolumeClaim": {
			`spec: {storageClassName: local}, status: {phase: Pending}`: "InProgress: it waits for its first consumer",
			`spec: {}, status: {phase: Pending}`:                        "InProgress: it waits for a volume that fits",
			`metadata: {annotations: {volume.kubernetes.io/storage-provisioner: disks}}, spec: {storageClassName: local}, status: {phase: Pending}`: "InProgress: it waits for disks to provision",
			`status: {phase: Bound}`:                              "Current",
			`status: {phase: Lost}`:                               "Failed",
			`status: {phase: Bound, conditions: [Resizing=True]}`: "InProgress: Resizing",
			`status: {phase: Bound, allocatedResourceStatuses: {storage: ControllerResizeInfeasible}}`: "Failed",
		},
		"ResourceClaim.resource.k8s.io": {
			`status: {}`:               "InProgress: it waits for its first consumer",
			`status: {allocation: {}}`: "Current",
			`status: {allocation: {}, devices: [{device: gpu, conditions: [Ready=False]}]}`: "InProgress: the device gpu",
		},
		"Pod": {
			waiting("CrashLoopBackOff"):                           "Failed: the container app",
			waiting("ImagePullBackOff"):                           "Erring: the container app",
			waiting("CreateContainerConfigError"):                 "InProgress: the container app",
			`status: {phase: Running, conditions: [Ready=False]}`: "InProgress",
			`metadata: {generation: 2}, status: {phase: Running, observedGeneration: 1, conditions: [Ready=True]}`: "InProgress: its status is for generation 1",
			`metadata: {generation: 2}, status: {phase: Succeeded, observedGeneration: 1}`:                         "Current",
			`status: {phase: Failed, containerStatuses: [{name: app, state: {terminated: {exitCode: 3}}}]}`:        "Failed: Pod has failed: the container app exited with 3",
		},
		"Job.batch": {
			`status: {conditions: [FailureTarget=True/BackoffLimitExceeded]}`: "Failed: Job Failed: BackoffLimitExceeded",
			`spec: {suspend: true}, status: {}`:                               "InProgress: it is suspended",
		},
		"CronJob.batch": {`spec: {suspend: true}, status: {}`: "Current"},
		"DaemonSet.apps": {
			`status: {desiredNumberScheduled: 0, numberReady: 0}`: "InProgress: its controller has not reported on generation 1",
		},
		"Deployment.apps": {
			`spec: {replicas: 1}, status: {observedGeneration: 1, conditions: [ReplicaFailure=True/FailedCreate]}`:    "InProgress: Replicas: 0/1; ReplicaFailure is True",
			`spec: {replicas: 2}, status: {observedGeneration: 1, replicas: 3, updatedReplicas: 1, readyReplicas: 2}`: "InProgress: 1 of its 3 pods are not ready, and 1 have the new template",
			`spec: {replicas: 1, paused: true}, status: {observedGeneration: 1}`:                                      "InProgress: it is paused",
		},
		"HorizontalPodAutoscaler.autoscaling": {
			`status: {desiredReplicas: 0}`:                                                          "InProgress: it has not read its metrics",
			`status: {conditions: [AbleToScale=False/FailedGetScale]}`:                              "InProgress: AbleToScale is False",
			`status: {conditions: [AbleToScale=True, ScalingActive=False/FailedGetResourceMetric]}`: "InProgress: ScalingActive is False",
			`status: {conditions: [AbleToScale=True, ScalingActive=True, ScalingLimited=True]}`:     "Current",
		},
		"PodDisruptionBudget.policy": {
			`status: {currentHealthy: 0, desiredHealthy: 0}`:                                                               "InProgress: its controller has not reported",
			`status: {observedGeneration: 1, currentHealthy: 1, desiredHealthy: 2}`:                                        "InProgress: 1 pods are healthy",
			`status: {observedGeneration: 1, currentHealthy: 2, desiredHealthy: 2, conditions: [DisruptionAllowed=False]}`: "Current",
		},
		"ResourceQuota": {
			`spec: {hard: {pods: "2"}}, status: {hard: {pods: "1"}}`: "InProgress: its limits are not enforced",
			`spec: {hard: {pods: "2"}}, status: {hard: {pods: "2"}}`: "Current",
		},
		"PersistentVolume": {`status: {phase: Available}`: "Current", `status: {phase: Released}`: "InProgress", `status: {phase: Failed}`: "Failed"},
		"Node":             {`status: {conditions: [Ready=True]}`: "Current", `status: {conditions: [Ready=Unknown]}`: "InProgress", `status: {}`: "InProgress"},
		"VolumeAttachment.storage.k8s.io": {
			`status: {attached: true}`: "Current", `status: {attached: false}`: "InProgress", `status: {attachError: {message: busy}}`: "Erring",
		},
		"CertificateSigningRequest.certificates.k8s.io": {
			`status: {conditions: [Approved=True]}`:                    "InProgress: it is approved",
			`status: {conditions: [Approved=True], certificate: YQ==}`: "Current",
			`status: {conditions: [Denied=True]}`:                      "Failed",
		},
		"FlowSchema.flowcontrol.apiserver.k8s.io": {`status: {conditions: [Dangling=True]}`: "InProgress", `status: {conditions: [Dangling=False]}`: "Current"},
	} {
		for fields, want := range cases {
			object := parseObject(t, custom+withConditions(fields))
			object.SetGroupVersionKind(schema.ParseGroupKind(name).WithVersion("v1"))
			object.SetGeneration(max(object.GetGeneration(), 1))
			if got := summarize(Of(object, true)); !strings.HasPrefix(got, want) {
				t.Errorf("%s with %s: got %q, want %s", name, fields, got, want)
			}
		}
	}
}
