package membership

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Release deletes the namespace of a Subnamespace that the user in ctx is deleting, if it owns one and neither
// its policy nor the request asks to keep it. The caller calls done once the record's delete has landed or failed.
func (e *Engine) Release(ctx context.Context, sub *v1alpha1.Subnamespace, asksToOrphan bool, dryRun []string) (done func(), err error) {
	isDryRun := len(dryRun) > 0
	if sub.Spec.DeletionPolicy != v1alpha1.DeletionPolicyDelete {
		return func() {}, e.newReview(ctx).recordDeletedAncestors(sub, dryRun)
	}
	if asksToOrphan {
		r := e.newReview(ctx)
		done, err = r.keep(sub, isDryRun)
		if err == nil {
			if err = r.recordDeletedAncestors(sub, dryRun); err != nil {
				done()
			}
		}
		if !errors.Is(err, errMustGo) {
			return done, err
		}
	}
	return func() {}, e.newReview(ctx).deleteNamespace(sub, dryRun)
}

var errMustGo = errors.New("an ancestor is being deleted; to keep the namespace, move it")

// keep takes a turn for a write that lets a namespace outlive its Subnamespace.
// Together with an ancestor's deletion, that would cut the namespace off from its tree.
func (r *review) keep(sub *v1alpha1.Subnamespace, isDryRun bool) (done func(), err error) {
	r.writesRecord = true
	return r.inTurn(sub.Name, isDryRun, func() error {
		r.reshapes = true
		if fault := r.placeOf(sub).Fault; fault != nil && fault.Reason == tree.ReasonAncestorTerminating && !r.isClusterAdmin() {
			return errMustGo
		}
		return nil
	})
}

func (r *review) deleteNamespace(sub *v1alpha1.Subnamespace, dryRun []string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		done, err := r.inTurn(sub.Name, len(dryRun) > 0, func() error {
			if err := r.checkRelease(sub); err != nil {
				return apierrors.NewForbidden(subnamespaces, sub.Name, err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		defer done()
		if !r.reshapes {
			return nil
		}
		owned := r.namespace(sub.Name)
		err = r.Host.CoreV1().Namespaces().Delete(r.ctx, sub.Name, metav1.DeleteOptions{
			DryRun: dryRun, Preconditions: &metav1.Preconditions{UID: &owned.UID, ResourceVersion: &owned.ResourceVersion},
		})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// checkRelease sets reshapes if there is a namespace to delete.
func (r *review) checkRelease(sub *v1alpha1.Subnamespace) error {
	namespace := r.namespace(sub.Name)
	if !owns(r.rules, sub, namespace) || namespace.DeletionTimestamp != nil {
		return nil
	}
	// The parent's own deletion was checked, and must be able to finish.
	if parent := r.namespace(sub.Namespace); parent != nil && parent.DeletionTimestamp != nil {
		r.reshapes = true
		return nil
	}
	const howToCascade = "set spec.allowCascadingDeletion"
	if err := r.checkDelete(namespace, sub.Spec.AllowCascadingDeletion, howToCascade); err != nil || sub.Spec.AllowCascadingDeletion {
		return err
	}
	claims, err := r.Host.CoreV1().PersistentVolumeClaims(sub.Name).List(r.ctx, metav1.ListOptions{Limit: 1})
	if r.found(err, "listing PersistentVolumeClaims") && len(claims.Items) > 0 {
		return fmt.Errorf("it holds the PersistentVolumeClaim %s; delete the claims first or, to delete them and their data too, %s", claims.Items[0].Name, howToCascade)
	}
	return nil
}

// deleteWithParent deletes a Subnamespace whose parent is being deleted. Kubernetes would too, but only once the parent's
// last pod has gone. A tenant can put that off for ever, and meanwhile no new policy would reach the namespaces below.
func (e *Engine) deleteWithParent(ctx context.Context, sub *v1alpha1.Subnamespace) error {
	// The forest may still show an earlier namespace of that name.
	parent, err := e.Host.CoreV1().Namespaces().Get(ctx, sub.Namespace, metav1.GetOptions{})
	if err == nil && parent.DeletionTimestamp != nil {
		err = e.Own.Subnamespaces(sub.Namespace).Delete(ctx, sub.Name, *metav1.NewPreconditionDeleteOptions(string(sub.UID)))
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting it along with its parent: %w", err)
	}
	return nil
}
