package objects

import "k8s.io/apimachinery/pkg/runtime/schema"

// StoredResources names the resources in Copse's own store, in the order of a restore.
// Quotas follow subnamespaces, which may no longer fit in them.
var StoredResources = []string{"hierarchyconfigs", "subnamespaces", "treequotas", "readinesschecks", "bindingpolicies", "clusterbindingpolicies"}

// APIServices is the type of APIServices.
var APIServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}

// ServingSecretName is the Secret, in Copse's namespace, from which every replica serves.
const ServingSecretName = "copse-serving-cert"
