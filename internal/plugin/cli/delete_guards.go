package cli

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// errDeletedMeanwhile says that someone else has deleted a Subnamespace, or its namespace.
var errDeletedMeanwhile = errors.New("someone else has deleted it meanwhile")

// changed returns the error for a subtree that is no longer as it was shown.
func changed(format string, args ...any) error {
	return withCure(fmt.Errorf(format, args...), "Run the command again to see what it would delete now.")
}

// checkAll has the server check every delete that will be needed, so that a refusal comes before anything is lost.
func (d *offboarding) checkAll(ctx context.Context, found doomedTree) error {
	// The top's refusal is the one that says most, so it is not left to race with the others.
	err := d.checkAhead(ctx, found.members[0])
	if errors.Is(err, errDeletedMeanwhile) {
		return changed("checking the Subnamespace %s: %w", d.top.Name, err)
	}
	if err != nil {
		return err
	}
	for _, below := range found.unreached {
		if len(below.report.Holders) > 0 {
			return withCure(fmt.Errorf("in namespace %s, %s, but the command cannot delete that object first, because you may not list the Subnamespaces above that namespace", below.name, printable(below.report.Holders[0].String())),
				"Delete the objects with finalizers there yourself, or ask someone who may list every Subnamespace below %s.", d.top.Name)
		}
	}
	rest := found.members[1:]
	return forEach(ctx, rest, func(ctx context.Context, i int) error {
		err := d.checkAhead(ctx, rest[i])
		if errors.Is(err, errDeletedMeanwhile) {
			return nil
		}
		return err
	})
}

// checkAhead checks all that will be asked for on account of one namespace.
func (d *offboarding) checkAhead(ctx context.Context, m *doomed) error {
	wantsCascade, err := d.checkDelete(ctx, m)
	if err == nil && wantsCascade && m.mayNeedCascade() && !m.goesWithTop() {
		err = d.cluster.allowCascade(ctx, m.sub, true, []string{metav1.DryRunAll})
	}
	if err != nil {
		return err
	}
	for _, leftover := range m.leftovers {
		err := d.cluster.deleteRecord(ctx, leftover, true)
		if err != nil {
			return err
		}
	}
	return d.checkRights(ctx, m)
}

// checkDelete checks that a Subnamespace and its namespace are as they were shown, and dry-runs the delete.
// wantsCascade is set if only the lack of allowCascadingDeletion stands in the way, and the user has allowed that.
func (d *offboarding) checkDelete(ctx context.Context, m *doomed) (wantsCascade bool, err error) {
	name, client := m.sub.Name, d.cluster.copse.Subnamespaces(m.sub.Namespace)
	now, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, errDeletedMeanwhile
	}
	if err != nil {
		return false, err
	}
	// These fields decide what goes. Another run of this command may turn allowCascadingDeletion on, which changes nothing here.
	if now.UID != m.sub.UID || now.Spec.DeletionPolicy != m.sub.Spec.DeletionPolicy || m.sub.Spec.AllowCascadingDeletion && !now.Spec.AllowCascadingDeletion {
		return false, changed("the Subnamespace %s has changed, so it was not deleted", name)
	}
	standing, err := d.cluster.standingOf(ctx, now)
	_, isBelowTop := standing.labels[d.top.Name+v1alpha1.DepthLabelSuffix]
	switch {
	case err != nil:
		return false, err
	case standing.isTerminating && now.DeletionTimestamp != nil:
		return false, errDeletedMeanwhile
	case !standing.isOwned, m.parent != nil && standing.labels != nil && !isBelowTop:
		return false, changed("namespace %s has been moved or deleted meanwhile, so it was left alone", name)
	case m.lacksRights:
		return false, nil // the dry run of the top's delete has covered it
	}
	err = client.Delete(ctx, name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	// The server looks at this field last, so nothing else stands in the way.
	cause, found := apierrors.StatusCause(err, metav1.CauseTypeFieldValueRequired)
	switch {
	case apierrors.IsNotFound(err):
		return false, errDeletedMeanwhile
	case !found || cause.Field != "spec.allowCascadingDeletion":
		return false, err
	case d.cascades || d.top.Spec.AllowCascadingDeletion:
		return true, nil
	}
	return false, withCure(err, "To delete them too, pass --%s.", cascadeFlag)
}

// checkRights asks whether the caller may delete the objects that must go first, or the owners that go in their place. It asks about one of each type.
func (d *offboarding) checkRights(ctx context.Context, m *doomed) error {
	asked := sets.New[schema.GroupResource]()
	for _, holder := range m.report.Holders {
		target := holder.Target
		if holder.IsDeleted || target.IsDeleted || asked.Has(target.Resource) {
			continue
		}
		asked.Insert(target.Resource)
		isAllowed, err := d.cluster.may(ctx, "delete", target.Resource, m.sub.Name, target.Name)
		if err != nil {
			return err
		}
		what := "it"
		if target.UID != holder.UID {
			what = "its owner " + printable(target.String())
		}
		if !isAllowed {
			return withCure(fmt.Errorf("in namespace %s, %s, and you may not delete %s", m.sub.Name, printable(holder.String()), what),
				"Ask someone with that permission to delete the object first. kubectl delete subnamespace skips this check, but may leave the namespace stuck in Terminating.")
		}
	}
	return nil
}

func (c *cluster) allowCascade(ctx context.Context, sub *v1alpha1.Subnamespace, isAllowed bool, dryRun []string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"allowCascadingDeletion":%t}}`, sub.UID, isAllowed)
	_, err := c.copse.Subnamespaces(sub.Namespace).Patch(ctx, sub.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun})
	return err
}

// deleteWithNamespace deletes a Subnamespace, and so its namespace. If that fails, allowCascadingDeletion is as it was.
func (c *cluster) deleteWithNamespace(ctx context.Context, sub *v1alpha1.Subnamespace, cascades bool) error {
	if cascades {
		err := c.allowCascade(ctx, sub, true, nil)
		if err != nil {
			return err
		}
	}
	err := c.copse.Subnamespaces(sub.Namespace).Delete(ctx, sub.Name, *metav1.NewPreconditionDeleteOptions(string(sub.UID)))
	if err != nil && !apierrors.IsNotFound(err) && cascades {
		return errors.Join(err, c.allowCascade(context.WithoutCancel(ctx), sub, false, nil))
	}
	return err
}

// deleteRecord deletes a Subnamespace that retains its namespace or owns none, and makes sure that no namespace goes with it.
func (c *cluster) deleteRecord(ctx context.Context, sub *v1alpha1.Subnamespace, isDryRun dryRun) error {
	client := c.copse.Subnamespaces(sub.Namespace)
	now, err := client.Get(ctx, sub.Name, metav1.GetOptions{})
	if err == nil && (now.UID != sub.UID || now.Spec.DeletionPolicy != sub.Spec.DeletionPolicy) {
		return changed("the Subnamespace %s has changed, so it was not deleted", sub.Name)
	}
	options := metav1.NewPreconditionDeleteOptions(string(sub.UID))
	options.DryRun = isDryRun.option()
	if sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyDelete {
		options.PropagationPolicy = new(metav1.DeletePropagationOrphan) // it may own its namespace again by now
	}
	if err == nil {
		err = client.Delete(ctx, sub.Name, *options)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
