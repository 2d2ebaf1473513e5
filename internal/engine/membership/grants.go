package membership

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

// grantees are a binding's subjects, with each ServiceAccount under its user name.
type grantees struct {
	users, groups []string
}

// grants caches the subjects of every RoleBinding and ClusterRoleBinding.
type grants struct {
	namespaced, clusterWide *watches.Cache[grantees]
	listed                  work.Signal
}

func newGrants() *grants {
	g := &grants{}
	ignore := func(objects.Key, *grantees, *grantees) {}
	g.namespaced, g.clusterWide = watches.NewCache(ignore, g.listed.Fire), watches.NewCache(ignore, g.listed.Fire)
	return g
}

func (g *grants) follow(ctx context.Context, manager *watches.Manager) {
	for resource, cache := range map[string]*watches.Cache[grantees]{"rolebindings": g.namespaced, "clusterrolebindings": g.clusterWide} {
		context.AfterFunc(ctx, watches.Subscribe(manager, watches.Target{GroupResource: rbacv1.Resource(resource)}, watches.FromObject(granteesOf), cache))
	}
}

func granteesOf(_ objects.Type, object *unstructured.Unstructured) *grantees {
	var binding rbacv1.RoleBinding // a ClusterRoleBinding has the same fields
	utilruntime.HandleError(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding))
	result := &grantees{}
	for _, subject := range binding.Subjects {
		switch subject.Kind {
		case rbacv1.UserKind:
			result.users = append(result.users, subject.Name)
		case rbacv1.GroupKind:
			result.groups = append(result.groups, subject.Name)
		case rbacv1.ServiceAccountKind:
			result.users = append(result.users, serviceaccount.MakeUsername(cmp.Or(subject.Namespace, binding.Namespace), subject.Name))
		}
	}
	return result
}

// where returns the namespaces, "" for cluster-wide, with a binding that matches.
func (g *grants) where(ctx context.Context, matches func(*grantees) bool) (sets.Set[string], error) {
	found := sets.New[string]()
	for _, cache := range []*watches.Cache[grantees]{g.namespaced, g.clusterWide} {
		if err := g.listed.Until(ctx, func() bool { return !cache.State().Loading() }); err != nil {
			return nil, err
		}
		if problem := cache.State().Problem; problem != nil {
			return nil, errors.New(problem.Message)
		}
		cache.Each(func(key objects.Key, binding *grantees) {
			if matches(binding) {
				found.Insert(key.Namespace)
			}
		})
	}
	return found, nil
}

// reachAccountsIn reports whether a binding outside a subtree names ServiceAccounts in a namespace.
func (g *grants) reachAccountsIn(ctx context.Context, namespace string, subtree *tree.Subtree) (bool, error) {
	prefix, group := serviceaccount.MakeUsername(namespace, ""), serviceaccount.MakeNamespaceGroupName(namespace)
	found, err := g.where(ctx, func(binding *grantees) bool {
		return slices.Contains(binding.groups, group) || slices.ContainsFunc(binding.users, func(name string) bool { return strings.HasPrefix(name, prefix) })
	})
	return slices.ContainsFunc(found.UnsortedList(), func(name string) bool { return !subtree.Has(name) }), err
}

// naming returns the namespaces with a binding for a user, or for one of their groups.
func (g *grants) naming(ctx context.Context, who user.Info) (sets.Set[string], error) {
	groups := sets.New(who.GetGroups()...)
	return g.where(ctx, func(binding *grantees) bool {
		return slices.Contains(binding.users, who.GetName()) || groups.HasAny(binding.groups...)
	})
}
