package hnc

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// reviewRights adds a note for each role or RoleBinding that would grant something different under Copse.
func (t *translation) reviewRights() {
	parents, withCopies := sets.New[string](), sets.New[string]()
	for _, member := range t.plan.Members {
		parents.Insert(member.Parent)
	}
	for _, binding := range t.bindings {
		withCopies.Insert(binding.Labels[InheritedFromLabel] + "/" + binding.Name)
	}
	for key, binding := range t.bindings {
		// In a whole cluster, the copies show whether HNC propagates a binding. In files, any binding might be propagated.
		travels := withCopies.Has(key) || !t.Complete && !isCopy(binding.Labels)
		for _, subject := range binding.Subjects {
			if travels && parents.Has(binding.Namespace) && subject.Kind == rbacv1.ServiceAccountKind && subject.Namespace == "" {
				t.plan.Notes = append(t.plan.Notes, Note{About: describe("RoleBinding", binding), LosesAccess: true, Text: fmt.Sprintf(
					"the subject %s has no namespace. In HNC's copies it means each descendant's own ServiceAccount, but in Copse's it would mean the ServiceAccount in %s. "+
						"Give the subject a namespace, and add a subject for each descendant that needs the access", subject.Name, binding.Namespace)})
			}
		}
	}
	for _, role := range t.roles {
		grants := func(group string) bool {
			return slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.APIGroups, group) })
		}
		// HNC's own roles are named hnc-*, and the built-in ones get Copse's rules by aggregation.
		if grants(Group) && !grants(v1alpha1.GroupName) && !isCopy(role.Labels) && !strings.HasPrefix(role.Name, "hnc-") {
			t.note(describe(role.Kind, role), "its permissions on %s do not carry over; add rules for subnamespaces, namespacemoves or treequotas in %s", Group, v1alpha1.GroupName)
		}
	}
}

func isCopy(labels map[string]string) bool {
	return labels[InheritedFromLabel] != "" || labels[v1alpha1.InheritedFromLabel] != ""
}

// Running names the Deployments of HNC that have pods, or ask for some.
func (s *State) Running() []string {
	var names []string
	for _, manager := range sorted(s.managers) {
		if manager.Spec.Replicas == nil || *manager.Spec.Replicas > 0 || manager.Status.Replicas > 0 {
			names = append(names, describe("Deployment", manager))
		}
	}
	return names
}
