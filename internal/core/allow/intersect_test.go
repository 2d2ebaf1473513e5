package allow

import (
	"testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestAListNarrowsOnlyThoseThatAllowMore(t *testing.T) {
	list := SetBy("old", map[string]string{Registries.Key(): "a.io/team, b.io"})[0]
	for _, c := range []struct {
		others []string
		want   bool
	}{
		{nil, true},
		{[]string{"a.io"}, true},
		{[]string{"a.io/team-b"}, true},
		{[]string{"a.io/team, b.io"}, false},
		{[]string{"a.io/team/shop"}, false},
		{[]string{""}, false},
		{[]string{"a.io, c.io", "a.io/team, d.io"}, false},
	} {
		others := []v1alpha1.AllowList{{Name: string(Tolerations)}}
		for _, text := range c.others {
			others = append(others, SetBy("new", map[string]string{Registries.Key(): text})...)
		}
		if got := Narrows(list, others); got != c.want {
			t.Errorf("under %q: got %t", c.others, got)
		}
	}
}
