package propagation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

type objectKey struct {
	resource schema.GroupResource
	objects.Key
}

// host is as much of a cluster as the engine uses. Its watches deliver each change at once.
type host struct {
	coreclient.NamespaceInterface
	forest *forest.Forest
	// written is told of each of the engine's writes, after it is made. after is nil for a delete.
	written func(key objectKey, before, after *unstructured.Unstructured)
	// refuses, if set, may turn down the engine's creates and updates.
	refuses func(key objectKey) error
	// delay, if set, is called before each of the engine's writes, with no lock held.
	delay func(key objectKey)

	mu         sync.Mutex // guards the rest
	revision   uint64
	namespaces map[string]*corev1.Namespace
	objects    map[objectKey]*unstructured.Unstructured
	sinks      map[schema.GroupResource]watches.Sink[*copies.Object]
}

var errConflict = apierrors.NewConflict(schema.GroupResource{}, "", errors.New("modified"))

var configMaps = corev1.Resource("configmaps")

func text(fields map[string]any, path ...string) string {
	value, _, _ := unstructured.NestedString(fields, path...)
	return value
}

func objectWith(metadata map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"kind": "Any", "metadata": metadata}}
}

func typeOf(resource schema.GroupResource) objects.Type {
	return objects.Type{GroupVersionResource: resource.WithVersion("v1"), Namespaced: true}
}

func (h *host) stamp(object metav1.Object, old types.UID) {
	h.revision++
	object.SetResourceVersion(strconv.FormatUint(h.revision, 10))
	object.SetUID(cmp.Or(old, types.UID(fmt.Sprint("uid-", h.revision))))
}

func (h *host) putNamespace(namespace *corev1.Namespace) {
	h.stamp(namespace, namespace.UID)
	h.namespaces[namespace.Name] = namespace
	h.forest.Set(objects.KeyOf(namespace), tree.NamespaceOf(namespace), h.revision)
}

// put stores an object, or with nil deletes it.
func (h *host) put(key objectKey, item *unstructured.Unstructured) {
	var projected *copies.Object
	delete(h.objects, key)
	if item != nil {
		item.SetNamespace(key.Namespace)
		h.stamp(item, item.GetUID())
		h.objects[key], projected = item, copies.ObjectOf(typeOf(key.resource), item)
	}
	if sink := h.sinks[key.resource]; sink != nil {
		sink.Set(key.Key, projected, h.revision)
	}
}

func (h *host) watch(resource schema.GroupResource, sink watches.Sink[*copies.Object]) func() {
	h.mu.Lock()
	defer h.mu.Unlock()
	items := map[objects.Key]*copies.Object{}
	for key, item := range h.objects {
		if key.resource == resource {
			items[key.Key] = copies.ObjectOf(typeOf(resource), item)
		}
	}
	h.sinks[resource] = sink
	sink.Replace(watches.List[*copies.Object]{Type: typeOf(resource), Items: items, Revision: h.revision})
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.sinks, resource)
	}
}

func (h *host) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Namespace, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.namespaces[name], nil
}

func (h *host) Patch(_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Namespace, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	held, patched := h.namespaces[name], &corev1.Namespace{}
	data, err := json.Marshal(held)
	if err == nil {
		data, err = jsonpatch.MergePatch(data, patch)
	}
	if err := errors.Join(err, json.Unmarshal(data, patched)); err != nil {
		return nil, err
	}
	if patched.ResourceVersion != held.ResourceVersion {
		return nil, errConflict
	}
	h.putNamespace(patched)
	return patched, nil
}

func (h *host) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return objectClient{host: h, resource: resource.GroupResource()}
}

type objectClient struct {
	dynamic.NamespaceableResourceInterface
	host      *host
	resource  schema.GroupResource
	namespace string
}

func (c objectClient) Namespace(namespace string) dynamic.ResourceInterface {
	c.namespace = namespace
	return c
}

func (c objectClient) key(name string) objectKey {
	return objectKey{c.resource, objects.Key{Namespace: c.namespace, Name: name}}
}

func (c objectClient) Get(_ context.Context, name string, _ metav1.GetOptions, _ ...string) (*unstructured.Unstructured, error) {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	if held := c.host.objects[c.key(name)]; held != nil {
		return held.DeepCopy(), nil
	}
	return nil, apierrors.NewNotFound(c.resource, name)
}

func (c objectClient) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	list := &unstructured.UnstructuredList{}
	for key, item := range c.host.objects {
		if key == c.key(key.Name) {
			list.Items = append(list.Items, *item.DeepCopy())
		}
	}
	return list, nil
}

func (c objectClient) Create(_ context.Context, item *unstructured.Unstructured, options metav1.CreateOptions, _ ...string) (*unstructured.Unstructured, error) {
	if len(options.DryRun) > 0 {
		return item, nil
	}
	return item, c.write(item.GetName(), "", item)
}

func (c objectClient) Update(_ context.Context, item *unstructured.Unstructured, _ metav1.UpdateOptions, _ ...string) (*unstructured.Unstructured, error) {
	return item, c.write(item.GetName(), item.GetResourceVersion(), item)
}

func (c objectClient) Patch(ctx context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*unstructured.Unstructured, error) {
	item, err := c.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(item.Object)
	if err == nil {
		data, err = jsonpatch.MergePatch(data, patch)
	}
	patched := &unstructured.Unstructured{}
	if err := errors.Join(err, json.Unmarshal(data, &patched.Object)); err != nil {
		return nil, err
	}
	return patched, c.write(name, patched.GetResourceVersion(), patched)
}

func (c objectClient) Delete(_ context.Context, name string, options metav1.DeleteOptions, _ ...string) error {
	return c.write(name, *options.Preconditions.ResourceVersion, nil)
}

func (c objectClient) write(name, resourceVersion string, item *unstructured.Unstructured) error {
	if c.host.delay != nil {
		c.host.delay(c.key(name))
	}
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	held := c.host.objects[c.key(name)]
	if held == nil && resourceVersion != "" || held != nil && held.GetResourceVersion() != resourceVersion {
		return errConflict
	}
	if item != nil && c.host.refuses != nil {
		if err := c.host.refuses(c.key(name)); err != nil {
			return err
		}
	}
	if held != nil && item != nil && text(held.Object, "roleRef", "name") != text(item.Object, "roleRef", "name") {
		return apierrors.NewInvalid(schema.GroupKind{}, name, nil)
	}
	// Like kube-apiserver, the host fills in a default that depends on a value, which only a substituted copy can have.
	if item != nil && strings.HasSuffix(text(item.Object, "body"), "under a") {
		item.Object["defaulted"] = true
	}
	c.host.put(c.key(name), item)
	c.host.written(c.key(name), held, item)
	return nil
}
