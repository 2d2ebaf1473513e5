package quota

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// AdmitNamespace reserves room for a new namespace at a position. Its errors are those of Admit.
func (a *admitter) AdmitNamespace(ctx context.Context, position tree.Position, isDryRun bool) error {
	name := position.Namespace.Name
	if err := a.Forest.Await(ctx, tree.RevisionOf(position.Above[len(position.Above)-1])); err != nil {
		return undecided(err)
	}
	if err := a.moves.checkAwaited(position); err != nil {
		return apierrors.NewForbidden(accounting.Namespaces, name, err)
	}
	isCounted := func(record *ledger.Record) bool {
		_, isLimited := record.Quota.Hard[accounting.Descendants]
		return isLimited
	}
	if slices.ContainsFunc(a.Ledger.RecordsOn(position.Ancestors).Records, isCounted) {
		if err := a.awaitFreeName(ctx, name); err != nil {
			return err
		}
	}
	object, err := accounting.ObjectOf(accounting.Namespaces, map[string]any{}) // a namespace is only counted
	if err != nil {
		return err
	}
	return a.admit(ctx, &waiter{
		resource: accounting.Namespaces, key: objects.Key{Namespace: position.Parent, Name: name}, isDryRun: isDryRun,
		attempt: ledger.Attempt{ID: string(uuid.NewUUID()), UID: types.UID(name)}, object: object,
	})
}

// awaitFreeName waits until the forest has dropped an earlier namespace of the same name. A count
// that still held it would take it for the new one, and end the reservation too soon.
func (a *admitter) awaitFreeName(ctx context.Context, name string) error {
	for earlier := a.Forest.Namespace(name); earlier != nil; earlier = a.Forest.Namespace(name) {
		_, err := a.Reader.Object(ctx, namespacesV1, objects.Key{Name: name})
		if err == nil {
			return apierrors.NewAlreadyExists(accounting.Namespaces, name)
		}
		if apierrors.IsNotFound(err) {
			err = a.Forest.AwaitChange(ctx, name, tree.RevisionOf(earlier))
		}
		if err != nil {
			return undecided(err)
		}
	}
	return nil
}
