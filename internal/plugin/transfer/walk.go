package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var (
	subnamespaceKind = v1alpha1.SchemeGroupVersion.WithKind("Subnamespace")
	subnamespaces    = v1alpha1.Resource("subnamespaces")
	namespaces       = corev1.Resource("namespaces")
)

// walk reads a subtree's namespaces, parents first, and skips those that are being deleted.
// While a transfer is removing them, a namespace that can no longer be read counts as deleted.
func (c *Cluster) walk(ctx context.Context, top string, isRemoving bool) (found []snapshot.Namespace, err error) {
	seen := sets.New[string]()
	for level := []string{top}; len(level) > 0; {
		saved, children := make([]*snapshot.Namespace, len(level)), make([][]string, len(level))
		reads, reading := errgroup.WithContext(ctx)
		reads.SetLimit(parallelRequests)
		for i, name := range level {
			reads.Go(func() (err error) {
				saved[i], children[i], err = c.visit(reading, name, name == top, isRemoving)
				return err
			})
		}
		if err := reads.Wait(); err != nil {
			return nil, err
		}
		for _, namespace := range saved {
			if namespace == nil {
				continue
			}
			if seen.Has(namespace.Name) {
				return nil, fmt.Errorf("namespace %s is its own ancestor; move it out of that cycle first", namespace.Name)
			}
			seen.Insert(namespace.Name)
			found = append(found, *namespace)
		}
		level = slices.Concat(children...)
	}
	return found, nil
}

// visit reads one namespace of a walk. It returns nil for one that the walk skips.
func (c *Cluster) visit(ctx context.Context, name string, isTop, isRemoving bool) (*snapshot.Namespace, []string, error) {
	live, err := c.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case isRemoving && isNotFoundOrForbidden(err), !isTop && apierrors.IsNotFound(err):
		return nil, nil, nil
	case err != nil:
		return nil, nil, fmt.Errorf("reading namespace %s: %w", name, err)
	case live.DeletionTimestamp != nil && isTop && !isRemoving:
		return nil, nil, fmt.Errorf("namespace %s is being deleted", name)
	case live.DeletionTimestamp != nil:
		return nil, nil, nil
	}
	saved, children, err := c.describe(ctx, live, isTop)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the position of namespace %s in its tree: %w", name, err)
	}
	return &saved, children, nil
}

func (c *Cluster) describe(ctx context.Context, live *corev1.Namespace, isTop bool) (saved snapshot.Namespace, children []string, err error) {
	own, asked := tree.Own(tree.NamespaceOf(live))
	delete(own.Labels, corev1.LabelMetadataName)
	delete(own.Annotations, objects.OriginAnnotation)
	delete(own.Annotations, corev1.LastAppliedConfigAnnotation) // it names the old parent
	saved = snapshot.Namespace{Name: live.Name, UID: live.UID, Labels: own.Labels, Annotations: own.Annotations}
	parent, inTree := live.Labels[v1alpha1.ParentLabel]
	if !inTree {
		return saved, nil, nil
	}
	effective, err := c.copse.EffectiveHierarchyConfigs(live.Name).Get(ctx, live.Name, metav1.GetOptions{})
	if err != nil {
		return saved, nil, err
	}
	saved.Parent, saved.Ready = &parent, meta.IsStatusConditionTrue(effective.Status.Conditions, v1alpha1.ConditionReady)
	if isTop {
		saved.ListsAbove = slices.DeleteFunc(effective.Status.Allowed, func(list v1alpha1.AllowList) bool { return list.From == live.Name })
		saved.PodSecurityAbove = levelAbove(live)
	}
	if isOwned(live) {
		saved.Subnamespace, err = c.ownerOf(ctx, parent, asked)
	}
	return saved, effective.Status.Children, err
}

// isOwned reports whether a Subnamespace in its parent has made or claimed a namespace.
func isOwned(namespace *corev1.Namespace) bool {
	owner := namespace.Annotations[v1alpha1.SubnamespaceOfAnnotation]
	return owner != "" && owner == namespace.Labels[v1alpha1.ParentLabel]
}

// ownerOf returns the manifest of the Subnamespace that owns a namespace, or nil if that Subnamespace has been deleted.
func (c *Cluster) ownerOf(ctx context.Context, parent string, asked *tree.Namespace) (*unstructured.Unstructured, error) {
	ref := objects.Ref(subnamespaceKind, parent, asked.Name)
	owner, err := c.Get(ctx, ref)
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err): // the top namespace's Subnamespace lies outside the subtree
		ref.Object["spec"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&v1alpha1.SubnamespaceSpec{Labels: asked.Labels, Annotations: asked.Annotations})
		return ref, errors.Join(err, c.warnOfUnreadTTL(ctx, parent, asked.Name))
	case err != nil:
		return nil, err
	}
	saved := objects.Portable(owner)
	objects.DropMoveRequest(saved)
	return saved, nil
}

// warnOfUnreadTTL warns if a namespace expires, for a caller who cannot read its Subnamespace.
func (c *Cluster) warnOfUnreadTTL(ctx context.Context, parent, name string) error {
	mine, err := c.copse.MyNamespaces().Get(ctx, name, metav1.GetOptions{})
	if err == nil && mine.Status.ExpiresAt != nil {
		c.report.Warn(fmt.Sprintf("namespace %s has a ttl, which is not saved, because you may not read its Subnamespace in %s; set it again in the target", name, parent))
	}
	return err
}

// Get reads an object of any kind.
func (c *Cluster) Get(ctx context.Context, ref *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	client, err := c.kinds.For(ctx, ref)
	if err != nil {
		return nil, err
	}
	return client.Get(ctx, ref.GetName(), metav1.GetOptions{})
}
