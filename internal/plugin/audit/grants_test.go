package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

// The model's tree is root → team → shop, with other beside team.
var (
	namespaces = []string{"root", "team", "shop", "other"}
	above      = map[string][]string{"team": {"root"}, "shop": {"root", "team"}, "other": {"root"}}

	subjects = []rbacv1.Subject{
		{Kind: "User", Name: "ci"}, {Kind: "Group", Name: "ci"}, {Kind: "ServiceAccount", Name: "ci"}, {Kind: "ServiceAccount", Namespace: "team", Name: "ci"},
		{Kind: "User", Name: "system:serviceaccount:team:ci"}, {Kind: "Group", Name: "system:serviceaccount:team:ci"}, {Kind: "User", Name: "system:authenticated"},
		{Kind: "Group", Name: "system:authenticated"}, {Kind: "Group", Name: "system:unauthenticated"},
		{Kind: "Group", Name: "system:serviceaccounts"}, {Kind: "Group", Name: "system:serviceaccounts:shop"},
	}

	// callers gives, for what is typed, the user name and then the groups that kube-apiserver would see.
	callers = map[string][]string{
		"User/ci":                {"ci", "system:authenticated"},
		"Group/ci":               {"someone", "ci", "system:authenticated"},
		"system:anonymous":       {"system:anonymous", "system:unauthenticated"},
		"ServiceAccount/team/ci": {"system:serviceaccount:team:ci", "system:serviceaccounts", "system:serviceaccounts:team", "system:authenticated"},
		"shop:ci":                {"system:serviceaccount:shop:ci", "system:serviceaccounts", "system:serviceaccounts:shop", "system:authenticated"},
	}
)

// honours is RBAC's rule.
func honours(binding rbacv1.RoleBinding, caller []string) bool {
	return slices.ContainsFunc(binding.Subjects, func(subject rbacv1.Subject) bool {
		switch subject.Kind {
		case "User":
			return subject.Name == caller[0]
		case "Group":
			return slices.Contains(caller[1:], subject.Name)
		}
		return caller[0] == "system:serviceaccount:"+cmp.Or(subject.Namespace, binding.Namespace)+":"+subject.Name
	})
}

func drawBindings(t *rapid.T) map[bindingKey]rbacv1.RoleBinding {
	all := map[bindingKey]rbacv1.RoleBinding{}
	for _, namespace := range namespaces {
		for _, name := range []string{"x", "y"} {
			binding := rbacv1.RoleBinding{
				RoleRef:  rbacv1.RoleRef{Kind: proptest.OneOf(t, "kind", "Role", "ClusterRole"), Name: "admin"},
				Subjects: rapid.SliceOfN(rapid.SampledFrom(subjects), 0, 4).Draw(t, "subjects"),
			}
			from := proptest.OneOf(t, "from", "root", "root", "team", "other", "")
			switch proptest.OneOf(t, "sort", "own", "own", "copy", "copy", "forged", "absent") {
			case "absent":
				continue
			case "copy":
				if source, found := all[bindingKey{from, name}]; found {
					binding = *source.DeepCopy()
				}
				fallthrough
			case "forged":
				binding.Labels = map[string]string{v1alpha1.InheritedFromLabel: from}
			}
			binding.Namespace, binding.Name = namespace, name
			binding.DeletionTimestamp = proptest.OneOf(t, "deleted", nil, nil, &metav1.Time{})
			all[bindingKey{namespace, name}] = binding
		}
	}
	return all
}

func TestGrantsAreWhatRBACHonoursAndNameWhatMustGo(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		all := drawBindings(t)
		scope := Scope{Ancestors: map[string]sets.Set[string]{}, Bindings: map[string][]rbacv1.RoleBinding{}}
		for _, namespace := range proptest.OneOf(t, "audited", namespaces, []string{"team", "shop"}, []string{"shop"}) {
			scope.Ancestors[namespace] = sets.New(above[namespace]...)
		}
		unreadable := proptest.OneOf(t, "unreadable", "", "", "root", "team")
		for _, namespace := range namespaces {
			if namespace == unreadable {
				continue
			}
			scope.Bindings[namespace] = nil
			for _, name := range []string{"x", "y"} {
				if binding, found := all[bindingKey{namespace, name}]; found {
					scope.Bindings[namespace] = append(scope.Bindings[namespace], binding)
				}
			}
		}
		grants := Grants(scope)
		for typed, caller := range callers {
			want, got := sets.New[string](), sets.New[string]()
			for namespace := range scope.Ancestors {
				for _, binding := range scope.Bindings[namespace] {
					if honours(binding, caller) {
						want.Insert(fmt.Sprint(namespace, "/", binding.Name, " ", binding.RoleRef.Kind))
					}
				}
			}
			for _, grant := range Matching(grants, Lookup(typed, "root", grants)) {
				for _, namespace := range grant.InForceIn {
					got.Insert(fmt.Sprint(namespace, "/", grant.Binding, " ", grant.Role.Kind))
				}
				if err := checkBlame(all, unreadable, grant, caller); err != nil {
					t.Fatalf("%s: %v: %+v", typed, err, grant)
				}
			}
			if !got.Equal(want) {
				t.Fatalf("%s has %v, want %v", typed, sets.List(got), sets.List(want))
			}
		}
		seen := sets.New[string]()
		for _, grant := range grants {
			line := fmt.Sprint(grant.Subject, grant.Role, grant.Namespace, grant.Binding)
			if seen.Has(line) || len(slices.Compact(slices.Clone(grant.InForceIn))) != len(grant.InForceIn) {
				t.Fatalf("something is given twice in %+v", grant)
			}
			seen.Insert(line)
		}
	})
}

