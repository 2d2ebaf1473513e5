package transfer

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (r rights) toRemove(all []snapshot.Namespace) {
	for _, namespace := range all {
		if namespace.Subnamespace != nil {
			r.need(subnamespaces, *namespace.Parent, "get", "patch", "delete")
		} else {
			r[access.Right{Verb: "delete", Resource: namespaces, Namespace: namespace.Name, Name: namespace.Name}] = true
		}
	}
}

// removeSource deletes the subtree from the source, but only if it still holds nothing beyond what the target was verified to have.
func (t *Transfer) removeSource(ctx context.Context) error {
	t.Source.report.Step("Removing the source")
	live, err := t.Source.survey(ctx, t.Top, t.Saved.RemovingSource, t.Options)
	if err != nil {
		return err
	}
	var found problems
	live.checkReleased(&found)
	byName := t.Saved.NamespacesByName()
	for _, namespace := range live.Namespaces {
		if saved := byName[namespace.Name]; saved == nil || saved.UID != namespace.UID {
			found.add(fmt.Errorf("namespace %s is new", namespace.Name))
		}
	}
	for _, object := range live.Objects {
		if !t.hasSaved(object) {
			found.add(fmt.Errorf("%s is new, or was changed after it was saved", objects.Name(object.Manifest)))
		}
	}
	if err := found.err(changed + ", so nothing is deleted from it"); err != nil {
		return err
	}

	t.Saved.RemovingSource = true
	if err := t.Saved.Write(t.File); err != nil {
		return err
	}
	// Extension objects go first: unless their deletion is confirmed, they block the deletion of their namespace.
	forEach(&found, -1, live.extensions, func(extension *unstructured.Unstructured) error { return t.Source.Lifecycle.Delete(ctx, extension) })
	if err := found.err("removing the source's extension objects"); err != nil {
		return err
	}
	return t.removeNamespaces(ctx, live)
}

// hasSaved reports whether the snapshot holds an object as it is now. It merges first, so state that the object has since lost is no change.
func (t *Transfer) hasSaved(object snapshot.Object) bool {
	saved := t.Saved.Find(snapshot.KeyOf(object.Manifest))
	if saved == nil {
		return false
	}
	merged, err := snapshot.Merge(&snapshot.Snapshot{Objects: []snapshot.Object{*saved}}, &snapshot.Snapshot{Objects: []snapshot.Object{object}})
	return err == nil && objects.Digest(merged.Objects[0].Manifest) == objects.Digest(saved.Manifest)
}

// removeNamespaces deletes the source's namespaces, children first, so that no delete has to cascade. Kubernetes empties them afterwards.
func (t *Transfer) removeNamespaces(ctx context.Context, live *survey) error {
	byName := live.NamespacesByName()
	for _, namespace := range slices.Backward(t.Saved.Namespaces) {
		var err error
		now := byName[namespace.Name]
		switch {
		case now != nil && now.Subnamespace == nil:
			err = t.Source.kube.CoreV1().Namespaces().Delete(ctx, namespace.Name, *metav1.NewPreconditionDeleteOptions(string(namespace.UID)))
		case namespace.Subnamespace != nil: // a delete that was cut short may have left the Subnamespace
			err = t.Source.removeSubnamespace(ctx, namespace, now != nil)
		}
		if err != nil && !apierrors.IsNotFound(err) && (now != nil || !isNotFoundOrForbidden(err)) {
			return fmt.Errorf("removing namespace %s: %w", namespace.Name, err)
		}
	}
	return nil
}

func (c *Cluster) removeSubnamespace(ctx context.Context, namespace snapshot.Namespace, isLive bool) error {
	client := c.copse.Subnamespaces(*namespace.Parent)
	owner, err := client.Get(ctx, namespace.Name, metav1.GetOptions{})
	if err != nil || owner.UID != namespace.Subnamespace.GetUID() || !isLive && owner.Status.NamespaceUID != namespace.UID {
		return err
	}
	options := metav1.NewPreconditionDeleteOptions(string(owner.UID))
	if isLive {
		claims, err := c.kube.CoreV1().PersistentVolumeClaims(namespace.Name).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return err
		}
		// The caller has asked for the namespace to go, and has said what is to become of volumes.
		if hasClaims := len(claims.Items) > 0; owner.Spec.DeletionPolicy != v1alpha1.DeletionPolicyDelete || hasClaims && !owner.Spec.AllowCascadingDeletion {
			patch := fmt.Appendf(nil, `{"spec":{"deletionPolicy":%q,"allowCascadingDeletion":%t}}`, v1alpha1.DeletionPolicyDelete, hasClaims)
			if _, err := client.Patch(ctx, owner.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return err
			}
		}
		return client.Delete(ctx, owner.Name, *options)
	}
	// The survey also lacks a namespace that was moved away, or is hidden. Nothing in it has been verified.
	left, err := c.kube.CoreV1().Namespaces().Get(ctx, namespace.Name, metav1.GetOptions{})
	if !isNotFoundOrForbidden(err) && (err != nil || left.DeletionTimestamp == nil) {
		return err
	}
	options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
	return client.Delete(ctx, owner.Name, *options)
}
