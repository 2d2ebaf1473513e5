package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// charge is what the object takes of one TreeQuota.
type charge struct {
	Namespace string              `json:"namespace"`
	Name      string              `json:"name"`
	Amounts   corev1.ResourceList `json:"amounts"`
}

func (c charge) describe() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(c.Amounts)) {
		parts = append(parts, fmt.Sprintf("%s %s", name, new(c.Amounts[name])))
	}
	return strings.Join(parts, ", ")
}

// selection is a policy or a check that selects the object.
type selection struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Effect is for people, and its wording may change.
	Effect string `json:"effect"`
}

// findCharges works out what the object takes of each TreeQuota, with the same accounting code as the server.
func (q *inquiry) findCharges(ctx context.Context) error {
	if q.object == nil {
		return nil
	}
	applied, forbidden, err := readEach(ctx, []string{q.Namespace}, q.appliedQuotas)
	if err != nil {
		return fmt.Errorf("listing the quotas: %w", err)
	}
	if len(forbidden) > 0 {
		q.skip("the quotas")
	}
	for _, binding := range applied {
		namespace, name, _ := strings.Cut(binding.Name, ".")
		spec := binding.Status.QuotaSpec()
		_, expressions := accounting.Types(spec)
		facts, err := accounting.Read(q.resource.GroupResource(), q.object.Object, expressions[q.resource.GroupResource()])
		if err != nil {
			return fmt.Errorf("working out the object's quota usage: %w", err)
		}
		amounts, err := facts.UsageUnder(&spec)
		if err != nil {
			q.say("The object counts as zero in the quota %s/%s: %v.", namespace, name, err)
		}
		if len(amounts) > 0 {
			q.Charges = append(q.Charges, charge{namespace, name, amounts})
		}
	}
	return nil
}

func (q *inquiry) findSelections(ctx context.Context) error {
	if q.Origin == originAbsent {
		return nil
	}
	selections, unread, err := readEach(ctx, append([]string{metav1.NamespaceNone}, q.path()...), q.selectionsIn)
	if err != nil {
		return fmt.Errorf("reading the policies and checks: %w", err)
	}
	q.SelectedBy = append(q.SelectedBy, selections...)
	if len(unread) > 0 && unread[0] == metav1.NamespaceNone {
		q.skip("ClusterBindingPolicies")
		unread = unread[1:]
	}
	if len(unread) > 0 {
		q.skip("policies and checks in %s", strings.Join(unread, ", "))
	}
	return nil
}

// selectionsIn returns a namespace's BindingPolicies and ReadinessChecks that select the object or, for "", the ClusterBindingPolicies.
func (q *inquiry) selectionsIn(ctx context.Context, namespace string) (found []selection, err error) {
	if namespace == metav1.NamespaceNone {
		resolutions, err := q.copse.ClusterBindingResolutions().List(ctx, metav1.ListOptions{})
		for _, resolution := range resolutions.Items {
			found = append(found, q.bindingBy("ClusterBindingPolicy", &resolution, resolution.Status)...)
		}
		return found, err
	}
	resolutions, err := q.copse.BindingResolutions(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, resolution := range resolutions.Items {
		found = append(found, q.bindingBy("BindingPolicy", &resolution, resolution.Status)...)
	}
	checks, err := q.checksIn(ctx, namespace)
	return append(found, checks...), err
}

func (q *inquiry) isSubject(group, resource, namespace, name string) bool {
	return group == q.Group && resource == q.Resource && namespace == q.Namespace && name == q.Name
}

func (q *inquiry) bindingBy(kind string, policy metav1.Object, status v1alpha1.BindingResolutionStatus) []selection {
	if !slices.ContainsFunc(status.Objects, func(o v1alpha1.BoundObject) bool { return q.isSubject(o.Group, o.Resource, o.Namespace, o.Name) }) {
		return nil
	}
	var clusters []string
	for _, decision := range status.Decisions {
		clusters = append(clusters, decision.ClusterName)
	}
	return []selection{{kind, policy.GetNamespace(), policy.GetName(), "assigns this object to " + cmp.Or(conditions.FirstFew(clusters), "no cluster")}}
}

// checksIn returns the ReadinessChecks that select the object. It matches their targets, because a ReadinessStatus names only blockers.
func (q *inquiry) checksIn(ctx context.Context, namespace string) (found []selection, err error) {
	if q.object == nil {
		return nil, nil
	}
	checks, err := q.copse.ReadinessChecks(namespace).List(ctx, metav1.ListOptions{})
	if err != nil || len(checks.Items) == 0 {
		return nil, err
	}
	home, err := q.kube.CoreV1().Namespaces().Get(ctx, q.Namespace, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, check := range checks.Items {
		if !slices.ContainsFunc(check.Spec.Targets, func(target v1alpha1.ReadinessTarget) bool { return q.isSelectedBy(target.ObjectSelector, home.Labels) }) {
			continue
		}
		report, err := q.copse.ReadinessStatuses(namespace).Get(ctx, check.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		found = append(found, selection{"ReadinessCheck", namespace, check.Name, q.effectOn(report.Status)})
	}
	return found, nil
}

func (q *inquiry) isSelectedBy(target v1alpha1.ObjectSelector, namespaceLabels map[string]string) bool {
	clause, _ := selector.Parse(target) // the server has validated it
	at := selector.Place{Name: q.Namespace, Namespace: &tree.Namespace{Labels: namespaceLabels}}
	return clause.Covers(q.resource.GroupResource()) && clause.MatchesNamespace(at) && clause.MatchesObject(q.Name, q.object.GetLabels())
}

func (q *inquiry) effectOn(report v1alpha1.ReadinessReport) string {
	for _, blocker := range report.Blockers {
		if q.isSubject(blocker.Group, blocker.Resource, blocker.Namespace, blocker.Name) {
			return fmt.Sprintf("is blocked by this object: %s: %s", strings.TrimSpace(string(blocker.State)+" "+since(blocker.Since)), blocker.Message)
		}
	}
	switch {
	case report.CompletionTime != nil:
		return "has finished, and no longer watches this object"
	case int(report.BlockerCount) > len(report.Blockers):
		return fmt.Sprintf("lists only the worst %d of its %d blockers, and this object is not among those", len(report.Blockers), report.BlockerCount)
	}
	return "is not blocked by this object"
}
