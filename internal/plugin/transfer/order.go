package transfer

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

// stage is an object's place in the order of a restore. Restrictions come before what they restrict, and an object before those that name it.
type stage int

const (
	// Policies come before quotas, so that no quota can keep a policy or its copies out.
	stagePolicies stage = iota
	stageResourceQuotas
	stageTreeQuotas
	// Accounts and configuration are data: they restrict nothing, run nothing and grant nothing.
	stageAccounts
	stageConfiguration
	stageAccess
	// Extension objects come before their owners, which would otherwise create them afresh, without their state.
	stageExtensions
	// A Pod that no controller owns comes before a controller's pods can take its room in a quota.
	stagePods
	// The rest includes every unknown kind, because any of them may make pods.
	stageRest
)

func stageOf(object *unstructured.Unstructured) stage {
	if objects.IsExtension(object) {
		return stageExtensions
	}
	switch object.GroupVersionKind().GroupKind().String() {
	case "LimitRange", "AuthorizationPolicy.security.istio.io", "PeerAuthentication.security.istio.io", "EgressFirewall.k8s.ovn.org", "Policy.kyverno.io":
		return stagePolicies
	case "ResourceQuota":
		return stageResourceQuotas
	case "TreeQuota.tenancy.copse.dev":
		return stageTreeQuotas
	case "ServiceAccount", "Role.rbac.authorization.k8s.io":
		return stageAccounts
	case "Secret", "ConfigMap", "PersistentVolumeClaim", "Service":
		return stageConfiguration
	case "RoleBinding.rbac.authorization.k8s.io":
		return stageAccess
	case "Pod":
		return stagePods
	}
	// Network plugins name their own kinds after the built-in one, as in CiliumNetworkPolicy.
	if strings.HasSuffix(object.GetKind(), "NetworkPolicy") {
		return stagePolicies
	}
	return stageRest
}

// canRun reports whether a stage's objects are workloads, can make workloads, or let someone make them.
func (s stage) canRun() bool { return s >= stageAccess }

// inStages returns the snapshot's objects of the stages from first to last.
func (p *plan) inStages(first, last stage) []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for _, object := range p.Objects {
		if at := stageOf(object.Manifest); first <= at && at <= last {
			objects = append(objects, object.Manifest)
		}
	}
	return objects
}
