package fit

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Budget is a TreeQuota or a ResourceQuota, with the room that it has for some of the namespaces that it binds.
type Budget struct {
	Kind, Namespace, Name string
	Spec                  v1alpha1.TreeQuotaSpec

	// taken is used or reserved, and setAside is guaranteed below the quota and not in use.
	taken, setAside corev1.ResourceList
	rooms           map[string]room
}

// room is what one namespace can take under a quota.
type room struct {
	available corev1.ResourceList
	// guarantors names, for each limit, the quotas that guarantee it to the namespace. Namespaces with the same guarantors share their room.
	guarantors map[corev1.ResourceName]string
}

const kindResourceQuota = "ResourceQuota"

// String returns the name that the quota has in a refusal.
func (b *Budget) String() string {
	if b.Kind == kindResourceQuota {
		return b.Name
	}
	return b.Namespace + "/" + b.Name
}

// Binds reports whether the quota was added for a namespace.
func (b *Budget) Binds(namespace string) bool {
	_, found := b.rooms[namespace]
	return found
}

// Budgets are the quotas of some namespaces, each once.
type Budgets []*Budget

// AddApplied adds the TreeQuotas that bind a namespace.
func (all *Budgets) AddApplied(namespace string, applied []v1alpha1.AppliedQuota) {
	guarantors := map[corev1.ResourceName]string{}
	for _, item := range applied {
		for name := range accounting.WithSynonyms(item.Status.Guaranteed) {
			guarantors[name] += item.Name + " "
		}
	}
	for _, item := range applied {
		home, name, _ := strings.Cut(item.Name, ".")
		at := slices.IndexFunc(*all, func(b *Budget) bool { return b.Kind != kindResourceQuota && b.Namespace == home && b.Name == name })
		if at < 0 {
			at = len(*all)
			*all = append(*all, &Budget{
				Kind: "TreeQuota", Namespace: home, Name: name, Spec: item.Status.QuotaSpec(),
				taken: quota.Add(item.Status.Used, item.Status.Reserved), setAside: item.Status.UnusedGuarantees, rooms: map[string]room{},
			})
		}
		b := (*all)[at]
		b.rooms[namespace] = room{withDefaults(item.Status.Available, b.unclaimed()), guarantors}
	}
}

// AddNative adds a ResourceQuota.
func (all *Budgets) AddNative(native *corev1.ResourceQuota) {
	b := &Budget{Kind: kindResourceQuota, Namespace: native.Namespace, Name: native.Name, Spec: accounting.SpecOfNative(native), taken: native.Status.Used}
	b.rooms = map[string]room{native.Namespace: {available: b.unclaimed()}}
	*all = append(*all, b)
}

// balance is the part of a limit that is neither taken nor set aside. It is negative if the quota is above the limit.
func (b *Budget) balance(name corev1.ResourceName) resource.Quantity {
	return minus(b.Spec.Hard[name], plus(b.taken[name], b.setAside[name]))
}

// unclaimed is what any namespace can take under each limit.
func (b *Budget) unclaimed() corev1.ResourceList {
	amounts := corev1.ResourceList{}
	for name := range b.Spec.Hard {
		amounts[name] = atLeastZero(b.balance(name))
	}
	return amounts
}

// pool is the namespaces that have the same guarantees, and what they need together.
type pool struct {
	needed, available resource.Quantity
	isGuaranteed      bool
}

// excess returns by how much the needs of some namespaces pass a limit; if they fit it is zero or less.
// isSure is false if they fit only provided that their guarantees do not overlap, which an AppliedQuota does not say.
func (b *Budget) excess(name corev1.ResourceName, needs map[string]resource.Quantity) (excess resource.Quantity, isSure bool) {
	pools, shared := map[string]pool{}, atLeastZero(b.balance(name))
	for namespace, needed := range needs {
		guarantors, available := b.rooms[namespace].guarantors[name], b.rooms[namespace].available[name]
		pools[guarantors] = pool{plus(pools[guarantors].needed, needed), available, guarantors != ""}
		shared = smaller(shared, available)
	}
	// What a pool needs beyond its own guarantees comes out of the room that all share.
	var borrowed, total resource.Quantity
	var withOwn int
	for _, p := range pools {
		own := minus(p.available, shared)
		beyond := minus(p.needed, own)
		if p.available.IsZero() {
			beyond = minus(beyond, smaller(b.balance(name), resource.Quantity{})) // it must first get back under the limit
		}
		if p.isGuaranteed {
			beyond = atLeastZero(beyond) // what it frees may stay set aside for it
		}
		if own.Sign() > 0 {
			withOwn++
		}
		borrowed, total = plus(borrowed, beyond), plus(total, p.needed)
	}
	excess = minus(borrowed, shared)
	if withOwn < 2 {
		return excess, true
	}
	excess = larger(excess, minus(total, plus(shared, b.setAside[name])))
	return excess, excess.Sign() > 0 || fitInOneGuarantee(slices.Collect(maps.Values(pools)))
}

// fitInOneGuarantee reports whether the pools fit even if the room of each lies wholly within that of the next larger one.
func fitInOneGuarantee(pools []pool) bool {
	slices.SortFunc(pools, func(a, b pool) int { return a.available.Cmp(b.available) })
	var needed resource.Quantity
	for _, p := range pools {
		needed = plus(needed, atLeastZero(p.needed))
		if needed.Cmp(p.available) > 0 {
			return false
		}
	}
	return true
}
