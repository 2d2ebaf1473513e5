package validation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/expr"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	maxLimits           = 64
	maxMeasures         = 16
	maxExpressionLength = expr.MaxLength
)

var (
	enforcements = []v1alpha1.Enforcement{v1alpha1.EnforcementStrict, v1alpha1.EnforcementBestEffort, v1alpha1.EnforcementWarn}
	classScopes  = []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopePriorityClass, corev1.ResourceQuotaScopeVolumeAttributesClass}
	scopes       = append([]corev1.ResourceQuotaScope{
		corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort,
		corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating, corev1.ResourceQuotaScopeCrossNamespacePodAffinity,
	}, classScopes...)
	operators = []corev1.ScopeSelectorOperator{
		corev1.ScopeSelectorOpExists, corev1.ScopeSelectorOpDoesNotExist, corev1.ScopeSelectorOpIn, corev1.ScopeSelectorOpNotIn,
	}
)

// ValidateTreeQuota checks a defaulted TreeQuota.
func ValidateTreeQuota(quota *v1alpha1.TreeQuota) field.ErrorList {
	spec, path := &quota.Spec, field.NewPath("spec")
	errs := validateOneOf(spec.Enforcement, enforcements, path.Child("enforcement"))
	if spec.Target != "" {
		errs = append(errs, validateNamespaceName(spec.Target, path.Child("target"))...)
		errs = append(errs, invalidUnless(spec.Target != quota.Namespace, spec.Target, path.Child("target"),
			"must be a descendant; leave it out to apply the quota to its own namespace and all below it")...)
	}
	if len(spec.Hard) > maxLimits {
		return append(errs, field.TooMany(path.Child("hard"), len(spec.Hard), maxLimits))
	}
	if len(spec.Guaranteed) > maxLimits {
		return append(errs, field.TooMany(path.Child("guaranteed"), len(spec.Guaranteed), maxLimits))
	}
	if len(spec.Measures) > maxMeasures {
		return append(errs, field.TooMany(path.Child("measures"), len(spec.Measures), maxMeasures))
	}
	return slices.Concat(errs, validateHard(spec, path.Child("hard")), validateGuaranteed(spec, path.Child("guaranteed")),
		validateMeasures(spec, path.Child("measures")), validateScopes(spec, path))
}

// ValidateTreeQuotaUpdate refuses a change of spec.target, because who may write a quota depends on its target.
func ValidateTreeQuotaUpdate(quota, old *v1alpha1.TreeQuota) field.ErrorList {
	return invalidUnless(quota.Spec.Target == old.Spec.Target, quota.Spec.Target, field.NewPath("spec", "target"),
		"cannot be changed; create another TreeQuota, and delete this one")
}

func validateHard(spec *v1alpha1.TreeQuotaSpec, hard *field.Path) field.ErrorList {
	var errs field.ErrorList
	if len(spec.Hard) == 0 {
		errs = append(errs, field.Required(hard, `set at least one limit, such as pods: "10"`))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Hard)) {
		limit, path := spec.Hard[name], hard.Key(string(name))
		resource, isWhole, isNative := accounting.NativeType(name)
		isMeasured := slices.ContainsFunc(spec.Measures, func(m v1alpha1.Measure) bool { return m.Name == name })
		switch {
		case !isNative && !isMeasured:
			errs = append(errs, field.Invalid(path, name, "must be a name that a ResourceQuota takes (such as pods, requests.cpu, "+
				"requests.nvidia.com/gpu or count/deployments.apps), namespaces, or the name of a measure"))
		case resource == accounting.Namespaces && name != accounting.Descendants:
			errs = append(errs, field.Invalid(path, name, `to limit the number of namespaces, write the name as "namespaces"`))
		case isNative && strings.HasPrefix(string(name), "count/"):
			errs = slices.Concat(errs, validateResource(resource.Resource, path), validateGroup(resource.Group, path))
		default:
			errs = append(errs, invalidUnless(len(content.IsLabelKey(string(name))) == 0, string(name), path, "must be a name of the form example.com/name")...)
		}
		if accounting.IsHuge(limit) {
			errs = append(errs, field.Invalid(path, field.OmitValueType{}, fmt.Sprintf("must be at most %g; for no limit, leave the name out", accounting.MaxAmount)))
			continue
		}
		if limit.Sign() < 0 {
			errs = append(errs, field.Invalid(path, limit.String(), "must be zero or more"))
		}
		if rounded := limit.DeepCopy(); isWhole && !rounded.RoundUp(0) {
			errs = append(errs, field.Invalid(path, limit.String(), "must be a whole number"))
		}
	}
	return errs
}

func validateGuaranteed(spec *v1alpha1.TreeQuotaSpec, guaranteed *field.Path) (errs field.ErrorList) {
	if len(spec.Guaranteed) > 0 && len(accounting.Requirements(spec)) > 0 {
		errs = append(errs, field.Forbidden(guaranteed, "a quota with scopes cannot have a guarantee; put the guarantee in a separate quota"))
	}
	if len(spec.Guaranteed) > 0 && spec.Enforcement == v1alpha1.EnforcementWarn {
		errs = append(errs, field.Forbidden(guaranteed, "a guarantee needs the enforcement Strict or BestEffort"))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Guaranteed)) {
		amount, path := spec.Guaranteed[name], guaranteed.Key(string(name))
		limit, isLimited := spec.Hard[name]
		_, isWhole, isNative := accounting.NativeType(name)
		rounded := amount.DeepCopy()
		switch {
		case !isLimited:
			errs = append(errs, field.Invalid(path, name, "has no limit; add it to spec.hard, spelled the same way"))
		case !isNative:
			errs = append(errs, field.Invalid(path, name, "a measure cannot be guaranteed, because a quota above may measure that name differently"))
		case accounting.IsHuge(amount) || !accounting.IsHuge(limit) && amount.Cmp(limit) > 0:
			errs = append(errs, field.Invalid(path, field.OmitValueType{}, "must be at most its limit in spec.hard"))
		case amount.Sign() < 0:
			errs = append(errs, field.Invalid(path, amount.String(), "must be zero or more"))
		case isWhole && !rounded.RoundUp(0):
			errs = append(errs, field.Invalid(path, amount.String(), "must be a whole number"))
		}
	}
	return errs
}

