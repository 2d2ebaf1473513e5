package transfer

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// The limits that a subtree has from above its top belong to its ancestors, so a restore does not bring them. This file warns of each.

// warnOfQuotasLeft warns of each of the ancestors' TreeQuotas that applies to the subtree.
func (c *Cluster) warnOfQuotasLeft(ctx context.Context, saved *snapshot.Snapshot) error {
	top := saved.Namespaces[0]
	if top.Parent == nil {
		return nil
	}
	const advice = "from above the subtree, and is not saved; if you restore under another parent or in another cluster, create the quota there first"
	targeting, err := c.targetingFromAbove(ctx, saved)
	if err != nil {
		return err
	}
	isReported := map[string]bool{}
	for _, held := range targeting {
		isReported[held.Namespace+"."+held.Name] = true
		c.report.Warn(fmt.Sprintf("TreeQuota %s/%s targets %s %s", held.Namespace, held.Name, held.Spec.Target, advice))
	}
	// AppliedQuotas also show the quotas that have no target, and those that the caller may not read.
	applied, err := c.copse.AppliedQuotas(top.Name).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		c.report.Warn(fmt.Sprintf("you may not list the AppliedQuotas in namespace %s; any quota that applies to it from above is not saved", top.Name))
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the quotas that apply to namespace %s: %w", top.Name, err)
	}
	for _, item := range applied.Items {
		home, name, _ := strings.Cut(item.Name, ".")
		if home != top.Name && !isReported[item.Name] {
			c.report.Warn(fmt.Sprintf("TreeQuota %s/%s applies to %s %s", home, name, top.Name, advice))
		}
	}
	return nil
}

// isFromAbove reports whether a copy's source is outside the saved namespaces.
func isFromAbove(duplicate *unstructured.Unstructured, byName map[string]*snapshot.Namespace) bool {
	return byName[sourceOf(duplicate)] == nil
}

// warnOfPolicyLeft warns if a copy is of a policy or a ResourceQuota whose source is above the subtree.
func (c *Cluster) warnOfPolicyLeft(duplicate *unstructured.Unstructured, byName map[string]*snapshot.Namespace) {
	if !isFromAbove(duplicate, byName) || stageOf(duplicate) > stageResourceQuotas {
		return
	}
	source := objects.Ref(duplicate.GroupVersionKind(), sourceOf(duplicate), duplicate.GetName())
	c.report.Warn(objects.Name(source) + " is copied from above the subtree, and is not saved; if you restore under another parent or in another cluster, create it there first")
}

// levelAbove returns the Pod Security level that a namespace enforces only because it inherits it, or "".
func levelAbove(live *corev1.Namespace) string {
	own, asked := tree.Own(tree.NamespaceOf(live))
	if isStricter(live.Labels, own.Labels, enforceLabel) && isStricter(live.Labels, asked.Labels, enforceLabel) {
		return live.Labels[enforceLabel]
	}
	return ""
}

// warnOfLostLevel warns if the subtree inherited a stricter Pod Security level than it has in its new place.
// Until the top namespace exists, its new parent's level stands for its own. A restore asks again once it has created the namespace.
func (c *Cluster) warnOfLostLevel(ctx context.Context, top *place) error {
	level := top.saved.PodSecurityAbove
	if level == "" {
		return nil
	}
	if top.scope() != "" {
		nearest, err := c.kube.CoreV1().Namespaces().Get(ctx, top.scope(), metav1.GetOptions{})
		if err != nil && !isNotFoundOrForbidden(err) {
			return fmt.Errorf("reading the Pod Security level of the target: %w", err)
		}
		if err == nil && strictness(nearest.Labels[enforceLabel]) >= strictness(level) {
			return nil
		}
	}
	c.report.Warn(fmt.Sprintf("the Pod Security level %[1]s is not restored, because %[2]s inherited it from above, and the target enforces a lower level or none; "+
		"to keep it, have a cluster admin give the restored namespaces the label %[3]s=%[1]s", level, top.saved.Name, enforceLabel))
	return nil
}

// warnOfLostLists warns of each allow-list that held the subtree from above, unless the lists of its new place are as strict.
func (c *Cluster) warnOfLostLists(ctx context.Context, top *place) error {
	var inTarget []v1alpha1.AllowList
	if len(top.saved.ListsAbove) > 0 && top.parent != nil && top.scope() != "" {
		effective, err := c.copse.EffectiveHierarchyConfigs(top.scope()).Get(ctx, top.scope(), metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading the allow-lists of the target: %w", err)
		}
		inTarget = effective.Status.Allowed
	}
	for _, list := range top.saved.ListsAbove {
		if allow.Narrows(list, inTarget) {
			c.report.Warn(fmt.Sprintf("the allow-list %[1]s of namespace %[2]s is not restored, because it was set above %[3]s, and the target allows more; "+
				"to keep it, annotate %[3]s or its new parent with %[4]s=%[5]q", list.Name, list.From, top.saved.Name, allow.Name(list.Name).Key(), strings.Join(list.Entries, ",")))
		}
	}
	return nil
}
