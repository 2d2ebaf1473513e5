package membership

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// checkParent decides on a change of the parent label. old is nil for a new namespace.
func (r *review) checkParent(old, next *tree.Namespace) error {
	if _, isChanged := tree.Changes(tree.Labels, old, next)[v1alpha1.ParentLabel]; !isChanged {
		return nil
	}
	if err := r.checkNames(next); err != nil {
		return err
	}
	from, to := tree.Position{}, r.locate(next)
	if old != nil {
		from = r.locate(old)
	}
	// Rights come first, so that a refusal says nothing about another's tree.
	for _, namespace := range rightsToMove(from, to) {
		if err := r.require(moveRight(namespace), describeMove(next.Name, to)); err != nil {
			return err
		}
	}
	return r.checkPlace(from, to)
}

func (r *review) checkNames(next *tree.Namespace) error {
	parent, isLabelled := next.Labels[v1alpha1.ParentLabel]
	switch {
	case !isLabelled:
		return nil
	case r.rules.Excludes(next.Name):
		return fmt.Errorf("%s can be in no tree: kube-*, Copse's own namespace and the HierarchyConfig's excludeNamespaces are left out", next.Name)
	case parent == "":
		return nil
	case len(content.IsDNS1123Label(parent)) > 0:
		return fmt.Errorf(`the label %s is %q; set it to the parent's name, or to "" for a root`, v1alpha1.ParentLabel, parent)
	case r.rules.Excludes(parent):
		return fmt.Errorf("%s can be in no tree, so it cannot be a parent; choose another", parent)
	}
	return nil
}

// rightsToMove lists the namespaces in which a move takes the right to create namespacemoves. "" is cluster-wide.
func rightsToMove(from, to tree.Position) []string {
	isCutOff := func(p tree.Position) bool { return p.Fault != nil && p.Fault.Reason == tree.ReasonParentMissing }
	switch {
	case to.Parent == "", isCutOff(to), isCutOff(from):
		// Without the way up, nobody can say whose tree it is.
		return []string{""}
	case from.Namespace == nil:
		return []string{to.Parent}
	case !from.InTree:
		// The new parent's admins get all that is in the namespace. The right to patch its labels does not give that.
		return []string{to.Parent, from.Namespace.Name}
	}
	for _, ancestor := range slices.Backward(to.Ancestors) {
		if slices.Contains(from.Ancestors, ancestor) {
			return []string{ancestor}
		}
	}
	return []string{from.Path()[0], to.Parent}
}

func describeMove(name string, to tree.Position) string {
	switch {
	case !to.InTree:
		return "take " + name + " out of its tree"
	case to.Parent == "":
		return "make " + name + " a root"
	case len(to.Ancestors) == 0 && to.Parent != name:
		return fmt.Sprintf("put %s under %s, which does not exist or is in no tree", name, to.Parent)
	}
	return fmt.Sprintf("put %s under %s", name, to.Parent)
}

// checkPlace decides whether a namespace can go to a position, given the right to put it there.
func (r *review) checkPlace(from, to tree.Position) error {
	r.reshapes = true
	if from.Namespace != nil {
		r.move = &move{from: from, to: to}
	}
	if !to.InTree {
		return nil
	}
	name := to.Namespace.Name
	if to.Parent == name || slices.ContainsFunc(to.Above, func(above *tree.Namespace) bool { return above.Labels[v1alpha1.ParentLabel] == name }) {
		return fmt.Errorf("%s would be its own ancestor; choose a parent outside its subtree", name)
	}
	if to.Fault != nil {
		// A restore may come to a child before its parent.
		if to.Fault.Reason != tree.ReasonParentMissing || !r.isClusterAdmin() {
			return errors.New(to.Fault.Message)
		}
		r.warnings = append(r.warnings, to.Fault.Message)
	}
	if !from.InTree && r.wouldCapture(name) {
		return fmt.Errorf("other namespaces are waiting for a parent named %s; choose another name, or ask a cluster admin", name)
	}

	entered := slices.DeleteFunc(slices.Clone(to.Above), func(above *tree.Namespace) bool { return slices.Contains(from.Ancestors, above.Name) })
	for member, below := range r.depthsBelow(from, to) {
		if len(to.Ancestors)+below > tree.MaxDepth {
			return fmt.Errorf("%s would have more than %d ancestors; choose a higher parent", member, tree.MaxDepth)
		}
		// Names that are older than a prefix must survive a restore.
		if err := checkPrefixes(member, entered); err != nil && !r.isClusterAdmin() {
			return err
		}
	}
	if err := r.checkNotSingledOut(name, entered); err != nil {
		return err
	}
	if from.Namespace == nil {
		r.newChild = &to
		return r.checkUnclaimed(to)
	}
	return r.checkFit(from, to)
}

