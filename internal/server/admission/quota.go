package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/engine/quota"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (p *Plugin) checkQuota(ctx context.Context, write admission.Attributes) error {
	if err := p.checkQuotaAuthor(ctx, write); err != nil || write.GetOperation() == admission.Delete || keepsSpec(write) {
		return err
	}
	spec := write.GetObject().(*v1alpha1.TreeQuota).Spec
	// A tenant may name only the types that it may list: each costs a watch and a webhook, and its count or its
	// measure tells of its objects. A limit that was there before can still be changed.
	granted := sets.New[schema.GroupResource]()
	mayList := func(resource schema.GroupResource, path *field.Path) error {
		if granted.Has(resource) {
			return nil
		}
		granted.Insert(resource)
		right := access.Right{Verb: "list", Resource: resource, Namespace: write.GetNamespace()}
		return p.require(ctx, write, right, fmt.Sprintf("%s: check the type's name, or ask for that permission", path))
	}
	old, _ := write.GetOldObject().(*v1alpha1.TreeQuota)
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(spec.Hard)) {
		resource, _, isNative := accounting.NativeType(name)
		if !isNative || resource == accounting.Namespaces {
			continue
		}
		path := field.NewPath("spec", "hard").Key(string(name))
		errs = append(errs, p.checkCounted(ctx, resource, path)...)
		if len(errs) > 0 || old != nil && accounting.NamesType(&old.Spec, resource) {
			continue
		}
		if err := mayList(resource, path); err != nil {
			return err
		}
	}
	for i, measure := range spec.Measures {
		path := field.NewPath("spec", "measures").Index(i).Child("resource")
		errs = append(errs, p.checkLimited(ctx, accounting.TypeOf(measure), path)...)
		if len(errs) > 0 {
			continue
		}
		if err := mayList(accounting.TypeOf(measure), path); err != nil {
			return err
		}
	}
	return invalid(write, errs)
}

// countableKinds are those of Copse's own resources that a quota can count: the stored ones that lie in a namespace.
var countableKinds = []string{"subnamespaces", "treequotas", "readinesschecks", "bindingpolicies"}

// checkCounted refuses a type that a built-in limit can never count.
func (p *Plugin) checkCounted(ctx context.Context, resource schema.GroupResource, path *field.Path) field.ErrorList {
	switch {
	case accounting.CostsMoreThanACount(resource):
		return nil
	case resource.Group != v1alpha1.GroupName:
		return p.checkLimited(ctx, resource, path)
	case slices.Contains(countableKinds, resource.Resource):
		return nil
	}
	return field.ErrorList{field.Invalid(path, resource.Resource, "of Copse's own kinds, only these can be counted: "+strings.Join(countableKinds, ", "))}
}

// checkLimited refuses a type of the cluster's that no quota can count or measure.
func (p *Plugin) checkLimited(ctx context.Context, resource schema.GroupResource, path *field.Path) field.ErrorList {
	if resource == quota.Leases && !p.Excluded.Has(resource) {
		return field.ErrorList{field.Invalid(path, resource.Resource, quota.LeasesAreNotLimited)}
	}
	return p.checkType(ctx, resource, path, mustBeNamespaced)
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
	if stored, ok := subject.(*v1alpha1.TreeQuota); ok && stored.Spec.Target != "" {
		return nil
	}
	right := access.Right{Verb: "create", Resource: write.GetResource().GroupResource(), Namespace: namespace.GetLabels()[v1alpha1.ParentLabel]}
	if info, found := request.RequestInfoFrom(ctx); found && !isCreate {
		right.Verb = info.Verb
	}
	return p.require(ctx, write, right, "tenants cannot change the quota of their own namespace; ask an admin of its parent, or set spec.target to limit a child instead")
}
