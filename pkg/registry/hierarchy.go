package registry

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

func addHierarchy(g *group, views *view.Store[*v1alpha1.EffectiveHierarchyConfig], treeNamespace func(context.Context, string) (metav1.Object, error)) {
	type config = *v1alpha1.HierarchyConfig
	configs := addStored(g, storedKind[config]{
		names:         names{"HierarchyConfig", "hierarchyconfigs", "hconfig"},
		clusterScoped: true,
		validate:      validation.ValidateHierarchyConfig,
		columns: []column[config]{
			text("Types", "The types in spec.resources. Roles and RoleBindings are always copied too.", func(c config) string {
				return brief(c.Spec.Resources, func(r v1alpha1.PropagatedResource) string { return r.Resource })
			}),
			number("Copies", "The number of copies in all trees.", func(c config) (copies int) {
				for _, count := range c.Status.Resources {
					copies += int(count.PropagatedObjects)
				}
				return copies
			}),
		},
	})
	g.storage[configs.plural] = hierarchyConfigs{configs}

	type effective = *v1alpha1.EffectiveHierarchyConfig
	addView(g, viewKind[effective]{
		names: names{"EffectiveHierarchyConfig", "effectivehierarchyconfigs", "ehc"},
		store: views,
		twin: func(ctx context.Context, name string) (metav1.Object, error) {
			if name != request.NamespaceValue(ctx) {
				return nil, apierrors.NewNotFound(v1alpha1.Resource("effectivehierarchyconfigs"), name)
			}
			return treeNamespace(ctx, name)
		},
		columns: []column[effective]{
			text("Parent", "The parent namespace.", func(e effective) string { return e.Status.Parent }),
			text("Children", "The namespaces directly below.", func(e effective) string { return brief(e.Status.Children, itself) }),
			number("Inherited", "The number of copies in this namespace.", func(e effective) int { return len(e.Status.Inherited) }),
			text("Ancestors", "The namespaces above, root first.", func(e effective) string { return strings.Join(e.Status.Ancestors, "/") }).wide(),
		},
	})
}

// hierarchyConfigs serves HierarchyConfig. It lets a create replace the untouched default object, so that a backup can be restored.
type hierarchyConfigs struct{ *stored }

func (s hierarchyConfigs) Create(
	ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	replacement := object.DeepCopyObject().(*v1alpha1.HierarchyConfig)
	created, createErr := s.stored.Create(ctx, object, admit, options)
	if !apierrors.IsAlreadyExists(createErr) {
		return created, createErr
	}
	// Validation and admission have passed: storage is the last step of a create.
	replace := func(_ context.Context, _, old runtime.Object) (runtime.Object, error) {
		held := old.(*v1alpha1.HierarchyConfig)
		if held.Generation != 1 || !equality.Semantic.DeepEqual(held.Spec, v1alpha1.HierarchyConfigSpec{}) || held.Annotations[v1alpha1.DefaultConfigAnnotation] != "true" {
			return nil, createErr
		}
		next := replacement.DeepCopy()
		next.UID, next.ResourceVersion = held.UID, held.ResourceVersion
		return next, nil
	}
	replaced, _, err := s.Update(ctx, replacement.Name, rest.DefaultUpdatedObjectInfo(nil, replace),
		nil, nil, false, &metav1.UpdateOptions{DryRun: options.DryRun})
	return replaced, err
}
