package admission

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/admission"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/engine/quota"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Counted is a validating admission plugin that charges Copse's own kinds to the TreeQuotas which count them, and a guarantee to those above it.
// It must come last: a create that another plugin refused afterwards would hold its reservation.
type Counted struct {
	Charge func(context.Context, quota.Write) error
	// AdmitSpec judges a TreeQuota by the quotas around it. old is nil for a create.
	AdmitSpec func(ctx context.Context, next, old *v1alpha1.TreeQuota, isDryRun bool) error
	// StoreLoss returns an error while the store is lost. An admin then restores what was there before, whether or not it fits.
	StoreLoss func() error
}

// Handles implements admission.Interface.
func (c Counted) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

// Validate implements admission.ValidationInterface.
func (c Counted) Validate(ctx context.Context, write admission.Attributes, _ admission.ObjectInterfaces) error {
	created, hasMetadata := write.GetObject().(metav1.Object)
	if !hasMetadata || write.GetNamespace() == "" || c.StoreLoss() != nil {
		return nil //nolint:nilerr // Nothing is charged while the store is lost.
	}
	if next, isQuota := created.(*v1alpha1.TreeQuota); isQuota && !keepsSpec(write) {
		old, _ := write.GetOldObject().(*v1alpha1.TreeQuota)
		if err := c.AdmitSpec(ctx, next, old, write.IsDryRun()); err != nil {
			return err
		}
	}
	if write.GetOperation() != admission.Create {
		return nil
	}
	object, err := accounting.ObjectOf(write.GetResource().GroupResource(), map[string]any{
		"metadata": map[string]any{"namespace": write.GetNamespace(), "name": created.GetName(), "uid": created.GetUID()},
	})
	if err != nil {
		return err
	}
	return c.Charge(ctx, quota.Write{ID: uuid.NewUUID(), Resource: write.GetResource(), Object: object, DryRun: write.IsDryRun()})
}
