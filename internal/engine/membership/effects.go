package membership

import (
	"cmp"
	"fmt"
	"slices"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// describeEffects works out which keys a move changes and which quotas it leaves. The warnings
// say the same as the status, and are all that someone who edits the label gets to see.
func (r *reader) describeEffects(d decision) (status v1alpha1.NamespaceMoveStatus, warnings []string, err error) {
	from, to := d.from, d.to
	status.Quotas = append([]v1alpha1.QuotaReference{}, d.quotas...)
	positions := []tree.Position{to} // the namespaces below one that leaves its tree keep their keys
	if to.InTree {
		positions, err = r.subtreeAt(to.Namespace)
	}
	var changes []string
	namespacesWith := map[string][]string{}
	for _, position := range positions {
		name := position.Namespace.Name
		for _, change := range tree.KeyChanges(position.Namespace, position.Desired()) {
			status.Keys = append(status.Keys, v1alpha1.MovedKey{KeyChange: change, Namespace: name})
			text := tree.DescribeChange(change)
			if namespacesWith[text] == nil {
				changes = append(changes, text)
			}
			namespacesWith[text] = append(namespacesWith[text], name)
		}
	}

	status.QuotasLeft, status.QuotasUnbound = r.Budgets.Leaving(from, to)
	for _, quota := range status.QuotasUnbound {
		warnings = append(warnings, fmt.Sprintf(
			"the move stops the TreeQuota %s/%s from limiting anything, because its target is no longer below it; create the quota again in a new ancestor of the target",
			quota.Namespace, quota.Name))
	}
	for _, quota := range status.QuotasLeft {
		warnings = append(warnings, fmt.Sprintf("the move takes %s out of the TreeQuota %s/%s", to.Namespace.Name, quota.Namespace, quota.Name))
	}
	slices.Sort(changes)
	for _, text := range changes {
		warnings = append(warnings, fmt.Sprintf("the move %s in %s", text, conditions.FirstFew(namespacesWith[text])))
	}
	return status, warnings, err
}

// subtreeAt returns the positions that top and the namespaces below it would have with top's given metadata, sorted by name.
func (r *reader) subtreeAt(top *tree.Namespace) (positions []tree.Position, err error) {
	err = readError(r.Forest.Await(r.ctx, tree.RevisionOf(top)), "catching up with namespace "+top.Name)
	subtree, _ := r.Forest.Subtree(top.Name)
	for _, member := range subtree.Members {
		position := r.rules.Locate(member, func(name string) *tree.Namespace {
			switch {
			case name == top.Name:
				return top
			case subtree.Has(name):
				return r.Forest.Namespace(name)
			}
			found, readErr := r.namespace(name)
			err = cmp.Or(err, readErr)
			return found
		})
		if position.InTree && position.Namespace.DeletionTimestamp == nil {
			positions = append(positions, position)
		}
	}
	return positions, err
}
