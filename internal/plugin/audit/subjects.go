package audit

import (
	"cmp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
)

// Subject is a user, a group or a ServiceAccount. Two subjects are equal exactly when RBAC treats them alike.
type Subject struct {
	Kind string `json:"kind"`
	// Namespace is set for a ServiceAccount only.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String gives the form that Lookup takes, such as User/alice or ServiceAccount/shop/ci.
func (s Subject) String() string {
	if s.Kind == rbacv1.ServiceAccountKind {
		return s.Kind + "/" + s.Namespace + "/" + s.Name
	}
	return s.Kind + "/" + s.Name
}

func (s Subject) compare(other Subject) int {
	return cmp.Or(cmp.Compare(s.Kind, other.Kind), cmp.Compare(s.Namespace, other.Namespace), cmp.Compare(s.Name, other.Name))
}

// subjectOf reads a subject of a binding in a namespace. RBAC takes a ServiceAccount with no namespace to be in the binding's.
func subjectOf(subject rbacv1.Subject, namespace string) Subject {
	switch subject.Kind {
	case rbacv1.ServiceAccountKind:
		return accountNamed(cmp.Or(subject.Namespace, namespace), subject.Name)
	case rbacv1.UserKind:
		return userNamed(subject.Name)
	}
	return Subject{Kind: subject.Kind, Name: subject.Name}
}

// userNamed returns a user, or the ServiceAccount that has this user name.
func userNamed(name string) Subject {
	if namespace, account, err := serviceaccount.SplitUsername(name); err == nil {
		return Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account}
	}
	return Subject{Kind: rbacv1.UserKind, Name: name}
}

// accountNamed goes by way of the user name, as RBAC does. If no namespace can have that name, a binding still matches such a user.
func accountNamed(namespace, name string) Subject {
	return userNamed(serviceaccount.MakeUsername(namespace, name))
}

func groupNamed(name string) Subject { return Subject{Kind: rbacv1.GroupKind, Name: name} }

// Lookup returns, sorted, the subjects that a typed name can mean. KIND/NAME means that kind alone. A plain name means
// the user, the group, and each ServiceAccount of that name that a grant has. ServiceAccount/NAME also means the one in the namespace home.
func Lookup(typed, home string, grants []Grant) []Subject {
	kind, name, hasKind := strings.Cut(typed, "/")
	var found []Subject
	switch kind = strings.ToLower(kind); {
	case hasKind && kind == "user":
		found = []Subject{userNamed(name)}
	case hasKind && kind == "group":
		found = []Subject{groupNamed(name)}
	case hasKind && (kind == "serviceaccount" || kind == "sa"):
		found = accountsMeantBy(name, grants)
		if !strings.ContainsAny(name, "/:") {
			found = append(found, accountNamed(home, name))
		}
	default:
		found = append(accountsMeantBy(typed, grants), userNamed(typed), groupNamed(typed))
	}
	slices.SortFunc(found, Subject.compare)
	return slices.Compact(found)
}

// accountsMeantBy returns the ServiceAccount that NAMESPACE/NAME, NAMESPACE:NAME or a user name means or, for a plain name, those that the grants have.
func accountsMeantBy(typed string, grants []Grant) []Subject {
	// Kubernetes' own users and groups, such as system:anonymous, look like NAMESPACE:NAME and are not.
	username := typed
	if !strings.HasPrefix(typed, "system:") {
		username = serviceaccount.ServiceAccountUsernamePrefix + strings.Replace(typed, "/", ":", 1)
	}
	if account := userNamed(username); account.Kind == rbacv1.ServiceAccountKind {
		return []Subject{account}
	}
	var found []Subject
	for _, grant := range grants {
		if grant.Subject.Kind == rbacv1.ServiceAccountKind && grant.Subject.Name == typed {
			found = append(found, grant.Subject)
		}
	}
	return found
}

// implicitGroups returns the groups that Kubernetes itself puts a subject in or, for a group, all of its members.
func (s Subject) implicitGroups() []string {
	switch {
	case s.Kind == rbacv1.ServiceAccountKind:
		return append(serviceaccount.MakeGroupNames(s.Namespace), user.AllAuthenticated)
	case s.Name == user.Anonymous, s.Name == user.AllUnauthenticated:
		return []string{user.AllUnauthenticated}
	case s.Kind == rbacv1.GroupKind && strings.HasPrefix(s.Name, serviceaccount.ServiceAccountGroupPrefix):
		return []string{serviceaccount.AllServiceAccountsGroup, user.AllAuthenticated}
	}
	return []string{user.AllAuthenticated}
}

// Matching returns the grants that give one of the subjects access, by name or through a group that Kubernetes puts it in.
func Matching(grants []Grant, subjects []Subject) []Grant {
	named := sets.New(subjects...)
	groups := sets.New[Subject]()
	for _, subject := range subjects {
		for _, name := range subject.implicitGroups() {
			groups.Insert(groupNamed(name))
		}
	}
	matching := []Grant{}
	for _, grant := range grants {
		grant.Implicit = !named.Has(grant.Subject)
		if !grant.Implicit || groups.Has(grant.Subject) {
			matching = append(matching, grant)
		}
	}
	return matching
}
