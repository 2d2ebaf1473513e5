package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/plugin/audit"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var effectiveConfigType = v1alpha1.SchemeGroupVersion.WithResource("effectivehierarchyconfigs")

// whoUnread is what an audit could not read. Both lists are sorted.
type whoUnread struct {
	// RoleBindings lists the namespaces whose bindings the caller may not list.
	RoleBindings []string `json:"roleBindings"`
	// Children lists the namespaces that may have children that the audit does not know of.
	Children []string `json:"children"`
}

func (u whoUnread) warn(out *terminal) {
	const more = "-o json has the full list"
	if len(u.RoleBindings) > 0 {
		out.line("%s you may not list the RoleBindings in %s (%s).", yellow("Incomplete:"), conditions.FirstFew(u.RoleBindings), more)
	}
	if len(u.Children) > 0 {
		out.line("%s there may be more namespaces below %s, whose children could not be read (%s).", yellow("Incomplete:"), conditions.FirstFew(u.Children), more)
	}
}

// err returns an error if anything is unread, so that a script cannot take a partial audit for a complete one.
func (u whoUnread) err() error {
	if len(u.RoleBindings) == 0 && len(u.Children) == 0 {
		return nil
	}
	return withCure(errors.New("the answer is incomplete, because some namespaces could not be read"), "For a complete answer, ask a cluster admin to run this command.")
}

// readAuditScope reads the RoleBindings of the namespace of -n, of its ancestors and, if asked, of all below it.
func (c *cluster) readAuditScope(ctx context.Context, errOut *terminal, takesSubtree bool) (audit.Scope, whoUnread, error) {
	scope := audit.Scope{Ancestors: map[string]sets.Set[string]{}, Bindings: map[string][]rbacv1.RoleBinding{}}
	unread := whoUnread{RoleBindings: []string{}, Children: []string{}}
	if takesSubtree {
		below, err := c.findSubtree(ctx, errOut)
		if err != nil {
			return scope, unread, err
		}
		for _, member := range below.members {
			scope.Ancestors[member.Name] = ancestorsOf(&member)
		}
		unread.Children = c.addHiddenChildren(ctx, errOut, below, scope.Ancestors)
	} else {
		member, err := c.copse.MyNamespaces().Get(ctx, c.namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			// The server's error stays in the chain, since it may mean that Copse is not installed.
			return scope, unread, fmt.Errorf("%w: %w", notInTree(c.namespace), err)
		} else if err != nil {
			return scope, unread, fmt.Errorf("reading the ancestors of %s: %w", c.namespace, err)
		}
		scope.Ancestors[member.Name] = ancestorsOf(member)
	}

	wanted := sets.KeySet(scope.Ancestors)
	for _, ancestors := range scope.Ancestors {
		wanted.Insert(ancestors.UnsortedList()...)
	}
	plan := c.planRead(ctx, rbacv1.SchemeGroupVersion.WithResource("rolebindings"), sets.List(wanted), listCost)
	bindings, forbidden, err := readAsPlanned(ctx, errOut, plan, c.roleBindingsIn)
	if err != nil {
		return scope, unread, fmt.Errorf("listing RoleBindings: %w", err)
	}
	if len(forbidden) == len(plan.places) {
		forbidden = sets.List(wanted)
	}
	unread.RoleBindings = append(unread.RoleBindings, forbidden...)
	for name := range wanted.Delete(forbidden...) {
		scope.Bindings[name] = nil
	}
	for _, binding := range bindings {
		if wanted.Has(binding.Namespace) {
			scope.Bindings[binding.Namespace] = append(scope.Bindings[binding.Namespace], binding)
		}
	}
	return scope, unread, nil
}

// ancestorsOf reads the depth labels, which also name the ancestors that the caller cannot see. Only Copse and cluster admins can write those.
func ancestorsOf(member *v1alpha1.MyNamespace) sets.Set[string] {
	ancestors := sets.New(member.Status.Parent)
	for key := range member.Labels {
		if name, isDepth := strings.CutSuffix(key, v1alpha1.DepthLabelSuffix); isDepth {
			ancestors.Insert(name)
		}
	}
	return ancestors.Delete("", member.Name)
}

// addHiddenChildren adds to ancestors the children that the caller's list of namespaces leaves out. An admin of a child can keep an
// auditor's binding from being copied there, and the audit must not pass over that. It returns the namespaces whose children stay unknown.
func (c *cluster) addHiddenChildren(ctx context.Context, errOut *terminal, below forest, ancestors map[string]sets.Set[string]) []string {
	if c.mayEverywhere(ctx, "get", effectiveConfigType.GroupResource()) {
		return []string{} // the list leaves nothing out
	}
	plan := readPlan{resource: effectiveConfigType, places: below.names}
	// After an error, as while Copse's store is lost, there are no views, and so all children stay unknown.
	views, _, _ := readAsPlanned(ctx, errOut, plan, func(ctx context.Context, namespace string, _ func(int)) ([]v1alpha1.EffectiveHierarchyConfig, error) {
		return c.effectiveConfigs(ctx, namespace)
	})
	unknown := sets.New(below.names...).Insert(c.namespace)
	for _, view := range views {
		unknown.Delete(view.Name)
		for _, child := range view.Status.Children {
			if !below.has(child) {
				ancestors[child] = ancestors[view.Name].Clone().Insert(view.Name)
				unknown.Insert(child)
			}
		}
	}
	return sets.List(unknown)
}

func (c *cluster) roleBindingsIn(ctx context.Context, namespace string, onPage func(length int)) (bindings []rbacv1.RoleBinding, err error) {
	err = listPages(metav1.ListOptions{}, onPage, func(options metav1.ListOptions) (int, string, error) {
		page, err := c.kube.RbacV1().RoleBindings(namespace).List(ctx, options)
		bindings = append(bindings, page.Items...)
		return len(page.Items), page.Continue, err
	})
	return bindings, err
}
