package cli

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// parallelReads is how many reads a command sends at a time.
const parallelReads = 8

// forEach calls do with each index of items, several at a time, and returns the first error.
// It starts no more calls after an error, or once ctx has ended.
func forEach[T any](ctx context.Context, items []T, do func(ctx context.Context, i int) error) error {
	running, ctx := errgroup.WithContext(ctx)
	running.SetLimit(parallelReads)
	for i := range items {
		running.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return do(ctx, i)
		})
	}
	return running.Wait()
}

// readEach reads from each place, several at a time, and joins the results in order. It
// returns the forbidden places separately, and not as an error, because tenants often meet some.
func readEach[Place, T any](ctx context.Context, places []Place, read func(context.Context, Place) ([]T, error)) (items []T, forbidden []Place, err error) {
	results, isForbidden := make([][]T, len(places)), make([]bool, len(places))
	err = forEach(ctx, places, func(ctx context.Context, i int) error {
		result, err := read(ctx, places[i])
		isForbidden[i] = apierrors.IsForbidden(err)
		if isForbidden[i] {
			return nil
		}
		results[i] = result
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	for i, place := range places {
		if isForbidden[i] {
			forbidden = append(forbidden, place)
		}
	}
	return slices.Concat(results...), forbidden, nil
}

// readEverywhereOr lists cluster-wide if the caller may, and otherwise in the given namespaces.
func readEverywhereOr[T any](ctx context.Context, namespaces []string, list func(context.Context, string) ([]T, error)) ([]T, error) {
	items, forbidden, err := readEach(ctx, []string{metav1.NamespaceAll}, list)
	if len(forbidden) > 0 {
		items, _, err = readEach(ctx, namespaces, list)
	}
	return items, err
}
