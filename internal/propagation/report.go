package propagation

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/progress"
	"copse.dev/copse/internal/watches"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// report writes the HierarchyConfig's status, and the default config if there is none.
func (e *Engine) report(ctx context.Context) error {
	namespaces := e.Forest.TreeNames()
	holdings, config := e.holdings(namespaces)
	switch {
	case config == nil || anyLoading(holdings):
		return nil
	case config.UID == "":
		return e.createDefault(ctx)
	}
	updated := config.DeepCopy()
	upgrading, upgradeErr := e.upgrade(ctx, namespaces, holdings)
	updated.Status = statusOf(config, holdings, upgradeErr)
	updated.Status.FormatVersion, updated.Status.Upgrading = formatVersion, upgrading
	progress.Stamp(&updated.Status.Progress, config.Status.Conditions, metav1.Now())
	if equality.Semantic.DeepEqual(updated.Status, config.Status) {
		return upgradeErr
	}
	if _, err := e.ConfigClient.UpdateStatus(ctx, updated, metav1.UpdateOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("updating the status: %w", err)
	}
	return upgradeErr
}

func (e *Engine) createDefault(ctx context.Context) error {
	_, err := e.ConfigClient.Create(ctx, &v1alpha1.HierarchyConfig{ObjectMeta: metav1.ObjectMeta{
		Name: v1alpha1.HierarchyConfigName,
		// Without the second, kubectl apply warns that the object was not made for it.
		Annotations: map[string]string{v1alpha1.DefaultConfigAnnotation: "true", "kubectl.kubernetes.io/last-applied-configuration": defaultApplied},
	}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating the default: %w", err)
	}
	return nil
}

// defaultApplied also makes the first kubectl apply remove the mark of the default.
const defaultApplied = `{"metadata":{"annotations":{"` + v1alpha1.DefaultConfigAnnotation + `":"true"}}}`

func statusOf(config *v1alpha1.HierarchyConfig, holdings []holding, upgradeErr error) v1alpha1.HierarchyConfigStatus {
	var status v1alpha1.HierarchyConfigStatus
	var problems []*watches.Problem
	policies := policiesOf(config)
	for _, resource := range slices.SortedFunc(maps.Keys(policies), watches.CompareResources) {
		h := holdingOf(holdings, resource)
		h.policy = policies[resource]
		if why := whyRefused(resource, h.policy); why != "" {
			h.state.Problem = &watches.Problem{Reason: "TypeNeverCopied", Message: fmt.Sprintf("%s cannot be copied: %s", resource, why)}
		}
		status.Resources = append(status.Resources, count(h, h.levels...))
		if h.state.Problem != nil {
			problems = append(problems, h.state.Problem)
		}
	}
	if upgradeErr != nil {
		problems = append(problems, &watches.Problem{Reason: "UpgradeFailed", Message: upgradeErr.Error()})
	}
	verdict := progress.Ready("Watching", "every type is being watched")
	if len(problems) > 0 {
		verdict = progress.Stalled(problems[0].Reason, progress.FirstOf(problems[0].Message, len(problems)))
	}
	status.Progress = verdict.At(config.Generation)
	return status
}
