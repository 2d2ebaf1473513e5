package admission

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Admit fills in each absent apiGroup of a selector. The group is stored, so that a CRD
// that is installed later cannot change what the selector means.
func (p *Plugin) Admit(_ context.Context, write admission.Attributes, _ admission.ObjectInterfaces) error {
	if write.GetNamespace() == "" {
		return nil // in a cluster-scoped kind, an absent apiGroup means any
	}
	mapper := sync.OnceValue(p.Types.Mapper)
	selectors, list := selector.InSpec(write.GetObject())
	for i, entry := range selectors {
		if entry.APIGroup != nil {
			continue
		}
		for j, name := range entry.Resources {
			if len(content.IsDNS1123Label(name)) > 0 {
				continue // validation explains
			}
			found, err := mapper().ResourceFor(schema.GroupVersionResource{Resource: name})
			var cure string
			switch {
			case meta.IsNoMatchError(err):
				cure = "the cluster serves no such type; check the name, or set apiGroup if its CustomResourceDefinition will be installed later"
			case meta.IsAmbiguousError(err):
				cure = "several API groups have this type; set apiGroup"
			case err != nil:
				return apierrors.NewServiceUnavailable(fmt.Sprintf("looking up the API group of %s: %v", name, err))
			case found.Resource != name:
				cure = fmt.Sprintf("use the plural, %s", found.Resource)
			case entry.APIGroup != nil && *entry.APIGroup != found.Group:
				cure = fmt.Sprintf("this type is in API group %q but %s is in %q; give each group an entry of its own", found.Group, entry.Resources[0], *entry.APIGroup)
			}
			if cure != "" {
				return invalid(write, field.ErrorList{field.Invalid(field.NewPath("spec", list).Index(i).Child("resources").Index(j), name, cure)})
			}
			entry.APIGroup = &found.Group
		}
	}
	return nil
}

const mustBeNamespaced = true

// checkType refuses a type that can never work. It only warns of a type that is not installed, since that may come later.
func (p *Plugin) checkType(ctx context.Context, resource schema.GroupResource, path *field.Path, needsNamespace bool) field.ErrorList {
	refuse := func(why string) field.ErrorList { return field.ErrorList{field.Invalid(path, resource.Resource, why)} }
	if resource.Group == v1alpha1.GroupName {
		return refuse("Copse's own kinds cannot be named here; remove this type")
	}
	if p.Excluded.Has(resource) {
		return refuse("this type is excluded by the server's --exclude-resources; remove it from the list")
	}
	if resource.Group == selector.Wildcard || resource.Resource == selector.Wildcard {
		return p.checkWildcard(ctx, resource, path)
	}
	found, err := p.Types.Resolve(ctx, resource)
	switch {
	case apierrors.IsNotFound(err):
		advice := "Copse will start to watch the type when it is installed"
		if meant, err := p.Types.Mapper().ResourceFor(schema.GroupVersionResource{Resource: resource.Resource}); err == nil {
			advice = fmt.Sprintf("did you mean the resource %s in the group %q?", meant.Resource, meant.Group)
		}
		warning.AddWarning(ctx, "", fmt.Sprintf("%s: the cluster does not serve %s; %s", path, resource, advice))
	case err != nil: // the watch reports a group that stays unavailable
	case !found.Namespaced && needsNamespace:
		return refuse(objects.NotNamespaced(resource).Message)
	case !found.Watchable:
		return refuse("this type cannot be watched; remove it from the list")
	}
	return nil
}

// checkWildcard refuses a wildcard that covers only types that no spec may name, and warns of a wildcard that covers nothing.
func (p *Plugin) checkWildcard(ctx context.Context, wildcard schema.GroupResource, path *field.Path) (errs field.ErrorList) {
	served, err := p.Types.Served()
	for resource := range served {
		if wildcard.Group != selector.Wildcard && wildcard.Group != resource.Group || wildcard.Resource != selector.Wildcard && wildcard.Resource != resource.Resource {
			continue
		}
		if resource.Group != v1alpha1.GroupName && !p.Excluded.Has(resource) {
			return nil
		}
		errs = p.checkType(ctx, resource, path, false)
	}
	if errs == nil && err == nil {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s: the cluster serves nothing that matches %s; Copse will start to watch a matching type when one is installed", path, wildcard))
	}
	return errs
}
