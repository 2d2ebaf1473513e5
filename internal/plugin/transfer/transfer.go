package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
)

// Transfer moves a subtree between clusters.
//
// Progress is read from the two clusters, not from a log that could disagree with them. The snapshot file
// keeps the state safe whatever happens to the source, and records that the source's removal has begun.
type Transfer struct {
	Source, Target *Cluster
	Top            string
	File           string
	Options

	// Saved is the snapshot so far.
	Saved *snapshot.Snapshot
	// IsUnderWay is set once the source's controllers may have been asked to let go.
	IsUnderWay bool
	// Changes is what this run has written in the target.
	Changes Changes
}

// Run carries out the transfer, or resumes one that was interrupted.
func (t *Transfer) Run(ctx context.Context) (err error) {
	t.Saved, err = snapshot.Read(t.File)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if t.Saved != nil && t.Saved.Namespaces[0].Name != t.Top {
		return t.misfiled(fmt.Errorf("it holds the subtree of %s", t.Saved.Namespaces[0].Name))
	}
	t.Source.report.Step("Checking the source and the target")
	live, err := t.update(ctx)
	if err != nil {
		return err
	}
	if len(live.Namespaces) == 0 {
		return t.finish(ctx, live)
	}
	p, err := t.check(ctx, live)
	if err != nil {
		return err
	}
	if t.DryRun {
		return t.Target.preview(ctx, p, &t.Changes)
	}
	p, err = t.Target.prepare(ctx, p, live.remade, t.Options, &t.Changes)
	if err != nil {
		return err
	}
	if err := t.protectTarget(ctx, p, live); err != nil {
		return err
	}
	// Write the file before any controller lets go: the disk may be full, and an object may vanish when it is migrated.
	if err := t.Saved.Write(t.File); err != nil {
		return err
	}
	t.IsUnderWay = true
	if err := t.migrate(ctx, live, p.places[0].live.UID); err != nil {
		return err
	}
	if err := t.save(ctx); err != nil {
		return err
	}
	if err := t.restore(ctx); err != nil || !t.DeleteSource {
		return err
	}
	return t.removeSource(ctx)
}

func (t *Transfer) misfiled(why error) error {
	return fmt.Errorf("%s is from another transfer: %w; move the file away, or name another with --snapshot", t.File, why)
}

// update reads the source, and merges that into what was saved.
func (t *Transfer) update(ctx context.Context) (*survey, error) {
	live, err := t.Source.survey(ctx, t.Top, t.Saved != nil && t.Saved.RemovingSource, t.Options)
	if err != nil {
		return nil, err
	}
	merged, err := snapshot.Merge(t.Saved, &live.Snapshot)
	if err != nil {
		return nil, t.misfiled(err)
	}
	byName := live.NamespacesByName()
	for _, namespace := range merged.Namespaces {
		if !merged.RemovingSource && byName[namespace.Name] == nil {
			t.Source.report.Warn(fmt.Sprintf("the subtree no longer has namespace %s, so the transfer restores it from the file %s", namespace.Name, t.File))
		}
	}
	for _, extension := range merged.Extensions() {
		if !merged.RemovingSource && live.Find(snapshot.KeyOf(extension)) == nil {
			t.Source.report.Warn(fmt.Sprintf("the source cluster no longer has %s, so the transfer restores it from the file %s", objects.Name(extension), t.File))
		}
	}
	t.Saved = merged
	return live, nil
}

