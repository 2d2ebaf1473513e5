// Package admission decides who may write Copse's own kinds. It makes the checks that
// need a cluster: the author's rights, the types that a spec names, and the room in the store.
package admission

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Rights says what a user may do.
type Rights interface {
	Allows(context.Context, user.Info, access.Right) (bool, error)
}

// Types says what the cluster serves.
type Types interface {
	Resolve(context.Context, schema.GroupResource) (objects.Type, error)
	Mapper() meta.RESTMapper
	Served() (map[schema.GroupResource]bool, error)
}

// Caps says whether a write fits in the store. old is nil for a create.
type Caps interface {
	Check(ctx context.Context, resource string, next, old metav1.Object) error
}

// Plugin is both a mutating and a validating admission plugin.
type Plugin struct {
	Rights Rights
	Types  Types
	Caps   Caps
	// TreeNamespace reads a namespace consistently, and answers NotFound if it is in no tree.
	TreeNamespace func(ctx context.Context, name string) (metav1.Object, error)
	Forest        *forest.Forest
	// Excluded are the types that no spec may name.
	Excluded sets.Set[schema.GroupResource]
}

// Handles implements admission.Interface.
func (p *Plugin) Handles(admission.Operation) bool { return true }

// Validate implements admission.ValidationInterface.
func (p *Plugin) Validate(ctx context.Context, write admission.Attributes, _ admission.ObjectInterfaces) error {
	if write.GetSubresource() != "" {
		return nil
	}
	if err := p.checkCaps(ctx, write); err != nil {
		return err
	}
	switch {
	case write.GetResource().Resource == "treequotas":
		return p.checkQuota(ctx, write)
	case write.GetOperation() == admission.Delete || keepsSpec(write):
		return nil
	}
	if config, ok := write.GetObject().(*v1alpha1.HierarchyConfig); ok {
		var errs field.ErrorList
		for i, entry := range config.Spec.Resources {
			resource := schema.GroupResource{Group: entry.Group, Resource: entry.Resource}
			errs = append(errs, p.checkType(ctx, resource, field.NewPath("spec", "resources").Index(i).Child("resource"), mustBeNamespaced)...)
			p.warnOfVacantSubtrees(ctx, entry.Overrides, field.NewPath("spec", "resources").Index(i).Child("overrides"))
		}
		return invalid(write, errs)
	}
	return p.checkSelectors(ctx, write)
}

func (p *Plugin) warnOfVacantSubtrees(ctx context.Context, overrides []v1alpha1.PropagationOverride, path *field.Path) {
	for i, override := range overrides {
		if !p.Forest.Position(override.Subtree).InTree {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s: no tree has a namespace %s; whoever makes one gets this override for their own objects",
				path.Index(i).Child("subtree"), override.Subtree))
		}
	}
}

// checkCaps refuses a write that does not fit before it costs any access review. The storage
// decides again when it holds the room, but a dry run never gets there.
func (p *Plugin) checkCaps(ctx context.Context, write admission.Attributes) error {
	resource := write.GetResource().Resource
	if write.GetOperation() == admission.Delete || !slices.Contains(objects.StoredResources, resource) {
		return nil
	}
	old, _ := write.GetOldObject().(metav1.Object)
	return p.Caps.Check(ctx, resource, write.GetObject().(metav1.Object), old)
}

func keepsSpec(write admission.Attributes) bool {
	old, isUpdate := write.GetOldObject().(metav1.Object)
	return isUpdate && old.GetGeneration() == write.GetObject().(metav1.Object).GetGeneration()
}

// checkSelectors keeps Copse from showing an author what they could not list, or labelling what they could not patch.
func (p *Plugin) checkSelectors(ctx context.Context, write admission.Attributes) error {
	var errs field.ErrorList
	checked, granted := sets.New[schema.GroupResource](), sets.New[access.Right]()
	selectors, list := selector.InSpec(write.GetObject())
	policy := selector.AsPolicy(write.GetObject())
	for i, entry := range selectors {
		p.warnOfOutsiders(ctx, write.GetNamespace(), entry.Namespaces, field.NewPath("spec", list).Index(i).Child("namespaces"))
		verbs := []string{"list"}
		if policy != nil && (policy.Spec.WantSingletonReportedState || policy.Spec.Downsync[i].WantSingletonReportedState) {
			verbs = append(verbs, "patch")
		}
		for j, resource := range selector.Resources(*entry) {
			path := field.NewPath("spec", list).Index(i).Child("resources").Index(j)
			if !checked.Has(resource) {
				checked.Insert(resource)
				errs = append(errs, p.checkType(ctx, resource, path, write.GetNamespace() != "")...)
			}
			for _, verb := range verbs {
				right := access.Right{Verb: verb, Resource: resource, Namespace: write.GetNamespace()}
				if len(errs) > 0 || granted.Has(right) {
					continue
				}
				if err := p.require(ctx, write, right, adviceFor(right, path)); err != nil {
					return err
				}
				granted.Insert(right)
			}
		}
	}
	return invalid(write, errs)
}

// warnOfOutsiders warns of each named namespace outside the subtree. The text is the same whether it is another tenant's or does not exist.
func (p *Plugin) warnOfOutsiders(ctx context.Context, own string, named []string, path *field.Path) {
	for i, name := range named {
		if own != "" && name != selector.Wildcard && name != own && !slices.Contains(p.Forest.Position(name).Ancestors, own) {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s: %s is not in this subtree, so nothing is selected there until it is", path.Index(i), name))
		}
	}
}

func adviceFor(right access.Right, path *field.Path) string {
	switch {
	case right.Resource.Group == selector.Wildcard || right.Resource.Resource == selector.Wildcard:
		return fmt.Sprintf("%s: a wildcard takes that right on every type that it could cover; set apiGroup and name the resources", path)
	case right.Verb == "patch":
		return fmt.Sprintf("%s: wantSingletonReportedState labels the objects; ask for that right, or leave the option out", path)
	}
	return fmt.Sprintf("%s: check the type's name, ask for that right, or leave the type out", path)
}

func (p *Plugin) require(ctx context.Context, write admission.Attributes, right access.Right, cure string) error {
	allowed, err := p.Rights.Allows(ctx, write.GetUserInfo(), right)
	if err != nil {
		return apierrors.NewServiceUnavailable(err.Error())
	}
	if !allowed {
		return admission.NewForbidden(write, fmt.Errorf("user %q cannot %s: %s", write.GetUserInfo().GetName(), right, cure))
	}
	return nil
}

func invalid(write admission.Attributes, errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(write.GetKind().GroupKind(), write.GetName(), errs)
}
