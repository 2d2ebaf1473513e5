package registry

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

func addMembership(g *group, members memberships) {
	addSubnamespaces(g, members)
	g.storage["namespacemoves"] = namespaceMoves{members}

	type mine = *v1alpha1.MyNamespace
	g.storage["mynamespaces"] = myNamespaces{
		names:     names{"MyNamespace", "mynamespaces", "myns"},
		members:   members,
		storeLoss: g.storeLoss,
		TableConvertor: table[mine]{
			nameColumn[mine](), text("Parent", "The parent namespace.", func(m mine) string { return m.Status.Parent }), ageColumn[mine](),
		},
	}
	g.selectableBy("MyNamespace", []string{metav1.ObjectNameField, "status.parent", objects.SubtreeField, objects.OrphansField})
}

// namespaceMoves serves NamespaceMove, which can only be created. The resource is in no category, because kubectl get would fail on it.
type namespaceMoves struct {
	members memberships
}

func (namespaceMoves) New() runtime.Object     { return &v1alpha1.NamespaceMove{} }
func (namespaceMoves) Destroy()                {}
func (namespaceMoves) NamespaceScoped() bool   { return true }
func (namespaceMoves) GetSingularName() string { return "namespacemove" }

func (m namespaceMoves) Create(ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	move := object.(*v1alpha1.NamespaceMove)
	move.Namespace = request.NamespaceValue(ctx)
	move.Name, move.ManagedFields = cmp.Or(move.Name, move.Namespace), nil
	if errs := validation.ValidateNamespaceMove(move); len(errs) > 0 {
		return nil, apierrors.NewInvalid(v1alpha1.SchemeGroupVersion.WithKind("NamespaceMove").GroupKind(), move.Name, errs)
	}
	err := admit(ctx, move.DeepCopy())
	if err == nil {
		move.Status, err = m.members.Move(ctx, move.Namespace, *move.Spec.Parent, options.DryRun)
	}
	return move, err
}

// myNamespaces serves MyNamespace. The answer differs for each caller, so it is not kept in a view store, and has no watch.
type myNamespaces struct {
	names
	rest.TableConvertor
	members   memberships
	storeLoss func() error
}

func (m myNamespaces) summarize(ctx context.Context, found []v1alpha1.MyNamespace) error {
	if m.storeLoss() != nil {
		return nil //nolint:nilerr // the views are withheld, but the namespaces and their parents are still known
	}
	return m.members.Summarize(ctx, found)
}

func (myNamespaces) New() runtime.Object     { return &v1alpha1.MyNamespace{} }
func (myNamespaces) NewList() runtime.Object { return &v1alpha1.MyNamespaceList{} }
func (myNamespaces) Destroy()                {}
func (myNamespaces) NamespaceScoped() bool   { return false }
func (myNamespaces) GetSingularName() string { return "mynamespace" }

// Get returns one of the caller's namespaces. It answers NotFound for someone else's, just as for one that does not exist.
func (m myNamespaces) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	found, err := m.members.MyNamespace(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, apierrors.NewNotFound(m.resource(), name)
	}
	return &found[0], m.summarize(ctx, found)
}

// List selects first, so that only the namespaces in the answer cost an access review and a summary.
func (m myNamespaces) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	within, err := selectedSubtree(options.FieldSelector)
	if err != nil {
		return nil, err
	}
	found, err := m.members.MyNamespaces(ctx, within, func(item *v1alpha1.MyNamespace) bool {
		return isSelected(options, item.Labels, fields.Set{
			metav1.ObjectNameField: item.Name, "status.parent": item.Status.Parent,
			objects.SubtreeField: within.Top, objects.OrphansField: strconv.FormatBool(within.WithOrphans),
		})
	})
	if err != nil {
		return nil, err
	}
	return &v1alpha1.MyNamespaceList{Items: found}, m.summarize(ctx, found)
}

// selectedSubtree returns the subtree that a field selector asks for.
func selectedSubtree(selector fields.Selector) (within objects.Subtree, err error) {
	if selector == nil {
		return within, nil
	}
	for _, requirement := range selector.Requirements() {
		isNegated := requirement.Operator == selection.NotEquals
		switch requirement.Field {
		case objects.SubtreeField:
			if within.Top != "" || requirement.Value == "" || isNegated {
				return within, apierrors.NewBadRequest(fmt.Sprintf("the field selector %[1]s takes one namespace, as in %[1]s=team-a", objects.SubtreeField))
			}
			within.Top = requirement.Value
		case objects.OrphansField:
			if requirement.Value != "true" || isNegated {
				return within, apierrors.NewBadRequest(fmt.Sprintf("write the field selector %[1]s as %[1]s=true, or leave it out", objects.OrphansField))
			}
			within.WithOrphans = true
		}
	}
	return within, nil
}

func isSelected(options *internalversion.ListOptions, itemLabels labels.Set, itemFields fields.Set) bool {
	return (options.LabelSelector == nil || options.LabelSelector.Matches(itemLabels)) &&
		(options.FieldSelector == nil || options.FieldSelector.Matches(itemFields))
}
