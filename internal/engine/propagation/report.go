package propagation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// report writes the HierarchyConfig's status, and the default config if there is none.
func (e *Engine) report(ctx context.Context) error {
	byType, config := e.objectsIn(nil)
	switch {
	case config == nil || copies.AnyLoading(byType):
		return nil
	case config.UID == "":
		return e.createDefault(ctx)
	}
	updated := config.DeepCopy()
	upgrading, upgradeErr := e.upgrade(ctx, config)
	updated.Status = statusOf(config, byType, e.recount(), e.vacantSubtrees(config), upgradeErr)
	updated.Status.FormatVersion, updated.Status.Upgrading = formatVersion, upgrading
	return cmp.Or(view.WriteStatus(ctx, e.ConfigClient, config, updated), upgradeErr)
}

func (e *Engine) createDefault(ctx context.Context) error {
	_, err := e.ConfigClient.Create(ctx, &v1alpha1.HierarchyConfig{ObjectMeta: metav1.ObjectMeta{
		Name: v1alpha1.HierarchyConfigName,
		// Without the second annotation, kubectl apply warns that it did not create the object.
		Annotations: map[string]string{v1alpha1.DefaultConfigAnnotation: "true", "kubectl.kubernetes.io/last-applied-configuration": defaultApplied},
	}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating the default HierarchyConfig: %w", err)
	}
	return nil
}

// defaultApplied is the default config's last-applied-configuration. It also makes the first kubectl apply remove DefaultConfigAnnotation.
const defaultApplied = `{"metadata":{"annotations":{"` + v1alpha1.DefaultConfigAnnotation + `":"true"}}}`

// vacantSubtrees lists the names that overrides give, and that no tree namespace has.
func (e *Engine) vacantSubtrees(config *v1alpha1.HierarchyConfig) []string {
	vacant := sets.New[string]()
	for _, entry := range config.Spec.Resources {
		for _, override := range entry.Overrides {
			if !e.Forest.Position(override.Subtree).InTree {
				vacant.Insert(override.Subtree)
			}
		}
	}
	return sets.List(vacant)
}

func statusOf(config *v1alpha1.HierarchyConfig, byType []copies.PathObjects, totals map[schema.GroupResource]v1alpha1.ResourceCount, vacant []string, upgradeErr error) v1alpha1.HierarchyConfigStatus {
	var status v1alpha1.HierarchyConfigStatus
	var problems []*objects.WatchProblem
	policies := policiesOf(config)
	for _, resource := range slices.SortedFunc(maps.Keys(policies), objects.CompareResources) {
		h := copies.OfType(byType, resource)
		h.Policy = policies[resource]
		if why := whyRefused(resource, h.Policy); why != "" {
			h.State.Problem = &objects.WatchProblem{Reason: "TypeNeverCopied", Message: fmt.Sprintf("%s cannot be copied: %s", resource, why)}
		}
		count := copies.CountOf(h, nil)
		count.SourceObjects, count.PropagatedObjects = totals[resource].SourceObjects, totals[resource].PropagatedObjects
		status.Resources = append(status.Resources, count)
		if h.State.Problem != nil {
			problems = append(problems, h.State.Problem)
		}
	}
	if upgradeErr != nil {
		problems = append(problems, &objects.WatchProblem{Reason: "UpgradeFailed", Message: upgradeErr.Error()})
	}
	verdict := conditions.Ready("Watching", "every type is being watched")
	if len(vacant) > 0 {
		// This is not Stalled: a config may well come before its namespaces, and a tenant can delete one.
		verdict.Message += "; some overrides name a namespace that is in no tree, and whoever creates that namespace gets the override: " + conditions.FirstFew(vacant)
	}
	if len(problems) > 0 {
		verdict = conditions.Stalled(problems[0].Reason, conditions.FirstOf(problems[0].Message, len(problems)))
	}
	status.Progress = verdict.At(config.Generation)
	return status
}
