package registry

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A Subnamespace with a ttl of 1h is made, and is written again 10 minutes later.
func TestOnlyARenewalMovesTheEnd(t *testing.T) {
	type sub = *v1alpha1.Subnamespace
	const none = time.Duration(0)
	endIn := func(d time.Duration) func(sub) {
		return func(s sub) { s.Status.ExpiresAt = &metav1.Time{Time: time.Now().Add(d)} }
	}
	renew := func(s sub) { s.Annotations = map[string]string{v1alpha1.RenewAnnotation: "2"} }
	dropStatus := func(s sub) { s.Status = v1alpha1.SubnamespaceStatus{} }
	for name, c := range map[string]struct {
		isStatus bool
		change   func(sub)
		left     time.Duration
	}{
		"the same manifest":         {false, dropStatus, 50 * time.Minute},
		"another field":             {false, func(s sub) { s.Spec.AllowCascadingDeletion = true }, 50 * time.Minute},
		"a forged end":              {false, endIn(time.Second), 50 * time.Minute},
		"the annotation":            {false, renew, time.Hour},
		"another ttl":               {false, func(s sub) { s.Spec.TTL.Duration = time.Minute }, time.Minute},
		"no ttl":                    {false, func(s sub) { s.Spec.TTL = nil }, none},
		"a status with no end":      {true, dropStatus, 50 * time.Minute},
		"a status with an early":    {true, endIn(time.Second), 50 * time.Minute},
		"a status with a later":     {true, endIn(time.Hour), time.Hour},
		"a status with the renewal": {true, renew, 50 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				writes := strategy[sub]{kind: subnamespaceKind()}
				old := &v1alpha1.Subnamespace{Spec: v1alpha1.SubnamespaceSpec{TTL: &metav1.Duration{Duration: time.Hour}}}
				old.Annotations = map[string]string{v1alpha1.RenewAnnotation: "1"}
				endIn(-time.Hour)(old) // as in a record that was exported with its status
				writes.PrepareForCreate(t.Context(), old)
				old.Status.Progress = conditions.Stalled(expiry.ReasonRefused, "").At(1)
				time.Sleep(10 * time.Minute)

				next := old.DeepCopy()
				c.change(next)
				if c.isStatus {
					statusStrategy[sub]{writes}.PrepareForUpdate(t.Context(), next, old)
				} else {
					writes.PrepareForUpdate(t.Context(), next, old)
				}
				left := none
				if next.Status.ExpiresAt != nil {
					left = time.Until(next.Status.ExpiresAt.Time)
				}
				if left != c.left {
					t.Errorf("%s is left, want %s", left, c.left)
				}
				if isRenewed := c.left != 50*time.Minute; !c.isStatus && isRenewed != (expiry.ReasonOf(next) == "") {
					t.Errorf("the conditions are %+v", next.Status.Conditions)
				}
			})
		})
	}
}
