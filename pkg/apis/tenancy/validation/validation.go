// Package validation checks the specs of Copse's stored kinds. It covers what
// can be known without a cluster; the server also checks rights and types.
package validation

import (
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var (
	propagationModes = []v1alpha1.PropagationMode{v1alpha1.ModePropagate, v1alpha1.ModeAllowPropagate, v1alpha1.ModeRemove, v1alpha1.ModeIgnore}
	conflictPolicies = []v1alpha1.ConflictPolicy{v1alpha1.ConflictReport, v1alpha1.ConflictOverwrite}
	deletionPolicies = []v1alpha1.DeletionPolicy{v1alpha1.DeletionPolicyDelete, v1alpha1.DeletionPolicyRetain}
)

// ValidateHierarchyConfig checks a defaulted HierarchyConfig.
func ValidateHierarchyConfig(config *v1alpha1.HierarchyConfig) field.ErrorList {
	var errs field.ErrorList
	if config.Name != v1alpha1.HierarchyConfigName {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), config.Name,
			fmt.Sprintf("a cluster has one HierarchyConfig; name it %q", v1alpha1.HierarchyConfigName)))
	}
	spec := field.NewPath("spec")
	errs = slices.Concat(errs,
		validateEach(config.Spec.ExcludeObjects, spec.Child("excludeObjects"), validateExclusion),
		validateEach(config.Spec.StripLabels, spec.Child("stripLabels"), validateGlob),
		validateEach(config.Spec.StripAnnotations, spec.Child("stripAnnotations"), validateGlob),
		validateEach(config.Spec.ExcludeNamespaces, spec.Child("excludeNamespaces"), validateGlob),
		validateEach(config.Spec.InheritLabels, spec.Child("inheritLabels"), validateGlob),
		validateEach(config.Spec.InheritAnnotations, spec.Child("inheritAnnotations"), validateGlob),
		validateEach(config.Spec.TenantLabels, spec.Child("tenantLabels"), validateGlob),
		validateEach(config.Spec.TenantAnnotations, spec.Child("tenantAnnotations"), validateGlob),
	)
	seen := sets.New[schema.GroupResource]()
	return append(errs, validateEach(config.Spec.Resources, spec.Child("resources"),
		func(entry v1alpha1.PropagatedResource, path *field.Path) field.ErrorList {
			errs := validateGroup(entry.Group, path.Child("group"))
			errs = append(errs, validateResource(entry.Resource, path.Child("resource"))...)
			errs = append(errs, validateOneOf(entry.Mode, propagationModes, path.Child("mode"))...)
			errs = append(errs, validateOneOf(entry.OnConflict, conflictPolicies, path.Child("onConflict"))...)
			resource := schema.GroupResource{Group: entry.Group, Resource: entry.Resource}
			errs = append(errs, validateOverrides(entry.Overrides, resource, path.Child("overrides"))...)
			switch {
			case propagates(entry.Mode) && WhyNeverCopied(resource) != "":
				errs = append(errs, field.Invalid(path.Child("resource"), entry.Resource, "this type cannot be copied: "+WhyNeverCopied(resource)))
			case entry.Group == rbacv1.GroupName && (entry.Resource == "roles" || entry.Resource == "rolebindings"):
				errs = append(errs, field.Forbidden(path, "Roles and RoleBindings always propagate, in every subtree; remove this entry"))
			case seen.Has(resource):
				errs = append(errs, field.Duplicate(path, resource.String()))
			}
			seen.Insert(resource)
			return errs
		})...)
}

// ValidateSubnamespace checks a defaulted Subnamespace.
func ValidateSubnamespace(sub *v1alpha1.Subnamespace) field.ErrorList {
	spec := field.NewPath("spec")
	return slices.Concat(
		validateNamespaceName(sub.Name, field.NewPath("metadata", "name")),
		metavalidation.ValidateLabels(sub.Spec.Labels, spec.Child("labels")),
		apivalidation.ValidateAnnotations(sub.Spec.Annotations, spec.Child("annotations")),
		validateOneOf(sub.Spec.DeletionPolicy, deletionPolicies, spec.Child("deletionPolicy")),
		validateTTL(sub.Spec, spec.Child("ttl")),
	)
}

// ValidateNamespaceMove checks a NamespaceMove.
func ValidateNamespaceMove(move *v1alpha1.NamespaceMove) field.ErrorList {
	path := field.NewPath("spec", "parent")
	switch {
	case move.Spec.Parent == nil:
		return field.ErrorList{field.Required(path, `name the new parent, or write "" to make the namespace a root`)}
	case *move.Spec.Parent == "":
		return nil
	}
	return validateNamespaceName(*move.Spec.Parent, path)
}
