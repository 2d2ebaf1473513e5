package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A subtree can have been saved above its own limits, because a quota that is new or lowered removes nothing.
// Its data is restored all the same, ahead of the quota. Nothing that can run is ever restored ahead of a quota.

// subtreeOf names a saved namespace and those below it.
func (p *plan) subtreeOf(top string) []string {
	if p.byName[top] == nil {
		return nil
	}
	names := []string{top}
	for i := 0; i < len(names); i++ {
		names = append(names, p.children[names[i]]...)
	}
	return names
}

// ancestorsOf names the saved namespaces above a saved one, nearest first.
func (p *plan) ancestorsOf(name string) (ancestors []string) {
	for name != p.Namespaces[0].Name {
		name = *p.byName[name].saved.Parent
		ancestors = append(ancestors, name)
	}
	return ancestors
}

// boundBy returns the saved namespaces that a TreeQuota binds, given the quota's namespace and its spec.target.
func (p *plan) boundBy(namespace, target string) sets.Set[string] {
	top := cmp.Or(target, namespace)
	if p.byName[top] == nil || top != namespace && !slices.Contains(p.ancestorsOf(top), namespace) {
		return nil
	}
	return sets.New(p.subtreeOf(top)...)
}

// savedBudgets returns the snapshot's own quotas that the target lacks, except Warn quotas, which refuse nothing.
func (p *plan) savedBudgets(isAbsent func(*unstructured.Unstructured) bool) ([]*budget, error) {
	var budgets []*budget
	for _, manifest := range p.inStages(stageResourceQuotas, stageTreeQuotas) {
		// A TreeQuota's spec has all the fields of a ResourceQuota's.
		var typed v1alpha1.TreeQuota
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(manifest.Object, &typed); err != nil {
			return nil, fmt.Errorf("%s: %w", objects.Name(manifest), err)
		}
		b := &budget{key: snapshot.KeyOf(manifest), spec: typed.Spec, binds: sets.New(typed.Namespace)}
		if stageOf(manifest) == stageTreeQuotas {
			b.binds = p.boundBy(typed.Namespace, typed.Spec.Target)
		}
		if isAbsent(manifest) && b.spec.Enforcement != v1alpha1.EnforcementWarn {
			budgets = append(budgets, b)
		}
	}
	return budgets, nil
}

// checkSavedQuotas refuses a snapshot whose workloads or RoleBindings would not fit in its own quotas.
func (c *Cluster) checkSavedQuotas(found *problems, p *plan, absent, remade []listed) {
	keys := sets.New[snapshot.Key]()
	for _, object := range absent {
		keys.Insert(snapshot.KeyOf(object.Unstructured))
	}
	budgets, err := p.savedBudgets(func(manifest *unstructured.Unstructured) bool { return keys.Has(snapshot.KeyOf(manifest)) })
	found.add(err)
	absentIn, remadeIn := byNamespace(absent), byNamespace(remade)
	for _, b := range budgets {
		needed := b.costOfRunning(absentIn)
		for _, name := range exceeded(needed, b.spec.Hard) {
			amount, hard := needed[name], b.spec.Hard[name]
			found.add(fmt.Errorf("the subtree's own %s %s/%s is too small for %s: needed %s, limited %s; raise the limit in the source cluster and start again. "+
				"Or give --skip-quota-check, raise the limit in the target when the quota stops the restore, and run the command again",
				b.key.Kind, b.key.Namespace, b.key.Name, name, &amount, &hard))
		}
		needed = quota.Add(needed, b.costOfRunning(remadeIn))
		for _, name := range exceeded(needed, b.spec.Hard) {
			amount, hard := needed[name], b.spec.Hard[name]
			c.report.Warn(fmt.Sprintf("the subtree is above its own %s %s/%s for %s: used %s, limited %s; in the target, its workloads get only what fits",
				b.key.Kind, b.key.Namespace, b.key.Name, name, &amount, &hard))
		}
	}
}

func (b *budget) costOfRunning(objectsIn map[string][]listed) corev1.ResourceList {
	var sum corev1.ResourceList
	for _, object := range b.bound(objectsIn) {
		if stageOf(object.Unstructured).canRun() {
			sum = quota.Add(sum, b.cost(object))
		}
	}
	return sum
}

