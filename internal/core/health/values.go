package health

import (
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// numberOf returns a JSON value as a whole number, even if it is written as text.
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

// textAt returns the string at a path, or "" if the field is absent or is not a string.
func textAt(fields map[string]any, path ...string) string {
	text, _ := valueAt(fields, path...).(string)
	return text
}

// countAt returns the number at a path, or zero if the field is absent or is not a number.
func countAt(fields map[string]any, path ...string) int64 {
	number, _ := numberOf(valueAt(fields, path...))
	return number
}
