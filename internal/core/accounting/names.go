// Package accounting says what an object costs, by the rules of the native ResourceQuota and by a quota's measures.
package accounting

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These are the types that cost more than an object count, and Namespaces.
var (
	Pods           = corev1.Resource("pods")
	Services       = corev1.Resource("services")
	VolumeClaims   = corev1.Resource("persistentvolumeclaims")
	ResourceClaims = resourcev1.Resource("resourceclaims")
	Namespaces     = corev1.Resource("namespaces")
)

// Descendants is the name of the limit on how many namespaces lie below a quota's own.
const Descendants corev1.ResourceName = "namespaces"

const (
	countPrefix       = "count/"
	storageClassInfix = ".storageclass.storage.k8s.io/"
)

// countAliases are the core types whose bare name in a quota, such as secrets, means the same as count/secrets.
var countAliases = sets.New("configmaps", "secrets", "replicationcontrollers", "resourcequotas", "services", "persistentvolumeclaims", "namespaces")

func countName(resource schema.GroupResource) corev1.ResourceName {
	return corev1.ResourceName(countPrefix + resource.String())
}

// NativeType returns the type that a built-in quota name, such as requests.cpu, limits, and whether its amounts are whole numbers.
func NativeType(name corev1.ResourceName) (resource schema.GroupResource, isWhole, found bool) {
	text := string(name)
	request, isRequest := strings.CutPrefix(text, corev1.DefaultResourceRequestsPrefix)
	_, ofClass, _ := strings.Cut(text, storageClassInfix)
	_, isCompute := compute[name]
	switch {
	case strings.HasPrefix(text, countPrefix):
		// Objects are charged under one spelling, so another, such as count/pods., would limit nothing.
		resource = schema.ParseGroupResource(text[len(countPrefix):])
		if countName(resource) == name {
			return resource, true, true
		}
	case countAliases.Has(text), name == corev1.ResourcePods:
		return corev1.Resource(text), true, true
	case name == corev1.ResourceServicesLoadBalancers, name == corev1.ResourceServicesNodePorts:
		return Services, true, true
	case name == corev1.ResourceRequestsStorage, ofClass == string(corev1.ResourceRequestsStorage):
		return VolumeClaims, false, true
	case ofClass == VolumeClaims.Resource:
		return VolumeClaims, true, true
	case strings.HasSuffix(text, corev1.ResourceClaimsPerClass):
		return ResourceClaims, true, true
	case isCompute, strings.HasPrefix(request, corev1.ResourceHugePagesPrefix):
		return Pods, false, true
	case isRequest && strings.Contains(request, "/"): // an extended resource
		return Pods, true, true
	}
	return schema.GroupResource{}, false, false
}

// Synonym returns the other spelling of a name, such as requests.cpu for cpu, or count/secrets for secrets. It is empty if there is none.
func Synonym(name corev1.ResourceName) corev1.ResourceName {
	bare, isRequest := strings.CutPrefix(string(name), corev1.DefaultResourceRequestsPrefix)
	counted, isCount := strings.CutPrefix(string(name), countPrefix)
	isRequested := slices.Contains([]string{"cpu", "memory", "ephemeral-storage"}, bare) || strings.HasPrefix(bare, corev1.ResourceHugePagesPrefix)
	switch {
	case isRequested && isRequest:
		return corev1.ResourceName(bare)
	case isRequested:
		return corev1.DefaultResourceRequestsPrefix + name
	case countAliases.Has(counted) && isCount:
		return corev1.ResourceName(counted)
	case countAliases.Has(counted):
		return countPrefix + name
	}
	return ""
}

// WithSynonyms returns amounts under both spellings of each name. Where both are given, the larger counts.
func WithSynonyms(amounts corev1.ResourceList) corev1.ResourceList {
	all := maps.Clone(amounts)
	for name, amount := range amounts {
		if other := Synonym(name); other != "" && amount.Cmp(all[other]) > 0 {
			all[other] = amount
		}
	}
	return all
}

// IsExtended reports whether a name limits an extended resource. Pods ask for one by name, and
// resource claims through a DeviceClass that provides it.
func IsExtended(name corev1.ResourceName) bool {
	resource, _, _ := NativeType(name)
	return resource == Pods && strings.HasPrefix(string(name), corev1.DefaultResourceRequestsPrefix) && strings.Contains(string(name), "/")
}

// LimitsExtended reports whether a spec has a limit that pods and resource claims share. A spec with scopes has none: no claim is in a scope.
func LimitsExtended(spec *v1alpha1.TreeQuotaSpec) bool {
	return HasExtended(spec.Hard) && len(Requirements(spec)) == 0
}

// HasExtended reports whether any of the amounts is of an extended resource.
func HasExtended(amounts corev1.ResourceList) bool {
	for name := range amounts {
		if IsExtended(name) {
			return true
		}
	}
	return false
}

// TypeOf returns the type that a measure reads.
func TypeOf(measure v1alpha1.Measure) schema.GroupResource {
	return schema.GroupResource{Group: measure.Group, Resource: measure.Resource}
}

// Types lists the types that a validated spec limits, sorted, each with the expressions that measure it.
func Types(spec v1alpha1.TreeQuotaSpec) (types []schema.GroupResource, expressions map[schema.GroupResource][]string) {
	expressions = namedTypes(&spec)
	if _, isNamed := expressions[ResourceClaims]; !isNamed && LimitsExtended(&spec) {
		expressions[ResourceClaims] = nil
	}
	return slices.SortedFunc(maps.Keys(expressions), func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) }), expressions
}

// NamesType reports whether a spec has a limit or a measure that names a type directly. A limit on an extended resource names only pods.
func NamesType(spec *v1alpha1.TreeQuotaSpec, resource schema.GroupResource) bool {
	_, isNamed := namedTypes(spec)[resource]
	return isNamed
}

func namedTypes(spec *v1alpha1.TreeQuotaSpec) map[schema.GroupResource][]string {
	expressions := map[schema.GroupResource][]string{}
	for name := range spec.Hard {
		if resource, _, found := NativeType(name); found {
			expressions[resource] = nil
		}
	}
	for _, measure := range spec.Measures {
		expressions[TypeOf(measure)] = append(expressions[TypeOf(measure)], measure.Expression)
	}
	return expressions
}

// NeedsWebhook reports whether a limit on a type takes a webhook of its own. The namespace guard sees
// every new namespace, and Copse's own kinds are admitted where they are stored.
func NeedsWebhook(resource schema.GroupResource) bool {
	return resource != Namespaces && resource.Group != v1alpha1.GroupName
}

// CostsMoreThanACount reports whether a type's objects are charged for more than their number, and so must be read in full.
func CostsMoreThanACount(resource schema.GroupResource) bool { return emptyOf(resource) != nil }

// emptyOf returns an empty object of the resource's Go type, or nil for a type that is only counted.
func emptyOf(resource schema.GroupResource) metav1.Object {
	switch resource {
	case Pods:
		return &corev1.Pod{}
	case Services:
		return &corev1.Service{}
	case VolumeClaims:
		return &corev1.PersistentVolumeClaim{}
	case ResourceClaims:
		return &resourcev1.ResourceClaim{}
	}
	return nil
}

// Expressions lists the expressions of a quota's measures on one type.
func Expressions(spec v1alpha1.TreeQuotaSpec, resource schema.GroupResource) (expressions []string) {
	for _, measure := range spec.Measures {
		if TypeOf(measure) == resource {
			expressions = append(expressions, measure.Expression)
		}
	}
	return expressions
}