func (t *Transfer) check(ctx context.Context, live *survey) (*plan, error) {
	// This is checked first: if both are the same cluster, every other error would mislead.
	if top, err := t.Target.kube.CoreV1().Namespaces().Get(ctx, t.Top, metav1.GetOptions{}); err == nil && top.UID == live.Namespaces[0].UID {
		return nil, errors.New("the source and the target are the same cluster; check --to-context, or use kubectl copse set-parent")
	}
	p, err := t.Target.locate(ctx, t.Saved, t.Options)
	if err != nil {
		return nil, err
	}
	var found problems
	t.Target.check(ctx, &found, p, live.remade, t.Options)
	t.checkClustersForTransfer(ctx, &found, p)

	needed := rights{}
	for _, extension := range live.extensions {
		client, err := t.Source.kinds.For(ctx, extension)
		if err != nil {
			return nil, err
		}
		needed.need(client.GroupResource, extension.GetNamespace(), "patch", "watch")
		if t.DeleteSource {
			needed.need(client.GroupResource, extension.GetNamespace(), "delete")
		}
		found.add(t.checkOneOwner(ctx, extension, p))
	}
	t.checkAllManaged(&found, live)
	if t.DeleteSource {
		needed.toRemove(live.Namespaces)
	}
	t.Source.checkRights(ctx, &found, "source", needed)
	return p, found.err("the subtree cannot be transferred")
}

// protectTarget puts the policies and quotas in force before any controller in the source lets go.
// If one of them cannot be, or refuses an object, the source's external resources still have their owner.
func (t *Transfer) protectTarget(ctx context.Context, p *plan, live *survey) error {
	if len(live.extensions) == 0 {
		return nil
	}
	if err := t.Target.findPending(ctx, p); err != nil || len(p.pending) == 0 {
		return err
	}
	t.Changes.add(p)
	t.Target.report.Step("Enforcing the policies and quotas in the target")
	if err := t.Target.enforcePolicies(ctx, p); err != nil {
		return err
	}
	// A controller may change data as it lets go. So data is restored later, and so are the quotas if some data must precede them.
	surplus, err := t.Target.findSurplus(ctx, p)
	if err != nil || len(surplus) > 0 {
		return err
	}
	if err := t.Target.enforceQuotas(ctx, p, nil); err != nil {
		return err
	}
	if !slices.ContainsFunc(p.inStages(stagePolicies, stageTreeQuotas), p.isPending) {
		return nil
	}
	var found problems
	t.Target.check(ctx, &found, p, live.remade, t.Options)
	return found.err(unfit + " under the subtree's own policies and quotas, which were created and will be used by the next run")
}

// checkOneOwner refuses an extension object that controllers in both clusters manage, or that was given to another target.
func (t *Transfer) checkOneOwner(ctx context.Context, extension *unstructured.Unstructured, p *plan) error {
	if !objects.IsReleased(extension) {
		if there, err := t.Target.Get(ctx, extension); err == nil && objects.IsFrom(there, extension) && !objects.IsReleased(there) {
			return fmt.Errorf("controllers in both clusters manage %s; in the target, run kubectl copse ext migrate and then ext delete on it", objects.Name(extension))
		}
	}
	var target types.UID
	if top := p.places[0].live; top != nil {
		target = top.UID
	}
	return checkNotGiven(extension, target)
}

// checkNotGiven refuses an object that was given to another target, even before its controller lets go: that transfer may be waiting for it.
func checkNotGiven(extension *unstructured.Unstructured, target types.UID) error {
	given, isGiven := extension.GetAnnotations()[objects.TransferredAnnotation]
	if !isGiven || given == string(target) {
		return nil
	}
	return fmt.Errorf("%s was transferred elsewhere, to the namespace with UID %s; once no controller owns it there, remove its annotation %s",
		objects.Name(extension), given, objects.TransferredAnnotation)
}

// checkAllManaged runs checkFinalizer on the saved objects, and on those that an owner will recreate: they too are deleted with the source.
func (t *Transfer) checkAllManaged(found *problems, live *survey) {
	for _, object := range live.Objects {
		found.add(t.checkFinalizer(object.Manifest))
	}
	for _, object := range live.remade {
		found.add(t.checkFinalizer(object.Unstructured))
	}
}

