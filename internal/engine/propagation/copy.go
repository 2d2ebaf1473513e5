package propagation

import (
	"context"
	"errors"
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// authorizerLag is the pause before and after a Role is swapped. kube-apiserver learns of Roles and of bindings
// from two watches, and must see the swap apart from the changes to the Role's bindings.
const authorizerLag = 100 * time.Millisecond

// apply carries out one step of a plan. Its error names the action and, if Copse was denied, the rights to grant.
func (e *Engine) apply(ctx context.Context, namespace string, s copies.Step) error {
	client := e.Host.Resource(s.Type.GroupVersionResource).Namespace(namespace)
	var err error
	action := fmt.Sprintf("copying %s to %s", s, namespace)
	switch {
	case s.Releases():
		action, err = fmt.Sprintf("turning the copy of %s into the namespace's own object", s), release(ctx, client, s)
	case s.Source == nil:
		action, err = fmt.Sprintf("deleting the copy of %s", s), withdraw(ctx, client, s)
	case s.SwapsRole():
		err = e.swapRole(ctx, client, namespace, s)
	default:
		err = e.copy(ctx, client, namespace, s)
	}
	switch {
	case err == nil:
		klog.FromContext(ctx).V(2).Info("Wrote a copy", "action", action, "namespace", namespace, "from", s.From)
		return nil
	case access.IsDenied(err):
		return fmt.Errorf("%s: %w; if Copse lacks the permission, %s", action, err,
			objects.GrantAdvice(s.Type.GroupResource(), "get, create, update, patch, delete"))
	}
	return fmt.Errorf("%s: %w", action, err)
}

func (e *Engine) copy(ctx context.Context, client dynamic.ResourceInterface, namespace string, s copies.Step) error {
	content, err := e.contentFor(ctx, s)
	if err != nil {
		return err
	}
	s.Strip.Apply(content)
	content.SetLabels(labels.Merge(content.GetLabels(), labels.Set{v1alpha1.InheritedFromLabel: s.From}))
	if s.Substitutes() {
		return e.writeSubstituted(ctx, client, namespace, s, content)
	}
	_, err = e.store(ctx, client, namespace, s, content)
	return err
}

// store creates, updates or recreates a copy, and returns it as kube-apiserver has stored it.
func (e *Engine) store(ctx context.Context, client dynamic.ResourceInterface, namespace string, s copies.Step, content *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if s.Existing == nil {
		return client.Create(ctx, content, metav1.CreateOptions{FieldManager: copies.FieldManager})
	}
	// kube-apiserver does not always refuse this update: it may keep the old address, and say nothing.
	if s.Existing.IsHeadless != s.Source.IsHeadless {
		return e.recreate(ctx, client, namespace, s, content, errors.New("an update cannot change whether a Service is headless"))
	}
	stored, err := update(ctx, client, s, content.DeepCopy())
	if apierrors.IsInvalid(err) {
		return e.recreate(ctx, client, namespace, s, content, err)
	}
	return stored, err
}

// update writes content over the existing object, and keeps what the namespace's controllers have added to that object.
func update(ctx context.Context, client dynamic.ResourceInterface, s copies.Step, content *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if s.Existing.HasAdditions || !s.Existing.IsCopy {
		live, err := client.Get(ctx, s.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		copies.KeepLocalFields(s.Type.GroupResource(), live, content)
		// If the object is no copy, its other additions are dropped: its tenant could have put anything on it.
		if s.Existing.IsCopy {
			copies.KeepAdditions(s.Existing, live, content)
		}
	}
	content.SetResourceVersion(s.Existing.ResourceVersion)
	return client.Update(ctx, content, metav1.UpdateOptions{FieldManager: copies.FieldManager})
}

// swapRole replaces a Role, or returns errBehind while a copied binding still grants it. The plan has withdrawn the bindings that it saw.
func (e *Engine) swapRole(ctx context.Context, client dynamic.ResourceInterface, namespace string, s copies.Step) error {
	bindings, err := e.Host.Resource(copies.RoleBindings.WithVersion("v1")).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.InheritedFromLabel})
	if err != nil {
		return err
	}
	for _, binding := range bindings.Items {
		if held := copies.ObjectOf(objects.Type{GroupVersionResource: copies.RoleBindings.WithVersion("v1")}, &binding); held.IsCopy && held.Role() == s.Name {
			return errBehind
		}
	}
	time.Sleep(authorizerLag)
	defer time.Sleep(authorizerLag)
	return e.copy(ctx, client, namespace, s)
}

// withdraw deletes exactly the object that the plan saw.
func withdraw(ctx context.Context, client dynamic.ResourceInterface, s copies.Step) error {
	resourceVersion := s.Existing.ResourceVersion
	// Finalizers go first, because RBAC honours a binding for as long as it is terminating. They also go from a tenant's own
	// object. On other copies they belong to controllers, which must be left to clean up, say, a load balancer.
	switch {
	case s.Existing.HasFinalizers && (s.Type.Group == rbacv1.GroupName || !s.Existing.IsCopy):
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"finalizers":null}}`, resourceVersion)
		stripped, err := client.Patch(ctx, s.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: copies.FieldManager})
		if err != nil {
			return err
		}
		resourceVersion = stripped.GetResourceVersion()
	case s.Existing.Terminating:
		return nil
	}
	err := client.Delete(ctx, s.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &s.Existing.UID, ResourceVersion: &resourceVersion},
		// By default a Job's pods would be left running.
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// release turns a copy that holds data into an object of its namespace's own, annotated so that it is not copied further down.
func release(ctx context.Context, client dynamic.ResourceInterface, s copies.Step) error {
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"labels":{%q:null,%q:null},"annotations":{%q:null,%q:"true"}}}`,
		s.Existing.ResourceVersion, v1alpha1.InheritedFromLabel, copies.BackupLabel, copies.StampAnnotation, v1alpha1.NoneAnnotation)
	_, err := client.Patch(ctx, s.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: copies.FieldManager})
	return err
}