// findSurplus picks the data that must be restored ahead of the snapshot's own quotas, because one of them might refuse it or its copies.
func (c *Cluster) findSurplus(ctx context.Context, p *plan) ([]*unstructured.Unstructured, error) {
	budgets, err := p.savedBudgets(p.isPending)
	if err != nil || len(budgets) == 0 {
		return nil, err
	}
	budgets = append(budgets, p.copiesOf(budgets)...)
	limited := sets.New[schema.GroupResource]()
	for _, b := range budgets {
		types, _ := accounting.Types(b.spec)
		limited.Insert(types...)
	}

	var data []listed
	samples := map[schema.GroupResource]*unstructured.Unstructured{}
	for _, manifest := range p.inStages(stageAccounts, stageConfiguration) {
		client, err := c.kinds.For(ctx, manifest)
		if err != nil {
			return nil, err
		}
		if limited.Has(client.GroupResource) && p.isPending(manifest) {
			data = append(data, listed{manifest, client.GroupResource})
			samples[client.GroupResource] = manifest
		}
	}
	var held []listed
	for _, sample := range samples {
		for _, at := range p.places {
			some, err := c.listKind(ctx, sample.GroupVersionKind(), at.saved.Name)
			if err != nil {
				return nil, err
			}
			held = append(held, some...)
		}
	}
	return p.surplusOf(budgets, data, held), nil
}

// copiesOf gives a budget for each copy that a ResourceQuota may have in the namespaces below its own.
func (p *plan) copiesOf(budgets []*budget) []*budget {
	var copies []*budget
	for _, b := range budgets {
		if b.key.Kind == "ResourceQuota" {
			for _, name := range p.descendantsWithCopies(b.key.Namespace, corev1.Resource("resourcequotas")) {
				copies = append(copies, &budget{key: b.key, spec: b.spec, binds: sets.New(name)})
			}
		}
	}
	return copies
}

// descendantsWithCopies returns the descendants of a namespace that held copies of a type when they were saved.
func (p *plan) descendantsWithCopies(namespace string, resource schema.GroupResource) []string {
	return slices.DeleteFunc(p.subtreeOf(namespace), func(name string) bool {
		return name == namespace || !slices.Contains(p.byName[name].saved.Inherits, resource.String())
	})
}

// listKind lists one kind in a namespace. For ConfigMaps it adds kube-root-ca.crt if Kubernetes has not created that yet.
func (c *Cluster) listKind(ctx context.Context, kind schema.GroupVersionKind, namespace string) ([]listed, error) {
	rootCA := objects.Ref(kind, namespace, "kube-root-ca.crt")
	client, err := c.kinds.For(ctx, rootCA)
	if err != nil {
		return nil, err
	}
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing %s in namespace %s, to count them against the subtree's quotas: %w", client.GroupResource, namespace, err)
	}
	var objects []listed
	for i := range list.Items {
		objects = append(objects, listed{&list.Items[i], client.GroupResource})
	}
	isRootCA := func(object listed) bool { return object.GetName() == rootCA.GetName() }
	if kind.Kind == "ConfigMap" && !slices.ContainsFunc(objects, isRootCA) {
		objects = append(objects, listed{rootCA, client.GroupResource})
	}
	return objects, nil
}

// dataFor returns a namespace's own data, and that of its ancestors of the types that it held copies of.
func (p *plan) dataFor(name string, dataIn map[string][]listed) []listed {
	data := slices.Clone(dataIn[name])
	for _, ancestor := range p.ancestorsOf(name) {
		for _, object := range dataIn[ancestor] {
			if slices.Contains(p.byName[name].saved.Inherits, object.resource.String()) {
				data = append(data, object)
			}
		}
	}
	return data
}

// surplusOf returns the data that counts towards an exceeded limit, when the data, its copies and what the target holds are added up.
func (p *plan) surplusOf(budgets []*budget, data, held []listed) []*unstructured.Unstructured {
	surplus := map[snapshot.Key]*unstructured.Unstructured{}
	dataIn, heldIn := byNamespace(data), byNamespace(held)
	for _, b := range budgets {
		var total corev1.ResourceList
		for _, object := range b.bound(heldIn) {
			total = quota.Add(total, b.cost(object))
		}
		costs := map[listed]corev1.ResourceList{}
		for name := range b.binds {
			for _, object := range p.dataFor(name, dataIn) {
				cost := b.cost(object)
				costs[object], total = quota.Add(costs[object], cost), quota.Add(total, cost)
			}
		}
		passed := exceeded(total, b.spec.Hard)
		for object, cost := range costs {
			if len(quota.Mask(cost, passed)) > 0 {
				surplus[snapshot.KeyOf(object.Unstructured)] = object.Unstructured
			}
		}
	}
	var objects []*unstructured.Unstructured
	for _, object := range surplus {
		objects = append(objects, object)
		// Kubernetes deletes a token Secret whose ServiceAccount does not exist.
		key := snapshot.Key{Namespace: object.GetNamespace(), Kind: "ServiceAccount", Name: object.GetAnnotations()[corev1.ServiceAccountNameKey]}
		if account := p.Find(key); account != nil && surplus[key] == nil {
			objects = append(objects, account.Manifest)
		}
	}
	return objects
}
