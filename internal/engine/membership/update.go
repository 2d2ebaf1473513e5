package membership

import (
	"context"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// AwaitUpdate returns once the labels and annotations of a Subnamespace that was just updated are on its namespace,
// and its allow-lists hold in the whole subtree. If that takes too long, the user in ctx gets a warning.
func (e *Engine) AwaitUpdate(ctx context.Context, sub, old *v1alpha1.Subnamespace) {
	if maps.Equal(sub.Spec.Labels, old.Spec.Labels) && maps.Equal(sub.Spec.Annotations, old.Spec.Annotations) {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	if missing := e.awaitKeysOf(waiting, sub, old); missing != "" {
		warning.AddWarning(ctx, "", fmt.Sprintf("the Subnamespace %s is changed, but %s", sub.Name, missing))
	}
}

func (e *Engine) awaitKeysOf(ctx context.Context, sub, old *v1alpha1.Subnamespace) (missing string) {
	live, err := e.Host.CoreV1().Namespaces().Get(ctx, sub.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "its namespace does not exist"
	}
	if err == nil {
		err = e.Forest.Await(ctx, objects.Revision(live.ResourceVersion))
	}
	if err != nil {
		return fmt.Sprintf("Copse cannot tell whether its namespace has the change: %v", err)
	}
	if !owns(e.Forest.Rules(), sub, tree.NamespaceOf(live)) {
		return "it no longer owns the namespace of that name, which stays as it is"
	}
	missing = e.awaitKeys(ctx, sub.Name, func(position tree.Position) *tree.Namespace {
		// A later update takes this one's place.
		latest, found := e.Subnamespaces.Get(objects.KeyOf(sub))
		if found && latest.UID == sub.UID && latest.Generation > sub.Generation {
			return position.DesiredAs(latest)
		}
		return position.DesiredAs(sub)
	})
	if missing != "" || !tree.ChangesOwnLists(&tree.Namespace{Annotations: old.Spec.Annotations}, &tree.Namespace{Annotations: sub.Spec.Annotations}) {
		return missing
	}
	subtree, _ := e.Forest.Subtree(sub.Name)
	for _, name := range subtree.Members {
		if missing := e.awaitKeys(ctx, name, tree.Position.Desired); missing != "" {
			return missing
		}
	}
	return e.awaitListsSeen(ctx, subtree.Members...)
}

// awaitKeys waits until a namespace has the keys that it should have, and otherwise says what is missing.
func (e *Engine) awaitKeys(ctx context.Context, name string, desiredAt func(tree.Position) *tree.Namespace) (missing string) {
	for ctx.Err() == nil {
		position := e.Forest.Position(name)
		if !position.InTree || position.Namespace.DeletionTimestamp != nil {
			return ""
		}
		if position.Fault != nil {
			return fmt.Sprintf("namespace %s keeps its old labels and annotations, because its tree is broken: %s", name, position.Fault.Message)
		}
		fitted, tooLong := tree.Fit(position.Namespace, desiredAt(position))
		if !tree.SameKeys(position.Namespace, fitted) {
			_ = e.Forest.AwaitChange(ctx, name, tree.RevisionOf(position.Namespace)) // the loop sees the timeout
			continue
		}
		if tooLong != nil {
			return fmt.Sprintf("the labels and annotations do not fit on namespace %s: %v", name, tooLong)
		}
		return ""
	}
	return "the change may not have reached namespace " + name + " yet; Copse goes on writing it"
}
