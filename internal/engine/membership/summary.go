package membership

import (
	"cmp"
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Summarize adds each namespace's verdict, and the checks and quotas that the user in ctx may list there, so that one list can draw a forest.
func (e *Engine) Summarize(ctx context.Context, mine []v1alpha1.MyNamespace) error {
	e.addTerminating(mine)
	mayListChecks, mayListQuotas := e.mayList(ctx, "readinessstatuses"), e.mayList(ctx, "appliedquotas")
	topDown, depths := make([]*v1alpha1.MyNamespace, len(mine)), map[string]int{}
	for i := range mine {
		topDown[i], depths[mine[i].Name] = &mine[i], len(e.Forest.Position(mine[i].Name).Ancestors)
	}
	slices.SortFunc(topDown, func(a, b *v1alpha1.MyNamespace) int { return cmp.Compare(depths[a.Name], depths[b.Name]) })

	shown := map[string]sets.Set[string]{} // the quotas at or above each namespace; one that adds none shares its parent's set
	for _, item := range topDown {
		status := &item.Status
		status.ExpiresAt = e.expiresAt(item.Name, status.Parent)
		if effective, found := e.Effective.Get(objects.Key{Namespace: item.Name, Name: item.Name}); found {
			status.Verdict = new(verdictOf(effective.Status.Progress))
		}
		if err := view.Abandoned(ctx); err != nil {
			return err
		}
		checks, _, err := e.Checks.List(view.Filter{Namespace: item.Name})
		if err == nil {
			checks, err = ifAllowed(checks, item.Name, mayListChecks)
		}
		if err != nil {
			return err
		}
		for _, check := range checks {
			report := check.Status
			status.Checks = append(status.Checks, v1alpha1.CheckSummary{
				Name: check.Name, Verdict: verdictOf(report.Progress), Expected: report.Expected, Ready: report.Ready, Abandoned: report.Abandoned,
			})
		}

		quotas, err := e.Budgets.AppliedIf(ctx, item.Name, func(quota *metav1.ObjectMeta) bool { return !shown[status.Parent].Has(quota.Name) })
		if err == nil {
			quotas, err = ifAllowed(quotas, item.Name, mayListQuotas)
		}
		if err != nil {
			return err
		}
		shown[item.Name] = shown[status.Parent]
		if len(quotas) > 0 {
			shown[item.Name] = shown[status.Parent].Clone()
		}
		for _, quota := range quotas {
			status.Quotas = append(status.Quotas, v1alpha1.QuotaSummary{Name: quota.Name, AppliedQuotaStatus: quota.Status})
			shown[item.Name].Insert(quota.Name)
		}
	}
	return nil
}

func verdictOf(status v1alpha1.Progress) v1alpha1.Verdict {
	return v1alpha1.Verdict(conditions.VerdictOf(status))
}

// ifAllowed returns the items if the user may list them in the namespace. It makes no access review if there are none.
func ifAllowed[T any](items []T, namespace string, may func(namespace string) (bool, error)) ([]T, error) {
	if len(items) == 0 {
		return nil, nil
	}
	if allowed, err := may(namespace); err != nil {
		return nil, apierrors.NewServiceUnavailable(err.Error())
	} else if !allowed {
		return nil, nil
	}
	return items, nil
}

func (e *Engine) mayList(ctx context.Context, resource string) func(namespace string) (bool, error) {
	who, _ := request.UserFrom(ctx)
	ask := func(namespace string) (bool, error) {
		return e.Rights.Allows(ctx, who, access.Right{Verb: "list", Resource: v1alpha1.Resource(resource), Namespace: namespace})
	}
	everywhere := sync.OnceValues(func() (bool, error) { return ask("") })
	return func(namespace string) (bool, error) {
		if allowed, err := everywhere(); allowed || err != nil {
			return allowed, err
		}
		return ask(namespace)
	}
}
