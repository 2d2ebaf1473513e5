package allow

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

func numbered(count int) string {
	var entries []string
	for i := range count {
		entries = append(entries, fmt.Sprint("class-", i))
	}
	return strings.Join(entries, ",")
}

func TestListsAreReadAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct {
		name       Name
		text, want string
	}{
		{Registries, "GHCR.io/example/ ,\r\n index.docker.io/library/nginx,localhost,[::1]:5000,ghcr.io/example,", "[::1]:5000 docker.io/library/nginx ghcr.io/example localhost"},
		{Hostnames, "Shop.Example.com\n*.example.com", "*.example.com shop.example.com"},
		{IngressClasses, "nginx, azure/application-gateway", "azure/application-gateway nginx"},
		{ServiceTypes, "ExternalIPs,ClusterIP", "ClusterIP ExternalIPs"},
		{Tolerations, "example.com/GPU", "example.com/GPU"},
		{StorageClasses, " , ", ""},
	} {
		got, err := c.name.parse(c.text, MaxBytes)
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%s %q: got %q and %v, want %s", c.name, c.text, got, err, c.want)
		}
	}
}

func TestAMalformedListIsRefusedWithItsCure(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"registry", "ghcr.io", `no allow-list named "registry"; the names are hostnames ingress-classes`},
		{"registries", "ghcr.io, nginx", `"nginx" does not start with a registry's host`},
		{"registries", "https://ghcr.io", "no scheme"},
		{"registries", "ghcr.io/app:v1", "tag"},
		{"registries", "*.gcr.io", "wildcard"},
		{"registries", "ghcr.io/a/../b", "is not a registry"},
		{"registries", `["ghcr.io"]`, "is not a registry"},
		{"hostnames", "*", "remove the annotation"},
		{"hostnames", "shop-*.example.com", "is not a hostname"},
		{"service-types", "clusterip", "ClusterIP, NodePort"},
		{"tolerations", "gpu=true:NoSchedule", "no value"},
		{"storage-classes", "fast-*", "no wildcard"},
		{"priority-classes", numbered(MaxEntries + 1), "65 entries, and may have 64"},
		{"runtime-classes", strings.Repeat(" ", MaxBytes+1), "3073 bytes"},
	} {
		if err := Check(v1alpha1.AllowAnnotationPrefix+c.name, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %.40q: got %v, want %q", c.name, c.text, err, c.want)
		}
	}
	if err := Check(PriorityClasses.Key(), numbered(MaxEntries)); err != nil {
		t.Errorf("a list at the cap: %v", err)
	}
}

func TestAListThatGotPastTheGuardAllowsLessAndNeverMore(t *testing.T) {
	annotations := map[string]string{Hostnames.Key(): "*, a.com", Registries.Key(): "a.io" + strings.Repeat(" ", MaxBytes-5)}
	want := []v1alpha1.AllowList{{Name: "hostnames", From: "acme", Entries: []string{"a.com"}}, {Name: "registries", From: "acme", Entries: []string{}}}
	if diff := cmp.Diff(want, SetBy("acme", annotations)); diff != "" || CheckAll(annotations) == nil || CheckSize(annotations) == nil {
		t.Errorf("want two errors, and no difference (-want +got):\n%s", diff)
	}
}

// modelAllows is the plain meaning of one list.
func modelAllows(name Name, entries []string, value string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		isBelow := name == Registries && strings.HasPrefix(value, entry+"/")
		isMatched := name == Hostnames && entry[0] == '*' && strings.HasSuffix(value, entry[1:])
		return value == entry || isBelow || isMatched
	})
}

func TestTheEffectiveListAllowsWhatEveryLevelDoes(t *testing.T) {
	universe := map[Name][]string{
		Registries:     {"a.io", "a.io:5000", "a.io.b.io", "a.io/x", "a.io/x-b", "a.io/x/y", "a.io/x/y/z", "a.io/y", "b.io/x"},
		Hostnames:      {"a.com", "*.com", "*.a.com", "x.a.com", "xa.com", "*.x.a.com", "y.x.a.com", "y.a.com", "com"},
		StorageClasses: {"fast", "fast.eu", "eu", "slow"},
	}
	proptest.Check(t, func(t *rapid.T) {
		name := proptest.OneOf(t, "name", Registries, Hostnames, StorageClasses)
		levels := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(universe[name]), 0, 5), 1, 4).Draw(t, "levels")
		var lists []v1alpha1.AllowList
		for i, entries := range levels {
			separator := proptest.OneOf(t, "separator", ",", ", ", "\r\n", " ,\n")
			lists = append(lists, SetBy(fmt.Sprint("level-", i), map[string]string{name.Key(): strings.Join(entries, separator)})...)
		}
		annotations := Annotations(lists)
		for _, value := range universe[name] {
			want := !slices.ContainsFunc(levels, func(entries []string) bool { return !modelAllows(name, entries, value) })
			if got := modelAllows(name, split(annotations[name.EffectiveKey()]), value); got != want {
				t.Fatalf("%s: %q gives %t", value, annotations[name.EffectiveKey()], got)
			}
		}
		if diff := cmp.Diff(lists, Held(annotations)); diff != "" {
			t.Fatalf("the lists do not read back (-want +got):\n%s", diff)
		}
		for key := range annotations {
			if !IsDerivedKey(key) || IsOwnKey(key) {
				t.Fatalf("%s would not be guarded as Copse's", key)
			}
		}
	})
}
