package propagation

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// pacedCheckDelay is how often a replica that does not lead looks again whether a missing copy waits for its allowance. No event tells it.
const pacedCheckDelay = 10 * time.Second

// effective computes the EffectiveHierarchyConfig of a namespace, and also returns the Namespace, which is the view's twin.
func (e *Engine) effective(key objects.Key) (*v1alpha1.EffectiveHierarchyConfig, metav1.Object, error) {
	position := e.Forest.Position(key.Name)
	if !position.InTree {
		e.withdrawals.forget(key.Name)
		return nil, nil, view.ErrGone
	}
	byType, _ := e.objectsIn(position.Path())
	if copies.AnyLoading(byType) {
		return nil, nil, view.ErrNotYet
	}
	e.mu.RLock()
	failure := e.failures[key.Name]
	e.mu.RUnlock()

	e.viewing.spend(position.Path(), costOfPlan(byType)+costOfAllowLists(position))
	isLeading := e.isLeading.Load()
	isPaced := func(charge copies.Charge, size int64) bool {
		if isLeading {
			return e.pacer.isWaiting(key.Name, charge)
		}
		return e.pacer.isUsedUp(charge, size)
	}
	todo := copies.PlanFor(position, byType)
	account, accountWatch := e.accountIn(key.Name)
	todo.AddAccount(byType, account, accountWatch)
	if todo.Account.IsPending() && accountWatch.Loading() {
		return nil, nil, view.ErrNotYet // or every restart would take these namespaces out of Ready for a moment
	}
	status := v1alpha1.EffectiveHierarchyConfigStatus{
		Overridden: position.Overridden(),
		Progress:   copies.VerdictFor(todo, byType, failure, isPaced).At(position.Namespace.Generation),
		Parent:     position.Parent,
		Ancestors:  position.Ancestors,
		Children:   e.Forest.Children(key.Name),
		Inherited:  copies.SortedCopies(copies.HeldCopies(byType)),
	}
	e.describeAllowLists(&status, position.Namespace)
	if !isLeading && len(todo.Steps) > 0 && !isFrozen(position) {
		e.publisher.EnqueueAfter(key, pacedCheckDelay)
	}
	gone, expiry := e.withdrawals.recent(key.Name, time.Now())
	if len(gone) > 0 {
		status.Withdrawn = todo.ExplainWithdrawn(byType, gone)
		e.publisher.EnqueueAfter(key, time.Until(expiry))
	}
	path := position.Path()
	for _, h := range byType {
		status.Resources = append(status.Resources, copies.CountOf(h.For(path), h.Own()))
	}
	status.SourceModes = copies.SourceModes(path, byType)
	return &v1alpha1.EffectiveHierarchyConfig{Status: status}, position.Namespace, nil
}
