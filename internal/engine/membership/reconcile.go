package membership

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// reconcile writes a Subnamespace's labels and annotations to its namespace, and updates its status. It never creates a namespace,
// and deletes one only to finish the deletion of its parent: all else takes a request, with its sender's rights.
func (e *Engine) reconcile(ctx context.Context, key objects.Key) error {
	sub, found := e.Subnamespaces.Get(key)
	if !found {
		return nil
	}
	if parent := e.Forest.Namespace(key.Namespace); parent != nil && parent.DeletionTimestamp != nil && sub.DeletionTimestamp == nil {
		return e.deleteWithParent(ctx, sub)
	}
	updated, rules, position := sub.DeepCopy(), e.Forest.Rules(), e.Forest.Position(key.Name)
	var verdict conditions.Verdict
	var writeErr error
	if owns(rules, sub, position.Namespace) && position.Namespace.DeletionTimestamp == nil {
		updated.Status.NamespaceUID = position.Namespace.UID
		if position.Fault == nil {
			writeErr = e.writeKeys(ctx, sub, position)
		}
		if apierrors.IsConflict(writeErr) || apierrors.IsNotFound(writeErr) {
			return nil // the watch event of the other change enqueues the key again
		}
		var known bool
		verdict, known = e.ownedVerdict(rules, sub, position, writeErr)
		if !known {
			return nil
		}
	} else if left := objects.LongestWrite - time.Since(sub.CreationTimestamp.Time); sub.Status.NamespaceUID == "" && left > 0 {
		e.reconciling.AddAfter(key, left)
		return nil // its create may still be under way
	} else {
		verdict = unownedVerdict(position)
	}

	if expiry.ReasonOf(sub) == "" { // otherwise the expirer writes the conditions, until a renewal
		updated.Status.Progress = verdict.At(sub.Generation)
	}
	return cmp.Or(view.WriteStatus(ctx, e.statusPace.Wrap(e.Own.Subnamespaces(key.Namespace)), sub, updated), writeErr)
}

// writeKeys writes as much of a Subnamespace's labels and annotations as there is room for.
func (e *Engine) writeKeys(ctx context.Context, sub *v1alpha1.Subnamespace, position tree.Position) error {
	held, desired := position.Namespace, position.DesiredAs(sub)
	// If only what the namespace inherits has changed, the write is left to the propagation engine, which paces it.
	if tree.SameKeys(held, desired) || tree.SameKeys(position.Desired(), desired) {
		return nil
	}
	fitted, tooLong := tree.Fit(held, desired)
	_, err := client.WriteNamespaceKeys(ctx, e.Host.CoreV1().Namespaces(), held, fitted, nil)
	if apierrors.IsConflict(err) && tree.ChangesOwnLists(held, desired) {
		err = cmp.Or(e.insistOnLists(ctx, sub, position), err)
	}
	return cmp.Or(err, tooLong)
}

// insistOnLists writes a Subnamespace's keys with no precondition, or a tenant could keep a list out by editing its namespace without pause.
func (e *Engine) insistOnLists(ctx context.Context, sub *v1alpha1.Subnamespace, position tree.Position) error {
	namespaces := e.Host.CoreV1().Namespaces()
	live, err := namespaces.Get(ctx, sub.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	position.Namespace = tree.NamespaceOf(live)
	if !owns(e.Forest.Rules(), sub, position.Namespace) {
		return nil
	}
	position.Namespace.ResourceVersion = ""
	desired, _ := tree.Fit(position.Namespace, position.DesiredAs(sub)) // the next reconcile reports a lack of room
	_, err = client.WriteNamespaceKeys(ctx, namespaces, position.Namespace, desired, nil)
	return err
}

func (e *Engine) ownedVerdict(rules *tree.Rules, sub *v1alpha1.Subnamespace, position tree.Position, writeErr error) (verdict conditions.Verdict, known bool) {
	if writeErr != nil {
		return conditions.Stalled("WriteFailed", "writing the namespace's labels and annotations: "+writeErr.Error()), true
	}
	if errs := refusedKeys(rules, sub, &v1alpha1.Subnamespace{}, position); len(errs) > 0 {
		return conditions.Stalled("KeyRefused", conditions.FirstOf(errs[0].Error(), len(errs))), true
	}
	effective, found := e.Effective.Get(objects.Key{Namespace: sub.Name, Name: sub.Name})
	if !found || effective.UID != view.UIDOf(position.Namespace) {
		return verdict, false
	}
	verdict = conditions.VerdictOf(effective.Status.Progress)
	// Once Ready, it does not go back to Reconciling, or each edit of a source would cost two writes for every Subnamespace below.
	wasReady := sub.Status.ObservedGeneration == sub.Generation && conditions.VerdictOf(sub.Status.Progress).Condition == v1alpha1.ConditionReady
	return verdict, verdict.Condition != v1alpha1.ConditionReconciling || !wasReady
}

func unownedVerdict(position tree.Position) conditions.Verdict {
	if position.Namespace == nil || position.Namespace.DeletionTimestamp != nil {
		return conditions.Stalled("NamespaceMissing", "the namespace was deleted; to get a new namespace, delete this Subnamespace and create it again")
	}
	return conditions.Stalled("NotOwned", "the namespace has moved or was replaced, so this Subnamespace does not own it; deleting the Subnamespace leaves the namespace alone")
}
