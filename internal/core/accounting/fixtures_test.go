package accounting

import (
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", " ")), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func specOf(t *testing.T, text string) *v1alpha1.TreeQuotaSpec {
	t.Helper()
	return parse[*v1alpha1.TreeQuotaSpec](t, text)
}

// read goes by way of T, so that a misspelt field fails the test.
func read[T any](t *testing.T, of schema.GroupResource, text string, expressions ...string) *Facts {
	t.Helper()
	typed := parse[T](t, text)
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&typed)
	if err != nil {
		t.Fatal(err)
	}
	facts, err := Read(of, object, expressions)
	if err != nil {
		t.Fatal(err)
	}
	return facts
}

// costs has an object, and all that the native evaluator of Kubernetes 1.37 charges for it, but for zeros.
type costs struct{ object, want string }

// checkUsage also checks that a quota on each name would watch the type.
func checkUsage[T any](t *testing.T, of schema.GroupResource, all map[string]costs) {
	for name, c := range all {
		t.Run(name, func(t *testing.T) {
			facts, typed := read[T](t, of, c.object), any(parse[*T](t, c.object)).(metav1.Object)
			checkAmounts(t, quota.RemoveZeros(maps.Collect(facts.usage.all)), c.want)
			checkAmounts(t, quota.RemoveZeros(maps.Collect(ReadTyped(of, typed).usage.all)), c.want)
			for name := range facts.usage.all {
				if resource, _, _ := NativeType(name); resource != of {
					t.Errorf("%s is taken to limit %q", name, resource)
				}
			}
		})
	}
}

func checkUnder(t *testing.T, facts *Facts, spec, want string) {
	t.Helper()
	usage, err := facts.UsageUnder(specOf(t, spec))
	if err != nil {
		t.Fatal(err)
	}
	checkAmounts(t, usage, want)
}

func checkAmounts(t *testing.T, got corev1.ResourceList, want string) {
	t.Helper()
	if diff := cmp.Diff(parse[corev1.ResourceList](t, want), got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("usage (-want +got):\n%s", diff)
	}
}
