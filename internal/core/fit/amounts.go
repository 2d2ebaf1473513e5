package fit

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// These functions never change their arguments, unlike the methods of a Quantity.

func plus(a, b resource.Quantity) resource.Quantity {
	sum := a.DeepCopy()
	sum.Add(b)
	return sum
}

func minus(a, b resource.Quantity) resource.Quantity {
	rest := a.DeepCopy()
	rest.Sub(b)
	return rest
}

func times(amount resource.Quantity, count int64) resource.Quantity {
	product := amount.DeepCopy()
	product.Mul(count) // its result only says whether the product still fits in an int64
	return product
}

func larger(a, b resource.Quantity) resource.Quantity {
	if b.Cmp(a) > 0 {
		return b
	}
	return a
}

func smaller(a, b resource.Quantity) resource.Quantity {
	if b.Cmp(a) < 0 {
		return b
	}
	return a
}

func atLeastZero(amount resource.Quantity) resource.Quantity {
	return larger(amount, resource.Quantity{})
}

// inFormatOf returns an amount that prints in the units of another, such as Gi rather than G.
func inFormatOf(model, amount resource.Quantity) resource.Quantity {
	formatted := resource.Quantity{Format: model.Format}
	if !amount.IsZero() {
		formatted = plus(formatted, amount)
		formatted.Format = model.Format
	}
	return formatted
}

// withDefaults returns the amounts, and the defaults for the names that they lack.
func withDefaults(amounts, defaults corev1.ResourceList) corev1.ResourceList {
	result := corev1.ResourceList{}
	for _, list := range []corev1.ResourceList{defaults, amounts} {
		for name, amount := range list {
			result[name] = amount
		}
	}
	return result
}
