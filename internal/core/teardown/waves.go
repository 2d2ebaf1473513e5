package teardown

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// wave orders the deletes in one namespace. A wave begins when nothing of an earlier one holds the namespace.
// The likelier it is that a controller needs an object, the later the object goes.
type wave int

const (
	customResources wave = iota
	// builtInObjects are those such as Services and Ingresses.
	builtInObjects
	// ownersOfWorkloads may take a controller's pods with them.
	ownersOfWorkloads
	// ownersOfSupport may take a controller's Secret with them, as an ExternalSecret does.
	ownersOfSupport
	// objectsInUse have only finalizers with "in-use" in the name, as Crossplane's ProviderConfig has.
	// Those stay until the object's users have gone, so an earlier wave would wait for ever.
	objectsInUse
	workloads
	// support is what a controller needs beside its pods, and the limits that should hold until the end.
	support
)

var (
	workloadTypes = []string{
		"cronjobs.batch", "daemonsets.apps", "deployments.apps", "jobs.batch", "pods", "replicasets.apps", "replicationcontrollers", "statefulsets.apps",
	}
	supportTypes = []string{
		"configmaps", "secrets", "serviceaccounts", "rolebindings.rbac.authorization.k8s.io", "roles.rbac.authorization.k8s.io",
		"limitranges", "networkpolicies.networking.k8s.io", "resourcequotas", "treequotas.tenancy.copse.dev",
	}
	// madeByWorkloads are the types, beside workloads, that Kubernetes makes again for as long as their workload is there.
	madeByWorkloads = []string{"controllerrevisions.apps", "persistentvolumeclaims", "resourceclaims.resource.k8s.io"}
)

func isBuiltIn(resource schema.GroupResource) bool {
	return scheme.Scheme.IsGroupRegistered(resource.Group)
}

func (o Object) isOneOf(resources []string) bool {
	return slices.Contains(resources, o.Resource.String())
}

func (o Object) isInUse() bool {
	awaited := o.Awaited()
	return len(awaited) > 0 && !slices.ContainsFunc(awaited, func(name string) bool { return !strings.Contains(name, "in-use") })
}

// ownWave returns the wave in which an object could go if it had no owner.
func (g *graph) ownWave(o Object) wave {
	switch {
	case o.isOneOf(supportTypes):
		return support
	case o.isOneOf(workloadTypes):
		return workloads
	case o.isInUse():
		return objectsInUse
	case g.ownsWorkload.Has(o.UID):
		return ownersOfWorkloads
	case g.ownsSupport.Has(o.UID):
		return ownersOfSupport
	case o.IsCustom():
		return customResources
	}
	return builtInObjects
}
