package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

// checkTTL checks a Subnamespace's ttl as text, because the library refuses one such as 3d before any validation, and names no field.
func checkTTL(name string, body []byte) error {
	var sub struct {
		Metadata struct{ Name string }
		Spec     struct{ TTL *json.RawMessage }
	}
	_ = json.Unmarshal(body, &sub) // it goes on after a field of the wrong type
	if sub.Spec.TTL == nil {
		return nil
	}
	var text string
	_ = json.Unmarshal(*sub.Spec.TTL, &text) // anything but a string leaves it empty, which is no duration
	if _, err := time.ParseDuration(text); err == nil {
		return nil
	}
	wrong := field.Invalid(field.NewPath("spec", "ttl"), fmt.Sprintf("%.64s", cmp.Or(text, string(*sub.Spec.TTL))), validation.TTLAdvice)
	return apierrors.NewInvalid(v1alpha1.SchemeGroupVersion.WithKind("Subnamespace").GroupKind(), cmp.Or(name, sub.Metadata.Name), field.ErrorList{wrong})
}