// checkBlame checks that the binding that a grant names is the one to delete.
func checkBlame(all map[bindingKey]rbacv1.RoleBinding, unreadable string, grant Grant, caller []string) error {
	for _, namespace := range grant.InForceIn {
		from := all[bindingKey{namespace, grant.Binding}].Labels[v1alpha1.InheritedFromLabel]
		if namespace != grant.Namespace && (from != grant.Namespace || !slices.Contains(above[namespace], from)) {
			return fmt.Errorf("the binding in %s is no copy of it", namespace)
		}
	}
	if (grant.Origin == SourceUnreadable) != (grant.Namespace == unreadable) {
		return fmt.Errorf("the unreadable namespace is %q", unreadable)
	}
	if grant.Origin == SourceUnreadable {
		return nil
	}
	blamed := all[bindingKey{grant.Namespace, grant.Binding}]
	if !honours(blamed, caller) || blamed.RoleRef.Kind != grant.Role.Kind || grant.Terminating != (blamed.DeletionTimestamp != nil) || (grant.Origin == Source) != (blamed.Labels == nil) {
		return fmt.Errorf("it does not describe %v", blamed)
	}
	return nil
}

func TestEachCopyIsHeldAgainstItsSource(t *testing.T) {
	binding := func(name, from string, users ...string) rbacv1.RoleBinding {
		result := rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if from != "" {
			result.Labels = map[string]string{v1alpha1.InheritedFromLabel: from}
		}
		for _, user := range users {
			result.Subjects = append(result.Subjects, rbacv1.Subject{Kind: "User", Name: user})
		}
		return result
	}
	var got []string
	for _, grant := range Grants(Scope{
		Ancestors: map[string]sets.Set[string]{"team": sets.New("root"), "shop": sets.New("root", "team")},
		Bindings: map[string][]rbacv1.RoleBinding{
			"team": {binding("lead", "", "a"), binding("boss", "root", "e")},
			"shop": {binding("lead", "team", "a", "b"), binding("old", "team", "c"), binding("far", "other", "d"), binding("boss", "root", "e")},
		},
	}) {
		got = append(got, fmt.Sprint(grant.Subject, " ", grant.Namespace, "/", grant.Binding, " ", grant.Origin, " ", grant.InForceIn))
	}
	want := []string{
		"User/a team/lead Source [shop team]", "User/b shop/lead SourceDiffers [shop]", "User/c shop/old SourceGone [shop]",
		"User/d shop/far NotFromAncestor [shop]", "User/e root/boss SourceUnreadable [shop team]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
}

func TestLookupTakesEachWayOfNamingASubject(t *testing.T) {
	grants := []Grant{{Subject: accountNamed("shop", "ci")}, {Subject: accountNamed("shop", "web")}}
	for typed, want := range map[string]string{
		"ci":                            "[Group/ci ServiceAccount/shop/ci User/ci]",
		"user/ci":                       "[User/ci]",
		"User/Group/ci":                 "[User/Group/ci]",
		"Group/ci":                      "[Group/ci]",
		"sa/ci":                         "[ServiceAccount/home/ci ServiceAccount/shop/ci]",
		"ServiceAccount/team/ci":        "[ServiceAccount/team/ci]",
		"serviceaccount/team:ci":        "[ServiceAccount/team/ci]",
		"team:ci":                       "[Group/team:ci ServiceAccount/team/ci User/team:ci]",
		"system:serviceaccount:team:ci": "[Group/system:serviceaccount:team:ci ServiceAccount/team/ci]",
		"system:anonymous":              "[Group/system:anonymous User/system:anonymous]",
		"https://id.example.com/a#b":    "[Group/https://id.example.com/a#b User/https://id.example.com/a#b]",
		"sa/a/b/c":                      "[]",
	} {
		if got := fmt.Sprint(Lookup(typed, "home", grants)); got != want {
			t.Errorf("%s: got %s, want %s", typed, got, want)
		}
	}
}
