package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/cluster/access"
)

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
		return changed("the Subnamespace %s has appeared in %s since the command listed the subtree, so %[2]s and its ancestors were not deleted", m.report.Children[0], t.name)
	}
	for _, holder := range before.Holders {
		if slices.Contains(m.report.Forbidden, holder.Resource) {
			return changed("you may no longer list %s in namespace %s, so the command cannot tell whether %s is gone", holder.Resource, t.name, printable(holder.Name))
		}
	}
	for _, holder := range m.report.Holders {
		if access.IsDenied(holder.Refusal) {
			return withCure(fmt.Errorf("in namespace %s, %s", t.name, printable(holder.String())), "The namespaces above are intact. Ask someone with the permission to delete that object, and run the command again.")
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
