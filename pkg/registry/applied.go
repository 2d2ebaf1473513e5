package registry

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/registry/rest"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func addAppliedQuotas(g *group, budgets budgets) {
	type applied = *v1alpha1.AppliedQuota
	g.storage["appliedquotas"] = appliedQuotas{
		names:   names{"AppliedQuota", "appliedquotas", "aq"},
		budgets: budgets,
		TableConvertor: table[applied](slices.Concat(
			[]column[applied]{nameColumn[applied]()},
			usageColumns(func(a applied) (used, hard corev1.ResourceList) { return a.Status.Used, a.Status.Hard }),
			[]column[applied]{
				text("Enforcement", "What happens to a write that would exceed a limit.", func(a applied) string { return string(a.Status.Enforcement) }),
				ageColumn[applied](),
				text("Here", "The amount that this namespace uses.", func(a applied) string { return amounts(quotamath.RemoveZeros(a.Status.UsedHere)) }).wide(),
			},
		)),
	}
}

// appliedQuotas serves AppliedQuota, of which there is one for each quota in each namespace that it binds.
// It has no watch, which would turn one pod's event into an event for every namespace.
type appliedQuotas struct {
	names
	rest.TableConvertor
	budgets budgets
}

func (appliedQuotas) New() runtime.Object     { return &v1alpha1.AppliedQuota{} }
func (appliedQuotas) NewList() runtime.Object { return &v1alpha1.AppliedQuotaList{} }
func (appliedQuotas) Destroy()                {}
func (appliedQuotas) NamespaceScoped() bool   { return true }
func (appliedQuotas) GetSingularName() string { return "appliedquota" }

func (a appliedQuotas) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	found, err := a.budgets.AppliedIf(ctx, request.NamespaceValue(ctx), func(item *metav1.ObjectMeta) bool { return item.Name == name })
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, apierrors.NewNotFound(a.resource(), name)
	}
	return &found[0], nil
}

func (a appliedQuotas) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	found, err := a.budgets.AppliedIf(ctx, request.NamespaceValue(ctx), func(item *metav1.ObjectMeta) bool {
		return isSelected(options, item.Labels, fields.Set{metav1.ObjectNameField: item.Name, "metadata.namespace": item.Namespace})
	})
	return &v1alpha1.AppliedQuotaList{Items: found}, err
}
