package membership

import (
	"context"
	"errors"
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Copse may not list or delete objects of any type. So it binds a ClusterRole to itself in each namespace that it is about to empty.

const (
	// ExpiryRole names that ClusterRole, which the chart defines, and the RoleBinding.
	ExpiryRole = "copse:expiry"
	// unbindDelay gathers the expiries that stop into one list of the bindings, and unbindInterval repeats it while any is left.
	unbindDelay    = time.Second
	unbindInterval = time.Minute
)

var expiryRoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: ExpiryRole}

// IsExpiryBinding reports whether a RoleBinding has the name and the role of the one with which Copse empties a namespace.
func IsExpiryBinding(binding *rbacv1.RoleBinding) bool {
	return binding.Name == ExpiryRole && binding.RoleRef == expiryRoleRef
}

// bind makes sure that a namespace has the binding. isNew says that kube-apiserver may not honour it yet.
func (x *expirer) bind(ctx context.Context, namespace string) (isNew bool, err error) {
	bindings := x.Host.RbacV1().RoleBindings(namespace)
	self := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: x.OwnUser}
	held, err := bindings.Get(ctx, ExpiryRole, metav1.GetOptions{})
	switch {
	case err == nil && IsExpiryBinding(held) && len(held.Subjects) == 1 && held.Subjects[0] == self:
		return false, nil
	case err == nil: // someone has taken the name, or changed the binding
		err = bindings.Delete(ctx, ExpiryRole, *metav1.NewPreconditionDeleteOptions(string(held.UID)))
	}
	if err == nil || apierrors.IsNotFound(err) {
		_, err = bindings.Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: ExpiryRole, Annotations: map[string]string{v1alpha1.NoneAnnotation: "true"}},
			RoleRef:    expiryRoleRef, Subjects: []rbacv1.Subject{self},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		return false, fmt.Errorf("to find the objects with finalizers, Copse must be able to create the RoleBinding %s in namespace %s: %w", ExpiryRole, namespace, err)
	}
	return true, nil
}

// unbind deletes the bindings of the namespaces that no longer expire. It lists them, so it also finds those of an earlier leader.
func (x *expirer) unbind(ctx context.Context) error {
	named := fields.OneTermEqualSelector(metav1.ObjectNameField, ExpiryRole)
	held, err := x.Host.RbacV1().RoleBindings(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: named.String()})
	if err != nil {
		return fmt.Errorf("listing the RoleBindings %s: %w", ExpiryRole, err)
	}
	var errs []error
	for _, binding := range held.Items {
		if !IsExpiryBinding(&binding) || binding.DeletionTimestamp != nil && len(binding.Subjects) == 0 {
			continue
		}
		x.unbinding.TriggerAfter(unbindInterval)
		if !x.isBeingEmptied(binding.Namespace) {
			errs = append(errs, x.deleteBinding(ctx, &binding))
		}
	}
	return errors.Join(errs...)
}

func (x *expirer) deleteBinding(ctx context.Context, binding *rbacv1.RoleBinding) (err error) {
	bindings := x.Host.RbacV1().RoleBindings(binding.Namespace)
	// RBAC honours a binding for as long as a finalizer holds it, and any admin of the namespace can add one.
	if len(binding.Finalizers) > 0 {
		binding.Subjects = nil
		_, err = bindings.Update(ctx, binding, metav1.UpdateOptions{})
	}
	if err == nil {
		err = bindings.Delete(ctx, binding.Name, *metav1.NewPreconditionDeleteOptions(string(binding.UID)))
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting the RoleBinding %s in namespace %s: %w", binding.Name, binding.Namespace, err)
	}
	return nil
}

// isBeingEmptied reports whether the expiry of a namespace, or of one of its ancestors, is under way. The watch may not show that yet.
func (x *expirer) isBeingEmptied(namespace string) bool {
	path := x.Forest.Path(namespace)
	x.mu.Lock()
	defer x.mu.Unlock()
	for i := 1; i < len(path); i++ {
		key := objects.Key{Namespace: path[i-1], Name: path[i]}
		sub, found := x.Subnamespaces.Get(key)
		if x.attempts[key] != nil || found && expiry.HasBegun(sub) {
			return true
		}
	}
	return false
}
