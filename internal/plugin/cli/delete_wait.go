package cli

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/teardown"
	rules "copse.dev/copse/internal/core/teardown"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// viewLag is how long after a delete Copse's silence about the namespace is not yet taken to mean that it is gone.
const viewLag = 3 * time.Second

// lookIfGone looks once at a namespace whose delete has been asked for.
// A tenant's access there goes with the delete, and from then on the parent's MyNamespace tells.
func (d *offboarding) lookIfGone(ctx context.Context, t *task, views *parentViews) error {
	namespace, err := d.cluster.kube.CoreV1().Namespaces().Get(ctx, t.name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && namespace.DeletionTimestamp == nil && t.isSeenTerminating:
		t.isOver, t.isGone = true, true // a live one is a new namespace of that name
		return nil
	case err == nil && namespace.DeletionTimestamp == nil:
		return changed("namespace %s has been kept or made again by someone else", t.name)
	case err != nil && !apierrors.IsForbidden(err):
		return err
	}
	isReadable := err == nil
	if t.parent == "" { // a root
		t.isOver = !isReadable
		return nil
	}

	parent, err := views.get(ctx, t.parent)
	switch {
	case apierrors.IsNotFound(err) && isReadable:
		return nil
	case apierrors.IsNotFound(err):
		return d.lookByDryRun(ctx, t)
	case err != nil:
		return err
	}
	t.reasons = nil
	at := slices.IndexFunc(parent.Status.Terminating, func(entry v1alpha1.TerminatingNamespace) bool { return entry.Name == t.name })
	switch {
	case at >= 0:
		t.isSeenTerminating, t.deletedAt = true, parent.Status.Terminating[at].Since.Time
		if heldBy := parent.Status.Terminating[at].HeldBy; heldBy != "" {
			t.reasons = []string{heldBy}
		}
	case isReadable:
	case parent.Status.Verdict == nil: // as while Copse's store is lost
		t.reasons = []string{"Copse reports no state for the parent namespace; run kubectl copse doctor"}
	case t.isSeenTerminating || time.Since(t.progressAt) > viewLag:
		t.isOver, t.isGone = true, true
	}
	return nil
}

// lookByDryRun is for a caller who may read neither the namespace nor its parent's MyNamespace, such as one whose role has only subnamespaces.
// The server refuses a Subnamespace of that name for as long as the namespace is terminating.
func (d *offboarding) lookByDryRun(ctx context.Context, t *task) error {
	namesake := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Name: t.name}}
	_, err := d.cluster.copse.Subnamespaces(t.parent).Create(ctx, namesake, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil:
		t.isOver, t.isGone = true, true
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		t.reasons = nil
	case mayPass(err):
		return err
	default:
		t.isOver = true
		d.session.warn("you may read neither namespace %s nor its parent, so the command cannot wait until the namespace is gone", t.name)
	}
	return nil
}

// leftBehind returns a task for each namespace that is still terminating below some that have just gone with children that the caller could not list.
// The nearest ancestor that is left reports those. It also reports its own children and earlier deletes, which are left out.
func (d *offboarding) leftBehind(ctx context.Context, stepped []*task) (left []*task, err error) {
	earliest := map[string]time.Time{} // by parent
	for _, t := range stepped {
		at, found := earliest[t.parent]
		if t.isGone && t.hidesChildren && (!found || t.deletedAt.Before(at)) {
			earliest[t.parent] = t.deletedAt
		}
	}
	for name, deletedAt := range earliest {
		parent, err := d.cluster.copse.MyNamespaces().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && len(parent.Status.Terminating) == 0 {
			continue
		}
		var view *v1alpha1.EffectiveHierarchyConfig
		if err == nil {
			view, err = d.cluster.copse.EffectiveHierarchyConfigs(name).Get(ctx, name, metav1.GetOptions{})
		}
		if err != nil {
			return nil, fmt.Errorf("looking for namespaces that are still terminating below %s: %w", name, err)
		}
		children := sets.New(view.Status.Children...)
		for _, entry := range parent.Status.Terminating {
			if !children.Has(entry.Name) && !entry.Since.Time.Before(deletedAt) {
				left = append(left, &task{name: entry.Name, parent: name, isSeenTerminating: true})
			}
		}
	}
	return left, nil
}

// awaitTopRecord waits for the finalizers of the Subnamespace that was named, which can keep it after its namespace has gone.
func (d *offboarding) awaitTopRecord(ctx context.Context) error {
	defer d.session.errOut.clearStatus()
	for began := time.Now(); ; {
		sub, err := d.cluster.copse.Subnamespaces(d.top.Namespace).Get(ctx, d.top.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && sub.UID != d.top.UID {
			return nil
		}
		if err != nil && !mayPass(err) {
			return err
		}
		if err == nil {
			record := teardown.Holder{Object: rules.ObjectOf(rules.Subnamespaces, sub)}
			if len(record.Awaited()) == 0 {
				return nil
			}
			err = withCure(fmt.Errorf("in namespace %s, %s", sub.Namespace, record), "The Subnamespace is marked for deletion. Check the controller that should remove the finalizer.")
		}
		if d.timeout > 0 && time.Since(began) >= d.timeout {
			return err
		}
		d.session.errOut.showStatus("Waiting: %v", err)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(roundPause):
		}
	}
}

// parentViews gets each parent's MyNamespace once, for all the children that one round waits for.
type parentViews struct {
	cluster *cluster
	reads   sync.Map // from a name to the function that gives its one reading
}

func (v *parentViews) get(ctx context.Context, name string) (*v1alpha1.MyNamespace, error) {
	read, _ := v.reads.LoadOrStore(name, sync.OnceValues(func() (*v1alpha1.MyNamespace, error) {
		return v.cluster.copse.MyNamespaces().Get(ctx, name, metav1.GetOptions{})
	}))
	return read.(func() (*v1alpha1.MyNamespace, error))()
}
