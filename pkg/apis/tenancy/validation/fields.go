package validation

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These caps bound the work that one object can cause.
const (
	maxListLength = 256
	maxTypes      = 64
)

func validateEach[T any](items []T, path *field.Path, validate func(T, *field.Path) field.ErrorList) field.ErrorList {
	if len(items) > maxListLength {
		return field.ErrorList{field.TooMany(path, len(items), maxListLength)}
	}
	var errs field.ErrorList
	for i, item := range items {
		errs = append(errs, validate(item, path.Index(i))...)
	}
	return errs
}

func validateOneOf[T ~string](value T, allowed []T, path *field.Path) field.ErrorList {
	if slices.Contains(allowed, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, value, allowed)}
}

func invalidUnless(valid bool, value string, path *field.Path, cure string) field.ErrorList {
	if valid {
		return nil
	}
	return field.ErrorList{field.Invalid(path, value, cure)}
}

func validateGroup(group string, path *field.Path) field.ErrorList {
	valid := group == "" || group != "v1" && len(content.IsDNS1123Subdomain(group)) == 0
	return invalidUnless(valid, group, path, `must be an API group without a version, such as apps, or "" for the core group`)
}

func validateResource(resource string, path *field.Path) field.ErrorList {
	return invalidUnless(len(content.IsDNS1123Label(resource)) == 0, resource, path,
		"must be one type's lower-case plural without its group, such as deployments; kubectl api-resources lists them")
}

func validateNamespace(name string, path *field.Path) field.ErrorList {
	return invalidUnless(name == "*" || len(content.IsDNS1123Label(name)) == 0, name, path,
		`must be a namespace's whole name, or "*"`)
}

func validateNamespaceName(name string, path *field.Path) field.ErrorList {
	return invalidUnless(len(content.IsDNS1123Label(name)) == 0, name, path,
		"must be a namespace's name: at most 63 lower-case letters, digits and inner hyphens")
}

var globSyntax = regexp.MustCompile(`^[-A-Za-z0-9_./*]{1,317}$`)

func validateGlob(glob string, path *field.Path) field.ErrorList {
	return invalidUnless(globSyntax.MatchString(glob), glob, path,
		"must be a name in which * stands for any characters, such as example.com/*; it is not a regular expression")
}

func validateExclusion(selector metav1.LabelSelector, path *field.Path) field.ErrorList {
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return field.ErrorList{field.Required(path, "an empty selector would match every object, and Copse would delete every copy; set matchLabels or matchExpressions")}
	}
	return validateLabelSelector(selector, path)
}

func validateObjectName(name string, path *field.Path) field.ErrorList {
	whole := name != "" && !strings.Contains(name, "*") && len(content.IsPathSegmentName(name)) == 0
	return invalidUnless(name == "*" || whole, name, path,
		`must be an object's whole name, or "*"; use objectSelectors to pick several`)
}

func validateLabelSelector(selector metav1.LabelSelector, path *field.Path) field.ErrorList {
	return metavalidation.ValidateLabelSelector(&selector, metavalidation.LabelSelectorValidationOptions{}, path)
}

// validateObjectSelector checks a selector, and adds its types to named, which holds those of the object's earlier selectors.
func validateObjectSelector(selector v1alpha1.ObjectSelector, named sets.Set[schema.GroupResource], path *field.Path) field.ErrorList {
	group := ptr.Deref(selector.APIGroup, "")
	errs := validateGroup(group, path.Child("apiGroup"))
	for _, resource := range selector.Resources {
		named.Insert(schema.GroupResource{Group: group, Resource: resource})
	}
	if named.Len() > maxTypes {
		errs = append(errs, field.Forbidden(path.Child("resources"), fmt.Sprintf("one object may name at most %d types; split it", maxTypes)))
	}
	if len(selector.Resources) == 0 {
		errs = append(errs, field.Required(path.Child("resources"), "name at least one type, such as deployments"))
	}
	return slices.Concat(errs,
		validateEach(selector.Resources, path.Child("resources"), validateResource),
		validateEach(selector.Namespaces, path.Child("namespaces"), validateNamespace),
		validateEach(selector.NamespaceSelectors, path.Child("namespaceSelectors"), validateLabelSelector),
		validateEach(selector.ObjectSelectors, path.Child("objectSelectors"), validateLabelSelector),
		validateEach(selector.ObjectNames, path.Child("objectNames"), validateObjectName),
	)
}
