package expr

import "testing"

func FuzzKeepingOnlyTheFieldsChangesNoResult(f *testing.F) {
	for _, rule := range []string{
		`object.status.phase == 'Bound'`, `has(object.spec.size) && object.?metadata.?labels.hasValue()`, `object.spec.exists(object, object == 'size')`,
		`[object.status][0].phase != ''`, `object.?kind.orValue(object).size() > 1`, `dyn(.object).kind == 'Bucket'`,
	} {
		f.Add(rule)
	}
	f.Fuzz(func(t *testing.T, rule string) {
		if len(rule) > 1024 || CheckRule(rule) != nil {
			return
		}
		want, wantErr := Holds(rule, bucket())
		if got, err := Holds(rule, Keep(bucket(), Fields(rule))); got != want || (err == nil) != (wantErr == nil) {
			t.Errorf("on %v: got %t, %v; want %t, %v", Fields(rule), got, err, want, wantErr)
		}
	})
}
