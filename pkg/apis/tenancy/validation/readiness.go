package validation

import (
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/expr"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	maxRetries      = 100
	maxRevision     = 256
	maxRuledTargets = 16
	maxTimeout      = 366 * 24 * time.Hour
)

var readinessModes = []v1alpha1.ReadinessMode{v1alpha1.ReadinessContinuous, v1alpha1.ReadinessOnce}

// ValidateReadinessCheck checks a defaulted ReadinessCheck.
func ValidateReadinessCheck(check *v1alpha1.ReadinessCheck) field.ErrorList {
	spec, path := check.Spec, field.NewPath("spec")
	errs := validateOneOf(spec.Mode, readinessModes, path.Child("mode"))
	onlyOnce := func(name string) {
		if spec.Mode != v1alpha1.ReadinessOnce {
			errs = append(errs, field.Forbidden(path.Child(name), "this field applies only to a gate; set spec.mode to Once, or leave the field out"))
		}
	}
	threshold, err := time.ParseDuration(string(spec.SevereThreshold))
	errs = append(errs, invalidUnless(err == nil && threshold >= 0, string(spec.SevereThreshold), path.Child("severeThreshold"), "must be a length of time, such as 0s, 30s or 3m")...)
	if spec.Timeout != "" {
		onlyOnce("timeout")
		errs = append(errs, invalidUnless(spec.Timeout.Value() > 0 && spec.Timeout.Value() <= maxTimeout, string(spec.Timeout), path.Child("timeout"),
			"must be a length of time above zero and up to a year, such as 90s, 10m or 24h; leave it out to wait for ever")...)
	}
	if spec.Retries != nil {
		onlyOnce("retries")
		if *spec.Retries < 0 || *spec.Retries > maxRetries {
			errs = append(errs, field.Invalid(path.Child("retries"), *spec.Retries, fmt.Sprintf("must be from 0 to %d; leave it out if the gate should never give up on an object", maxRetries)))
		}
	}
	if utf8.RuneCountInString(spec.Revision) > maxRevision {
		errs = append(errs, field.TooLongCharacters(path.Child("revision"), spec.Revision, maxRevision))
	}
	if len(spec.Targets) == 0 {
		errs = append(errs, field.Required(path.Child("targets"), "add at least one target, such as {resources: [deployments]}"))
	}
	isBuiltIn := func(target v1alpha1.ReadinessTarget) bool { return target.Ready == "" && target.Failed == "" }
	if len(slices.DeleteFunc(slices.Clone(spec.Targets), isBuiltIn)) > maxRuledTargets {
		return append(errs, field.Forbidden(path.Child("targets"), fmt.Sprintf("at most %d targets may have rules; split the check", maxRuledTargets)))
	}
	named := sets.New[schema.GroupResource]()
	return append(errs, validateEach(spec.Targets, path.Child("targets"), func(target v1alpha1.ReadinessTarget, path *field.Path) field.ErrorList {
		return slices.Concat(
			validateObjectSelector(target.ObjectSelector, named, path),
			apivalidation.ValidateNonnegativeField(int64(ptr.Deref(target.MinCount, 0)), path.Child("minCount")),
			validateRule(target.Ready, target, path.Child("ready")),
			validateRule(target.Failed, target, path.Child("failed")),
		)
	})...)
}

// ReadinessCheckWarnings warns of a spec that is valid but probably a mistake: a gate in a Helm chart with no spec.revision.
func ReadinessCheckWarnings(check *v1alpha1.ReadinessCheck) []string {
	isFromHelm := check.Labels["app.kubernetes.io/managed-by"] == "Helm" || check.Annotations["meta.helm.sh/release-name"] != ""
	// Helm creates a hook anew for each release.
	isHook := check.Annotations["helm.sh/hook"] != ""
	if check.Spec.Mode != v1alpha1.ReadinessOnce || check.Spec.Revision != "" || !isFromHelm || isHook {
		return nil
	}
	return []string{fmt.Sprintf("ReadinessCheck %s is a gate in a Helm chart and has no spec.revision, so it stays Ready from one release to the next "+
		"and helm upgrade --wait does not wait; add revision: {{ .Release.Revision | quote }} to its spec", check.Name)}
}

func validateRule(rule string, target v1alpha1.ReadinessTarget, path *field.Path) field.ErrorList {
	switch {
	case rule == "":
		return nil
	case ptr.Deref(target.APIGroup, "") == "" && slices.Contains(target.Resources, "secrets"):
		return field.ErrorList{field.Forbidden(path, "a rule could show a Secret's content to whoever reads the check; give secrets a target with no rule")}
	case len(rule) > maxExpressionLength:
		return field.ErrorList{field.TooLong(path, "", maxExpressionLength)}
	}
	if err := expr.CheckRule(rule); err != nil {
		return field.ErrorList{field.Invalid(path, rule, err.Error())}
	}
	return nil
}
