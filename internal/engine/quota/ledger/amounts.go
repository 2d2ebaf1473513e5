package ledger

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// These stand in for the library's arithmetic where it runs for every reservation of every
// batch: each of its steps makes a new map. They return their argument if that is the answer.

// AddTo changes total, which must not be shared.
func AddTo(total, more corev1.ResourceList) {
	for name, amount := range more {
		sum := total[name]
		sum.Add(amount)
		total[name] = sum
	}
}

// beyond is how far amounts exceed others, under the names where they do.
func beyond(amounts, others corev1.ResourceList) corev1.ResourceList {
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

// Limited is the part of a usage that the quota limits. It has no zeros.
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
