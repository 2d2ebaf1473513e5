package server

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
)

// reader makes the quota engine's consistent reads.
type reader struct {
	*watches.Manager
	host dynamic.Interface
	own  tenancyclient.TreeQuotasGetter
}

func (r reader) Object(ctx context.Context, resource schema.GroupVersionResource, key objects.Key) (*unstructured.Unstructured, error) {
	return r.host.Resource(resource).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
}

func (r reader) TreeQuota(ctx context.Context, key objects.Key) (*v1alpha1.TreeQuota, error) {
	return r.own.TreeQuotas(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
}

func (r reader) List(ctx context.Context, resource schema.GroupVersionResource, namespace string, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	return r.host.Resource(resource).Namespace(namespace).List(ctx, options)
}
