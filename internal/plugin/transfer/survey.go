package transfer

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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/pager"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// unsaved are the types that are not listed. Events and Leases matter only in their own cluster; Subnamespaces are saved with their namespaces.
var unsaved = sets.New("events", "events.events.k8s.io", "leases.coordination.k8s.io", subnamespaces.String())

// survey is a fresh reading of a subtree: its snapshot, and what a transfer needs beside that.
type survey struct {
	snapshot.Snapshot
	// extensions are the extension objects as they were listed, with their whole status.
	extensions []*unstructured.Unstructured
	// remade are the objects that are not saved because controllers in the target will recreate them.
	remade []listed
}

type listed struct {
	*unstructured.Unstructured
	resource schema.GroupResource
}

// Save returns a snapshot of the namespace top and all below it.
func (c *Cluster) Save(ctx context.Context, top string, options Options) (*snapshot.Snapshot, error) {
	found, err := c.survey(ctx, top, false, options)
	if err != nil {
		return nil, err
	}
	return &found.Snapshot, nil
}

func (c *Cluster) survey(ctx context.Context, top string, isRemoving bool, options Options) (s *survey, err error) {
	s = &survey{}
	s.Namespaces, err = c.walk(ctx, top, isRemoving)
	if err != nil || len(s.Namespaces) == 0 {
		return s, err
	}
	var found problems
	items, readable := c.listAll(ctx, &found, s.Namespaces, options)
	saved := map[snapshot.Key]snapshot.Object{}
	byName := s.NamespacesByName()
	var ownedData []listed
	copiesFromAbove := sets.New[types.UID]()
	for _, object := range items {
		if object.GetKind() == "PersistentVolumeClaim" && object.resource.Group == "" && !options.WithoutVolumeData {
			found.add(fmt.Errorf("%s has volume data, which a snapshot cannot hold; copy the data yourself, and give --without-volume-data", objects.Name(object.Unstructured)))
		}
		switch fate := fateOf(object.Unstructured, readable); fate {
		case isSaved:
			client, err := c.kinds.For(ctx, object.Unstructured)
			found.add(err)
			saved[snapshot.KeyOf(object.Unstructured)] = snapshot.Object{Manifest: manifestOf(object.Unstructured), Ready: promisesReadiness(object.Unstructured, client.HasStatus)}
		case isOwnedData:
			ownedData = append(ownedData, object)
		case isExtension:
			found.add(CheckMachineState(object.Unstructured, options))
			s.extensions = append(s.extensions, object.Unstructured)
		case isFinished:
			c.report.Warn(objects.Name(object.Unstructured) + " is not saved: it has finished, and would run again")
		case isCopy:
			if isFromAbove(object.Unstructured, byName) {
				copiesFromAbove.Insert(object.GetUID())
			} else {
				s.addCopy(object, byName)
			}
			c.warnOfPolicyLeft(object.Unstructured, byName)
		case isRemade:
			s.remade = append(s.remade, object)
		}
	}
	c.saveExtensions(ctx, &found, s, saved)
	ownedData, err = c.leaveOutDataOfCopies(s, ownedData, copiesFromAbove, options)
	found.add(err)
	c.saveOwnedData(s, saved, ownedData, options)
	if !isRemoving {
		found.add(c.warnOfQuotasLeft(ctx, &s.Snapshot))
	}
	for _, object := range saved {
		s.Objects = append(s.Objects, object)
	}
	s.Sort()
	s.remade = slices.DeleteFunc(s.remade, func(object listed) bool { return s.Find(snapshot.KeyOf(object.Unstructured)) != nil })
	return s, found.err("the subtree of " + top + " cannot be saved")
}

// addCopy notes a copy whose source is in the subtree.
func (s *survey) addCopy(object listed, byName map[string]*snapshot.Namespace) {
	s.remade = append(s.remade, object)
	namespace := byName[object.GetNamespace()]
	namespace.Inherits = sets.List(sets.New(namespace.Inherits...).Insert(object.resource.String()))
}

// saveExtensions saves the extension objects, and the objects that their states refer to, even those that a controller owns.
func (c *Cluster) saveExtensions(ctx context.Context, found *problems, s *survey, saved map[snapshot.Key]snapshot.Object) {
	var mu sync.Mutex // guards saved
	forEach(found, parallelRequests, s.extensions, func(extension *unstructured.Unstructured) error {
		one, err := c.Lifecycle.Save(ctx, extension)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		saved[snapshot.KeyOf(extension)] = snapshot.Object{Manifest: one.Object, Ready: true, Migrated: objects.IsReleased(extension)}
		for _, referenced := range one.Referenced {
			if key := snapshot.KeyOf(referenced); key.Namespace == "" {
				c.report.Warn(fmt.Sprintf("%s refers to %s, which is in no namespace and is not saved", objects.Name(extension), objects.Name(referenced)))
			} else {
				entry := saved[key]
				entry.Manifest = referenced
				saved[key] = entry
			}
		}
		return nil
	})
}

