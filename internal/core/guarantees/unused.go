package guarantees

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Unused is what each part of a layout is guaranteed and does not use.
type Unused struct {
	layout *Layout
	// byName has an amount for each part.
	byName map[corev1.ResourceName][]resource.Quantity
}

// Unused works out what is unused. used has what each part holds in all, and may be nil.
// more yields further amounts by their namespace, such as those of writes in flight.
func (l *Layout) Unused(used []corev1.ResourceList, more iter.Seq2[string, corev1.ResourceList]) Unused {
	u := Unused{layout: l, byName: map[corev1.ResourceName][]resource.Quantity{}}
	for _, part := range l.Parts {
		for name := range part.Amounts {
			if u.byName[name] == nil {
				u.byName[name] = l.unusedOf(name, used)
			}
		}
	}
	for namespace, amounts := range more {
		u.Take(namespace, amounts)
	}
	return u
}

func (l *Layout) unusedOf(name corev1.ResourceName, used []corev1.ResourceList) []resource.Quantity {
	// taken starts as what each part holds outside the parts within it.
	taken, unused := make([]resource.Quantity, len(l.Parts)), make([]resource.Quantity, len(l.Parts))
	for i, amounts := range used {
		taken[i].Add(amounts[name])
		if outer := l.Parts[i].liesIn; outer != none {
			taken[outer].Sub(amounts[name])
		}
	}
	for i, part := range l.Parts {
		charge := taken[i]
		if guaranteed := part.Amounts[name]; guaranteed.Cmp(charge) > 0 {
			unused[i].Add(guaranteed)
			unused[i].Sub(charge)
			charge = guaranteed
		}
		if part.chargedTo != none {
			taken[part.chargedTo].Add(charge)
		}
	}
	return unused
}

// Take has a namespace use some more. That comes out of the innermost guarantee over it, then out of the next, and so on.
func (u Unused) Take(namespace string, amounts corev1.ResourceList) {
	covering := slices.Collect(u.layout.covering(namespace))
	for name, amount := range amounts {
		unused := u.byName[name]
		if unused == nil {
			continue
		}
		rest := amount.DeepCopy()
		for _, i := range covering {
			if unused[i].Cmp(rest) >= 0 {
				unused[i].Sub(rest)
				break
			}
			rest.Sub(unused[i])
			unused[i] = resource.Quantity{}
		}
	}
}

// Total adds up the parts. It has an entry for each name that some part is guaranteed.
func (u Unused) Total() corev1.ResourceList {
	total := make(corev1.ResourceList, len(u.byName))
	for name, unused := range u.byName {
		var sum resource.Quantity
		for _, amount := range unused {
			sum.Add(amount)
		}
		total[name] = sum
	}
	return total
}

// For returns how much a namespace can take out of the guarantees over it.
func (u Unused) For(namespace string) corev1.ResourceList {
	total := corev1.ResourceList{}
	for i := range u.layout.covering(namespace) {
		for name, unused := range u.byName {
			if sum := total[name]; !unused[i].IsZero() {
				sum.Add(unused[i])
				total[name] = sum
			}
		}
	}
	return total
}
