package index

import (
	"cmp"
	"context"
	"fmt"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
)

// fewNamespaces is the most namespaces that CatchUp lists one by one. For a larger subtree it lists the whole cluster.
const fewNamespaces = 32

// Lister sums up a consistent list of a type. *watches.Manager implements it.
type Lister interface {
	Census(ctx context.Context, of objects.Type, namespace string, counts func(namespace string) bool) (watches.Census, error)
}

// CatchUp returns once the index has every write to a type that came before the call, in a namespace's
// subtree or, for "", in the whole cluster. Each of those writes is at the returned revision or before it.
func (x *Index[Facts]) CatchUp(ctx context.Context, lister Lister, of objects.Type, scope string) (revision uint64, err error) {
	if scope == "" {
		return x.await(ctx, lister, of, "", func(string) bool { return true })
	}
	subtree, _ := x.forest.Subtree(scope)
	if len(subtree.Members) > fewNamespaces {
		return x.await(ctx, lister, of, "", subtree.Has)
	}
	for _, member := range subtree.Members {
		listedAt, err := x.await(ctx, lister, of, member, func(namespace string) bool { return namespace == member })
		if err != nil {
			return 0, err
		}
		revision = cmp.Or(revision, listedAt)
	}
	return revision, nil
}

func (x *Index[Facts]) await(ctx context.Context, lister Lister, of objects.Type, namespace string, counts func(string) bool) (revision uint64, err error) {
	census, err := lister.Census(ctx, of, namespace, counts)
	if err != nil {
		return 0, err
	}
	err = x.advanced.Until(ctx, func() bool {
		x.mu.Lock()
		defer x.mu.Unlock()
		watched := x.types[of.GroupResource()]
		if watched == nil || watched.revision >= census.Revision {
			return true
		}
		var count int
		for name, objects := range watched.objects {
			if counts(name) {
				count += len(objects)
			}
		}
		return watched.revision >= census.Newest && count == census.Count
	})
	if err != nil {
		return 0, fmt.Errorf("waiting for the watch on %s to catch up: %w", of.GroupResource(), err)
	}
	return census.Revision, nil
}