func validateMeasures(spec *v1alpha1.TreeQuotaSpec, path *field.Path) field.ErrorList {
	seen := sets.New[corev1.ResourceName]()
	return validateEach(spec.Measures, path, func(measure v1alpha1.Measure, path *field.Path) field.ErrorList {
		name := string(measure.Name)
		_, _, isNative := accounting.NativeType(measure.Name)
		_, isLimited := spec.Hard[measure.Name]
		errs := slices.Concat(
			invalidUnless(!isNative && strings.Contains(name, "/"), name, path.Child("name"), "must be a name of your own, such as example.com/bucket-size"),
			invalidUnless(isLimited, name, path.Child("name"), "has no limit; add it to spec.hard"),
			invalidUnless(!seen.Has(measure.Name), name, path.Child("name"), "is the name of another measure; choose a new one"),
			validateGroup(measure.Group, path.Child("group")),
			validateResource(measure.Resource, path.Child("resource")),
			invalidUnless(accounting.TypeOf(measure) != corev1.Resource("secrets"), measure.Resource, path.Child("resource"),
				"cannot be measured, because the usage could reveal the content of a Secret; limit count/secrets instead"),
		)
		seen.Insert(measure.Name)
		if len(measure.Expression) > maxExpressionLength {
			errs = append(errs, field.TooLong(path.Child("expression"), "", maxExpressionLength))
		} else if err := expr.CheckAmount(measure.Expression); err != nil {
			errs = append(errs, field.Invalid(path.Child("expression"), measure.Expression, err.Error()))
		}
		return errs
	})
}

func isCPUOrMemory(name corev1.ResourceName) bool {
	bare := corev1.ResourceName(strings.TrimPrefix(strings.TrimPrefix(string(name), "requests."), "limits."))
	return bare == corev1.ResourceCPU || bare == corev1.ResourceMemory
}

func validateScopes(spec *v1alpha1.TreeQuotaSpec, path *field.Path) field.ErrorList {
	types, _ := accounting.Types(*spec)
	seen := sets.New[corev1.ResourceQuotaScope]()
	validateScope := func(scope corev1.ResourceQuotaScope, path *field.Path) field.ErrorList {
		if errs := validateOneOf(scope, scopes, path); len(errs) > 0 {
			return errs
		}
		seen.Insert(scope)
		opposite, isNegated := strings.CutPrefix(string(scope), "Not")
		if !isNegated {
			opposite = "Not" + opposite
		}
		scoped := accounting.Pods
		if scope == corev1.ResourceQuotaScopeVolumeAttributesClass {
			scoped = accounting.VolumeClaims
		}
		// A ResourceQuota accepts some limits that its scopes do not apply to, and then never counts them. A TreeQuota refuses them.
		isForOneType := !slices.ContainsFunc(types, func(resource schema.GroupResource) bool { return resource != scoped })
		takesNothing := scope == corev1.ResourceQuotaScopeBestEffort && slices.ContainsFunc(slices.Collect(maps.Keys(spec.Hard)), isCPUOrMemory)
		return slices.Concat(
			invalidUnless(!takesNothing, string(scope), path, "a pod in this scope has no requests or limits for cpu or memory; limit pods instead"),
			invalidUnless(!seen.Has(corev1.ResourceQuotaScope(opposite)), string(scope), path, fmt.Sprintf("no pod can match both this scope and %s; remove one of them", opposite)),
			invalidUnless(isForOneType, string(scope), path, fmt.Sprintf("applies only to %s; put the limits on other types in a quota of their own", scoped)))
	}
	errs := validateEach(spec.Scopes, path.Child("scopes"), validateScope)
	if spec.ScopeSelector == nil {
		return errs
	}
	return append(errs, validateEach(spec.ScopeSelector.MatchExpressions, path.Child("scopeSelector", "matchExpressions"),
		func(requirement v1alpha1.ScopeRequirement, path *field.Path) field.ErrorList {
			allowed := operators[:1]
			if slices.Contains(classScopes, requirement.ScopeName) {
				allowed = operators
			}
			takesValues := requirement.Operator == corev1.ScopeSelectorOpIn || requirement.Operator == corev1.ScopeSelectorOpNotIn
			return slices.Concat(
				validateScope(requirement.ScopeName, path.Child("scopeName")),
				validateOneOf(requirement.Operator, allowed, path.Child("operator")),
				invalidUnless(takesValues == (len(requirement.Values) > 0), strings.Join(requirement.Values, ","), path.Child("values"),
					"must be set for In and NotIn, and only for them"),
				validateEach(requirement.Values, path.Child("values"), func(class string, path *field.Path) field.ErrorList {
					return invalidUnless(len(content.IsDNS1123Subdomain(class)) == 0, class, path, "must be a class's name")
				}),
			)
		})...)
}