// depthsBelow yields the namespaces that a write moves, by name, each with its distance from the top one. No policy reaches a
// namespace that is too deep, so a move downward is not left to this replica's watch, which may not have seen the latest children.
func (r *review) depthsBelow(from, to tree.Position) iter.Seq2[string, int] {
	top := to.Namespace.Name
	depths := map[string]int{top: 0}
	if from.InTree && len(to.Ancestors) > len(from.Ancestors) && !r.isPreliminary {
		for _, member := range r.descendants(top) {
			depths[member.Name] = depths[member.Labels[v1alpha1.ParentLabel]] + 1
		}
	} else {
		subtree, _ := r.Forest.Subtree(top)
		for _, member := range subtree.Members {
			depths[member] = len(r.Forest.Position(member).Ancestors) - len(from.Ancestors)
		}
	}
	return func(yield func(string, int) bool) {
		for _, member := range slices.Sorted(maps.Keys(depths)) {
			if !yield(member, depths[member]) {
				return
			}
		}
	}
}

// checkNotSingledOut keeps a tenant from taking a name for which an ancestor's source makes an exception.
// That would shed a policy, or fetch a Secret that was meant for an earlier or a planned namespace.
func (r *review) checkNotSingledOut(name string, entered []*tree.Namespace) error {
	for _, ancestor := range entered {
		isNamed, err := r.Copies.SinglesOut(r.ctx, ancestor.Name, name)
		r.found(err, "reading the sources in "+ancestor.Name)
		if isNamed && !r.may(moveRight(ancestor.Name)) {
			return fmt.Errorf("an object in %s has an exception for a namespace named %s; choose another name, or ask an admin of %[1]s to do this", ancestor.Name, name)
		}
	}
	return nil
}

// wouldCapture reports whether a tenant's namespace would come above others that already name it.
func (r *review) wouldCapture(name string) bool {
	// kube-apiserver may serve only one consistent list in 100 ms, so that is left to the pass that counts.
	if r.isPreliminary && len(r.Forest.Children(name)) == 0 {
		return false
	}
	return !r.isClusterAdmin() && len(r.children(name)) > 0
}

func checkPrefixes(name string, ancestors []*tree.Namespace) error {
	for _, ancestor := range ancestors {
		if prefix := ancestor.Annotations[v1alpha1.NamePrefixAnnotation]; !strings.HasPrefix(name, prefix) {
			return fmt.Errorf("names below %s must start with %q, and %s does not", ancestor.Name, prefix, name)
		}
	}
	return nil
}

// checkUnclaimed keeps a new namespace from picking up rights that were meant for an earlier or a planned one.
func (r *review) checkUnclaimed(to tree.Position) error {
	subtree, _ := r.Forest.Subtree(to.Parent)
	isGranted, err := r.grants.reachAccountsIn(r.ctx, to.Namespace.Name, subtree)
	if r.found(err, "reading the cluster's bindings"); isGranted && !r.isClusterAdmin() {
		return fmt.Errorf("a binding outside the subtree of %s grants rights to ServiceAccounts in a namespace named %s; choose another name, or ask a cluster admin",
			to.Parent, to.Namespace.Name)
	}
	return nil
}

func (r *review) checkFit(from, to tree.Position) error {
	quotas, misfit, err := r.Budgets.Entering(r.ctx, from, to)
	r.found(err, "reading the quotas")
	r.status.Quotas = append(r.status.Quotas, quotas...)
	if misfit != "" {
		return errors.New(misfit)
	}
	return nil
}
