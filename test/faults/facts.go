package main

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A fact is what an object of Copse's says, as text. factsOf works it out from the truth, and factIn reads it.

func usageFact(used map[string]int, isReady bool) string {
	return fmt.Sprintf("used %v, ready %t", used, isReady)
}

func hierarchyFact(ancestors, children []string, inherited []string, isReady bool) string {
	return fmt.Sprintf("ancestors %v, children %v, inherited %v, ready %t",
		ancestors, slices.Sorted(slices.Values(children)), slices.Sorted(slices.Values(inherited)), isReady)
}

func storedFact(isReady bool) string { return fmt.Sprintf("ready %t", isReady) }

func factsOf(truth state) map[key]string {
	facts, inherited, children := map[key]string{}, map[string][]string{}, map[string][]string{}
	for copied, from := range truth.copiesDue() {
		inherited[copied.namespace] = append(inherited[copied.namespace], key{copied.resource, from, copied.name}.String())
	}
	for _, k := range truth.keysOf(namespaces) {
		children[truth[k].parent] = append(children[truth[k].parent], k.name)
	}
	for k, held := range truth {
		switch k.resource {
		case namespaces:
			facts[key{hierarchies, k.name, k.name}] = hierarchyFact(truth.ancestors(k.name), children[k.name], inherited[k.name], true)
		case subnamespaces:
			facts[k] = storedFact(held.isReady)
		case treeQuotas:
			used := map[string]int{}
			for resource := range held.limits {
				used[resource] = len(truth.charged(resource, k.namespace))
			}
			facts[k], facts[key{quotaUsages, k.namespace, k.name}] = storedFact(held.isReady), usageFact(used, true)
		}
	}
	return facts
}

func factIn(item runtime.Object) (key, string) {
	switch item := item.(type) {
	case *v1alpha1.EffectiveHierarchyConfig:
		var inherited []string
		for _, each := range item.Status.Inherited {
			inherited = append(inherited, key{each.Resource, each.From, each.Name}.String())
		}
		return key{hierarchies, item.Namespace, item.Name}, hierarchyFact(item.Status.Ancestors, item.Status.Children, inherited, isReady(item.Status.Progress))
	case *v1alpha1.QuotaUsage:
		return key{quotaUsages, item.Namespace, item.Name}, usageFact(countsOf(item.Status.Used), isReady(item.Status.Progress))
	case *v1alpha1.TreeQuota:
		return key{treeQuotas, item.Namespace, item.Name}, storedFact(isReady(item.Status.Progress))
	case *v1alpha1.Subnamespace:
		return key{subnamespaces, item.Namespace, item.Name}, storedFact(isReady(item.Status.Progress))
	}
	panic(fmt.Sprintf("no fact is known of a %T", item))
}

func isReady(status v1alpha1.Progress) bool {
	return meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)
}

func countsOf(amounts corev1.ResourceList) map[string]int {
	counts := map[string]int{}
	for name, amount := range amounts {
		counts[resourceLimitedBy(name)] = int(amount.Value())
	}
	return counts
}

const rolesLimit corev1.ResourceName = "count/roles.rbac.authorization.k8s.io"

// limitOn gives a resource's name in a quota.
func limitOn(resource string) corev1.ResourceName {
	if resource == roles {
		return rolesLimit
	}
	return corev1.ResourceName(resource)
}

func resourceLimitedBy(name corev1.ResourceName) string {
	if name == rolesLimit {
		return roles
	}
	return string(name)
}
