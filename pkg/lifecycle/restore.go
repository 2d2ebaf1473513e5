package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/objects"
)

// Saved is all that it takes to restore one object. It can be stored as JSON, and often holds Secrets.
type Saved struct {
	// Object is the manifest, with the original's UID. For an object that follows
	// the protocol, it includes status.state and status.resources.
	Object *unstructured.Unstructured `json:"object"`
	// Referenced are the objects that status.resources names, less those that Copse copied from an ancestor.
	Referenced []*unstructured.Unstructured `json:"referenced,omitempty"`
}

// Save reads an object and those that its state refers to. A reference to an object that does
// not exist is told to Options.Progress. To move an object, Migrate it first: that may change its state.
func (c *Client) Save(ctx context.Context, object *unstructured.Unstructured) (saved Saved, err error) {
	err = c.act(ctx, object, func(api client.Resource) error {
		current, err := api.Get(ctx, object.GetName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if objects.Operation(current) == objects.WaitForState {
			return errHeld
		}
		if objects.IsWorker(current) && !c.options.WithoutMachineState {
			return ErrMachineState
		}
		saved.Object = objects.Portable(current)
		for _, ref := range objects.References(saved.Object) {
			err := c.act(ctx, ref, func(client client.Resource) error {
				referenced, err := client.Get(ctx, ref.GetName(), metav1.GetOptions{})
				if err == nil && !objects.IsCopy(referenced) {
					saved.Referenced = append(saved.Referenced, objects.Portable(referenced))
				}
				return err
			})
			if apierrors.IsNotFound(err) {
				c.options.Progress(object, "status.resources names "+objects.Name(ref)+", which does not exist")
			} else if err != nil {
				return fmt.Errorf("reading what status.resources names: %w", err)
			}
		}
		return nil
	})
	if err != nil {
		return Saved{}, err
	}
	return saved, nil
}

// Restore creates a saved object, and returns it, for Wait. One that follows the protocol is created on
// hold; then come the objects that it refers to, then its state, and last the request to restore it.
//
// It can be called again after a failure at any point. It overwrites nothing: an existing object of the
// same name is an error, unless it was made from the same content. If the original itself is still there and
// has been migrated, its controller is asked to take it back.
func (c *Client) Restore(ctx context.Context, saved Saved) (restored *unstructured.Unstructured, err error) {
	if saved.Object == nil {
		return nil, errors.New("Saved.Object must be set; use what Save returns")
	}
	object := objects.Portable(saved.Object)
	err = c.act(ctx, object, func(api client.Resource) error {
		if err := c.checkMachineState(ctx, api, object); err != nil {
			return err
		}
		restored, err = client.CreateSaved(ctx, api, object, nil)
		if err != nil || !objects.IsExtension(object) {
			return err
		}
		// Restore these even if the extension object is complete: they may be all that was lost.
		for _, referenced := range saved.Referenced {
			if err := c.act(ctx, referenced, func(api client.Resource) error {
				_, err := client.CreateSaved(ctx, api, objects.Portable(referenced), nil)
				return err
			}); err != nil {
				return err
			}
		}
		restored, err = update(ctx, api, object, func(current *unstructured.Unstructured) (_ *unstructured.Unstructured, err error) {
			if err := objects.CheckEquivalent(current, object); err != nil {
				return nil, err
			}
			if objects.Operation(current) == objects.WaitForState {
				if current, err = writeState(ctx, api, current, object); err != nil {
					return nil, fmt.Errorf("writing its state: %w", err)
				}
			} else if !objects.IsOriginal(current, object) || !objects.IsReleased(current) {
				return current, nil
			}
			// The annotation's removal proves the result. A timestamp would only let a slow clock hide it.
			return annotate(ctx, api, current, annotations{objects.OperationAnnotation: new(objects.Restore), objects.TimestampAnnotation: nil})
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return restored, nil
}

// writeState writes the saved state into the object's status. It uses an update, because a merge patch cannot write a null.
func writeState(ctx context.Context, client client.Resource, current, saved *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if hasState(current, saved) {
		return current, nil
	}
	status := map[string]any{}
	maps.Copy(status, statusOf(current))
	maps.Copy(status, statusOf(saved))
	current.Object["status"] = status
	var subresources []string
	if client.HasStatus {
		subresources = []string{"status"}
	}
	written, err := client.Update(ctx, current, metav1.UpdateOptions{FieldValidation: metav1.FieldValidationStrict}, subresources...)
	if err != nil {
		return nil, err
	}
	for field, value := range statusOf(saved) {
		// A schema that does not allow null drops it, which loses nothing.
		if !equality.Semantic.DeepEqual(statusOf(written)[field], value) {
			return nil, fmt.Errorf("the cluster did not keep status.%s as it was saved; compare the two clusters' CustomResourceDefinitions and webhooks", field)
		}
	}
	return written, nil
}

func hasState(current, saved *unstructured.Unstructured) bool {
	return equality.Semantic.DeepEqual(statusOf(objects.Portable(current)), statusOf(saved))
}

func statusOf(object *unstructured.Unstructured) map[string]any {
	status, _ := object.Object["status"].(map[string]any)
	return status
}
