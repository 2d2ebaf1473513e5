package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Guard decides on a write that kube-apiserver is about to make to a Namespace, for
// the user in ctx. old is nil for a create, and next is nil for a delete.
func (e *Engine) Guard(ctx context.Context, old, next *tree.Namespace, isDryRun bool) error {
	r, name := e.newReview(ctx), cmp.Or(next, old).Name
	r.isOthersWrite = true
	done, err := r.inTurn(name, isDryRun, func() error {
		r.read[name] = old
		var refusal error
		if next == nil {
			refusal = r.checkDelete(old, old.Annotations[v1alpha1.AllowCascadingDeletionAnnotation] == "true",
				fmt.Sprintf(`annotate it %s="true"`, v1alpha1.AllowCascadingDeletionAnnotation))
		} else if refusal = r.checkParent(old, next); refusal == nil {
			refusal = r.checkKeys(old, next)
		}
		if refusal != nil {
			return apierrors.NewForbidden(namespaces, name, refusal)
		}
		return nil
	})
	if err == nil && r.reshapes && !isDryRun {
		// Others would find out by themselves that it has landed. This keeps the queue short.
		go func() {
			landing, cancel := context.WithTimeout(context.WithoutCancel(ctx), IntentLife)
			defer cancel()
			if e.Forest.AwaitChange(landing, name, tree.RevisionOf(old)) == nil {
				done()
			}
		}()
	}
	return err
}

// checkKeys decides on every label and annotation but the parent.
func (r *review) checkKeys(old, next *tree.Namespace) error {
	position := r.locate(next)
	desired := position.Desired()
	for _, part := range tree.Parts {
		corrections := tree.Changes(part, next, desired)
		for _, key := range slices.Sorted(maps.Keys(tree.Changes(part, old, next))) {
			_, isCorrected := corrections[key]
			if err := r.checkKey(position, part, key, isCorrected); err != nil {
				return err
			}
		}
	}
	if key := position.OlderPin(tree.Labels.Of(old), next.Labels); key != "" && next.Labels[key] == desired.Labels[key] && !r.isClusterAdmin() {
		return fmt.Errorf("%s: %s", key, olderPinRefusal)
	}
	return nil
}

const olderPinRefusal = "an earlier version would drop some checks of the inherited Pod Security level; give the ancestor's version or a later one, or leave the label out"

// checkKey decides on the change of one key. isCorrected says that Copse would undo it.
func (r *review) checkKey(position tree.Position, part tree.Part, key string, isCorrected bool) error {
	isGuarded, flowsDown := r.rules.Guards(key), position.InTree && r.rules.Inherits(part, key)
	switch {
	case part == tree.Labels && key == v1alpha1.ParentLabel:
	case isGuarded && tree.IsDerived(key):
		if !r.isClusterAdmin() {
			return fmt.Errorf("only Copse sets %s; leave it as it is, or out of a new namespace", key)
		}
	case isCorrected:
		if !r.isClusterAdmin() {
			return fmt.Errorf("%s is inherited from an ancestor; leave it as it is, and ask that ancestor's admin to change it there", key)
		}
		r.warnings = append(r.warnings, key+" is inherited from an ancestor, and Copse will set it back to the ancestor's value; change it there")
	case flowsDown && position.Fault != nil:
		if !r.isClusterAdmin() {
			return fmt.Errorf("%s may be inherited, and cannot be changed while the tree is broken: %s", key, position.Fault.Message)
		}
	case flowsDown && slices.Contains(tree.KeptKeys(position.Namespace), key):
		return r.require(moveRight(""), fmt.Sprintf("change %s, which %s names", key, v1alpha1.KeepOwnKeysAnnotation))
	case isGuarded:
		needed := moveRight(position.Parent)
		if key == v1alpha1.KeepOwnKeysAnnotation {
			needed = moveRight("")
		}
		if err := r.require(needed, "change "+key); err != nil {
			return err
		}
		return checkValue(position.Namespace, key)
	}
	return nil
}

// checkValue refuses an annotation of Copse's that cannot be read.
func checkValue(namespace *tree.Namespace, key string) error {
	switch key {
	case v1alpha1.ClustersAnnotation:
		if _, err := labels.Parse(namespace.Annotations[key]); err != nil {
			return fmt.Errorf("the annotation %s must be a label selector, such as region=eu,tier!=prod: %w", key, err)
		}
	case v1alpha1.KeepOwnKeysAnnotation:
		if _, isLabel := namespace.Labels[key]; isLabel {
			return fmt.Errorf("%s is an annotation; remove the label", key)
		}
		for _, kept := range tree.KeptKeys(namespace) {
			if len(content.IsLabelKey(kept)) > 0 {
				return fmt.Errorf("the annotation %s must list whole keys with commas between them, such as tier,example.com/owner; %.64q is not a key", key, kept)
			}
		}
	}
	return nil
}

// checkDelete keeps a delete from taking, or cutting off, more than its sender meant.
func (r *review) checkDelete(namespace *tree.Namespace, mayCascade bool, howToCascade string) error {
	if _, inTree := r.rules.ParentOf(namespace); !inTree || namespace.DeletionTimestamp != nil {
		return nil
	}
	r.reshapes, r.deleted = true, []string{namespace.Name}
	children := r.children(namespace.Name)
	// In a cycle the way down ends where it began.
	for level := children; len(level) > 0; {
		var parents []string
		for _, below := range level {
			if _, isSeen := r.read[below.Name]; isSeen {
				continue
			}
			switch owner := r.ownerOf(below); {
			// A record that is being deleted has left its namespace behind, and may go at any moment.
			case owner == nil || owner.DeletionTimestamp != nil:
				return fmt.Errorf("namespace %s is below it and belongs to no Subnamespace; move or delete that one first", below.Name)
			// Cut off, it would keep its copies and be under no quota: that is leaving the tree.
			case owner.Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain && !r.isClusterAdmin():
				return fmt.Errorf("namespace %s is below it and would be retained with no parent; move it, or set its deletionPolicy to Delete", below.Name)
			case owner.Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain || slices.Contains(r.survivors, owner.Namespace):
				r.survivors = append(r.survivors, below.Name)
			default:
				r.deleted = append(r.deleted, below.Name)
			}
			r.read[below.Name], parents = below, append(parents, below.Name)
		}
		level = r.children(parents...)
	}
	if len(children) > 0 && !mayCascade {
		return errors.New(conditions.FirstOf("it has the child "+children[0].Name, len(children)) +
			"; delete the children first or, to delete everything below it, " + howToCascade)
	}
	return nil
}

// ownerOf is nil for an adopted namespace.
func (r *review) ownerOf(namespace *tree.Namespace) *v1alpha1.Subnamespace {
	sub, err := r.Own.Subnamespaces(namespace.Labels[v1alpha1.ParentLabel]).Get(r.ctx, namespace.Name, metav1.GetOptions{})
	if r.found(err, "reading Subnamespace "+namespace.Name) && owns(r.rules, sub, namespace) {
		return sub
	}
	return nil
}

// owns goes by UID. The annotation stands in for it until the status is written, and after
// a restore; only Copse and cluster admins can set it, so a namesake is never mistaken.
func owns(rules *tree.Rules, sub *v1alpha1.Subnamespace, namespace *tree.Namespace) bool {
	parent, inTree := rules.ParentOf(namespace)
	return inTree && parent == sub.Namespace &&
		(namespace.UID == sub.Status.NamespaceUID || namespace.Annotations[v1alpha1.SubnamespaceOfAnnotation] == sub.Namespace)
}
