package validation

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var neverCopied = map[schema.GroupResource]string{
	{Resource: "pods"}:      "a pod belongs to one node and one namespace, and cannot be updated; propagate the Deployment or Job that makes it",
	{Resource: "endpoints"}: "Kubernetes makes them from each namespace's own pods; propagate services",
	{Group: "discovery.k8s.io", Resource: "endpointslices"}: "Kubernetes makes them from each namespace's own pods; propagate services",
	{Resource: "events"}:                                               "an Event is about an object in its own namespace; remove this entry",
	{Group: "events.k8s.io", Resource: "events"}:                       "an Event is about an object in its own namespace; remove this entry",
	{Group: "apps", Resource: "controllerrevisions"}:                   "they are the history of one workload; propagate the StatefulSet or DaemonSet",
	{Group: "coordination.k8s.io", Resource: "leases"}:                 "a Lease has one holder, who renews it all the time; remove this entry",
	{Group: "coordination.k8s.io", Resource: "leasecandidates"}:        "a LeaseCandidate stands for one process, which renews it; remove this entry",
	{Group: "storage.k8s.io", Resource: "csistoragecapacities"}:        "a storage driver writes them about its own nodes; remove this entry",
	{Group: "certificates.k8s.io", Resource: "podcertificaterequests"}: "a kubelet makes each request for one pod; remove this entry",
}

// WhyNeverCopied says why no object of a built-in type can be copied to another namespace, and what to do instead.
// It returns "" for any other type.
func WhyNeverCopied(resource schema.GroupResource) string { return neverCopied[resource] }

func propagates(mode v1alpha1.PropagationMode) bool {
	return mode == v1alpha1.ModePropagate || mode == v1alpha1.ModeAllowPropagate
}

// validateOverrides checks one type's overrides. They are not defaulted: what one leaves out follows the type's own entry.
func validateOverrides(overrides []v1alpha1.PropagationOverride, resource schema.GroupResource, path *field.Path) field.ErrorList {
	seen := sets.New[string]()
	return validateEach(overrides, path, func(override v1alpha1.PropagationOverride, path *field.Path) field.ErrorList {
		errs := validateNamespaceName(override.Subtree, path.Child("subtree"))
		if seen.Has(override.Subtree) {
			errs = append(errs, field.Duplicate(path.Child("subtree"), override.Subtree))
		}
		seen.Insert(override.Subtree)
		if override.Mode == "" && override.OnConflict == "" {
			errs = append(errs, field.Required(path, "set mode, onConflict or both"))
		}
		if override.Mode != "" {
			errs = append(errs, validateOneOf(override.Mode, propagationModes, path.Child("mode"))...)
		}
		if override.OnConflict != "" {
			errs = append(errs, validateOneOf(override.OnConflict, conflictPolicies, path.Child("onConflict"))...)
		}
		if propagates(override.Mode) && WhyNeverCopied(resource) != "" {
			errs = append(errs, field.Invalid(path.Child("mode"), override.Mode, "this type cannot be copied: "+WhyNeverCopied(resource)))
		}
		return errs
	})
}
