package propagation

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// bytesOfListsInAUnit is how much text of allow-lists counts as one unit of work, as one object of a plan does.
const bytesOfListsInAUnit = 8

// costOfAllowLists returns the units of work that reading the lists on a path takes, so that a tenant with long lists pays for them itself.
func costOfAllowLists(position tree.Position) int64 {
	size := allow.Size(position.Namespace.Annotations)
	for _, ancestor := range position.Above {
		size += allow.Size(ancestor.Annotations)
	}
	return int64(size / bytesOfListsInAUnit)
}

// errKeysPaced is no failure: the namespace is in line for an allowance of bytes, and a grant wakes it.
var errKeysPaced = errors.New("the namespace's labels and annotations wait for the allowance of bytes to refill")

// payForKeys charges the write of a namespace's keys, or notes that it has to wait. Call refund if nothing is then stored.
func (e *Engine) payForKeys(t *turn, position tree.Position, next *tree.Namespace) (refund func(), isPaid bool) {
	refund = func() {}
	if tree.SameKeys(position.Namespace, next) {
		return refund, true
	}
	charge, size := copies.ChargeOfKeys(position, next)
	if size > 0 {
		s := copies.Step{Type: objects.Type{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("namespaces")}, Name: t.namespace, Source: &copies.Object{Size: size}}
		refund, isPaid = e.pacer.take(t.namespace, t.tenant, charge, s)
		if !isPaid {
			t.pass.paced[charge] = append(t.pass.paced[charge], pacedCopy{nameOf(s), size})
			return nil, false
		}
	}
	t.spend(writeCost + writeCost*size/copies.LargeCopy)
	t.giveWay()
	return refund, true
}

// ListsVerdictChanged enqueues the views of the namespaces that are under allow-lists.
func (e *Engine) ListsVerdictChanged() {
	names := slices.DeleteFunc(e.Forest.TreeNames(), func(name string) bool { return !tree.HasAllowLists(e.Forest.Namespace(name)) })
	e.publisher.Enqueue(viewKeys(names)...)
}

// describeAllowLists adds to a view the lists that are written on its namespace. The view stays Ready only if they are enforced as they were meant.
func (e *Engine) describeAllowLists(status *v1alpha1.EffectiveHierarchyConfigStatus, namespace *tree.Namespace) {
	if !tree.HasAllowLists(namespace) {
		return
	}
	status.Allowed = allow.Held(namespace.Annotations)
	if conditions.VerdictOf(status.Progress).Condition != v1alpha1.ConditionReady {
		return
	}
	if verdict := e.allowListsVerdict(namespace); verdict.Condition != v1alpha1.ConditionReady {
		status.Progress = verdict.At(namespace.Generation)
	}
}

func (e *Engine) allowListsVerdict(namespace *tree.Namespace) conditions.Verdict {
	if namespace.Labels[allow.Label] != allow.InForce {
		return conditions.Stalled("NoRoomForAllowLists",
			"the annotations of this namespace or an ancestor leave no space for its Subnamespace's allow-lists, so every list allows nothing; remove some annotations there")
	}
	if err := allow.CheckAll(namespace.Annotations); err != nil {
		return conditions.Stalled("AllowListInvalid", "an allow-list is malformed, so only its valid entries are allowed: "+err.Error())
	}
	if e.ListsVerdict == nil {
		return conditions.Ready("Written", "the lists are written")
	}
	return e.ListsVerdict()
}

// insistOnAllowLists writes only the allow-lists, after a write of all keys has met a conflict. It sets no precondition,
// or a tenant could keep a list out by editing its namespace without pause. If this overwrites a newer list, the next turn mends that.
func (e *Engine) insistOnAllowLists(ctx context.Context, position tree.Position, desired *tree.Namespace) error {
	held := position.Namespace
	if !tree.HasAllowLists(desired) || tree.SameKeys(held, tree.WithAllowListsOf(held, desired)) {
		return nil
	}
	live, err := e.Namespaces.Get(ctx, held.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	position.Namespace = tree.NamespaceOf(live)
	if parent, inTree := e.Forest.Rules().ParentOf(position.Namespace); !inTree || parent != position.Parent {
		return nil
	}
	position.Namespace.ResourceVersion = ""
	fitted, _ := tree.Fit(position.Namespace, position.Desired()) // the next turn reports a lack of room
	_, err = client.WriteNamespaceKeys(ctx, e.Namespaces, position.Namespace, tree.WithAllowListsOf(position.Namespace, fitted), nil)
	return err
}
