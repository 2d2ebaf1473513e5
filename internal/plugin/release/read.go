package release

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/internal/core/fit"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These are the types that the planner reads beside those of the manifests.
var (
	pods             = corev1.SchemeGroupVersion.WithResource("pods")
	volumeClaims     = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	limitRanges      = corev1.SchemeGroupVersion.WithResource("limitranges")
	resourceQuotas   = corev1.SchemeGroupVersion.WithResource("resourcequotas")
	namespaces       = corev1.SchemeGroupVersion.WithResource("namespaces")
	nodes            = corev1.SchemeGroupVersion.WithResource("nodes")
	replicaSets      = appsv1.SchemeGroupVersion.WithResource("replicasets")
	jobs             = batchv1.SchemeGroupVersion.WithResource("jobs")
	priorityClasses  = schedulingv1.SchemeGroupVersion.WithResource("priorityclasses")
	runtimeClasses   = nodev1.SchemeGroupVersion.WithResource("runtimeclasses")
	storageClasses   = storagev1.SchemeGroupVersion.WithResource("storageclasses")
	appliedQuotas    = v1alpha1.SchemeGroupVersion.WithResource("appliedquotas")
	effectiveConfigs = v1alpha1.SchemeGroupVersion.WithResource("effectivehierarchyconfigs")
)

type listKey struct {
	resource  schema.GroupVersionResource
	namespace string
}

type listResult struct {
	items []unstructured.Unstructured
	err   error
}

func (p *planner) isNew(namespace string) bool {
	_, isNew := p.newNamespaces[namespace]
	return isNew
}

// list lists a type in a namespace, once.
func (p *planner) list(ctx context.Context, resource schema.GroupVersionResource, namespace string) ([]unstructured.Unstructured, error) {
	key := listKey{resource, namespace}
	result, isKnown := p.lists[key]
	if !isKnown && !p.isNew(namespace) {
		list, err := p.Client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			result.err = fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
		} else {
			result.items = list.Items
		}
		p.lists[key] = result
	}
	return result.items, result.err
}

// listIfAllowed is list, but takes a lack of rights for an empty list, and notes that.
func (p *planner) listIfAllowed(ctx context.Context, resource schema.GroupVersionResource, namespace string) ([]unstructured.Unstructured, error) {
	items, err := p.list(ctx, resource, namespace)
	if apierrors.IsForbidden(err) {
		p.doubt("you may not list %s in %s, so the answer assumes that there are none", resource.GroupResource(), namespace)
		return nil, nil
	}
	return items, err
}

// find returns the object that a manifest replaces, or nil.
func (p *planner) find(ctx context.Context, m *manifest) (*unstructured.Unstructured, error) {
	if m.GetName() == "" || p.isNew(m.GetNamespace()) {
		return nil, nil
	}
	live, err := p.Client.Resource(m.resource).Namespace(m.GetNamespace()).Get(ctx, m.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err):
		p.doubt("you may not get %s, so it is counted as new", m)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading %s: %w", m, err)
	}
	return live, nil
}

// decode returns an object as its Go type, or nil for nil. It goes through JSON, whose errors name the field.
func decode[T any](object *unstructured.Unstructured) (*T, error) {
	if object == nil {
		return nil, nil
	}
	text, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	typed := new(T)
	return typed, json.Unmarshal(text, typed)
}

// decodeBoth decodes a manifest, and the object that it replaces if there is one.
func decodeBoth[T any](m *manifest) (wanted, live *T, err error) {
	if wanted, err = decode[T](m.Unstructured); err != nil {
		return nil, nil, err
	}
	live, err = decode[T](m.live)
	return wanted, live, err
}

// decodeAll takes the results of a list.
func decodeAll[T any](items []unstructured.Unstructured, err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	all := make([]T, len(items))
	for i := range items {
		typed, err := decode[T](&items[i])
		if err != nil {
			return nil, err
		}
		all[i] = *typed
	}
	return all, nil
}

// objectOf takes a pointer to a built-in type.
func objectOf(resource schema.GroupVersionResource, typed runtime.Object) fit.Object {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	utilruntime.Must(err) // a built-in type always converts
	return fit.Object{Resource: resource.GroupResource(), Fields: fields}
}
