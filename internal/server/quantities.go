package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	jsonserializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// The library parses quantities before any validation. It takes minutes to round one such as
// 1e-999999999, and refuses 8GB with a regular expression and no path. So they are checked as text
// in two places: in the request's body, and in whatever is decoded, such as the result of a JSON Patch.

const maxQuantityLength = 256

var hugeExponent, tinyExponent = regexp.MustCompile(`[eE]\+?\d{4}`), regexp.MustCompile(`[eE]-\d{4}`)

// textChecks has the resources with values that are checked as text. A Subnamespace's ttl is parsed as early as a quantity.
var textChecks = map[string]func(name string, body []byte) error{"treequotas": checkQuantities, "subnamespaces": checkTTL}

// withTextChecks checks the body of each write of those resources. An apply and a strategic merge patch
// reach their values without the decoder. maxBytes is the most that the library accepts.
func withTextChecks(next http.Handler, maxBytes int64) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, found := request.RequestInfoFrom(r.Context()); found && textChecks[info.Resource] != nil && r.Method != http.MethodGet {
			// The library meets the same error, or the same malformed body, and reports it.
			var seen bytes.Buffer
			_, _ = io.CopyN(&seen, r.Body, maxBytes)
			if err := textChecks[info.Resource](info.Name, asJSON(seen.Bytes())); err != nil {
				responsewriters.WriteRawJSON(http.StatusUnprocessableEntity, responsewriters.ErrorToAPIStatus(err), w)
				return
			}
			r.Body = io.NopCloser(io.MultiReader(&seen, r.Body))
		}
		next.ServeHTTP(w, r)
	})
}

// checkingQuantities wraps the API group's serializer, so that its decoders check quantities before parsing them.
type checkingQuantities struct {
	runtime.NegotiatedSerializer
	kinds runtime.ObjectTyper
}

func (c checkingQuantities) DecoderToVersion(decoder runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return checkingDecoder{c.NegotiatedSerializer.DecoderToVersion(decoder, version), c.kinds}
}

type checkingDecoder struct {
	runtime.Decoder
	kinds runtime.ObjectTyper
}

func (d checkingDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	wanted, _, err := d.kinds.ObjectKinds(into)
	if err != nil {
		return nil, nil, err
	}
	body := asJSON(data)
	// The library decodes whichever kind a body names before it compares that with the resource's, and other kinds have quantities too.
	if named, err := jsonserializer.DefaultMetaFactory.Interpret(body); err == nil && named.Kind != "" && named.Kind != wanted[0].Kind {
		return nil, named, fmt.Errorf("kind must be %s", wanted[0].Kind)
	}
	switch into.(type) {
	case *v1alpha1.TreeQuota:
		err = checkQuantities("", body)
	case *v1alpha1.Subnamespace:
		err = checkTTL("", body)
	}
	if err != nil {
		return nil, nil, err
	}
	return d.Decoder.Decode(data, defaults, into)
}

// asJSON converts a YAML body to JSON as the library does. It returns nil for a body that the library will find malformed.
func asJSON(body []byte) []byte {
	if json.Valid(body) {
		return body
	}
	converted, _ := yaml.YAMLToJSON(body)
	return converted
}

func checkQuantities(name string, body []byte) error {
	var quota struct {
		Metadata struct{ Name string }
		Spec     struct{ Hard, Guaranteed limitErrors }
	}
	quota.Spec.Hard.path, quota.Spec.Guaranteed.path = field.NewPath("spec", "hard"), field.NewPath("spec", "guaranteed")
	_ = json.Unmarshal(body, &quota) // it goes on after a field of the wrong type
	errs := slices.Concat(quota.Spec.Hard.found, quota.Spec.Guaranteed.found)
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(v1alpha1.SchemeGroupVersion.WithKind("TreeQuota").GroupKind(), cmp.Or(name, quota.Metadata.Name), errs)
}

// limitErrors gathers what is wrong with spec.hard or spec.guaranteed. It sees every value of a key that is repeated, as the decoder does.
type limitErrors struct {
	path  *field.Path
	found field.ErrorList
}

// maxLimitErrors keeps the answer to a large body short.
const maxLimitErrors = 16

func (errs *limitErrors) UnmarshalJSON(hard []byte) error {
	if !bytes.HasPrefix(hard, []byte("{")) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(hard))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() && len(errs.found) < maxLimitErrors {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if wrong := checkLimit(errs.path, fmt.Sprint(key), value); wrong != nil {
			errs.found = append(errs.found, wrong)
		}
	}
	return nil
}

func checkLimit(list *field.Path, name string, value json.RawMessage) *field.Error {
	const advice = "must be a quantity, such as 10, 500m or 8Gi"
	path, text := list.Key(name), string(value)
	_ = json.Unmarshal(value, &text) // this undoes a string's escapes, and leaves any other value as it is
	switch {
	case len(text) > maxQuantityLength:
		return field.TooLong(path, "", maxQuantityLength)
	case tinyExponent.MatchString(text):
		return field.Invalid(path, value, advice)
	case hugeExponent.MatchString(text):
		return field.Invalid(path, field.OmitValueType{}, fmt.Sprintf("must be at most %g; for no limit, leave the name out", accounting.MaxAmount))
	case strings.HasPrefix(name, "$"): // a directive of a strategic merge patch
		return nil
	case new(resource.Quantity).UnmarshalJSON([]byte(text)) != nil:
		return field.Invalid(path, value, advice)
	}
	return nil
}
