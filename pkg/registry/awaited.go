package registry

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/objects"
)

const inForceTimeout = 10 * time.Second

// awaited serves a stored kind, and answers a write only once it is in force, so that it applies to the client's very next request.
type awaited[T metav1.Object] struct {
	*stored
	storeLoss func() error
	// await waits until the object is in force, and returns "". If it gives up, it returns what is still missing.
	await func(context.Context, T) (missing string)
}

func (s awaited[T]) Create(ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	created, err := s.stored.Create(ctx, object, admit, options)
	if err == nil && !dryrun.IsDryRun(options.DryRun) {
		s.awaitInForce(ctx, created.(T))
	}
	return created, err
}

func (s awaited[T]) Update(
	ctx context.Context, name string, updated rest.UpdatedObjectInfo,
	admitCreate rest.ValidateObjectFunc, admitUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	written, created, err := s.stored.Update(ctx, name, updated, admitCreate, admitUpdate, mayCreate, options)
	if err == nil && !dryrun.IsDryRun(options.DryRun) {
		s.awaitInForce(ctx, written.(T))
	}
	return written, created, err
}

func (s awaited[T]) awaitInForce(ctx context.Context, object T) {
	if object.GetDeletionTimestamp() != nil || s.storeLoss() != nil {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	if missing := s.await(waiting, object); missing != "" {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s %s is saved, but has not taken effect yet: %s", s.kind, objects.KeyOf(object), missing))
	}
}
