package transfer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// budget is a TreeQuota or ResourceQuota, in the target or in the snapshot, that the subtree must fit in.
type budget struct {
	key   snapshot.Key
	spec  v1alpha1.TreeQuotaSpec
	taken corev1.ResourceList
	// binds names the saved namespaces to which the quota will apply.
	binds sets.Set[string]
}

// checkQuotas checks that the whole subtree fits in the target's quotas. Dry runs cannot show that: they try one object at a time.
func (c *Cluster) checkQuotas(ctx context.Context, found *problems, p *plan, absent, remade []listed) {
	budgets, err := c.budgets(ctx, p)
	if err != nil {
		found.add(fmt.Errorf("reading the target's quotas: %w; to go on without this check, give --skip-quota-check", err))
		return
	}
	absentIn, remadeIn := byNamespace(absent), byNamespace(remade)
	for _, b := range budgets {
		var needed corev1.ResourceList
		for name := range b.binds {
			if at := p.byName[name]; at.live == nil && !at.isOurs {
				one, _ := accounting.Counted(accounting.Namespaces).UsageUnder(&b.spec) // only a measure can fail
				needed = quota.Add(needed, one)
			}
		}
		for _, object := range b.bound(absentIn) {
			needed = quota.Add(needed, b.cost(object))
		}
		// A subtree may have been above its own quota. Its workloads then get what fits, and checkSavedQuotas warns of that.
		isSaved := p.Find(b.key) != nil
		for _, object := range b.bound(remadeIn) {
			if cost := b.cost(object); !isSaved && len(cost) > 0 && !c.has(ctx, p, object) {
				needed = quota.Add(needed, cost)
			}
		}
		for _, misfit := range b.misfits(needed) {
			found.add(misfit)
		}
	}
}

// has reports whether the target has an object. After a failed read it reports false, so that the object is counted.
func (c *Cluster) has(ctx context.Context, p *plan, object listed) bool {
	if p.byName[object.GetNamespace()].live == nil {
		return false
	}
	_, err := c.Get(ctx, object.Unstructured)
	return err == nil
}

func byNamespace[T metav1.Object](objects []T) map[string][]T {
	objectsIn := map[string][]T{}
	for _, object := range objects {
		objectsIn[object.GetNamespace()] = append(objectsIn[object.GetNamespace()], object)
	}
	return objectsIn
}

// bound returns the objects in the namespaces that the quota binds.
func (b *budget) bound(objectsIn map[string][]listed) (objects []listed) {
	for name := range b.binds {
		objects = append(objects, objectsIn[name]...)
	}
	return objects
}

// cost returns what an object, or a copy of it, takes of the quota, as far as that can be read. The dry run reports an object that cannot be measured.
func (b *budget) cost(object listed) corev1.ResourceList {
	cost, _ := accounting.Cost(object.resource, object.Object, &b.spec)
	return cost
}

func (b *budget) misfits(needed corev1.ResourceList) (errs []error) {
	total := quota.Add(b.taken, needed)
	for name, amount := range needed {
		if sum, hard, taken := total[name], b.spec.Hard[name], b.taken[name]; sum.Cmp(hard) > 0 {
			errs = append(errs, fmt.Errorf("the quota %s/%s has too little left for %s: needed %s, used %s, limited %s; have the limit raised, or lower the usage",
				b.key.Namespace, b.key.Name, name, &amount, &taken, &hard))
		}
	}
	return errs
}

// budgets reads the quotas that the target has, those that were restored from the snapshot included.
func (c *Cluster) budgets(ctx context.Context, p *plan) ([]*budget, error) {
	all, byScope := map[snapshot.Key]*budget{}, map[string][]*budget{}
	restored, err := p.restoredGuarantees()
	if err != nil {
		return nil, err
	}
	for _, at := range p.places {
		binding, isKnown := byScope[at.scope()]
		if !isKnown && at.scope() != "" && at.parent != nil {
			if binding, err = c.treeBudgets(ctx, at.scope(), restored); err != nil {
				return nil, err
			}
			byScope[at.scope()] = binding
		}
		if at.live != nil {
			native, err := c.nativeBudgets(ctx, at.saved.Name)
			if err != nil {
				return nil, err
			}
			binding = slices.Concat(binding, native)
		}
		for _, b := range binding {
			if all[b.key] == nil {
				all[b.key], b.binds = b, sets.New[string]()
			}
			all[b.key].binds.Insert(at.saved.Name)
		}
	}
	return slices.Collect(maps.Values(all)), nil
}

// restoredGuarantees adds up the snapshot's own guarantees that an earlier run may have written. The subtree can use that room.
func (p *plan) restoredGuarantees() (total corev1.ResourceList, err error) {
	budgets, err := p.savedBudgets(func(manifest *unstructured.Unstructured) bool { return p.byName[manifest.GetNamespace()].live != nil })
	for _, b := range budgets {
		total = quota.Add(total, accounting.WithSynonyms(b.spec.Guaranteed))
	}
	return total, err
}

// treeBudgets reads the quotas that bind a namespace. What is guaranteed to others counts as taken.
func (c *Cluster) treeBudgets(ctx context.Context, namespace string, ownGuarantees corev1.ResourceList) (budgets []*budget, err error) {
	applied, err := c.copse.AppliedQuotas(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range applied.Items {
		if item.Status.Enforcement == v1alpha1.EnforcementWarn {
			continue
		}
		home, name, _ := strings.Cut(item.Name, ".")
		taken := quota.Add(item.Status.Used, item.Status.Reserved)
		if len(item.Status.UnusedGuarantees) > 0 {
			taken = quota.Max(taken, quota.SubtractWithNonNegativeResult(item.Status.Hard, quota.Add(item.Status.Available, ownGuarantees)))
		}
		budgets = append(budgets, &budget{
			key: snapshot.Key{Namespace: home, Group: v1alpha1.GroupName, Kind: "TreeQuota", Name: name}, spec: item.Status.QuotaSpec(), taken: taken,
		})
	}
	return budgets, nil
}

func (c *Cluster) nativeBudgets(ctx context.Context, namespace string) (budgets []*budget, err error) {
	native, err := c.kube.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range native.Items {
		spec := accounting.SpecOfNative(&item)
		budgets = append(budgets, &budget{key: snapshot.Key{Namespace: namespace, Kind: "ResourceQuota", Name: item.Name}, spec: spec, taken: item.Status.Used})
	}
	return budgets, nil
}
