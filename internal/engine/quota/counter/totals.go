package counter

import (
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// partLife keeps the sum of a pledged subtree from being built anew for each batch.
const partLife = 10 * time.Second

// total is a subtree's usage under one generation of a quota's spec, without its measures. Its
// amounts are shared with counts and views, so they are replaced and never changed.
type total struct {
	quota       ledger.Quota
	subtree     *tree.Subtree
	used        corev1.ResourceList
	byNamespace map[string]corev1.ResourceList
	// contents is the sum of a hash of each object's revision. No two versions have the same revision.
	contents uint64
	// parts are the totals of the subtrees within it that have a guarantee, or are moving.
	parts map[guarantees.Place]*total
	// askedAt is when a part, or a total that has parts, was last asked for.
	askedAt time.Time
}

func newTotal(quota ledger.Quota) *total {
	return &total{quota: quota, subtree: &tree.Subtree{}, byNamespace: map[string]corev1.ResourceList{}, parts: map[guarantees.Place]*total{}}
}

// add adds objects of one namespace to the total or, with the sign -1, subtracts them.
func (t *total) add(namespace string, items iter.Seq[*Object], sign int) {
	change := corev1.ResourceList{}
	for item := range items {
		usage, _ := item.Facts.UsageUnder(&t.quota.TreeQuotaSpec) // only a measure can fail
		ledger.AddTo(change, usage)
		t.contents += uint64(sign) * rand.NewPCG(item.Revision, item.Revision).Uint64()
	}
	if len(change) == 0 {
		return
	}
	apply := quotamath.Add
	if sign < 0 {
		apply = quotamath.Subtract
	}
	t.used = apply(t.used, change)
	t.byNamespace[namespace] = quotamath.RemoveZeros(apply(t.byNamespace[namespace], change))
	if len(t.byNamespace[namespace]) == 0 {
		delete(t.byNamespace, namespace)
	}
}

// totals keeps each quota's sum, so that an event costs one addition for each quota above
// it, and a change of the tree costs only the objects of the namespaces that came or went.
type totals struct {
	byQuota  map[types.UID]*total
	covering map[string][]*total // by namespace
}

func newTotals() totals {
	return totals{byQuota: map[types.UID]*total{}, covering: map[string][]*total{}}
}

// keep returns a quota's total for a subtree, and keeps it up to date from then on.
func (all totals) keep(quota ledger.Quota, subtree *tree.Subtree, objects map[string]map[string]*Object) *total {
	sum := all.byQuota[quota.UID]
	if sum == nil || sum.quota.Generation != quota.Generation {
		all.drop(quota.UID)
		sum = newTotal(quota)
		all.byQuota[quota.UID] = sum
	}
	all.follow(sum, subtree, objects)
	all.dropUnaskedParts(sum)
	return sum
}

// keepParts returns what each of some parts of a total holds. It keeps those up to date until they have not been asked for in partLife.
func (all totals) keepParts(sum *total, parts []guarantees.Part, members func(guarantees.Part) *tree.Subtree, objects map[string]map[string]*Object) []corev1.ResourceList {
	used, now := make([]corev1.ResourceList, len(parts)), time.Now()
	for i, part := range parts {
		if sum.parts[part.Place] == nil {
			sum.parts[part.Place] = newTotal(sum.quota)
		}
		held := sum.parts[part.Place]
		all.follow(held, members(part), objects)
		used[i], held.askedAt = held.used, now
	}
	return used
}

// dropUnaskedParts goes by the time of the last count, and not by the present, so that an idle quota keeps its parts.
func (all totals) dropUnaskedParts(sum *total) {
	if len(sum.parts) == 0 {
		return
	}
	for place, held := range sum.parts {
		if sum.askedAt.Sub(held.askedAt) > partLife {
			all.release(held)
			delete(sum.parts, place)
		}
	}
	sum.askedAt = time.Now()
}

// follow moves a total to another set of members.
func (all totals) follow(sum *total, subtree *tree.Subtree, objects map[string]map[string]*Object) {
	if sum.subtree == subtree {
		return
	}
	for left := range sum.subtree.Without(subtree) {
		sum.add(left, maps.Values(objects[left]), -1)
		all.uncover(left, sum)
	}
	for joined := range subtree.Without(sum.subtree) {
		sum.add(joined, maps.Values(objects[joined]), 1)
		all.covering[joined] = append(all.covering[joined], sum)
		all.shareRows(joined)
	}
	sum.subtree = subtree
}

func (all totals) uncover(namespace string, sum *total) {
	all.covering[namespace] = slices.DeleteFunc(all.covering[namespace], func(t *total) bool { return t == sum })
	if len(all.covering[namespace]) == 0 {
		delete(all.covering, namespace)
	}
}

func (all totals) drop(quota types.UID) {
	if sum := all.byQuota[quota]; sum != nil {
		all.release(sum)
		delete(all.byQuota, quota)
	}
}

// release stops keeping a total and its parts up to date.
func (all totals) release(sum *total) {
	for _, member := range sum.subtree.Members {
		all.uncover(member, sum)
	}
	for _, part := range sum.parts {
		all.release(part)
	}
}

func (all totals) keepOnly(quotas sets.Set[types.UID]) {
	for uid := range all.byQuota {
		if !quotas.Has(uid) {
			all.drop(uid)
		}
	}
}

// replace updates every total that covers the namespace when one object changes. Either version may be nil.
func (all totals) replace(namespace string, old, next *Object) {
	for _, sum := range all.covering[namespace] {
		if old != nil {
			sum.add(namespace, slices.Values([]*Object{old}), -1)
		}
		if next != nil {
			sum.add(namespace, slices.Values([]*Object{next}), 1)
		}
	}
	all.shareRows(namespace)
}

// shareRows keeps one copy of a namespace's usage where the quotas above it agree, as they do if they limit the same names.
// Even a short ResourceList takes about 700 bytes.
func (all totals) shareRows(namespace string) {
	var last corev1.ResourceList
	for _, sum := range all.covering[namespace] {
		row := sum.byNamespace[namespace]
		if row == nil {
			continue
		}
		if !maps.Equal(row, last) {
			last = row
		}
		sum.byNamespace[namespace] = last
	}
}
