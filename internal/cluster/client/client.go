// Package client has the calls to the cluster that several packages make: it finds the client for
// any kind, creates a saved object, and writes a namespace's labels and annotations.
package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
)

// ErrNotServed says that the cluster does not serve a kind. It is not a NotFound error, which a delete would take for success.
var ErrNotServed = errors.New("the cluster does not serve")

// Resource is a dynamic client for the objects of one kind in one namespace.
type Resource struct {
	dynamic.ResourceInterface
	GroupResource schema.GroupResource
	Namespaced    bool
	HasStatus     bool
}

// Resolver finds the client for any kind. It reads the discovery of only the groups that it is asked about, and is safe for concurrent use.
type Resolver struct {
	Dynamic   dynamic.Interface
	Discovery discovery.ServerResourcesInterfaceWithContext

	known sync.Map // from a GroupVersionKind to its known entry, whose client has no ResourceInterface
}

type known struct {
	client   Resource
	resource schema.GroupVersionResource
}

// For returns the client for an object's kind and namespace.
func (r *Resolver) For(ctx context.Context, object *unstructured.Unstructured) (Resource, error) {
	kind := object.GroupVersionKind()
	entry, found := r.known.Load(kind)
	if !found {
		var err error
		if entry, err = r.discover(ctx, kind); err != nil {
			return Resource{}, err
		}
		r.known.Store(kind, entry)
	}
	client, all := entry.(known).client, r.Dynamic.Resource(entry.(known).resource)
	client.ResourceInterface = all
	if client.Namespaced {
		client.ResourceInterface = all.Namespace(object.GetNamespace())
	}
	return client, nil
}

func (r *Resolver) discover(ctx context.Context, kind schema.GroupVersionKind) (known, error) {
	if kind.Version == "" || kind.Kind == "" {
		return known{}, errors.New("apiVersion and kind must both be set")
	}
	list, err := r.Discovery.ServerResourcesForGroupVersionWithContext(ctx, kind.GroupVersion().String())
	if apierrors.IsNotFound(err) {
		list = &metav1.APIResourceList{}
	} else if err != nil {
		return known{}, fmt.Errorf("discovering %s: %w", kind.GroupVersion(), err)
	}
	for _, served := range list.APIResources {
		if served.Kind == kind.Kind && !strings.Contains(served.Name, "/") {
			resource := kind.GroupVersion().WithResource(served.Name)
			hasStatus := slices.ContainsFunc(list.APIResources, func(other metav1.APIResource) bool { return other.Name == served.Name+"/status" })
			return known{Resource{GroupResource: resource.GroupResource(), Namespaced: served.Namespaced, HasStatus: hasStatus}, resource}, nil
		}
	}
	return known{}, fmt.Errorf("%w the kind %s of %s; install its CustomResourceDefinition", ErrNotServed, kind.Kind, kind.GroupVersion())
}
