package lifecycle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/objects"
)

// conflictBackoff retries for long enough to get past a controller that is busy writing the status.
var conflictBackoff = wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.5, Jitter: 0.5}

var errHeld = errors.New("it is waiting for its state from an unfinished restore; run that restore again first")

// Reconcile asks an object's controller to reconcile it, and returns the request, for Wait.
// An object that does not follow the protocol is returned as it is.
//
// It takes up to a second if the last result is that recent, so that the two differ in their timestamps.
func (c *Client) Reconcile(ctx context.Context, object *unstructured.Unstructured) (requested *unstructured.Unstructured, err error) {
	err = c.act(ctx, object, func(client client.Resource) error {
		requested, err = update(ctx, client, object, func(current *unstructured.Unstructured) (*unstructured.Unstructured, error) {
			switch operation := objects.Operation(current); {
			case !maySpeak(client, current):
				return current, nil
			case current.GetDeletionTimestamp() != nil:
				return nil, errors.New("it is being deleted")
			case operation == objects.WaitForState:
				return nil, errHeld
			case operation == objects.Migrate || operation == objects.Restore:
				return nil, fmt.Errorf("its controller has not finished the operation %q; wait for that first", operation)
			case objects.IsReleased(current):
				return nil, errors.New("it has been migrated, so its controller would ignore the request; restore it instead")
			}
			stamp, delay := nextStamp(current, time.Now())
			if err := pause(ctx, delay); err != nil {
				return nil, err
			}
			return annotate(ctx, client, current, annotations{objects.OperationAnnotation: new(objects.Reconcile), objects.TimestampAnnotation: &stamp})
		})
		return err
	})
	return requested, err
}

// nextStamp returns a timestamp in a later second than the last report, so that even a reader who has only the
// two times tells them apart. After the delay the controller's clock has left that second, however it is set.
func nextStamp(object *unstructured.Unstructured, now time.Time) (stamp string, delay time.Duration) {
	at := now
	if report, _ := objects.ReadExtension(object); report.LastOperation != nil { // a status that cannot be read gives no time
		if next := report.LastOperation.LastUpdateTime.Truncate(time.Second).Add(time.Second); next.After(now) {
			at, delay = next, min(next.Sub(now), time.Second)
		}
	}
	if at.Equal(parseStamp(object.GetAnnotations()[objects.TimestampAnnotation])) {
		at = at.Add(time.Nanosecond)
	}
	return *stampAt(at), delay
}

func stampAt(at time.Time) *string { return new(at.UTC().Format(time.RFC3339Nano)) }

// maySpeak reports whether an object follows the extension protocol, or is a new custom resource that might:
// its controller may be waiting to be asked before it writes a status.
func maySpeak(client client.Resource, object *unstructured.Unstructured) bool {
	return objects.IsExtension(object) || client.HasStatus && object.Object["status"] == nil && objects.IsUnreported(object)
}

// Migrate asks an object's controller to release the object without deleting its external resource, and waits until it has.
// There is nothing to do for an object that is gone, that was migrated before, or that does not follow the protocol.
func (c *Client) Migrate(ctx context.Context, object *unstructured.Unstructured) error {
	return c.act(ctx, object, func(client client.Resource) error {
		requested, err := update(ctx, client, object, func(current *unstructured.Unstructured) (*unstructured.Unstructured, error) {
			switch operation := objects.Operation(current); {
			case objects.IsWorker(current) && !c.options.WithoutMachineState:
				return nil, ErrMachineState // Save would refuse it too, but only after its controller had let go
			case !objects.IsExtension(current) || objects.IsReleased(current) || operation == objects.Migrate:
				return current, nil
			case operation == objects.WaitForState:
				return nil, errHeld
			}
			return annotate(ctx, client, current, annotations{objects.OperationAnnotation: new(objects.Migrate), objects.TimestampAnnotation: stampAt(time.Now())})
		})
		if err != nil || !objects.IsExtension(requested) {
			return ignoreNotFound(err)
		}
		_, err = c.await(ctx, client, requested, &judge{goal: released, uid: requested.GetUID()})
		return err
	})
}

// Delete confirms an object's deletion if it follows the protocol, deletes it, and waits until it is gone.
// If the object that is passed in has a UID, an object with the same name and another UID is left alone.
func (c *Client) Delete(ctx context.Context, object *unstructured.Unstructured) error {
	return c.act(ctx, object, func(client client.Resource) error {
		confirmed, err := confirmAndDelete(ctx, client, object)
		if err != nil || confirmed == nil {
			return err
		}
		_, err = c.await(ctx, client, confirmed, &judge{goal: gone, uid: confirmed.GetUID()})
		return err
	})
}

// RequestDelete is Delete without the wait.
func (c *Client) RequestDelete(ctx context.Context, object *unstructured.Unstructured) error {
	return c.act(ctx, object, func(client client.Resource) error {
		_, err := confirmAndDelete(ctx, client, object)
		return err
	})
}

// confirmAndDelete returns the object as it was before the delete, or nil if it had gone or been replaced already.
func confirmAndDelete(ctx context.Context, client client.Resource, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	confirmed, err := update(ctx, client, object, func(current *unstructured.Unstructured) (_ *unstructured.Unstructured, err error) {
		if object.GetUID() != "" && current.GetUID() != object.GetUID() {
			return nil, nil
		}
		if maySpeak(client, current) && current.GetAnnotations()[objects.ConfirmationAnnotation] != "true" {
			confirmation := annotations{objects.ConfirmationAnnotation: new("true"), objects.TimestampAnnotation: stampAt(time.Now())}
			if current, err = annotate(ctx, client, current, confirmation); err != nil {
				return nil, err
			}
		}
		return current, client.Delete(ctx, current.GetName(), metav1.DeleteOptions{
			Preconditions: metav1.NewUIDPreconditions(string(current.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
	})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return confirmed, nil
}

// update reads an object and hands it to write, again after each conflict.
func update(
	ctx context.Context, client client.Resource, object *unstructured.Unstructured, write func(*unstructured.Unstructured) (*unstructured.Unstructured, error),
) (written *unstructured.Unstructured, err error) {
	err = retry.RetryOnConflict(conflictBackoff, func() error {
		written, err = client.Get(ctx, object.GetName(), metav1.GetOptions{})
		if err == nil {
			written, err = write(written)
		}
		return err
	})
	return written, err
}

// annotations maps each annotation to its new value, or to nil to remove it.
type annotations map[string]*string

// annotate patches an object's annotations. It fails with a conflict if the object has changed, so that no other request is overwritten unseen.
func annotate(ctx context.Context, client client.Resource, object *unstructured.Unstructured, changes annotations) (*unstructured.Unstructured, error) {
	type metadata struct {
		ResourceVersion string      `json:"resourceVersion,omitempty"`
		Annotations     annotations `json:"annotations"`
	}
	patch, err := json.Marshal(map[string]metadata{"metadata": {object.GetResourceVersion(), changes}})
	if err != nil {
		return nil, err
	}
	return client.Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
