package fit

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"copse.dev/copse/internal/core/accounting"
)

// Refusal is what the message of a quota's refusal says.
type Refusal struct {
	// Quota is NAMESPACE/NAME for a TreeQuota, and only the name for a ResourceQuota.
	Quota string
	// Requested is what the write asked of the limits that it would have passed. It is empty if the write left a resource unstated.
	Requested corev1.ResourceList
}

var (
	refusalPattern = regexp.MustCompile(`(?:exceeded|failed) quota: ([a-z0-9./-]{1,317})(?:, requested: (\S+),)?`)
	// amountPattern leaves out long exponents, on which arithmetic takes seconds.
	amountPattern = regexp.MustCompile(`^[0-9.]{1,30}([a-zA-Z]{0,2}|e[0-9]{1,2})$`)
)

// ParseRefusal finds a quota's refusal in an error's message. It returns nil if there is none.
func ParseRefusal(message string) *Refusal {
	match := refusalPattern.FindStringSubmatch(message)
	if match == nil {
		return nil
	}
	refusal := &Refusal{Quota: strings.Clone(match[1]), Requested: corev1.ResourceList{}}
	for pair := range strings.SplitSeq(match[2], ",") {
		name, text, _ := strings.Cut(pair, "=")
		if !amountPattern.MatchString(text) {
			continue
		}
		amount, err := resource.ParseQuantity(text)
		if err == nil {
			refusal.Requested[corev1.ResourceName(name)] = amount
		}
	}
	return refusal
}

// leastCost returns what a refusal, which may be nil, shows of an object's cost under a quota. Another
// quota's refusal holds for the built-in limits that the object is known to count towards.
func (r *Refusal) leastCost(b *Budget, known corev1.ResourceList) corev1.ResourceList {
	if r == nil {
		return nil
	}
	least := corev1.ResourceList{}
	for name, amount := range r.Requested {
		_, counts := known[name]
		_, _, isBuiltIn := accounting.NativeType(name)
		if r.Quota == b.String() || counts && isBuiltIn {
			least[name] = amount
		}
	}
	return least
}
