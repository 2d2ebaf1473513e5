package health

import (
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// numberOf also reads a number that is written as text.
func numberOf(value any) (number int64, found bool) {
	switch value := value.(type) {
	case int64:
		return value, true
	case float64:
		return int64(value), true
	case string:
		number, err := strconv.ParseInt(value, 10, 64)
		return number, err == nil
	}
	return 0, false
}

func firstNumber(values ...any) (number int64, found bool) {
	for _, value := range values {
		number, found = numberOf(value)
		if found {
			break
		}
	}
	return number, found
}

func valueAt(fields map[string]any, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(fields, path...)
	return value
}

// textAt is empty for a field that is absent or no text.
func textAt(fields map[string]any, path ...string) string {
	text, _ := valueAt(fields, path...).(string)
	return text
}

// countAt is zero for a field that is absent or no number.
func countAt(fields map[string]any, path ...string) int64 {
	number, _ := numberOf(valueAt(fields, path...))
	return number
}
