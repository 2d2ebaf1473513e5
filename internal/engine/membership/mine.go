package membership

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// concurrentReviews bounds the access reviews that one list runs at a time.
const concurrentReviews = 8

func readRight(namespace string) access.Right {
	return access.Right{Verb: "get", Resource: v1alpha1.Resource("effectivehierarchyconfigs"), Namespace: namespace, Name: namespace}
}

// MyNamespaces lists, sorted, the tree namespaces that the user in ctx may read.
// If only is set, it looks at that namespace alone.
func (e *Engine) MyNamespaces(ctx context.Context, only string) ([]v1alpha1.MyNamespace, error) {
	names, err := e.readable(ctx, only)
	if err != nil {
		return nil, apierrors.NewServiceUnavailable("finding your namespaces: " + err.Error())
	}
	slices.Sort(names)
	mine := []v1alpha1.MyNamespace{}
	for _, name := range names {
		if position := e.Forest.Position(name); position.InTree {
			namespace := position.Namespace
			mine = append(mine, v1alpha1.MyNamespace{
				ObjectMeta: metav1.ObjectMeta{
					Name: name, ResourceVersion: namespace.ResourceVersion, CreationTimestamp: namespace.CreationTimestamp,
					// UIDOf is applied twice, so that the UID also differs from the EffectiveHierarchyConfig's.
					UID:    view.UIDOf(&metav1.ObjectMeta{UID: view.UIDOf(namespace)}),
					Labels: objects.WithoutOwnership(namespace.Labels),
				},
				Status: v1alpha1.MyNamespaceStatus{Parent: position.Parent},
			})
		}
	}
	return mine, nil
}

// readable lists the namespaces that the user in ctx may read. To save reviews, it considers only those where a binding names the user.
func (e *Engine) readable(ctx context.Context, only string) ([]string, error) {
	who, _ := request.UserFrom(ctx)
	if err := e.Forest.Await(ctx, 0); err != nil {
		return nil, err
	}
	candidates := []string{only}
	if only == "" {
		if everywhere, err := e.Rights.Allows(ctx, who, readRight("")); err != nil || everywhere {
			return e.Forest.TreeNames(), err
		}
		named, err := e.grants.naming(ctx, who)
		if err != nil {
			return nil, err
		}
		candidates = slices.DeleteFunc(named.UnsortedList(), func(name string) bool { return !e.Forest.Position(name).InTree })
	}
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(concurrentReviews)
	for i, name := range candidates {
		reviews.Go(func() error {
			allowed, err := e.Rights.Allows(ctx, who, readRight(name))
			if !allowed {
				candidates[i] = ""
			}
			return err
		})
	}
	err := reviews.Wait()
	return slices.DeleteFunc(candidates, func(name string) bool { return name == "" }), err
}