// checkFinalizer warns of a custom resource with a finalizer, or refuses it if the source is to be deleted.
// A finalizer is the only sign that a custom resource stands for something outside the cluster.
func (t *Transfer) checkFinalizer(saved *unstructured.Unstructured) error {
	if len(saved.GetFinalizers()) == 0 || objects.IsBuiltIn(saved) {
		return nil
	}
	text := objects.Name(saved) + " has a finalizer and does not follow the extension protocol, so Copse cannot ask its controller to release it"
	if t.DeleteSource {
		return errors.New(text + "; deleting it might destroy an external resource that the target needs, so leave out --delete-source and delete the old subtree yourself")
	}
	t.Source.report.Warn(text + "; both clusters will manage it")
	return nil
}

func (t *Transfer) migrate(ctx context.Context, live *survey, target types.UID) error {
	t.Source.report.Step("Migrating " + Count(len(live.extensions), "extension object"))
	var found problems
	forEach(&found, -1, live.extensions, func(extension *unstructured.Unstructured) error {
		if err := t.Source.annotateTarget(ctx, extension, target); err != nil {
			return err
		}
		return t.Source.Lifecycle.Migrate(ctx, extension)
	})
	return found.err("the controllers in the source cluster have not released every extension object")
}

// annotateTarget annotates an extension object with the UID of its target namespace. Of two transfers that race, only one succeeds.
func (c *Cluster) annotateTarget(ctx context.Context, extension *unstructured.Unstructured, target types.UID) error {
	client, err := c.kinds.For(ctx, extension)
	if err != nil {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		now, err := client.Get(ctx, extension.GetName(), metav1.GetOptions{})
		if err == nil {
			if _, isGiven := now.GetAnnotations()[objects.TransferredAnnotation]; isGiven {
				return checkNotGiven(now, target)
			}
			patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%q}}}`, now.GetResourceVersion(), objects.TransferredAnnotation, target)
			_, err = client.Patch(ctx, now.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", objects.Name(extension), err)
		}
		return nil
	})
}

// save reads the source again and writes the snapshot file, because a controller writes its last state as it lets go.
func (t *Transfer) save(ctx context.Context) error {
	t.Source.report.Step(fmt.Sprintf("Saving the subtree in %s, which holds its Secrets (mode 0600)", t.File))
	live, err := t.update(ctx)
	if err != nil {
		return err
	}
	var found problems
	live.checkReleased(&found)
	forEach(&found, parallelRequests, t.Saved.Extensions(), func(saved *unstructured.Unstructured) error {
		if live.Find(snapshot.KeyOf(saved)) != nil || t.Saved.RemovingSource {
			return nil
		}
		left, err := t.Source.Get(ctx, saved)
		if err == nil && !objects.IsReleased(left) {
			return fmt.Errorf("%s has left the subtree or is being deleted, and its controller has not released it; to transfer without it, delete the file %s", objects.Name(saved), t.File)
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if err := found.err(changed); err != nil {
		return err
	}
	return t.Saved.Write(t.File)
}

const changed = "the source has changed during the transfer"

func (s *survey) checkReleased(found *problems) {
	for _, extension := range s.extensions {
		if !objects.IsReleased(extension) {
			found.add(fmt.Errorf("%s is new, or its controller has taken it back", objects.Name(extension)))
		}
	}
}

func (t *Transfer) restore(ctx context.Context) error {
	p, err := t.Target.locate(ctx, t.Saved, t.Options)
	if err != nil {
		return err
	}
	if err := t.Target.makeNamespaces(ctx, p); err != nil { // the source may have gained a namespace
		return err
	}
	if err := t.Target.restoreObjects(ctx, p, &t.Changes); err != nil {
		return err
	}
	return t.Target.verify(ctx, t.Saved, t.Wait)
}

// finish completes a transfer whose source namespaces are gone. It creates nothing: the target has been in charge since it was verified.
func (t *Transfer) finish(ctx context.Context, live *survey) error {
	if err := t.Target.verify(ctx, t.Saved, false); err != nil {
		return fmt.Errorf("the subtree is gone from the source cluster, and kubectl copse restore -f %s restores what it held; %w", t.File, err)
	}
	if t.DryRun {
		return nil
	}
	return t.removeNamespaces(ctx, live)
}
