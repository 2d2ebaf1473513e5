package membership

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// decideMove decides on a NamespaceMove.
func (d decider) decideMove(name, parent string) (decision, error) {
	old, err := d.namespace(name)
	switch {
	case err != nil:
		return decision{}, err
	case old == nil:
		return decision{}, apierrors.NewNotFound(namespaces, name)
	case old.DeletionTimestamp != nil:
		return decision{}, forbidden(namespaces, name, errors.New("it is being deleted"))
	}
	result, err := d.decideParent(old, withParent(old, parent))
	return result, forbidden(namespaces, name, err)
}

// decideParent decides on a change of the parent label, if there is one. old is nil for a new namespace.
func (d decider) decideParent(old, next *tree.Namespace) (decision, error) {
	to, err := d.locate(next)
	if _, isChanged := tree.Changes(tree.Labels, old, next)[v1alpha1.ParentLabel]; !isChanged || err != nil {
		return decision{to: to}, err
	}
	if err := d.checkNames(next); err != nil {
		return decision{}, err
	}
	var from tree.Position
	if old != nil {
		from, err = d.locate(old)
		if err != nil {
			return decision{}, err
		}
	}
	// Rights come first, so that a refusal says nothing about another's tree.
	for _, namespace := range rightsToMove(from, to) {
		if err := d.require(moveRight(namespace), describeMove(next.Name, to)); err != nil {
			return decision{}, err
		}
	}
	return d.decidePlace(from, to)
}

func (d decider) checkNames(next *tree.Namespace) error {
	parent, isLabelled := next.Labels[v1alpha1.ParentLabel]
	switch {
	case !isLabelled:
		return nil
	case d.rules.Excludes(next.Name):
		return fmt.Errorf("%s cannot be in a tree: Copse excludes kube-*, its own namespace and the HierarchyConfig's excludeNamespaces", next.Name)
	case parent == "":
		return nil
	case len(content.IsDNS1123Label(parent)) > 0:
		return fmt.Errorf(`the label %s is %q; set it to the parent's name, or to "" for a root`, v1alpha1.ParentLabel, parent)
	case d.rules.Excludes(parent):
		return fmt.Errorf("%s cannot be in a tree, so it cannot be a parent; choose another parent", parent)
	}
	return nil
}

// rightsToMove lists the namespaces in which the user needs the right to create namespacemoves. "" is cluster-wide.
func rightsToMove(from, to tree.Position) []string {
	isCutOff := func(p tree.Position) bool { return p.Fault != nil && p.Fault.Reason == tree.ReasonParentMissing }
	switch {
	case to.Parent == "", isCutOff(to), isCutOff(from):
		// With no parent, or a missing ancestor, nobody can say whose tree it is.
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

// decidePlace decides whether a namespace can go to a position. The caller has checked the right to put it there.
func (d decider) decidePlace(from, to tree.Position) (decision, error) {
	result := decision{reshapes: true, from: from, to: to, isNew: from.Namespace == nil}
	if !to.InTree {
		return result, nil
	}
	if err := d.checkAncestors(to); err != nil {
		return decision{}, err
	}
	if to.Fault != nil {
		result.warnings = []string{to.Fault.Message}
	}
	if !from.InTree {
		if err := d.checkNoCapture(to.Namespace.Name); err != nil {
			return decision{}, err
		}
	}
	if err := d.checkSubtree(from, to); err != nil {
		return decision{}, err
	}
	if result.isNew {
		return result, d.checkUnclaimed(to)
	}
	quotas, misfit, err := d.entering(from, to)
	if misfit != "" {
		return decision{}, errors.New(misfit)
	}
	result.quotas = quotas
	return result, err
}

// checkAncestors refuses a cycle, and a way up that is broken.
func (d decider) checkAncestors(to tree.Position) error {
	name := to.Namespace.Name
	switch {
	case to.Parent == name || slices.ContainsFunc(to.Above, func(above *tree.Namespace) bool { return above.Labels[v1alpha1.ParentLabel] == name }):
		return fmt.Errorf("%s would be its own ancestor; choose a parent outside its subtree", name)
	case to.Fault == nil:
		return nil
	case to.Fault.Reason == tree.ReasonParentMissing: // a restore may come to a child before its parent
		return d.unlessClusterAdmin(errors.New(to.Fault.Message))
	}
	return errors.New(to.Fault.Message)
}

// checkNoCapture keeps a tenant's namespace from coming above others that already name it as their parent.
func (d decider) checkNoCapture(name string) error {
	if !d.mayHaveChildren(name) {
		return nil
	}
	isClusterAdmin, err := d.allows(moveRight(""))
	if err != nil || isClusterAdmin {
		return err
	}
	children, err := d.children(name)
	if len(children) > 0 {
		return fmt.Errorf("other namespaces are waiting for a parent named %s; choose another name, or ask a cluster admin", name)
	}
	return err
}

// checkSubtree checks a moving subtree against the depth limit, and against its new ancestors' name prefixes and exceptions.
func (d decider) checkSubtree(from, to tree.Position) error {
	entered := slices.DeleteFunc(slices.Clone(to.Above), func(above *tree.Namespace) bool { return slices.Contains(from.Ancestors, above.Name) })
	depths, err := d.depthsBelow(from, to)
	if err != nil {
		return err
	}
	for _, member := range slices.Sorted(maps.Keys(depths)) {
		if len(to.Ancestors)+depths[member] > tree.MaxDepth {
			return fmt.Errorf("%s would have more than %d ancestors; choose a higher parent", member, tree.MaxDepth)
		}
		// Names that are older than a prefix must survive a restore.
		if err := d.unlessClusterAdmin(checkPrefixes(member, entered)); err != nil {
			return err
		}
	}
	for _, ancestor := range entered {
		if err := d.checkNotSingledOut(to.Namespace.Name, ancestor.Name); err != nil {
			return err
		}
	}
	return nil
}

// checkNotSingledOut keeps a tenant from taking a name for which an ancestor's source makes an exception.
// That would shed a policy, or fetch a Secret that was meant for an earlier or a planned namespace.
func (d decider) checkNotSingledOut(name, ancestor string) error {
	isNamed, err := d.singlesOut(ancestor, name)
	if err != nil || !isNamed {
		return err
	}
	return d.unless(moveRight(ancestor), fmt.Errorf(
		"an object in %s has an exception for a namespace named %s; choose another name, or ask an admin of %[1]s to do this", ancestor, name))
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
func (d decider) checkUnclaimed(to tree.Position) error {
	isGranted, err := d.isGrantedOutside(to.Parent, to.Namespace.Name)
	if err != nil || !isGranted {
		return err
	}
	return d.unlessClusterAdmin(fmt.Errorf(
		"a binding outside the subtree of %s grants rights to ServiceAccounts in a namespace named %s; choose another name, or ask a cluster admin",
		to.Parent, to.Namespace.Name))
}
