package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestBarsShowGuarantees(t *testing.T) {
	for status, want := range map[string]string{
		`{hard: {pods: 20}, used: {pods: 4}, reserved: {pods: 1}, unusedGuarantees: {pods: 3}}`:    "████▒░░░············ elsewhere 4, reserved 1, set aside 3",
		`{hard: {pods: 20}, used: {pods: 4}, guaranteed: {pods: 10}, unusedGuarantees: {pods: 2}}`: "████░░▪▪▪▪·········· elsewhere 4, set aside 2, guaranteed 10",
		`{hard: {pods: 20}, used: {pods: 12}, guaranteed: {pods: 10}}`:                             "████████████········ elsewhere 12, guaranteed 10",
		`{hard: {pods: 20}, used: {pods: 15}, unusedGuarantees: {pods: 30}}`:                       "███████████████░░░░░ elsewhere 15, set aside 30",
	} {
		var applied v1alpha1.AppliedQuota
		if err := yaml.Unmarshal([]byte(status), &applied.Status); err != nil {
			t.Fatal(err)
		}
		limit := reportOn(applied).Limits[0]
		limit.split(nil)
		if got := limit.bar() + " " + limit.usedBy(); got != want {
			t.Errorf("%s: got %s, want %s", status, got, want)
		}
	}
}

func TestCSVHasPlainNumbersAndNoFormulas(t *testing.T) {
	users := []quotaUser{{"shop", resource.MustParse("1500m")}, {"@a", resource.MustParse("1Ki")}, {"\t+b", resource.MustParse("2e3")}, {" -c", resource.MustParse("10000m")}}
	var written strings.Builder
	limit := limitReport{Name: "x", Hard: resource.MustParse("1G"), Users: users, UsedElsewhere: new(resource.MustParse("250m"))}
	err := writeCSV(&written, []quotaReport{{Namespace: "acme", Name: "=1,2", Limits: []limitReport{limit}}})
	want := `quota_namespace,quota,limit,namespace,used,hard
acme,"'=1,2",x,shop,1.5,1000000000
acme,"'=1,2",x,'@a,1024,1000000000
acme,"'=1,2",x,\t+b,2000,1000000000
acme,"'=1,2",x,' -c,10,1000000000
acme,"'=1,2",x,(elsewhere),0.25,1000000000
`
	if diff := cmp.Diff(want, written.String()); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}
