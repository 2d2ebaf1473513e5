package quota

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// descendants counts namespaces, from the forest. A namespace is keyed as "parent/name", and
// its name stands in for its UID, which is not known when Copse is about to create it.
type descendants struct{ forest *forest.Forest }

func namespaces(count int) corev1.ResourceList {
	return corev1.ResourceList{accounting.Descendants: *resource.NewQuantity(int64(count), resource.DecimalSI)}
}

func seenNamespace(name string) *ledger.Seen { return &ledger.Seen{UID: types.UID(name), Revision: 1} }

func (d descendants) hold(use func(count func(ledger.Quota) ledger.Count)) {
	use(func(quota ledger.Quota) ledger.Count {
		subtree, revision := d.forest.Subtree(quota.Top())
		return ledger.Count{
			// The members are the count, so the revision alone orders two counts.
			Members: ledger.Members{Digest: "descendants", Epoch: revision}, Revision: revision, Used: namespaces(len(subtree.Members) - 1),
			SawDeleted: func(types.UID) bool { return false },
			Find: func(key string) (*ledger.Seen, bool) {
				name := parseKey(key).Name
				seen := seenNamespace(name)
				if subtree.Has(name) {
					seen.Usage = namespaces(1)
				} else if at := tree.RevisionOf(d.forest.Namespace(name)); at == 0 || at > revision {
					seen = nil // the count has not met it, here or elsewhere
				}
				return seen, true
			},
		}
	})
}

// split charges each namespace to its parent. The top of a subtree that is moving in counts too.
func (d descendants) split(quota ledger.Quota, top string) (map[string]corev1.ResourceList, int) {
	subtree, _ := d.forest.Subtree(top)
	children := map[string]int{}
	for _, member := range subtree.Members {
		if member != quota.Top() {
			children[d.forest.Position(member).Parent]++
		}
	}
	usage := map[string]corev1.ResourceList{}
	for parent, count := range children {
		usage[parent] = namespaces(count)
	}
	return usage, 0
}

func (descendants) state(ledger.Quota) objects.WatchState { return objects.WatchState{Listed: true} }

// AdmitNamespace reserves room for a new namespace at a position. Its errors are those of Admit.
func (e *Engine) AdmitNamespace(ctx context.Context, position tree.Position, isDryRun bool) error {
	name := position.Namespace.Name
	if err := e.Forest.Await(ctx, tree.RevisionOf(position.Above[len(position.Above)-1])); err != nil {
		return undecided(err)
	}
	isCounted := func(record *ledger.Record) bool {
		_, isLimited := record.Quota.Hard[accounting.Descendants]
		return isLimited
	}
	if slices.ContainsFunc(e.Ledger.RecordsOn(position.Ancestors).Records, isCounted) {
		if err := e.awaitFreeName(ctx, name); err != nil {
			return err
		}
	}
	return e.admit(ctx, &waiter{
		resource: accounting.Namespaces, key: objects.Key{Namespace: position.Parent, Name: name}, isDryRun: isDryRun,
		attempt: ledger.Attempt{ID: string(uuid.NewUUID()), UID: types.UID(name)},
	})
}

// awaitFreeName waits until the forest has lost an earlier namespace of the name. A count
// that still held it would take it for the new one, and end the reservation too soon.
func (e *Engine) awaitFreeName(ctx context.Context, name string) error {
	for earlier := e.Forest.Namespace(name); earlier != nil; earlier = e.Forest.Namespace(name) {
		_, err := e.Reader.Object(ctx, namespacesV1, objects.Key{Name: name})
		if err == nil {
			return apierrors.NewAlreadyExists(accounting.Namespaces, name)
		}
		if apierrors.IsNotFound(err) {
			err = e.Forest.AwaitChange(ctx, name, tree.RevisionOf(earlier))
		}
		if err != nil {
			return undecided(err)
		}
	}
	return nil
}
