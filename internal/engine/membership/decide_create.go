package membership

import (
	"cmp"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// decideCreate decides on a new Subnamespace, which makes its namespace or claims one that exists.
func (d decider) decideCreate(sub *v1alpha1.Subnamespace) (decision, error) {
	parent, parentErr := d.namespace(sub.Namespace)
	old, err := d.namespace(sub.Name)
	if err := cmp.Or(parentErr, err); err != nil {
		return decision{}, err
	}
	if _, inTree := d.rules.ParentOf(parent); !inTree {
		return decision{}, invalid(sub, field.Invalid(field.NewPath("metadata", "namespace"), sub.Namespace,
			fmt.Sprintf(`a Subnamespace must be in a namespace that is in a tree; ask a cluster admin to label this namespace %s=PARENT, or %[1]s="" to make it a root`, v1alpha1.ParentLabel)))
	}
	next := withParent(cmp.Or(old, &tree.Namespace{Name: sub.Name}), sub.Namespace)
	if err := d.checkNames(next); err != nil {
		return decision{}, invalid(sub, field.Invalid(field.NewPath("metadata", "name"), sub.Name, err.Error()))
	}
	position, err := d.locate(next)
	if err != nil {
		return decision{}, err
	}
	if err := d.checkTenantKeys(sub, &v1alpha1.Subnamespace{}, position); err != nil {
		return decision{}, err
	}
	if err := d.checkExpiry(sub, &v1alpha1.Subnamespace{}, position); err != nil {
		return decision{}, err
	}
	if old != nil {
		result, err := d.decideClaim(sub, old, next)
		if isRefusal(err) {
			taken := apierrors.NewAlreadyExists(namespaces, sub.Name)
			taken.ErrStatus.Message += ", and " + err.Error()
			if old.DeletionTimestamp != nil {
				taken.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause, Field: "metadata.name"}}
			}
			return decision{}, taken
		}
		return result, err
	}
	if err := checkPrefixes(sub.Name, position.Above); err != nil {
		return decision{}, forbidden(subnamespaces, sub.Name, err)
	}
	result, err := d.decidePlace(tree.Position{}, position)
	return result, forbidden(subnamespaces, sub.Name, err)
}

// decideClaim decides whether an existing namespace may be taken over, and with it the power to delete it.
func (d decider) decideClaim(sub *v1alpha1.Subnamespace, old, next *tree.Namespace) (decision, error) {
	if old.DeletionTimestamp != nil {
		return decision{}, errors.New("is being deleted; try again when it is gone")
	}
	parent, inTree := d.rules.ParentOf(old)
	// Claiming takes the right to delete the namespace, unless it is a subnamespace in a tree: there the right to move it is checked below.
	if _, isMade := old.Annotations[v1alpha1.SubnamespaceOfAnnotation]; !isMade || !inTree {
		mayDelete := access.Right{Verb: "delete", Resource: namespaces, Namespace: old.Name, Name: old.Name}
		if err := d.unless(mayDelete, errors.New("is not yours to claim; choose another name")); err != nil {
			return decision{}, err
		}
	}
	result, err := d.decideParent(old, next)
	if isRefusal(err) {
		return decision{}, fmt.Errorf("cannot be claimed: %w; or choose another name", err)
	}
	// A restore under another name has every right, and must still not take the live namespace.
	// This comes last, so that only those who may move the namespace learn where it is.
	from, isMove := sub.Annotations[v1alpha1.MoveFromAnnotation]
	if err == nil && inTree && parent != sub.Namespace && (!isMove || from != parent) {
		place := "is under " + parent
		if parent == "" {
			place = "is a root"
		}
		return decision{}, fmt.Errorf("%s; choose another name or, to move it here, annotate the Subnamespace %s=%q", place, v1alpha1.MoveFromAnnotation, parent)
	}
	return result, err
}

// positionOf returns the position of a Subnamespace's namespace, whether or not that exists.
func (d decider) positionOf(sub *v1alpha1.Subnamespace) (tree.Position, error) {
	namespace, err := d.namespace(sub.Name)
	if err != nil {
		return tree.Position{}, err
	}
	if !owns(d.rules, sub, namespace) {
		namespace = withParent(&tree.Namespace{Name: sub.Name}, sub.Namespace)
	}
	return d.locate(namespace)
}
