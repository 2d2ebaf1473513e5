// Package audit works out who has access in some namespaces, and which RoleBindings give it. It takes values and returns values.
package audit

import (
	"cmp"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Scope is what was read for an audit.
type Scope struct {
	// Ancestors has an entry for each audited namespace, which names the namespaces above it.
	Ancestors map[string]sets.Set[string]
	// Bindings holds the RoleBindings of the audited namespaces and of their ancestors. A namespace that could not be read has no entry.
	Bindings map[string][]rbacv1.RoleBinding
}

// Origin says what is known of the binding that a Grant names.
type Origin string

const (
	// Source is a namespace's own binding. Deleting it also removes its copies.
	Source Origin = "Source"
	// SourceUnreadable is a binding that only its copies' label tells of, because its namespace could not be read.
	SourceUnreadable Origin = "SourceUnreadable"
	// SourceGone is labelled as a copy, but the namespace in the label has no source of that name.
	SourceGone Origin = "SourceGone"
	// SourceDiffers is labelled as a copy, but its source does not give this role to this subject.
	SourceDiffers Origin = "SourceDiffers"
	// NotFromAncestor is labelled as a copy, but the namespace in the label is not above it.
	NotFromAncestor Origin = "NotFromAncestor"
)

// Role is a Role or a ClusterRole. A Role is that of each namespace in which the grant is in force.
type Role struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Grant is one subject of one binding, together with that binding's true copies.
type Grant struct {
	Subject Subject `json:"subject"`
	Role    Role    `json:"role"`
	// Namespace and Binding name the RoleBinding that would have to go.
	Namespace string `json:"namespace"`
	Binding   string `json:"binding"`
	Origin    Origin `json:"origin"`
	// LabelledFrom is the namespace in the label of a binding that is no true copy.
	LabelledFrom string `json:"labelledFrom,omitempty"`
	// Terminating says that the binding has been deleted. Kubernetes honours it until its finalizers are gone.
	Terminating bool `json:"terminating,omitempty"`
	// Implicit says that Subject is a group that Kubernetes puts the wanted subject in. Only Matching sets it.
	Implicit bool `json:"implicit,omitempty"`
	// InForceIn lists, sorted, the audited namespaces that hold the binding or a copy. It is empty for an ancestor's binding that reaches none of them.
	InForceIn []string `json:"inForceIn"`
}

type bindingKey struct{ namespace, name string }

type grantKey struct {
	bindingKey
	subject Subject
	role    Role
}

// Grants returns what each binding in the scope gives, sorted by subject. The label of a copy is believed only as far as the source bears it out.
func Grants(scope Scope) []Grant {
	t := tracer{Scope: scope, sources: sets.New[bindingKey](), grants: map[grantKey]*Grant{}}
	// All sources come first, so that each copy can be compared with its own.
	for namespace, bindings := range scope.Bindings {
		for i := range bindings {
			if !isLabelled(&bindings[i]) {
				t.addSource(namespace, &bindings[i])
			}
		}
	}
	for namespace := range scope.Ancestors {
		bindings := scope.Bindings[namespace]
		for i := range bindings {
			if isLabelled(&bindings[i]) {
				t.addCopy(namespace, &bindings[i])
			}
		}
	}
	grants := make([]Grant, 0, len(t.grants))
	for grant := range maps.Values(t.grants) {
		slices.Sort(grant.InForceIn)
		grants = append(grants, *grant)
	}
	slices.SortFunc(grants, func(a, b Grant) int {
		return cmp.Or(a.Subject.compare(b.Subject), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Binding, b.Binding),
			cmp.Compare(a.Role.Kind, b.Role.Kind), cmp.Compare(a.Role.Name, b.Role.Name))
	})
	return grants
}

func isLabelled(binding *rbacv1.RoleBinding) bool {
	_, found := binding.Labels[v1alpha1.InheritedFromLabel]
	return found
}

// tracer gathers the grants of a scope.
type tracer struct {
	Scope
	sources sets.Set[bindingKey]
	grants  map[grantKey]*Grant
}

func (t tracer) addSource(namespace string, binding *rbacv1.RoleBinding) {
	t.sources.Insert(bindingKey{namespace, binding.Name})
	_, isAudited := t.Ancestors[namespace]
	for _, key := range keysOf(namespace, binding) {
		grant := t.grantAt(key, Source)
		grant.Terminating = binding.DeletionTimestamp != nil
		if isAudited {
			grant.InForceIn = append(grant.InForceIn, namespace)
		}
	}
}

func (t tracer) addCopy(namespace string, binding *rbacv1.RoleBinding) {
	from := binding.Labels[v1alpha1.InheritedFromLabel]
	for _, key := range keysOf(namespace, binding) {
		atSource := key
		atSource.namespace = from
		var grant *Grant
		if origin := t.originOf(namespace, atSource); origin == Source || origin == SourceUnreadable {
			grant = t.grantAt(atSource, origin)
		} else {
			grant = t.grantAt(key, origin)
			grant.LabelledFrom = from
			grant.Terminating = binding.DeletionTimestamp != nil
		}
		grant.InForceIn = append(grant.InForceIn, namespace)
	}
}

// originOf checks a copy's claim that a source gives the same role to the same subject.
func (t tracer) originOf(namespace string, claimed grantKey) Origin {
	_, wasRead := t.Bindings[claimed.namespace]
	switch {
	case !t.Ancestors[namespace].Has(claimed.namespace):
		return NotFromAncestor
	case !wasRead:
		return SourceUnreadable
	case !t.sources.Has(claimed.bindingKey):
		return SourceGone
	case t.grants[claimed] == nil:
		return SourceDiffers
	}
	return Source
}

func (t tracer) grantAt(key grantKey, origin Origin) *Grant {
	if t.grants[key] == nil {
		t.grants[key] = &Grant{Subject: key.subject, Role: key.role, Namespace: key.namespace, Binding: key.name, Origin: origin, InForceIn: []string{}}
	}
	return t.grants[key]
}

// keysOf returns one key for each subject of a binding, however often and in whichever forms the binding names it.
func keysOf(namespace string, binding *rbacv1.RoleBinding) []grantKey {
	keys := sets.New[grantKey]()
	for _, subject := range binding.Subjects {
		keys.Insert(grantKey{bindingKey{namespace, binding.Name}, subjectOf(subject, namespace), Role{binding.RoleRef.Kind, binding.RoleRef.Name}})
	}
	return keys.UnsortedList()
}
