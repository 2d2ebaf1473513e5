package transfer

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// enforceQuotas restores the subtree's quotas, after the data that would not fit in them. It
// returns when admission enforces those, and the quotas that bind the subtree from above.
func (c *Cluster) enforceQuotas(ctx context.Context, p *plan, surplus []*unstructured.Unstructured) error {
	heading := notInForce("the quotas")
	for _, objects := range [][]*unstructured.Unstructured{surplus, p.inStages(stageResourceQuotas, stageResourceQuotas)} {
		if err := c.write(ctx, p, objects, heading); err != nil {
			return err
		}
		var found problems
		c.awaitCopies(ctx, &found, p, objects)
		if err := found.err(heading); err != nil {
			return err
		}
	}
	saved := p.inStages(stageTreeQuotas, stageTreeQuotas)
	if err := c.write(ctx, p, saved, heading); err != nil {
		return err
	}

	var found problems
	forEach(&found, parallelRequests, saved, func(manifest *unstructured.Unstructured) error {
		held, err := c.copse.TreeQuotas(manifest.GetNamespace()).Get(ctx, manifest.GetName(), metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("%s: %w", objects.Name(manifest), err)
		}
		if len(p.boundBy(held.Namespace, held.Spec.Target)) == 0 {
			c.report.Warn(fmt.Sprintf("%s applies to no restored namespace, because its spec.target %s was not below the quota's namespace", objects.Name(manifest), held.Spec.Target))
			return nil
		}
		return c.AwaitQuota(ctx, held)
	})
	// A quota that targets a namespace is not enforced while that is missing, and takes a moment when it is back.
	if p.places[0].parent != nil {
		above, err := c.targetingFromAbove(ctx, p.Snapshot)
		found.add(err)
		forEach(&found, parallelRequests, above, func(held *v1alpha1.TreeQuota) error { return c.AwaitQuota(ctx, held) })
	}
	return found.err(heading)
}

// AwaitQuota returns once Copse reports that admission enforces a TreeQuota, and warns if its usage is above a limit.
func (c *Cluster) AwaitQuota(ctx context.Context, held *v1alpha1.TreeQuota) error {
	if held.Spec.Enforcement == v1alpha1.EnforcementWarn {
		return nil // it refuses nothing
	}
	name := fmt.Sprintf("TreeQuota %s/%s", held.Namespace, held.Name)
	return await(ctx, func() error {
		usage, err := c.copse.QuotaUsages(held.Namespace).Get(ctx, held.Name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("%s: reading its QuotaUsage: %w", name, err)
		}
		verdict := conditions.VerdictOf(usage.Status.Progress)
		switch {
		case usage.Status.ObservedGeneration < held.Generation:
			return fmt.Errorf("%s: Copse has not counted its usage yet", name)
		case verdict.Reason == objects.ReasonForbidden:
			return permanentError{fmt.Errorf("%s: %s", name, verdict.Message)}
		case verdict.Reason == objects.ReasonTypeNotFound, verdict.Reason == v1alpha1.ReasonGuaranteeNotKept:
			// The limits are in force by now. A missing type is enforced from its first object.
			c.report.Warn(name + ": " + verdict.Message)
		case verdict.Condition != v1alpha1.ConditionReady:
			return fmt.Errorf("%s: %s", name, verdict.Message)
		}
		c.warnOfExcess(name, usage.Status.Used, usage.Status.Hard)
		return nil
	})
}

// checkCounted returns an error until kube-apiserver enforces a ResourceQuota. Admission goes by status.hard, and ignores the spec.
func (c *Cluster) checkCounted(served *unstructured.Unstructured) error {
	var native corev1.ResourceQuota
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(served.Object, &native); err != nil {
		return fmt.Errorf("%s: %w", objects.Name(served), err)
	}
	if !quota.Equals(native.Spec.Hard, native.Status.Hard) {
		return fmt.Errorf("%s does not have its limits in its status yet; check that kube-controller-manager is running", objects.Name(served))
	}
	c.warnOfExcess(objects.Name(served), native.Status.Used, native.Status.Hard)
	return nil
}

func (c *Cluster) warnOfExcess(name string, used, hard corev1.ResourceList) {
	for _, limit := range exceeded(used, hard) {
		amount, most := used[limit], hard[limit]
		c.report.Warn(fmt.Sprintf("%s is above its limit for %s: used %s, limited %s; what exists stays, and nothing can be added", name, limit, &amount, &most))
	}
}

// exceeded returns the sorted names of the limits that used is above.
func exceeded(used, hard corev1.ResourceList) []corev1.ResourceName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(hard)), func(name corev1.ResourceName) bool {
		amount := used[name]
		return amount.Cmp(hard[name]) <= 0
	})
}

// targetingFromAbove lists the TreeQuotas that target a snapshot's namespaces from above its top, as far as the caller may read them.
func (c *Cluster) targetingFromAbove(ctx context.Context, saved *snapshot.Snapshot) ([]*v1alpha1.TreeQuota, error) {
	top := saved.Namespaces[0].Name
	effective, err := c.copse.EffectiveHierarchyConfigs(top).Get(ctx, top, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the ancestors of namespace %s: %w", top, err)
	}
	var targeting []*v1alpha1.TreeQuota
	byName := saved.NamespacesByName()
	for _, ancestor := range effective.Status.Ancestors {
		quotas, err := c.copse.TreeQuotas(ancestor).List(ctx, metav1.ListOptions{})
		if apierrors.IsForbidden(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("listing the TreeQuotas in namespace %s: %w", ancestor, err)
		}
		for i, held := range quotas.Items {
			if byName[held.Spec.Target] != nil {
				targeting = append(targeting, &quotas.Items[i])
			}
		}
	}
	return targeting, nil
}
