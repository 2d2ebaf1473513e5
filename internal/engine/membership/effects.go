package membership

import (
	"fmt"
	"slices"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// move is a change of an existing namespace's place: by its label, by a NamespaceMove or by a claim.
type move struct {
	from, to tree.Position
}

// reportMove works out which keys a move changes and which quotas it leaves. It notes them
// in the status and in warnings, which are all that someone who edits the label gets to see.
func (r *review) reportMove() {
	from, to := r.move.from, r.move.to
	positions := []tree.Position{to} // the namespaces below one that leaves its tree keep their keys
	if to.InTree {
		positions = r.subtreeAt(to.Namespace)
	}
	var changes []string
	namespacesWith := map[string][]string{}
	for _, position := range positions {
		name := position.Namespace.Name
		for _, change := range tree.KeyChanges(position.Namespace, position.Desired()) {
			r.status.Keys = append(r.status.Keys, v1alpha1.MovedKey{KeyChange: change, Namespace: name})
			text := tree.DescribeChange(change)
			if namespacesWith[text] == nil {
				changes = append(changes, text)
			}
			namespacesWith[text] = append(namespacesWith[text], name)
		}
	}

	r.status.QuotasLeft, r.status.QuotasUnbound = r.Budgets.Leaving(from, to)
	for _, quota := range r.status.QuotasUnbound {
		r.warnings = append(r.warnings, fmt.Sprintf("the move stops the TreeQuota %s/%s from binding anything; write it again above its target's new place", quota.Namespace, quota.Name))
	}
	for _, quota := range r.status.QuotasLeft {
		r.warnings = append(r.warnings, fmt.Sprintf("the move takes %s out of the TreeQuota %s/%s", to.Namespace.Name, quota.Namespace, quota.Name))
	}
	slices.Sort(changes)
	for _, text := range changes {
		r.warnings = append(r.warnings, fmt.Sprintf("the move %s in %s", text, conditions.FirstFew(namespacesWith[text])))
	}
}
