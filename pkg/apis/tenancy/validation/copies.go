package validation

import "k8s.io/apimachinery/pkg/runtime/schema"

var neverCopied = map[schema.GroupResource]string{
	{Resource: "pods"}:      "a pod is fitted to its node and its namespace, and cannot be updated; propagate the Deployment or Job that makes it",
	{Resource: "endpoints"}: "Kubernetes makes them from each namespace's own pods; propagate services",
	{Group: "discovery.k8s.io", Resource: "endpointslices"}: "Kubernetes makes them from each namespace's own pods; propagate services",
	{Resource: "events"}:                                               "an Event is about an object in its own namespace; remove this entry",
	{Group: "events.k8s.io", Resource: "events"}:                       "an Event is about an object in its own namespace; remove this entry",
	{Group: "apps", Resource: "controllerrevisions"}:                   "they are the history of one workload; propagate the StatefulSet or DaemonSet",
	{Group: "coordination.k8s.io", Resource: "leases"}:                 "a Lease has one holder, who renews it all the time; remove this entry",
	{Group: "coordination.k8s.io", Resource: "leasecandidates"}:        "a LeaseCandidate stands for one process, which renews it; remove this entry",
	{Group: "storage.k8s.io", Resource: "csistoragecapacities"}:        "a storage driver writes them about its own nodes; remove this entry",
	{Group: "certificates.k8s.io", Resource: "podcertificaterequests"}: "a kubelet makes each for one pod; remove this entry",
}

// WhyNeverCopied says why no object of a built-in type can be copied to another namespace, and what to do instead.
// It returns "" for any other type.
func WhyNeverCopied(resource schema.GroupResource) string { return neverCopied[resource] }
