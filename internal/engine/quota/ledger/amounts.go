package ledger

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The functions in this file replace the library's quota arithmetic, which makes a new map at each step, in code that
// runs for every reservation of every batch. Where an argument is the answer, they return it without a copy.

// AddTo adds more to total in place, so total must not be shared.
func AddTo(total, more corev1.ResourceList) {
	for name, amount := range more {
		sum := total[name]
		sum.Add(amount)
		total[name] = sum
	}
}

// sumOf returns the sum of two lists.
func sumOf(one, other corev1.ResourceList) corev1.ResourceList {
	if len(other) == 0 {
		return one
	}
	if len(one) == 0 {
		return other
	}
	total := corev1.ResourceList{}
	AddTo(total, one)
	AddTo(total, other)
	return total
}

// excessOver returns by how much amounts exceed others, for each name where they do.
func excessOver(amounts, others corev1.ResourceList) corev1.ResourceList {
	if len(others) == 0 {
		return amounts
	}
	excess := corev1.ResourceList{}
	for name, amount := range amounts {
		if amount.Cmp(others[name]) > 0 {
			amount = amount.DeepCopy()
			amount.Sub(others[name])
			excess[name] = amount
		}
	}
	return excess
}

// Limited returns the amounts in a usage that the quota limits, without zeros.
func (q Quota) Limited(usage corev1.ResourceList) corev1.ResourceList {
	limited := usage
	for name, amount := range usage {
		if _, isLimited := q.Hard[name]; !isLimited || amount.IsZero() {
			if len(limited) == len(usage) {
				limited = maps.Clone(usage)
			}
			delete(limited, name)
		}
	}
	return limited
}

// isAbove reports whether the sum of some parts exceeds a limit.
func isAbove(limit resource.Quantity, parts ...resource.Quantity) bool {
	var sum resource.Quantity
	for _, part := range parts {
		sum.Add(part)
	}
	return sum.Cmp(limit) > 0
}
