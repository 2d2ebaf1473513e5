package membership

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// checkExpiry refuses a write that would have an expiry delete sooner, or more, unless its sender could delete the Subnamespace outright.
// old is empty for a create.
func (d decider) checkExpiry(sub, old *v1alpha1.Subnamespace, position tree.Position) error {
	action, err := d.widensExpiry(sub, old, position)
	if action != "" {
		err = d.require(access.Right{Verb: "delete", Resource: subnamespaces, Namespace: sub.Namespace, Name: sub.Name}, action)
	}
	return forbidden(subnamespaces, sub.Name, err)
}

// widensExpiry describes how a write has an expiry delete sooner or more, or returns "" if it does not.
func (d decider) widensExpiry(sub, old *v1alpha1.Subnamespace, position tree.Position) (action string, err error) {
	next, before := sub.Spec, old.Spec
	stopsRetaining := before.DeletionPolicy == v1alpha1.DeletionPolicyRetain && next.DeletionPolicy != v1alpha1.DeletionPolicyRetain
	switch {
	case next.TTL != nil && (before.TTL == nil || next.TTL.Duration < before.TTL.Duration):
		return "set or shorten spec.ttl", nil
	case next.TTL != nil && next.AllowCascadingDeletion && !before.AllowCascadingDeletion:
		return "set spec.allowCascadingDeletion on a Subnamespace that has a ttl", nil
	case next.TTL != nil && stopsRetaining:
		return "set spec.deletionPolicy to Delete on a Subnamespace that has a ttl", nil
	case !stopsRetaining:
		return "", nil
	}
	// A retained namespace also holds up the expiry of each ancestor.
	for i := 1; i < len(position.Ancestors); i++ {
		above, err := d.subnamespace(position.Ancestors[i-1], position.Ancestors[i])
		if err != nil {
			return "", err
		}
		if above != nil && above.Spec.TTL != nil {
			return "set spec.deletionPolicy to Delete below a Subnamespace that has a ttl", nil
		}
	}
	return "", nil
}

// checkRenewal refuses a renewal that can no longer save the namespace, and returns a warning for one that may not save all that is in it.
func checkRenewal(sub, old *v1alpha1.Subnamespace) (warning string, err error) {
	switch {
	case !expiry.IsRenewal(sub, old) || !expiry.HasBegun(old):
		return "", nil
	case expiry.ReasonOf(old) == expiry.ReasonExpired:
		return "", apierrors.NewConflict(subnamespaces, sub.Name, errors.New("its ttl has run out, and it is being deleted; create it again when it is gone"))
	}
	return fmt.Sprintf("the expiry of %s has been stopped, but it had begun: objects with finalizers, and namespaces below it, may have been deleted", sub.Name), nil
}

// decideLeaf decides whether a namespace may be emptied and deleted now, for the expiry of top. It must be top's own or one
// that would go with that, and have no children. It reads top again, so that a renewal stops the expiry between two namespaces.
func (d decider) decideLeaf(top *v1alpha1.Subnamespace, name string) (decision, error) {
	current, recordErr := d.subnamespace(top.Namespace, top.Name)
	topNamespace, topErr := d.namespace(top.Name)
	leaf, err := d.namespace(name)
	if err := cmp.Or(recordErr, topErr, err); err != nil {
		return decision{}, err
	}
	errChanged := undecided(fmt.Errorf("namespace %s or the Subnamespace %s has changed", name, top.Name))
	isUnchanged := current != nil && current.UID == top.UID && current.Generation == top.Generation && expiry.HasBegun(current)
	if !isUnchanged || !owns(d.rules, top, topNamespace) || leaf == nil || leaf.DeletionTimestamp != nil {
		return decision{}, errChanged
	}
	position, err := d.locate(leaf)
	if err != nil {
		return decision{}, err
	}
	path := position.Path()
	at := slices.Index(path, top.Name)
	if at < 0 {
		return decision{}, errChanged
	}
	for _, member := range path[at+1:] {
		namespace, err := d.namespace(member)
		if err == nil {
			_, err = d.isRetained(namespace) // it refuses one that would be retained, since Copse's own deletes have no rights
		}
		if err != nil {
			return decision{}, err
		}
	}
	result, err := d.decideDelete(leaf, true, nil)
	if err == nil && len(result.deleted) > 1 {
		return decision{}, errChanged
	}
	return result, err
}
