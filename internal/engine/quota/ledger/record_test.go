package ledger

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
)

// The fixture is what running clusters hold. Add a file for a new format; never edit this one.
func TestStoredRecordIsRewrittenWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/record-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	record, err := Decode(stored, Quota{})
	if err != nil {
		t.Fatal(err)
	}
	checkTotals(t, record, "pods=2,requests.cpu=1500m", "pods=1,requests.cpu=1250m")

	var want bytes.Buffer
	if err := json.Compact(&want, stored); err != nil {
		t.Fatal(err)
	}
	if got, err := record.clone().encode(); err != nil || !bytes.Equal(got, want.Bytes()) {
		t.Errorf("got  %s (%v)\nwant %s", got, err, &want)
	}
}

func fixture(t *testing.T, name string) []byte {
	var compact bytes.Buffer
	stored, err := os.ReadFile("testdata/" + name)
	if err := cmp.Or(err, json.Compact(&compact, stored)); err != nil {
		t.Fatal(err)
	}
	return compact.Bytes()
}

// recordOfVersion reads the fixtures of a version that has the spec in a key of its own.
func recordOfVersion(t *testing.T, version string) *Record {
	spec, specErr := DecodeSpec(fixture(t, "spec-"+version+".json"))
	record, err := Decode(fixture(t, "record-"+version+".json"), spec)
	if err := cmp.Or(specErr, err); err != nil {
		t.Fatal(err)
	}
	return record
}

func TestOlderRecordsMigrateWhole(t *testing.T) {
	first, err := Decode(fixture(t, "record-v1.json"), Quota{})
	if err != nil {
		t.Fatal(err)
	}
	asNewest := func(name string) []byte {
		return bytes.Replace(fixture(t, name), []byte(`"version":2`), []byte(`"version":3`), 1)
	}
	for _, old := range []*Record{first, recordOfVersion(t, "v2")} {
		if got, err := old.Migrated().encode(); err != nil || !bytes.Equal(got, asNewest("record-v2.json")) {
			t.Errorf("a record of version %d is written as %s (%v)", old.Version, got, err)
		}
		if got, err := encodeSpec(old.Quota); err != nil || !bytes.Equal(got, asNewest("spec-v2.json")) {
			t.Errorf("a spec of version %d is written as %s (%v)", old.Version, got, err)
		}
	}
}

func TestARecordWithGuaranteesIsRewrittenWhole(t *testing.T) {
	record := recordOfVersion(t, "v3")
	if got, err := record.clone().encode(); err != nil || !bytes.Equal(got, fixture(t, "record-v3.json")) {
		t.Errorf("the record is written as %s (%v)", got, err)
	}
	if got, err := encodeSpec(record.Quota); err != nil || !bytes.Equal(got, fixture(t, "spec-v3.json")) {
		t.Errorf("the spec is written as %s (%v)", got, err)
	}
}

// A field that the newest fixture leaves out could be renamed or lost unnoticed.
func TestFixtureSetsEveryField(t *testing.T) {
	record := recordOfVersion(t, "v3")
	isSet := map[string]bool{}
	noteFields(reflect.ValueOf(record), isSet)
	for field, set := range isSet {
		if !set {
			t.Errorf("%s is not set", field)
		}
	}
	if !isSet["Attempt.Base"] || !isSet["ScopeRequirement.Values"] {
		t.Errorf("the walk stopped early: %v", isSet)
	}
}

// noteFields records, for each struct field below a value, whether it is set anywhere.
func noteFields(value reflect.Value, isSet map[string]bool) {
	value = reflect.Indirect(value)
	switch value.Kind() {
	case reflect.Map, reflect.Slice:
		for _, item := range value.Seq2() {
			noteFields(item, isSet)
		}
	case reflect.Struct:
		for field, item := range value.Fields() {
			if name := value.Type().Name() + "." + field.Name; field.IsExported() {
				isSet[name] = isSet[name] || !item.IsZero()
				noteFields(item, isSet)
			}
		}
	}
}

func TestBinds(t *testing.T) {
	for _, c := range []struct {
		target, path string
		want         bool
	}{
		{"", "acme", true}, {"", "group acme shop", true}, {"", "group", false}, {"", "", false},
		{"team", "acme team", true}, {"team", "acme unit team shop", true},
		{"team", "acme", false}, {"team", "acme blog", false}, {"team", "other team", false}, {"team", "team acme", false},
	} {
		quota := budget("pods=1").Quota
		quota.Target = c.target
		if got := quota.Binds(strings.Fields(c.path)); got != c.want {
			t.Errorf("acme's quota with the target %q, on the path %q: got %t", c.target, c.path, got)
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	for data, want := range map[string]string{
		`{"version": 4}`:                                "format version 4",
		`{"accounts": [1], "version": 4}`:               "format version 4",
		`{"version": 1, "setAside": {"pledges": [{}]}}`: "damaged",
		`{"version": 1, "accounts": [1]}`:               "damaged",
		`{"version": 2, "generation": 1}`:               "its spec is missing",
		`{"version": 1`:                                 "damaged",
		``:                                              "damaged",
	} {
		if _, err := Decode([]byte(data), Quota{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", data, err, want)
		}
	}
}
