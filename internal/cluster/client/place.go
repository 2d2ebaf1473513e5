package client

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"copse.dev/copse/internal/core/objects"
)

// CreateSaved creates a saved object, less its status, unless an existing object can be taken for it; see objects.CheckEquivalent.
func CreateSaved(ctx context.Context, client dynamic.ResourceInterface, saved *unstructured.Unstructured, dryRun []string) (*unstructured.Unstructured, error) {
	manifest := saved.DeepCopy()
	delete(manifest.Object, "status")
	manifest.SetUID("")
	objects.DropMoveRequest(manifest)
	objects.Annotate(manifest, objects.OriginAnnotation, string(saved.GetUID()))
	objects.Annotate(manifest, objects.DigestAnnotation, objects.Digest(saved))

	// Reading first keeps a quota from being charged for a duplicate, and needs no right to create an object that exists.
	existing, err := client.Get(ctx, saved.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// Validation is strict, because an older CRD would otherwise drop the fields that it does not know.
		created, err := client.Create(ctx, manifest, metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
		if !apierrors.IsAlreadyExists(err) {
			return created, err
		}
		if existing, err = client.Get(ctx, saved.GetName(), metav1.GetOptions{}); err != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, err
	}
	if objects.IsDefaultServiceAccount(existing) && !objects.IsFrom(existing, saved) {
		manifest.SetResourceVersion(existing.GetResourceVersion())
		return client.Update(ctx, manifest, metav1.UpdateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
	}
	return existing, objects.CheckEquivalent(existing, saved)
}
