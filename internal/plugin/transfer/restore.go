package transfer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/lifecycle"
)

// Restore checks the cluster, creates what it lacks of a snapshot and, if asked, waits until that is ready.
func (c *Cluster) Restore(ctx context.Context, saved *snapshot.Snapshot, options Options) (Changes, error) {
	var changes Changes
	err := c.restore(ctx, saved, options, &changes)
	return changes, err
}

func (c *Cluster) restore(ctx context.Context, saved *snapshot.Snapshot, options Options, changes *Changes) error {
	c.report.Step("Checking the target")
	p, err := c.locate(ctx, saved, options)
	if err != nil {
		return err
	}
	var found problems
	c.check(ctx, &found, p, nil, options)
	c.checkClustersForRestore(ctx, &found, p)
	c.warnOfTwoOwners(p)
	if err := found.err(unfit); err != nil {
		return err
	}
	if options.DryRun {
		return c.preview(ctx, p, changes)
	}
	p, err = c.prepare(ctx, p, nil, options, changes)
	if err != nil {
		return err
	}
	if err := c.restoreObjects(ctx, p, changes); err != nil || !options.Wait {
		return err
	}
	return c.verify(ctx, saved, true)
}

// warnOfTwoOwners warns that two controllers may own an external resource. It cannot refuse: after a disaster, no source is left to ask.
func (c *Cluster) warnOfTwoOwners(p *plan) {
	for _, object := range p.Objects {
		switch at := p.byName[object.Manifest.GetNamespace()]; {
		case !objects.IsExtension(object.Manifest), at.live != nil && at.isOurs:
		case object.Migrated:
			c.report.Warn("extension objects were saved after a migration; if another cluster has taken them over, two controllers will own their external resources")
		default:
			c.report.Warn("extension objects were saved without being migrated; if the originals still exist, two controllers will own their external resources")
		}
	}
}

// prepare creates the namespaces and repeats the checks, now that the target can dry-run each object in its own namespace.
func (c *Cluster) prepare(ctx context.Context, p *plan, remade []listed, options Options, changes *Changes) (*plan, error) {
	isNew := slices.ContainsFunc(p.places, func(at *place) bool { return at.live == nil })
	c.report.Step("Creating " + Count(len(p.places), "namespace") + " in the target")
	err := c.makeNamespaces(ctx, p)
	changes.add(p)
	if err != nil || !isNew {
		return p, err
	}
	p, err = c.locate(ctx, p.Snapshot, options)
	if err != nil {
		return nil, err
	}
	var found problems
	c.check(ctx, &found, p, remade, options)
	return p, found.err(unfit + "; the namespaces were created, and the next run will use them")
}

// restoreObjects restores the objects. Nothing that can run is written until the policies and quotas are in force.
func (c *Cluster) restoreObjects(ctx context.Context, p *plan, changes *Changes) error {
	c.report.Step("Restoring " + Count(len(p.Objects), "object"))
	if err := c.findPending(ctx, p); err != nil {
		return err
	}
	changes.add(p)
	if len(p.pending) > 0 {
		if err := c.enforcePolicies(ctx, p); err != nil {
			return err
		}
		surplus, err := c.findSurplus(ctx, p)
		if err != nil {
			return err
		}
		if err := c.enforceQuotas(ctx, p, surplus); err != nil {
			return err
		}
	}
	// Lifecycle.Restore writes the objects that an extension object refers to, while the extension object is on hold.
	referenced := sets.New[snapshot.Key]()
	for _, extension := range p.Extensions() {
		for _, object := range p.Referenced(extension) {
			referenced.Insert(snapshot.KeyOf(object))
		}
	}
	rest := slices.DeleteFunc(p.inStages(stageAccounts, stageRest), func(saved *unstructured.Unstructured) bool {
		return !objects.IsExtension(saved) && referenced.Has(snapshot.KeyOf(saved))
	})
	return c.write(ctx, p, rest, "restoring failed")
}

// write restores objects, stage by stage. Within a stage the deepest namespaces come
// first. Otherwise the copy of an ancestor's object could take the name of a descendant's own object.
func (c *Cluster) write(ctx context.Context, p *plan, objects []*unstructured.Unstructured, heading string) error {
	type turn struct {
		stage stage
		depth int
	}
	turns := map[turn][]*unstructured.Unstructured{}
	for _, saved := range objects {
		at := turn{stageOf(saved), p.byName[saved.GetNamespace()].depth}
		turns[at] = append(turns[at], saved)
	}
	inOrder := func(a, b turn) int { return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(b.depth, a.depth)) }
	for _, at := range slices.SortedFunc(maps.Keys(turns), inOrder) {
		var found problems
		forEach(&found, parallelRequests, turns[at], func(saved *unstructured.Unstructured) error {
			return retryTransient(ctx, func() error {
				_, err := c.Lifecycle.Restore(ctx, lifecycle.Saved{Object: saved, Referenced: p.Referenced(saved)})
				return err
			})
		})
		if err := found.err(heading); err != nil {
			return err
		}
	}
	return nil
}

// verify checks that the cluster has every object, and waits for the extension objects and, if waitsForAll, for all else that was ready.
func (c *Cluster) verify(ctx context.Context, saved *snapshot.Snapshot, waitsForAll bool) error {
	c.report.Step("Verifying the target")
	var found problems
	forEach(&found, parallelRequests, saved.Objects, func(object snapshot.Object) error {
		existing, err := c.Get(ctx, object.Manifest)
		if err == nil {
			err = objects.CheckEquivalent(existing, object.Manifest)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", objects.Name(object.Manifest), err)
		}
		return nil
	})
	if err := found.err("some saved objects are missing or different in the target"); err != nil {
		return err
	}

	// The extension objects are awaited first: the rest may depend on them, and report failure meanwhile.
	var rest []*unstructured.Unstructured
	for _, object := range saved.Objects {
		if waitsForAll && object.Ready && !objects.IsExtension(object.Manifest) && !dependsOnCluster(object.Manifest) {
			rest = append(rest, object.Manifest)
		}
	}
	for _, namespace := range saved.Namespaces {
		if waitsForAll && namespace.Ready {
			rest = append(rest, objects.Ref(v1alpha1.SchemeGroupVersion.WithKind("EffectiveHierarchyConfig"), namespace.Name, namespace.Name))
		}
	}
	for _, items := range [][]*unstructured.Unstructured{saved.Extensions(), rest} {
		forEach(&found, -1, items, func(object *unstructured.Unstructured) error {
			_, err := c.Lifecycle.Wait(ctx, objects.Ref(object.GroupVersionKind(), object.GetNamespace(), object.GetName()), nil)
			return err
		})
		if err := found.err("the target has every object, but is not ready"); err != nil {
			return err
		}
	}
	return nil
}
