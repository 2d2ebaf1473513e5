package membership

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// concurrentReviews bounds the access reviews that one list runs at a time.
const concurrentReviews = 8

func readRight(namespace string) access.Right {
	return access.Right{Verb: "get", Resource: v1alpha1.Resource("effectivehierarchyconfigs"), Namespace: namespace, Name: namespace}
}

// MyNamespace returns one tree namespace if the user in ctx may read it, and otherwise none.
func (e *Engine) MyNamespace(ctx context.Context, name string) ([]v1alpha1.MyNamespace, error) {
	if err := e.Forest.Await(ctx, 0); err != nil {
		return nil, cannotFind(err)
	}
	// The review comes first, so that the time of an answer does not tell whether someone else's namespace exists.
	who, _ := request.UserFrom(ctx)
	isAllowed, err := e.Rights.Allows(ctx, who, readRight(name))
	if err != nil {
		return nil, cannotFind(err)
	}
	if position := e.Forest.Position(name); isAllowed && position.InTree {
		return []v1alpha1.MyNamespace{myNamespaceAt(position)}, nil
	}
	return nil, nil
}

// MyNamespaces lists, sorted, the namespaces of a subtree that isSelected accepts and that the user in ctx may read.
func (e *Engine) MyNamespaces(ctx context.Context, within objects.Subtree, isSelected func(*v1alpha1.MyNamespace) bool) ([]v1alpha1.MyNamespace, error) {
	who, _ := request.UserFrom(ctx)
	names, mayReadAll, err := e.candidates(ctx, who, within)
	if err != nil {
		return nil, cannotFind(err)
	}
	mine := []v1alpha1.MyNamespace{}
	for _, name := range names {
		if err := view.Abandoned(ctx); err != nil {
			return nil, err
		}
		position := e.Forest.Position(name)
		if !position.InTree || !isWithin(position, within) {
			continue
		}
		if item := myNamespaceAt(position); isSelected(&item) {
			mine = append(mine, item)
		}
	}
	if mayReadAll {
		return mine, nil
	}
	return e.readable(ctx, who, mine)
}

func isWithin(position tree.Position, subtree objects.Subtree) bool {
	if subtree.Top == "" || subtree.Top == position.Namespace.Name || slices.Contains(position.Ancestors, subtree.Top) {
		return true
	}
	// An orphan keeps its depth labels.
	_, wasBelow := position.Namespace.Labels[subtree.Top+v1alpha1.DepthLabelSuffix]
	return subtree.WithOrphans && position.Fault != nil && wasBelow
}

func cannotFind(err error) error {
	return apierrors.NewServiceUnavailable("finding your namespaces: " + err.Error())
}

// candidates lists, sorted, the namespaces that a user may be able to read. To save reviews, for a user
// who may not read them all, it takes only those where a binding names the user.
func (e *Engine) candidates(ctx context.Context, who user.Info, within objects.Subtree) (names []string, mayReadAll bool, err error) {
	if err := e.Forest.Await(ctx, 0); err != nil {
		return nil, false, err
	}
	mayReadAll, err = e.Rights.Allows(ctx, who, readRight(""))
	switch {
	case err != nil:
		return nil, false, err
	case !mayReadAll:
		named, err := e.grants.naming(ctx, who)
		return sets.List(named), false, err
	case within.Top != "":
		subtree, _ := e.Forest.Subtree(within.Top)
		if !within.WithOrphans {
			return subtree.Members, true, nil
		}
		return sets.List(e.Forest.Orphans().Insert(subtree.Members...)), true, nil
	}
	names = e.Forest.TreeNames()
	slices.Sort(names)
	return names, true, nil
}

// readable removes the namespaces that a user may not read. It starts no review after one has failed, or the caller has left.
func (e *Engine) readable(ctx context.Context, who user.Info, candidates []v1alpha1.MyNamespace) ([]v1alpha1.MyNamespace, error) {
	reviews, reviewing := errgroup.WithContext(ctx)
	reviews.SetLimit(concurrentReviews)
	isAllowed := make([]bool, len(candidates))
	for i := 0; i < len(candidates) && reviewing.Err() == nil; i++ {
		reviews.Go(func() (err error) {
			isAllowed[i], err = e.Rights.Allows(reviewing, who, readRight(candidates[i].Name))
			return err
		})
	}
	if err := cmp.Or(reviews.Wait(), ctx.Err()); err != nil {
		return nil, cannotFind(err)
	}
	mine := candidates[:0]
	for i := range candidates {
		if isAllowed[i] {
			mine = append(mine, candidates[i])
		}
	}
	return mine, nil
}

func myNamespaceAt(position tree.Position) v1alpha1.MyNamespace {
	namespace := position.Namespace
	return v1alpha1.MyNamespace{
		ObjectMeta: metav1.ObjectMeta{
			Name: namespace.Name, ResourceVersion: namespace.ResourceVersion, CreationTimestamp: namespace.CreationTimestamp,
			// UIDOf is applied twice, so that the UID also differs from the EffectiveHierarchyConfig's.
			UID:    view.UIDOf(&metav1.ObjectMeta{UID: view.UIDOf(namespace)}),
			Labels: objects.WithoutOwnership(namespace.Labels),
		},
		Status: v1alpha1.MyNamespaceStatus{Parent: position.Parent},
	}
}
