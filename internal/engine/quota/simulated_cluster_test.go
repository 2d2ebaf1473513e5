package quota

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// load has an amount for each of loadNames. The model adds plain integers, and shares no arithmetic with the ledger.
type load [2]int64

var loadNames = [...]corev1.ResourceName{corev1.ResourcePods, corev1.ResourceCPU}

func (l load) plus(other load) load    { return load{l[0] + other[0], l[1] + other[1]} }
func (l load) atLeast(other load) load { return load{max(l[0], other[0]), max(l[1], other[1])} }

func loadOf(amounts corev1.ResourceList) load {
	return load{amounts.Pods().Value(), amounts.Cpu().Value()}
}

// limits leaves a name unlimited if its amount is zero.
func (l load) limits() corev1.ResourceList {
	hard := corev1.ResourceList{}
	for i, name := range loadNames {
		if l[i] > 0 {
			hard[name] = *resource.NewQuantity(l[i], resource.DecimalSI)
		}
	}
	return hard
}

// pod is one version of one.
type pod struct {
	key      objects.Key
	uid      types.UID
	revision uint64
	cpu      int64
}

func (p *pod) load() load {
	if p == nil {
		return load{}
	}
	return load{1, p.cpu}
}

func (p *pod) object() *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"containers": []any{
		map[string]any{"name": "app", "resources": map[string]any{"requests": map[string]any{"cpu": strconv.FormatInt(p.cpu, 10)}}},
	}}}}
	object.SetNamespace(p.key.Namespace)
	object.SetName(p.key.Name)
	object.SetUID(p.uid)
	object.SetResourceVersion(strconv.FormatUint(p.revision, 10))
	return object
}

func (p *pod) written() *accounting.Object { return writtenAs(accounting.Pods, p.object().Object) }

// writtenAs gives nil for no fields.
func writtenAs(of schema.GroupResource, fields map[string]any) *accounting.Object {
	if fields == nil {
		return nil
	}
	object, err := accounting.ObjectOf(of, fields)
	utilruntime.Must(err)
	return object
}

type podEvent struct {
	*pod
	isDeleted bool
}

type placement struct {
	name, parent string
	revision     uint64
}

// cluster is the truth: what the host and Copse's own storage hold, and how they came to.
type cluster struct {
	revision   uint64
	parents    map[string]string
	createdAt  map[string]uint64 // by namespace
	placements []placement
	pods       map[objects.Key]*pod
	podEvents  []podEvent
	// quotas are keyed by namespace, and all are named budget.
	quotas map[string]*v1alpha1.TreeQuota
	serial int
}

func (c *cluster) unique(prefix string) string {
	c.serial++
	return prefix + "-" + strconv.Itoa(c.serial)
}

func (c *cluster) place(name, parent string) {
	c.revision++
	c.createdAt[name] = cmp.Or(c.createdAt[name], c.revision)
	c.parents[name], c.placements = parent, append(c.placements, placement{name, parent, c.revision})
}

func (c *cluster) namespaces() []string { return slices.Sorted(maps.Keys(c.parents)) }

// path goes from a namespace up to its root.
func (c *cluster) path(name string) (path []string) {
	for ; name != ""; name = c.parents[name] {
		path = append(path, name)
	}
	return path
}

func (c *cluster) isUnder(name, top string) bool {
	for name != "" && name != top {
		name = c.parents[name]
	}
	return name == top
}

func (c *cluster) writePod(next pod, isDeleted bool) {
	c.revision++
	next.revision = c.revision
	c.pods[next.key] = &next
	if isDeleted {
		delete(c.pods, next.key)
	}
	c.podEvents = append(c.podEvents, podEvent{&next, isDeleted})
}

// setQuota creates a namespace's quota, or writes its next generation.
func (c *cluster) setQuota(namespace string, hard corev1.ResourceList) *v1alpha1.TreeQuota {
	quota := &v1alpha1.TreeQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "budget", UID: types.UID(c.unique(namespace)), Generation: 1},
		Spec:       v1alpha1.TreeQuotaSpec{Enforcement: v1alpha1.EnforcementStrict, Hard: hard},
	}
	if old := c.quotas[namespace]; old != nil {
		quota.UID, quota.Generation = old.UID, old.Generation+1
	}
	c.quotas[namespace] = quota
	return quota
}

// reads is a Reader that finds pods wherever it is told to.
type reads struct {
	*cluster
	findPod func(objects.Key) *pod
}

func (reads) Resolve(_ context.Context, resource schema.GroupResource) (objects.Type, error) {
	return objects.Type{GroupVersionResource: resource.WithVersion("v1")}, nil
}

func (r reads) Object(_ context.Context, of schema.GroupVersionResource, key objects.Key) (*unstructured.Unstructured, error) {
	if of.GroupResource() == accounting.Pods {
		if found := r.findPod(key); found != nil {
			return found.object(), nil
		}
	} else if parent, exists := r.parents[key.Name]; exists {
		namespace := &unstructured.Unstructured{}
		namespace.SetLabels(map[string]string{v1alpha1.ParentLabel: parent})
		return namespace, nil
	}
	return nil, apierrors.NewNotFound(of.GroupResource(), key.Name)
}

func (reads) Served() (map[schema.GroupResource]bool, error) { return nil, errors.ErrUnsupported }

func (reads) List(context.Context, schema.GroupVersionResource, string, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	return nil, errors.ErrUnsupported
}

func (r reads) TreeQuota(_ context.Context, key objects.Key) (*v1alpha1.TreeQuota, error) {
	if quota := r.quotas[key.Namespace]; quota != nil {
		return quota, nil
	}
	return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "treequotas"}, key.Name)
}
