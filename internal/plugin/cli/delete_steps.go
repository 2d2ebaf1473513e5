package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// viewLag is how long after a delete Copse's silence about the namespace is not yet taken to mean that it is gone.
const viewLag = 3 * time.Second

// clear makes one pass over a namespace whose children are gone, and deletes its Subnamespace once nothing holds it.
func (d *offboarding) clear(ctx context.Context, t *task) error {
	m := t.member
	// A pass deletes objects, so each one rests on a fresh check that the namespace is still to go.
	wantsCascade, err := d.checkDelete(ctx, m)
	if errors.Is(err, errDeletedMeanwhile) {
		t.beginWait()
		return nil
	}
	if err != nil {
		return err
	}
	for ; len(m.leftovers) > 0; m.leftovers = m.leftovers[1:] {
		err := d.cluster.deleteRecord(ctx, m.leftovers[0], false)
		if err != nil {
			return err
		}
	}

	before := m.report
	m.report = d.teardown.Pass(ctx, d.types, t.name, m.staying...)
	t.reasons = m.report.Reasons()
	if len(m.report.Children) > 0 {
		return changed("the Subnamespace %s has appeared in %s since the subtree was shown, so %[2]s and all above it were left alone", m.report.Children[0], t.name)
	}
	for _, holder := range before.Holders {
		if slices.Contains(m.report.Forbidden, holder.Resource) {
			return changed("you may no longer list %s in namespace %s, so it is not known whether %s has gone", holder.Resource, t.name, printable(holder.Name))
		}
	}
	for _, holder := range m.report.Holders {
		if access.IsDenied(holder.Refusal) {
			return withCure(fmt.Errorf("in namespace %s, %s", t.name, printable(holder.String())), "The namespaces above are intact. Ask someone who may to delete it, and run the command again.")
		}
	}
	if count := len(m.report.Holders); count > 0 && len(m.report.Failed) == 0 && (t.fewestHolders == 0 || count < t.fewestHolders) {
		t.fewestHolders, t.progressAt = count, time.Now()
	}
	if !m.report.MayGo() {
		return nil
	}
	if m.goesWithTop() {
		t.isOver = true
		return nil
	}
	err = d.cluster.deleteWithNamespace(ctx, m.sub, wantsCascade && m.mayNeedCascade())
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	t.beginWait()
	return nil
}

func (t *task) beginWait() {
	t.member, t.reasons, t.progressAt, t.isOver = nil, nil, time.Now(), t.skipsWait
}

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

	parent, err := views.get(ctx, t.parent)
	if apierrors.IsNotFound(err) {
		t.isOver = !isReadable
		if t.isOver {
			d.session.warn("you may read neither namespace %s nor its parent, so it is not known when it goes", t.name)
		}
		return nil
	}
	if err != nil {
		return err
	}
	t.reasons = nil
	at := slices.IndexFunc(parent.Status.Terminating, func(entry v1alpha1.TerminatingNamespace) bool { return entry.Name == t.name })
	switch {
	case at >= 0:
		t.isSeenTerminating = true
		if heldBy := parent.Status.Terminating[at].HeldBy; heldBy != "" {
			t.reasons = []string{heldBy}
		}
	case isReadable:
	case parent.Status.Verdict == nil: // as while Copse's store is lost
		t.reasons = []string{"Copse gives no report on its parent; run kubectl copse doctor"}
	case t.isSeenTerminating || time.Since(t.progressAt) > viewLag:
		t.isOver, t.isGone = true, true
	}
	return nil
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
