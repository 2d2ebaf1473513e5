package ledger

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"pgregory.net/rapid"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestArithmeticAgreesWithTheLibraryAndChangesNoArgument(t *testing.T) {
	// The last two do not fit in 64 bits, so a copy shares their digits.
	amount := rapid.Map(rapid.SampledFrom([]string{"0", "1", "250m", "3Gi", "99999999999999999999", "12345678901234567890.5"}), resource.MustParse)
	amounts := rapid.MapOf(rapid.SampledFrom([]corev1.ResourceName{"a", "b", "c"}), amount)
	rapid.Check(t, func(t *rapid.T) {
		a, b := corev1.ResourceList(amounts.Draw(t, "a")), corev1.ResourceList(amounts.Draw(t, "b"))
		formerA, formerB, sum := a.DeepCopy(), b.DeepCopy(), corev1.ResourceList{}
		AddTo(sum, a)
		AddTo(sum, b)
		for name, pair := range map[string][2]corev1.ResourceList{
			"AddTo":   {sum, quota.Add(formerA, formerB)},
			"beyond":  {excessOver(quota.RemoveZeros(a), b), quota.RemoveZeros(quota.SubtractWithNonNegativeResult(formerA, formerB))},
			"Limited": {Quota{TreeQuotaSpec: v1alpha1.TreeQuotaSpec{Hard: b}}.Limited(a), quota.RemoveZeros(quota.Mask(formerA, quota.ResourceNames(b)))},
			"a":       {a, formerA},
			"b":       {b, formerB},
		} {
			if !quota.Equals(pair[0], pair[1]) {
				t.Fatalf("%s: got %v, want %v", name, pair[0], pair[1])
			}
		}
	})
}
