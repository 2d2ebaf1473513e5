package v1alpha1_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/equality"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"copse.dev/copse/pkg/apis/tenancy/install"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	return scheme
}

func ownKinds() map[string]reflect.Type {
	kinds := map[string]reflect.Type{}
	for kind, goType := range newScheme().KnownTypes(v1alpha1.SchemeGroupVersion) {
		if goType.PkgPath() == reflect.TypeFor[v1alpha1.TreeQuota]().PkgPath() {
			kinds[kind] = goType
		}
	}
	return kinds
}

func TestEveryKindSurvivesJSONAndDeepCopy(t *testing.T) {
	codecs := serializer.NewCodecFactory(newScheme())
	for kind, goType := range ownKinds() {
		t.Run(kind, func(t *testing.T) {
			filler := fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(1), codecs).NumElements(0, 2)
			for range 30 {
				original, decoded := reflect.New(goType).Interface().(runtime.Object), reflect.New(goType).Interface()
				filler.Fill(original)
				data, err := json.Marshal(original.DeepCopyObject())
				if err == nil {
					err = json.Unmarshal(data, decoded)
				}
				if err != nil {
					t.Fatal(err)
				}
				if !equality.Semantic.DeepEqual(original, decoded) {
					t.Fatalf("(-original +decoded):\n%s", cmp.Diff(original, decoded))
				}
			}
		})
	}
}

// The fixtures are what etcd holds in running clusters, so none is ever changed. When a kind gains a field,
// add KIND.vN.json with the next number. The newest fixture of each kind must set every field.
func TestStoredKindsAreRewrittenUnchanged(t *testing.T) {
	for kind, goType := range ownKinds() {
		if _, hasSpec := goType.FieldByName("Spec"); !hasSpec || kind == "NamespaceMove" {
			continue
		}
		t.Run(kind, func(t *testing.T) {
			later, err := filepath.Glob("testdata/" + kind + ".v*.json")
			if err != nil {
				t.Fatal(err)
			}
			newest := checkRewritten(t, "testdata/"+kind+".json")
			for _, fixture := range later {
				newest = checkRewritten(t, fixture)
			}
			for _, part := range []string{"Spec", "Status"} {
				checkAllSet(t, reflect.ValueOf(newest).Elem().FieldByName(part), part)
			}
		})
	}
}

// checkRewritten decodes a fixture, and checks that encoding it gives the same bytes.
func checkRewritten(t *testing.T, fixture string) runtime.Object {
	codecs := serializer.NewCodecFactory(newScheme(), serializer.EnableStrict)
	stored, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	object, err := runtime.Decode(codecs.UniversalDecoder(), stored)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := runtime.Encode(codecs.LegacyCodec(v1alpha1.SchemeGroupVersion), object)
	var got bytes.Buffer
	if err == nil {
		err = json.Indent(&got, encoded, "", "  ")
	}
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(stored), got.String()); diff != "" {
		t.Errorf("%s (-stored +encoded):\n%s", fixture, diff)
	}
	return object
}

func checkAllSet(t *testing.T, value reflect.Value, path string) {
	switch {
	case value.IsZero():
		t.Errorf("the fixture does not set %s", path)
	case value.Kind() == reflect.Pointer && value.Elem().Kind() == reflect.Struct:
		checkAllSet(t, value.Elem(), path)
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			checkAllSet(t, value.Index(i), fmt.Sprintf("%s[%d]", path, i))
		}
	case value.Kind() == reflect.Struct:
		for field, child := range value.Fields() {
			if field.IsExported() {
				checkAllSet(t, child, path+"."+field.Name)
			}
		}
	}
}
