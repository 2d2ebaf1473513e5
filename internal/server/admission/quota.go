package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (p *Plugin) checkQuota(ctx context.Context, write admission.Attributes) error {
	if err := p.checkQuotaAuthor(ctx, write); err != nil || write.GetOperation() == admission.Delete || keepsSpec(write) {
		return err
	}
	spec := write.GetObject().(*v1alpha1.TreeQuota).Spec
	var errs field.ErrorList
	check := func(resource schema.GroupResource, path *field.Path, showsContent bool) error {
		typeErrs := p.checkType(ctx, resource, path, mustBeNamespaced)
		errs = append(errs, typeErrs...)
		if len(typeErrs) > 0 {
			return nil
		}
		// Each type costs a watch and a webhook, so naming one that does not exist takes the right to list it, as a measure does.
		if _, err := p.Types.Resolve(ctx, resource); !showsContent && !apierrors.IsNotFound(err) {
			return nil
		}
		right := access.Right{Verb: "list", Resource: resource, Namespace: write.GetNamespace()}
		return p.require(ctx, write, right, fmt.Sprintf("%s: check the type's name, or ask for that right", path))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Hard)) {
		if resource, _, isNative := accounting.NativeType(name); isNative && resource != accounting.Namespaces && !accounting.CostsMoreThanACount(resource) {
			if err := check(resource, field.NewPath("spec", "hard").Key(string(name)), false); err != nil {
				return err
			}
		}
	}
	for i, measure := range spec.Measures {
		if err := check(accounting.TypeOf(measure), field.NewPath("spec", "measures").Index(i).Child("resource"), true); err != nil {
			return err
		}
	}
	return invalid(write, errs)
}

// checkQuotaAuthor lets tenants divide their budget among their children, but not raise their own.
// It covers metadata too: an owner reference would have the garbage collector delete the quota.
func (p *Plugin) checkQuotaAuthor(ctx context.Context, write admission.Attributes) error {
	namespace, err := p.TreeNamespace(ctx, write.GetNamespace())
	isCreate := write.GetOperation() == admission.Create
	switch {
	case apierrors.IsNotFound(err) && isCreate:
		return invalid(write, field.ErrorList{field.Invalid(field.NewPath("metadata", "namespace"), write.GetNamespace(),
			fmt.Sprintf(`a TreeQuota needs a tree namespace; label it %s=PARENT, or %[1]s="" to make it a root`, v1alpha1.ParentLabel))})
	case apierrors.IsNotFound(err):
		namespace = &metav1.ObjectMeta{} // it has left its tree, so like a root it has no parent
	case err != nil:
		return apierrors.NewServiceUnavailable(fmt.Sprintf("reading namespace %s: %v", write.GetNamespace(), err))
	}
	subject := write.GetOldObject()
	if isCreate {
		subject = write.GetObject()
	}
	// A quota with a target lives above what it binds, so RBAC in its own namespace is enough.
	if quota, ok := subject.(*v1alpha1.TreeQuota); ok && quota.Spec.Target != "" {
		return nil
	}
	right := access.Right{Verb: "create", Resource: write.GetResource().GroupResource(), Namespace: namespace.GetLabels()[v1alpha1.ParentLabel]}
	if info, found := request.RequestInfoFrom(ctx); found && !isCreate {
		right.Verb = info.Verb
	}
	return p.require(ctx, write, right, "a namespace's quota is set from above; ask an admin of its parent, or set spec.target to a child")
}
