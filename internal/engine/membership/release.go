package membership

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Release deletes the namespace of a Subnamespace that the user in ctx is deleting, if it owns one and neither
// its policy nor the request asks to keep it. The caller calls done once the Subnamespace's delete has landed or failed.
func (e *Engine) Release(ctx context.Context, sub *v1alpha1.Subnamespace, asksToOrphan bool, dryRun []string) (done func(), err error) {
	r, err := e.newReader(ctx)
	if err != nil {
		return nil, err
	}
	if sub.Spec.DeletionPolicy != v1alpha1.DeletionPolicyDelete {
		return func() {}, r.retain(sub, dryRun)
	}
	if !asksToOrphan {
		return func() {}, r.deleteNamespace(sub, dryRun)
	}
	done, err = r.keep(sub, len(dryRun) > 0)
	if errors.Is(err, errMustGo) {
		return func() {}, r.deleteNamespace(sub, dryRun)
	}
	if err != nil {
		return nil, err
	}
	if err := r.retain(sub, dryRun); err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// retain records on a namespace that it outlives its Subnamespace on purpose.
func (r *reader) retain(sub *v1alpha1.Subnamespace, dryRun []string) error {
	if err := r.recordDeletedAncestors(sub, dryRun); err != nil {
		return err
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		kept, err := r.again(false).namespace(sub.Name)
		if err != nil || !owns(r.rules, sub, kept) || kept.DeletionTimestamp != nil {
			return err
		}
		marked := *kept
		marked.Annotations = labels.Merge(kept.Annotations, labels.Set{v1alpha1.RetainedAnnotation: "true"})
		_, err = client.WriteNamespaceKeys(r.ctx, r.Host.CoreV1().Namespaces(), kept, &marked, dryRun)
		return err
	})
	// Only doctor reads the mark, so a namespace that cannot take it does not hold up the delete.
	if err != nil {
		warning.AddWarning(r.ctx, "", fmt.Sprintf("namespace %s is kept, but kubectl copse doctor will list it as having lost its Subnamespace, because it could not be annotated %s=true: %v",
			sub.Name, v1alpha1.RetainedAnnotation, err))
	}
	return nil
}

// keep decides on and announces a write that lets a namespace outlive its Subnamespace.
func (r *reader) keep(sub *v1alpha1.Subnamespace, isDryRun bool) (done func(), err error) {
	t, err := r.takeTurn(write{sub.Name, toSubnamespace, isDryRun}, func(r *reader) (decision, error) { return r.decider().decideKeep(sub) })
	return t.done, err
}

func (r *reader) deleteNamespace(sub *v1alpha1.Subnamespace, dryRun []string) error {
	return r.deleteAsDecided(sub.Name, dryRun, func(r *reader) (decision, error) { return r.decider().decideRelease(sub) })
}

// deleteAsDecided deletes a namespace in its turn, if the decision says so. It deletes only the version that the decision has read.
func (r *reader) deleteAsDecided(name string, dryRun []string, decide func(*reader) (decision, error)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		t, err := r.takeTurn(write{name, byCopse, len(dryRun) > 0}, func(r *reader) (decision, error) {
			result, err := decide(r)
			return result, forbidden(subnamespaces, name, err)
		})
		if err != nil {
			return err
		}
		defer t.done()
		if !t.reshapes {
			return nil
		}
		owned := t.reader.read[name]
		err = r.Host.CoreV1().Namespaces().Delete(r.ctx, name, metav1.DeleteOptions{
			DryRun: dryRun, Preconditions: &metav1.Preconditions{UID: &owned.UID, ResourceVersion: &owned.ResourceVersion},
		})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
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
