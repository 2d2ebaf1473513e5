package validation

import (
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	shortestTTL = time.Second
	longestTTL  = 10 * 365 * 24 * time.Hour
)

// TTLAdvice says what a Subnamespace's ttl may be.
const TTLAdvice = "must be a duration from 1s to 87600h (ten years), such as 90m or 72h; the largest unit is h, so write three days as 72h; leave it out if the Subnamespace should never expire"

// ParseTTL reads a ttl, and reports whether it is valid.
func ParseTTL(text string) (ttl time.Duration, isValid bool) {
	ttl, err := time.ParseDuration(text)
	return ttl, err == nil && isValidTTL(ttl)
}

func isValidTTL(ttl time.Duration) bool { return ttl >= shortestTTL && ttl <= longestTTL }

func validateTTL(spec v1alpha1.SubnamespaceSpec, path *field.Path) field.ErrorList {
	if spec.TTL == nil || isValidTTL(spec.TTL.Duration) {
		return nil
	}
	return field.ErrorList{field.Invalid(path, spec.TTL.Duration.String(), TTLAdvice)}
}
