package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/server/certs"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// errUnconfirmed is routine, and stalls no quota: this replica's watch of quotas is a moment behind.
var errUnconfirmed = errors.New("no webhook can be removed yet")

// write brings the webhook configuration up to date.
func (r *Registrar) write(ctx context.Context) error {
	found, isKnown := r.compareConfiguration(ctx)
	if !isKnown {
		return nil
	}
	err := r.contests.correct(ctx, found, r.writing)
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return nil // the watch is behind, and triggers this again
	}
	if !errors.Is(err, errUnconfirmed) {
		r.setFailure(err)
	}
	return err
}

// compareConfiguration compares the stored webhook configuration with the one that this replica would write.
func (r *Registrar) compareConfiguration(ctx context.Context) (found comparison, isKnown bool) {
	wanted, _ := r.needs()
	// With no APIService an admin has taken the emergency exit (docs/admin/recover.md), and the configuration must stay gone.
	owner := r.apiService.Get(objects.Key{Name: certs.Name})
	if wanted == nil || owner == nil || !r.stored.State().Listed {
		return found, false
	}
	stored := r.stored.Get(objects.Key{Name: configurationName})
	next := &configuration{ObjectMeta: metav1.ObjectMeta{Name: configurationName}}
	if stored != nil {
		next = stored.DeepCopy()
	}
	next.OwnerReferences = []metav1.OwnerReference{owner.OwnerReference()}
	metav1.SetMetaDataLabel(&next.ObjectMeta, enforcerDisabled, "true")
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, enforcerDisabled, "true")
	versionOf := func(resource schema.GroupResource) string {
		served, _ := r.Watches.Resolve(ctx, resource) // when the type comes, TypesChanged is called
		return cmp.Or(served.Version, "*")
	}
	next.Webhooks = append(quotaWebhooks(wanted, r.Namespace, versionOf), probeWebhook(wanted, r.Namespace))
	next.Webhooks = append(next.Webhooks, namespaceGuards(r.Forest.Rules(), r.User)...)
	if config, exists := r.Configs.Get(objects.Key{Name: v1alpha1.HierarchyConfigName}); exists {
		next.Webhooks = append(next.Webhooks, scaleGuard(config.Spec.Resources)...)
	}

	found = comparison{
		Registration: Registration{configurationKind, configurationName},
		wanted:       digest((&configuration{Webhooks: next.Webhooks}).String()),
		difference:   isMissing,
		write:        func(ctx context.Context) error { return r.writeConfiguration(ctx, stored, next) },
	}
	if stored != nil {
		found.difference = cmp.Or(webhooksDifference(stored.Webhooks, next.Webhooks), metadataDifference(stored.ObjectMeta, owner.OwnerReference()))
	}
	return found, true
}

func (r *Registrar) writeConfiguration(ctx context.Context, stored, next *configuration) error {
	client := r.Host.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	if stored == nil {
		_, err := client.Create(ctx, next, metav1.CreateOptions{})
		return err
	}
	if dropsAWebhook(stored.Webhooks, next.Webhooks) {
		if err := r.ConfirmQuotas(ctx); err != nil {
			return fmt.Errorf("%w: %w", errUnconfirmed, err)
		}
	}
	// An empty entry clears the managed fields, which would take as much room as the webhooks.
	next.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	_, err := client.Update(ctx, next, metav1.UpdateOptions{})
	return err
}

// webhooksDifference describes the first difference between two lists of webhooks, or returns "".
func webhooksDifference(stored, wanted []registrationv1.ValidatingWebhook) string {
	if !slices.EqualFunc(stored, wanted, func(a, b registrationv1.ValidatingWebhook) bool { return a.Name == b.Name }) {
		return "it has a different list of webhooks"
	}
	for i := range wanted {
		if field := differingField(stored[i], wanted[i]); field != "" {
			return fmt.Sprintf("the webhook %s has a different %s", wanted[i].Name, field)
		}
	}
	return ""
}

// differingField gives the JSON name of the first field in which two structs differ, or "".
func differingField[T any](a, b T) string {
	left, right := reflect.ValueOf(a), reflect.ValueOf(b)
	for i := range left.NumField() {
		if !equality.Semantic.DeepEqual(left.Field(i).Interface(), right.Field(i).Interface()) {
			name, _, _ := strings.Cut(left.Type().Field(i).Tag.Get("json"), ",")
			return name
		}
	}
	return ""
}
