package membership

import (
	"errors"
	"fmt"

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
	return fmt.Sprintf("the expiry of %s stops, but it had begun: objects with finalizers, and namespaces below it, may have been deleted", sub.Name), nil
}
