package copies

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// VerdictFor returns the verdict of a namespace's EffectiveHierarchyConfig. failure is the message of a write that failed, or "".
// isPaced reports whether a copy of some size is waiting for its allowance of bytes.
func VerdictFor(todo plan, byType []PathObjects, failure string, isPaced func(Charge, int64) bool) conditions.Verdict {
	position := todo.position
	// If RoleBindings or workloads are waiting, the message of an unreadable type or a failed write says so: it is why there is no access yet.
	var withheld string
	if slices.ContainsFunc(todo.Steps, todo.Access.MayWait) {
		withheld = "inherited RoleBindings and workloads wait until every other copy is in place: "
	}
	if position.Namespace.DeletionTimestamp != nil {
		return conditions.Reconciling("Terminating", "the namespace is being deleted")
	}
	if position.Fault != nil {
		return conditions.Stalled(position.Fault.Reason, position.Fault.Message)
	}
	for _, h := range byType {
		// A type that is not installed has nothing to copy. The HierarchyConfig reports it, and one that only other subtrees use.
		if problem := h.State.Problem; problem != nil && problem.Reason != objects.ReasonTypeNotFound && h.hasModeOn(todo.path, isManaged) {
			return conditions.Stalled(problem.Reason, withheld+problem.Message)
		}
	}
	paced := slices.IndexFunc(todo.Steps, func(s Step) bool {
		return s.Source != nil && !s.WithdrawsAccess() && isPaced(ChargeOf(position, s), s.Source.Size)
	})
	switch {
	case failure != "":
		return conditions.Stalled("WriteFailed", withheld+failure)
	case paced >= 0:
		waiting := conditions.FirstOf("waiting for "+todo.Steps[paced].outcome(), len(todo.Steps))
		return conditions.Reconciling("CopiesPaced", withheld+waiting+": "+ChargeOf(position, todo.Steps[paced]).why())
	case len(todo.Steps) > 0:
		return conditions.Reconciling("Propagating", conditions.FirstOf("waiting for "+todo.Steps[0].outcome(), len(todo.Steps)))
	case !tree.SameKeys(position.Namespace, position.Desired()):
		return waitingForKeys(position, isPaced)
	case todo.Account.IsPending():
		return conditions.Reconciling("Propagating", "waiting for "+todo.Account.waitsFor)
	case len(todo.Warnings) > 0:
		return conditions.Stalled(todo.Warnings[0].Reason, conditions.FirstOf(todo.Warnings[0].Message, len(todo.Warnings)))
	}
	return conditions.Ready("Propagated", "every copy and label is in place")
}

func waitingForKeys(position tree.Position, isPaced func(Charge, int64) bool) conditions.Verdict {
	const waiting = "waiting for the namespace's labels and annotations"
	fitted, _ := tree.Fit(position.Namespace, position.Desired()) // the write reports a lack of room
	charge, size := ChargeOfKeys(position, fitted)
	if size > 0 && isPaced(charge, size) {
		return conditions.Reconciling("CopiesPaced", waiting+", because Copse paces changes to allow-lists as it paces copies: "+charge.why())
	}
	return conditions.Reconciling("Propagating", waiting)
}

// CountOf counts the sources and the copies of one type among the objects of one namespace, to which h must be narrowed.
func CountOf(h PathObjects, items map[string]*Object) v1alpha1.ResourceCount {
	result := v1alpha1.ResourceCount{Group: h.Resource.Group, Version: h.State.Type.Version, Resource: h.Resource.Resource, Mode: h.Policy.Mode}
	for _, item := range items {
		if item.IsCopy {
			result.PropagatedObjects++
		} else if h.Offers(item) {
			result.SourceObjects++
		}
	}
	return result
}

// HeldCopies returns the copies, of all types, that the last namespace of the path holds.
func HeldCopies(byType []PathObjects) sets.Set[v1alpha1.InheritedObject] {
	copies := sets.New[v1alpha1.InheritedObject]()
	for _, h := range byType {
		for name, held := range h.Own() {
			if held.IsCopy {
				copies.Insert(v1alpha1.InheritedObject{Group: h.Resource.Group, Resource: h.Resource.Resource, Name: name, From: held.From})
			}
		}
	}
	return copies
}

// SortedCopies returns the copies sorted by group, resource and name.
func SortedCopies(copies sets.Set[v1alpha1.InheritedObject]) []v1alpha1.InheritedObject {
	sorted := copies.UnsortedList()
	slices.SortFunc(sorted, func(a, b v1alpha1.InheritedObject) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name))
	})
	return sorted
}
