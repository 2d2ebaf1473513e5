package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func newBackup(s *session) *cobra.Command {
	var output outputFormat
	command := &cobra.Command{
		Use:   "backup",
		Short: "Print the objects in Copse's etcd, as manifests that restore them",
		Long: `Print every object in Copse's etcd as one List, which kubectl apply restores. Run this as a
cluster admin. The output holds no status, Secret or workload.

The command fails if Copse's etcd has lost data. Write to a new file and then rename it, as in
the example, so that a failed run does not empty your last good backup.

docs/admin/recover.md explains how to restore a backup.`,
		Example: `  kubectl copse backup > copse.new && mv copse.new copse.yaml
  kubectl apply --server-side --force-conflicts -f copse.yaml`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.withCluster(func(ctx context.Context, c *cluster, _ []string) error {
			items := []map[string]any{}
			for _, resource := range objects.StoredResources {
				stored, err := c.dynamic.Resource(v1alpha1.SchemeGroupVersion.WithResource(resource)).List(ctx, metav1.ListOptions{})
				if err != nil {
					return fmt.Errorf("listing %s: %w", resource, err)
				}
				if resource == "subnamespaces" {
					stored.Items = parentsFirst(slices.DeleteFunc(stored.Items, ownsNothing))
				}
				for _, item := range stored.Items {
					items = append(items, asManifest(item))
				}
			}
			// Copse refuses to serve views while its store is lost. A backup of a lost store must not replace a good one.
			if _, err := c.copse.EffectiveHierarchyConfigs(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{}); err != nil {
				return fmt.Errorf("checking that Copse's etcd has lost no data: %w", err)
			}
			if len(items) == 0 || items[0]["kind"] != "HierarchyConfig" {
				return withCure(errors.New("no backup was made, because Copse's etcd has no HierarchyConfig and may have just lost its data"), "Run kubectl copse doctor, and try again.")
			}
			return output.print(s.out, map[string]any{"apiVersion": "v1", "kind": "List", "items": items})
		}),
	}
	output.addFlag(command)
	return command
}

// ownsNothing reports whether a Subnamespace's namespace has been deleted or moved. Restoring such a Subnamespace would bring it back.
func ownsNothing(sub unstructured.Unstructured) bool {
	return slices.ContainsFunc(objects.Entries(sub.Object, "status", "conditions"), func(condition map[string]any) bool {
		reason, _, _ := unstructured.NestedString(condition, "reason")
		return isDisowned(reason)
	})
}

func parentsFirst(subs []unstructured.Unstructured) []unstructured.Unstructured {
	parents := map[string]string{}
	for _, sub := range subs {
		parents[sub.GetName()] = sub.GetNamespace()
	}
	depths := map[string]int{}
	for name := range parents {
		// The bound ends the way up in a cycle.
		for above := name; parents[above] != "" && depths[name] <= tree.MaxDepth; above = parents[above] {
			depths[name]++
		}
	}
	slices.SortStableFunc(subs, func(a, b unstructured.Unstructured) int { return cmp.Compare(depths[a.GetName()], depths[b.GetName()]) })
	return subs
}

// asManifest reduces a stored object to a manifest. It drops ownerReferences too: with its owner missing, the object would be garbage-collected.
func asManifest(stored unstructured.Unstructured) map[string]any {
	manifest := unstructured.Unstructured{Object: map[string]any{"apiVersion": stored.GetAPIVersion(), "kind": stored.GetKind(), "spec": stored.Object["spec"]}}
	manifest.SetName(stored.GetName())
	manifest.SetNamespace(stored.GetNamespace())
	manifest.SetLabels(stored.GetLabels())
	annotations := stored.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return key == v1alpha1.DefaultConfigAnnotation || key == corev1.LastAppliedConfigAnnotation
	})
	if len(annotations) > 0 {
		manifest.SetAnnotations(annotations)
	}
	objects.DropMoveRequest(&manifest)
	return manifest.Object
}
