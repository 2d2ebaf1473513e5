package readiness

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const catchUpTimeout = 20 * time.Second

var namespaces = objects.Type{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("namespaces")}

// CatchUp returns once a check's view reflects every write from before the call, to its objects and to the namespaces.
func (e *Engine) CatchUp(ctx context.Context, key objects.Key) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	var readable []objects.Type
	var isLoaded bool
	e.withCurrent(ctx, key, func(_ *v1alpha1.ReadinessCheck, t *tally) {
		isLoaded = true
		if t != nil {
			readable = t.readable()
		}
	})
	if !isLoaded {
		return view.ErrNotYet
	}
	if len(readable) > 0 {
		// Tenants ask for these lists, so each tree makes one at a time, and waits only for its own.
		path := append(e.Forest.Position(key.Namespace).Path(), key.Namespace)
		unlock, err := e.listing.Lock(ctx, path[0])
		if err != nil {
			return fmt.Errorf("waiting for the other consistent reads in this tree: %w", err)
		}
		defer unlock()
	}
	if _, err := e.catchUp(ctx, key.Namespace, readable); err != nil {
		return err
	}
	e.withCurrent(ctx, key, func(*v1alpha1.ReadinessCheck, *tally) {})
	return e.publisher.Refresh(ctx, key)
}

// catchUpForStart catches up with each type for which a gate has no cutoff yet. Otherwise a gate that
// is created right after a rollout's writes could start on the objects as they were before.
func (e *Engine) catchUpForStart(ctx context.Context, key objects.Key) (listedAt map[schema.GroupResource]uint64, err error) {
	var uncut []objects.Type
	e.withCurrent(ctx, key, func(_ *v1alpha1.ReadinessCheck, t *tally) {
		if t != nil && t.isOnce() {
			uncut = t.typesWithoutCutoff()
		}
	})
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	return e.catchUp(ctx, key.Namespace, uncut)
}

// catchUp waits until the index has every earlier write to the types in a subtree. It returns the revision of each list that succeeded.
func (e *Engine) catchUp(ctx context.Context, scope string, types []objects.Type) (listedAt map[schema.GroupResource]uint64, err error) {
	if len(types) == 0 {
		return nil, nil
	}
	if err := e.catchUpWithNamespaces(ctx); err != nil {
		return nil, err
	}
	listedAt = map[schema.GroupResource]uint64{}
	for _, of := range types {
		revision, listErr := e.index.CatchUp(ctx, e.Watches, of, scope)
		if listErr != nil {
			err = errors.Join(err, listErr)
			continue
		}
		listedAt[of.GroupResource()] = revision
	}
	return listedAt, err
}

// catchUpWithNamespaces waits until the forest has every earlier write. One list runs at a time, and serves all who asked before it began.
func (e *Engine) catchUpWithNamespaces(ctx context.Context) error {
	asked := time.Now()
	unlock, err := e.listing.Lock(ctx, "")
	if err != nil {
		return fmt.Errorf("waiting for a list of namespaces: %w", err)
	}
	defer unlock()
	if e.namespacesListedAt.After(asked) {
		return nil
	}
	began := time.Now()
	census, err := e.Watches.Census(ctx, namespaces, "", func(string) bool { return true })
	if err != nil {
		return err
	}
	if err := e.Forest.AwaitCensus(ctx, census); err != nil {
		return fmt.Errorf("waiting for the watch on namespaces to catch up: %w", err)
	}
	e.namespacesListedAt = began
	return nil
}
