package cli

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// forest holds the namespaces that are in a tree and that the caller may see.
type forest struct {
	// names are sorted, and so is each list of children.
	names    []string
	members  map[string]v1alpha1.MyNamespace
	children map[string][]string
}

func (c *cluster) forest(ctx context.Context) (forest, error) {
	return c.selectedForest(ctx, metav1.ListOptions{})
}

func withField(field, value string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(field, value).String()}
}

func (c *cluster) selectedForest(ctx context.Context, selected metav1.ListOptions) (forest, error) {
	mine, err := c.copse.MyNamespaces().List(ctx, selected)
	if err != nil {
		return forest{}, fmt.Errorf("listing your namespaces: %w", err)
	}
	return newForest(mine.Items), nil
}

func newForest(sorted []v1alpha1.MyNamespace) forest {
	f := forest{members: map[string]v1alpha1.MyNamespace{}, children: map[string][]string{}}
	for _, member := range sorted {
		f.names, f.members[member.Name] = append(f.names, member.Name), member
		f.children[member.Status.Parent] = append(f.children[member.Status.Parent], member.Name)
	}
	return f
}

func (f forest) has(name string) bool {
	_, found := f.members[name]
	return found
}

// wayUp returns a namespace and its ancestors, nearest first. It stops before one that the caller cannot see, or that closes a cycle.
func (f forest) wayUp(name string) []string {
	var way []string
	for ; f.has(name) && !slices.Contains(way, name); name = f.members[name].Status.Parent {
		way = append(way, name)
	}
	return way
}

// subtree returns top and all below it. Depth labels reveal the descendants that lie below a namespace that the caller cannot see.
func (f forest) subtree(top string) forest {
	var kept []v1alpha1.MyNamespace
	for _, name := range f.names {
		way := f.wayUp(name)
		if _, isBridged := f.members[way[len(way)-1]].Labels[top+v1alpha1.DepthLabelSuffix]; isBridged || slices.Contains(way, top) {
			kept = append(kept, f.members[name])
		}
	}
	return newForest(kept)
}

// subtree is subtreeOrNone, but it returns an error if the caller can see nothing there.
func (c *cluster) subtree(ctx context.Context, top string) (forest, error) {
	below, err := c.subtreeOrNone(ctx, top)
	if err == nil && len(below.names) == 0 {
		return below, notInTree(top)
	}
	return below, err
}

// subtreeOrNone returns what the caller can see of a namespace and all below it, with the orphans that deleted namespaces have left there.
// The server selects them, so a small subtree costs little in a large forest.
func (c *cluster) subtreeOrNone(ctx context.Context, top string) (forest, error) {
	selector := fields.AndSelectors(fields.OneTermEqualSelector(objects.SubtreeField, top), fields.OneTermEqualSelector(objects.OrphansField, "true"))
	return c.selectedForest(ctx, metav1.ListOptions{FieldSelector: selector.String()})
}

// subtreeOrForest is subtree, but for "" it returns all that the caller can see.
func (c *cluster) subtreeOrForest(ctx context.Context, top string) (forest, error) {
	if top == "" {
		return c.forest(ctx)
	}
	return c.subtree(ctx, top)
}

func notInTree(namespace string) error {
	return withCure(fmt.Errorf("namespace %s does not exist, is not in a tree, or is not visible to you", namespace),
		"kubectl copse tree shows your namespaces. To put a namespace in a tree, use set-root or set-parent.")
}

// The typed clients return an empty list along with an error, so these functions need no error check.

func (c *cluster) effectiveConfigs(ctx context.Context, namespace string) ([]v1alpha1.EffectiveHierarchyConfig, error) {
	list, err := c.copse.EffectiveHierarchyConfigs(namespace).List(ctx, metav1.ListOptions{})
	return list.Items, err
}

func (c *cluster) quotaUsages(ctx context.Context, namespace string) ([]v1alpha1.QuotaUsage, error) {
	list, err := c.copse.QuotaUsages(namespace).List(ctx, metav1.ListOptions{})
	return list.Items, err
}

func (c *cluster) appliedQuotas(ctx context.Context, namespace string) ([]v1alpha1.AppliedQuota, error) {
	list, err := c.copse.AppliedQuotas(namespace).List(ctx, metav1.ListOptions{})
	return list.Items, err
}
