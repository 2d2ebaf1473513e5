package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/objects"
)

// gardenerClusters names the Clusters that Gardener's controllers read before they act on the snapshot's objects, one for each namespace.
// A snapshot cannot carry them: they are cluster-scoped, and describe the seed that they lie in.
func (p *plan) gardenerClusters() []*unstructured.Unstructured {
	byName := map[string]*unstructured.Unstructured{}
	for _, extension := range p.Extensions() {
		if ref := objects.GardenerClusterOf(extension); ref != nil {
			byName[ref.GetName()] = ref
		}
	}
	return slices.Collect(maps.Values(byName))
}

// findGardenerCluster returns nil if the target has a Cluster that Gardener's controllers can work with.
func (c *Cluster) findGardenerCluster(ctx context.Context, ref *unstructured.Unstructured) error {
	const purpose = "which Gardener's controllers read before they take over anything in that namespace"
	cluster, err := c.Get(ctx, ref)
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the target has no %s, %s; have a cluster admin create it there (%w)", objects.Name(ref), purpose, err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("you may not look in the target for the %s, %s; ask an admin for permission to get it (%w)", objects.Name(ref), purpose, err)
	case err != nil:
		return fmt.Errorf("looking in the target for the %s, %s: %w", objects.Name(ref), purpose, err)
	}
	if err := objects.CheckGardenerCluster(cluster); err != nil {
		return fmt.Errorf("in the target, %w; have a cluster admin fix that", err)
	}
	return nil
}

// checkClustersForTransfer makes sure that the source does not let go of objects that nobody in the target would take over.
// The target may lack a Cluster only outside a shoot's namespace, and only if the source is known to do without it too.
func (t *Transfer) checkClustersForTransfer(ctx context.Context, found *problems, p *plan) {
	forEach(found, parallelRequests, p.gardenerClusters(), func(ref *unstructured.Unstructured) error {
		problem := t.Target.findGardenerCluster(ctx, ref)
		if problem == nil || objects.IsShootNamespace(ref.GetName()) {
			return problem
		}
		_, err := t.Source.Get(ctx, ref)
		if apierrors.IsNotFound(err) || errors.Is(err, client.ErrNotServed) {
			return nil
		}
		return problem
	})
}

// checkClustersForRestore refuses a restore that Gardener's controllers are known not to answer. A restore
// takes nothing from a source, so where the Cluster cannot be read, or may not be needed, it only warns.
func (c *Cluster) checkClustersForRestore(ctx context.Context, found *problems, p *plan) {
	forEach(found, parallelRequests, p.gardenerClusters(), func(ref *unstructured.Unstructured) error {
		problem := c.findGardenerCluster(ctx, ref)
		if objects.IsShootNamespace(ref.GetName()) && !apierrors.IsForbidden(problem) {
			return problem
		}
		// Where the kind is not even installed, the controllers are not Gardener's own.
		if problem != nil && !errors.Is(problem, client.ErrNotServed) {
			c.report.Warn("the restored extension objects may never become ready: " + problem.Error())
		}
		return nil
	})
}

// CheckMachineState refuses a Worker, unless the caller has accepted that its machines stay behind.
func CheckMachineState(object *unstructured.Unstructured, options Options) error {
	if !objects.IsWorker(object) || options.WithoutMachineState {
		return nil
	}
	return fmt.Errorf("%s: %w; use Gardener's own control plane migration or, if the Worker has no machines to keep, give --without-machine-state",
		objects.Name(object), objects.ErrMachineState)
}
