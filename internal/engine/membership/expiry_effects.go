package membership

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// This file has the warnings for a write that changes when a namespace ends. They go by the watch, since no decision rests on them.

// ttlsOver lists the Subnamespaces on a position's path whose expiry would delete the named namespace. That is the last of the path, or a child of it.
func (e *Engine) ttlsOver(position tree.Position, name string) (found []*v1alpha1.Subnamespace) {
	if !position.InTree {
		return nil
	}
	for _, namespace := range append(slices.Clip(position.Above), position.Namespace) {
		sub, isThere := e.Subnamespaces.Get(objects.Key{Namespace: namespace.Labels[v1alpha1.ParentLabel], Name: namespace.Name})
		if !isThere || sub.Status.ExpiresAt == nil || !owns(e.Forest.Rules(), sub, namespace) {
			continue
		}
		if sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyDelete && (sub.Name == name || sub.Spec.AllowCascadingDeletion) {
			found = append(found, sub)
		}
	}
	return found
}

// warnOfMovedEnd tells the user in ctx of each ttl that a move takes a namespace away from, or puts it under.
func (e *Engine) warnOfMovedEnd(ctx context.Context, d decision) {
	if !d.isMove() {
		return
	}
	name := d.to.Namespace.Name
	before, after := e.ttlsOver(d.from, name), e.ttlsOver(d.to, name)
	lacks := func(subs []*v1alpha1.Subnamespace, sub *v1alpha1.Subnamespace) bool {
		return !slices.ContainsFunc(subs, func(other *v1alpha1.Subnamespace) bool { return other.UID == sub.UID })
	}
	for _, sub := range before {
		if lacks(after, sub) {
			warning.AddWarning(ctx, "", fmt.Sprintf("after the move, %s no longer deletes namespace %s", describeTTL(sub), name))
		}
	}
	for _, sub := range after {
		if lacks(before, sub) {
			warning.AddWarning(ctx, "", fmt.Sprintf("after the move, %s deletes namespace %s", describeTTL(sub), name))
		}
	}
}

// warnOfEarlierEnd tells the user in ctx if the expiry of an ancestor would delete a namespace before its own ttl has run out.
func (e *Engine) warnOfEarlierEnd(ctx context.Context, sub *v1alpha1.Subnamespace) {
	if sub.Status.ExpiresAt == nil {
		return
	}
	for _, above := range e.ttlsOver(e.Forest.Position(sub.Namespace), sub.Name) {
		if above.Status.ExpiresAt.Before(sub.Status.ExpiresAt) {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s deletes namespace %s before its own ttl has run out; renew that Subnamespace too", describeTTL(above), sub.Name))
		}
	}
}

func describeTTL(sub *v1alpha1.Subnamespace) string {
	return fmt.Sprintf("the ttl of the Subnamespace %s in %s, which runs out at %s,", sub.Name, sub.Namespace, sub.Status.ExpiresAt.UTC().Format(time.RFC3339))
}