// listAll lists the objects of every namespaced type that can be created. It also returns the kinds that it could read.
func (c *Cluster) listAll(ctx context.Context, found *problems, in []snapshot.Namespace, options Options) (objects []listed, readable sets.Set[schema.GroupKind]) {
	served, err := c.kinds.Discovery.ServerPreferredNamespacedResourcesWithContext(ctx)
	if _, isPartial := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); isPartial && options.SkipUnreadable {
		c.report.Warn("some types are not saved: " + err.Error())
	} else if isPartial {
		found.add(fmt.Errorf("%w; try again, or give --skip-unreadable to leave those types out", err))
	} else {
		found.add(err)
	}

	type task struct {
		resource  schema.GroupVersionResource
		kind      schema.GroupKind
		namespace string
	}
	var tasks []task
	readable = sets.New[schema.GroupKind]()
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "create"}}, served) {
		version, _ := schema.ParseGroupVersion(list.GroupVersion) // discovery has parsed it before
		for _, entry := range list.APIResources {
			if resource, kind := version.WithResource(entry.Name), version.WithKind(entry.Kind).GroupKind(); !unsaved.Has(resource.GroupResource().String()) {
				readable.Insert(kind)
				for _, namespace := range in {
					tasks = append(tasks, task{resource, kind, namespace.Name})
				}
			}
		}
	}

	var mu sync.Mutex // guards objects, readable and forbidden
	forbidden := map[schema.GroupResource][]string{}
	forEach(found, parallelRequests, tasks, func(t task) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		var items []listed
		err := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
			return c.lister.Resource(t.resource).Namespace(t.namespace).List(ctx, page)
		}).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
			items = append(items, listed{item.(*unstructured.Unstructured), t.resource.GroupResource()})
			return nil
		})
		mu.Lock()
		defer mu.Unlock()
		objects = append(objects, items...)
		if apierrors.IsForbidden(err) {
			forbidden[t.resource.GroupResource()] = append(forbidden[t.resource.GroupResource()], t.namespace)
			readable.Delete(t.kind)
		} else if err != nil && !apierrors.IsNotFound(err) { // its CRD has just gone
			return fmt.Errorf("listing %s in namespace %s: %w", t.resource.GroupResource(), t.namespace, err)
		}
		return nil
	})
	c.judgeForbidden(found, forbidden, len(in), options)
	return objects, readable
}

// hiddenFromAdmins are Kubernetes' own types that the built-in role admin can neither list nor create, so no ordinary tenant has made
// such an object. Kubernetes and storage drivers write the last three for one cluster. A PodTemplate runs nothing.
var hiddenFromAdmins = sets.New("podtemplates",
	"csistoragecapacities.storage.k8s.io", "leasecandidates.coordination.k8s.io", "podcertificaterequests.certificates.k8s.io")

// judgeForbidden reports the types that the caller may not list. Every tenant has some, so it only warns, unless vital objects may be lost.
// If the source is to be deleted, every type is vital but those in hiddenFromAdmins.
func (c *Cluster) judgeForbidden(found *problems, forbidden map[schema.GroupResource][]string, namespaceCount int, options Options) {
	var all, vital []string
	for resource, in := range forbidden {
		name := resource.String()
		slices.Sort(in)
		if len(in) < namespaceCount {
			name += " in " + conditions.FirstOf(in[0], len(in))
		}
		all = append(all, name)
		isBasic := slices.Contains([]string{"secrets", "configmaps", "rolebindings"}, resource.Resource)
		mayHoldData := resource.String() == "persistentvolumeclaims" && !options.WithoutVolumeData
		wouldBeDeleted := options.DeleteSource && !hiddenFromAdmins.Has(resource.String())
		if isBasic || mayHoldData || wouldBeDeleted {
			vital = append(vital, name)
		}
	}
	slices.Sort(all)
	slices.Sort(vital)
	if len(vital) > 0 && !options.SkipUnreadable {
		found.add(fmt.Errorf("you may not list %s, so any such objects would be lost; ask for permission to list them, or give --skip-unreadable", strings.Join(vital, ", ")))
	} else if len(all) > 0 {
		c.report.Warn("you may not list these types, so none of their objects is saved: " + strings.Join(all, ", "))
	}
}

// promisesReadiness reports whether an object is ready now, and can be expected to be ready again after a restore.
func promisesReadiness(object *unstructured.Unstructured, hasStatus bool) bool {
	mode, _, _ := unstructured.NestedString(object.Object, "spec", "mode")
	switch {
	case dependsOnCluster(object):
		return false
	case object.GroupVersionKind().GroupKind().String() == "ReadinessCheck.tenancy.copse.dev": // a gate that has opened says nothing of what exists now
		hasStatus = mode != string(v1alpha1.ReadinessOnce)
	}
	return hasStatus && health.Of(object, hasStatus).State == health.Ready
}

// dependsOnCluster reports whether an object may stay unready after a good restore. A claim may be bound only once
// a pod uses it, the source may still hold a load balancer's address, and the target may serve no metrics.
func dependsOnCluster(object *unstructured.Unstructured) bool {
	return slices.Contains([]string{
		"PersistentVolumeClaim", "ResourceClaim.resource.k8s.io", "Service", "Ingress.networking.k8s.io", "HorizontalPodAutoscaler.autoscaling",
	}, object.GroupVersionKind().GroupKind().String())
}
