package propagation

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/progress"
	"copse.dev/copse/internal/tree"
	"copse.dev/copse/internal/view"
	"copse.dev/copse/internal/watches"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// effective computes an EffectiveHierarchyConfig. Its twin is the Namespace.
func (e *Engine) effective(key watches.Key) (*v1alpha1.EffectiveHierarchyConfig, metav1.Object, error) {
	position := e.Forest.Position(key.Name)
	if !position.InTree {
		e.withdrawals.forget(key.Name)
		return nil, nil, view.ErrGone
	}
	holdings, _ := e.holdings(position.Path())
	if anyLoading(holdings) {
		return nil, nil, view.ErrNotYet
	}
	e.mu.RLock()
	failure := e.failures[key.Name]
	e.mu.RUnlock()

	todo := planFor(position, holdings)
	status := v1alpha1.EffectiveHierarchyConfigStatus{
		Overridden: position.Overridden(),
		Progress:   verdictFor(todo, holdings, failure).At(position.Namespace.Generation),
		Parent:     position.Parent,
		Ancestors:  position.Ancestors,
		Children:   e.Forest.Children(key.Name),
		Inherited:  sortedCopies(heldCopies(holdings)),
	}
	gone, expiry := e.withdrawals.recent(key.Name, time.Now())
	if len(gone) > 0 {
		status.Withdrawn = todo.explainWithdrawn(holdings, gone)
		e.publisher.TouchAfter(key, time.Until(expiry))
	}
	for _, h := range holdings {
		status.Resources = append(status.Resources, count(h, h.own()))
	}
	return &v1alpha1.EffectiveHierarchyConfig{Status: status}, position.Namespace, nil
}

func verdictFor(todo plan, holdings []holding, failure string) progress.Verdict {
	position := todo.position
	// A type that cannot be read, or a write that fails, is why a new namespace has no access yet.
	var withheld string
	if slices.ContainsFunc(todo.steps, todo.access.mayWait) {
		withheld = "inherited RoleBindings and workloads wait until every other copy is in place: "
	}
	if position.Namespace.DeletionTimestamp != nil {
		return progress.Reconciling("Terminating", "the namespace is being deleted")
	}
	if position.Fault != nil {
		return progress.Stalled(position.Fault.Reason, position.Fault.Message)
	}
	for _, h := range holdings {
		// A type that is not installed has nothing to copy. The HierarchyConfig reports it.
		if problem := h.state.Problem; problem != nil && problem.Reason != watches.ReasonTypeNotFound {
			return progress.Stalled(problem.Reason, withheld+problem.Message)
		}
	}
	switch {
	case failure != "":
		return progress.Stalled("WriteFailed", withheld+failure)
	case len(todo.steps) > 0:
		return progress.Reconciling("Propagating", progress.FirstOf("waiting for "+todo.steps[0].outcome(), len(todo.steps)))
	case !tree.SameKeys(position.Namespace, position.Desired()):
		return progress.Reconciling("Propagating", "waiting for the namespace's labels and annotations")
	case len(todo.complaints) > 0:
		return progress.Stalled(todo.complaints[0].reason, progress.FirstOf(todo.complaints[0].message, len(todo.complaints)))
	}
	return progress.Ready("Propagated", "every copy and label is in place")
}

func count(h holding, namespaces ...map[string]*object) v1alpha1.ResourceCount {
	result := v1alpha1.ResourceCount{Group: h.resource.Group, Version: h.state.Type.Version, Resource: h.resource.Resource, Mode: h.policy.Mode}
	for _, objects := range namespaces {
		for _, item := range objects {
			if item.isCopy {
				result.PropagatedObjects++
			} else if h.offers(item) {
				result.SourceObjects++
			}
		}
	}
	return result
}
