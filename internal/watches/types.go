package watches

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"
)

// Type is what discovery says about a resource, at the version that the cluster prefers.
type Type struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	HasStatus  bool
	Watchable  bool
	// DefinitionEpoch changes when SubscribeByDefinition projects the objects anew, so that
	// a sink does not take an object for unchanged because its resourceVersion is.
	DefinitionEpoch int
}

// The reasons why a type cannot be watched.
const (
	ReasonTypeNotFound = "TypeNotFound"
	ReasonForbidden    = "TypeForbidden"
	ReasonUnavailable  = "TypeUnavailable"
)

// Problem says why a type cannot be used, in the terms of a condition.
type Problem struct {
	Reason, Message string
}

// NotNamespaced is the problem of an engine that needs a namespaced type.
func NotNamespaced(resource schema.GroupResource) *Problem {
	return &Problem{"TypeNotNamespaced", fmt.Sprintf("%s is cluster-scoped; name only namespaced types", resource)}
}

// GrantAdvice tells a cluster admin how to give Copse more rights.
func GrantAdvice(resource schema.GroupResource, verbs string) string {
	return fmt.Sprintf(`add the rule {apiGroups: [%q], resources: [%s], verbs: [%s]} to a ClusterRole labelled copse.dev/aggregate-to-apiserver: "true"`,
		resource.Group, resource.Resource, verbs)
}

func problemOf(resource schema.GroupResource, err error) Problem {
	switch {
	case apierrors.IsNotFound(err):
		return Problem{ReasonTypeNotFound, fmt.Sprintf("the cluster does not serve %s; check the name, or install its CustomResourceDefinition", resource)}
	case apierrors.IsForbidden(err):
		return Problem{ReasonForbidden, fmt.Sprintf("Copse may not watch %s; %s", resource, GrantAdvice(resource, "get, list, watch"))}
	default:
		return Problem{ReasonUnavailable, fmt.Sprintf("Copse cannot watch %s: %v", resource, err)}
	}
}

// Resolve asks discovery about one resource. It reads that resource's group
// alone, so it works while other groups, such as Copse's own, are unavailable.
func (m *Manager) Resolve(ctx context.Context, resource schema.GroupResource) (Type, error) {
	root, versions := "/api", []metav1.GroupVersionForDiscovery{{GroupVersion: "v1", Version: "v1"}}
	if resource.Group != "" {
		var group metav1.APIGroup
		if err := m.discovery.RESTClient().Get().AbsPath("/apis", resource.Group).Do(ctx).Into(&group); err != nil {
			return Type{}, err
		}
		root, versions = "/apis", group.Versions // the preferred one comes first
	}
	for _, version := range versions {
		var served metav1.APIResourceList
		if err := m.discovery.RESTClient().Get().AbsPath(root, version.GroupVersion).Do(ctx).Into(&served); err != nil {
			return Type{}, err
		}
		find := func(name string) int {
			return slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == name })
		}
		if i := find(resource.Resource); i >= 0 {
			return Type{
				GroupVersionResource: resource.WithVersion(version.Version),
				Kind:                 served.APIResources[i].Kind,
				Namespaced:           served.APIResources[i].Namespaced,
				HasStatus:            find(resource.Resource+"/status") >= 0,
				Watchable:            slices.Contains(served.APIResources[i].Verbs, "watch"),
			}, nil
		}
	}
	return Type{}, apierrors.NewNotFound(resource, "")
}

// Served lists the types that can be listed and watched, and says of each whether
// it is namespaced. It leaves out a group that does not answer.
func (m *Manager) Served() (isNamespaced map[schema.GroupResource]bool, err error) {
	lists, err := m.discovery.ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("asking the cluster which types it serves: %w", err)
	}
	isNamespaced = map[schema.GroupResource]bool{}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists) {
		for _, resource := range list.APIResources {
			isNamespaced[schema.GroupResource{Group: schema.FromAPIVersionAndKind(list.GroupVersion, "").Group, Resource: resource.Name}] = resource.Namespaced
		}
	}
	return isNamespaced, nil
}

// Mapper reads plural, singular and short names as kubectl would, from what the cluster serves now.
func (m *Manager) Mapper() meta.RESTMapper {
	served := memory.NewMemCacheClient(m.discovery)
	return restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(served), served, nil)
}

// CompareResources orders types by group, then resource.
func CompareResources(a, b schema.GroupResource) int {
	return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
}
