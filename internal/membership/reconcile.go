package membership

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/progress"
	"copse.dev/copse/internal/tree"
	"copse.dev/copse/internal/view"
	"copse.dev/copse/internal/watches"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// reconcile writes a Subnamespace's keys to its namespace, and its status. It never makes a namespace,
// and deletes one only to finish the deletion of its parent: all else takes a request, with its sender's rights.
func (e *Engine) reconcile(ctx context.Context, key watches.Key) error {
	sub, found := e.Subnamespaces.Get(key)
	if !found {
		return nil
	}
	if parent := e.Forest.Namespace(key.Namespace); parent != nil && parent.DeletionTimestamp != nil && sub.DeletionTimestamp == nil {
		return e.deleteWithParent(ctx, sub)
	}
	updated, rules, position := sub.DeepCopy(), e.Forest.Rules(), e.Forest.Position(key.Name)
	var verdict progress.Verdict
	var writeErr error
	if owns(rules, sub, position.Namespace) && position.Namespace.DeletionTimestamp == nil {
		updated.Status.NamespaceUID = position.Namespace.UID
		if position.Fault == nil {
			_, writeErr = tree.WriteKeys(ctx, e.Host.CoreV1().Namespaces(), position.Namespace, position.DesiredAs(sub), nil)
		}
		if apierrors.IsConflict(writeErr) || apierrors.IsNotFound(writeErr) {
			return nil // the change that came first brings the key back
		}
		var known bool
		if verdict, known = e.ownedVerdict(rules, sub, position, writeErr); !known {
			return nil
		}
	} else if left := intentLife - time.Since(sub.CreationTimestamp.Time); sub.Status.NamespaceUID == "" && left > 0 {
		e.reconciling.AddAfter(key, left)
		return nil // its create may still be under way
	} else {
		verdict = unownedVerdict(position)
	}

	updated.Status.Progress = verdict.At(sub.Generation)
	progress.Stamp(&updated.Status.Progress, sub.Status.Conditions, metav1.Now())
	if !equality.Semantic.DeepEqual(updated.Status, sub.Status) {
		if _, err := e.Own.Subnamespaces(key.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("updating the status: %w", err)
		}
	}
	return writeErr
}

func (e *Engine) ownedVerdict(rules *tree.Rules, sub *v1alpha1.Subnamespace, position tree.Position, writeErr error) (verdict progress.Verdict, known bool) {
	if writeErr != nil {
		return progress.Stalled("WriteFailed", "writing the namespace's labels and annotations: "+writeErr.Error()), true
	}
	if errs := refusedKeys(rules, sub, &v1alpha1.Subnamespace{}, position); len(errs) > 0 {
		return progress.Stalled("KeyRefused", progress.FirstOf(errs[0].Error(), len(errs))), true
	}
	effective, found := e.Effective.Get(watches.Key{Namespace: sub.Name, Name: sub.Name})
	if !found || effective.UID != view.UIDOf(position.Namespace) {
		return verdict, false
	}
	verdict = progress.VerdictOf(effective.Status.Progress)
	// Once it has been Ready, each edit of a source would otherwise cost two writes for every Subnamespace below.
	wasReady := sub.Status.ObservedGeneration == sub.Generation && progress.VerdictOf(sub.Status.Progress).Condition == v1alpha1.ConditionReady
	return verdict, verdict.Condition != v1alpha1.ConditionReconciling || !wasReady
}

func unownedVerdict(position tree.Position) progress.Verdict {
	if position.Namespace == nil || position.Namespace.DeletionTimestamp != nil {
		return progress.Stalled("NamespaceMissing", "the namespace was deleted; delete this object, and create it again for a new one")
	}
	return progress.Stalled("NotOwned", "the namespace of this name has moved, or is another one; deleting this object will leave it alone")
}
