package membership

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func withParent(namespace *tree.Namespace, parent string) *tree.Namespace {
	moved := *namespace
	moved.Labels = labels.Merge(namespace.Labels, labels.Set{v1alpha1.ParentLabel: parent})
	return &moved
}

// Move gives a namespace another parent for the user in ctx, and returns once its subtree holds what it should there.
func (e *Engine) Move(ctx context.Context, name, parent string, dryRun []string) (status v1alpha1.NamespaceMoveStatus, err error) {
	r := e.newReview(ctx)
	var positions []tree.Position
	var written *tree.Namespace
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		done, err := r.inTurn(name, len(dryRun) > 0, func() error { return r.checkMove(name, parent) })
		if err != nil {
			return err
		}
		defer done()
		old := r.namespace(name)
		positions = r.subtreeAt(withParent(old, parent))
		status = r.status
		status.Gained, status.Lost, err = e.Copies.Preview(ctx, positions)
		if r.verdict(err) != nil {
			return r.verdict(err)
		}
		// Its depth labels change with its parent, so the new tree's quotas bind it at once.
		written, err = client.WriteNamespaceKeys(ctx, e.Host.CoreV1().Namespaces(), old, r.locate(withParent(old, parent)).Desired(), dryRun)
		return err
	})
	if err != nil || len(dryRun) > 0 {
		return status, err
	}

	waiting, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	var missing []string
	for _, position := range positions {
		if what := e.awaitInForce(waiting, position.Namespace.Name, tree.RevisionOf(written)); what != "" {
			missing = append(missing, what)
		}
	}
	if len(missing) > 0 {
		warning.AddWarning(ctx, "", "the move is made, but "+conditions.FirstOf(missing[0], len(missing)))
	}
	return status, nil
}

func (r *review) checkMove(name, parent string) error {
	old := r.namespace(name)
	if old == nil {
		return apierrors.NewNotFound(namespaces, name)
	}
	refusal := errors.New("it is being deleted")
	if old.DeletionTimestamp == nil {
		refusal = r.checkParent(old, withParent(old, parent))
	}
	if refusal != nil {
		return apierrors.NewForbidden(namespaces, name, refusal)
	}
	return nil
}

// subtreeAt gives the positions, by name, that a namespace and those below it would have if it were as given.
func (r *review) subtreeAt(top *tree.Namespace) []tree.Position {
	r.found(r.Forest.Await(r.ctx, tree.RevisionOf(top)), "catching up with namespace "+top.Name)
	subtree, _ := r.Forest.Subtree(top.Name)
	var positions []tree.Position
	for _, member := range subtree.Members {
		position := r.rules.Locate(member, func(name string) *tree.Namespace {
			switch {
			case name == top.Name:
				return top
			case subtree.Has(name):
				return r.Forest.Namespace(name)
			}
			return r.namespace(name)
		})
		if position.InTree && position.Namespace.DeletionTimestamp == nil {
			positions = append(positions, position)
		}
	}
	return positions
}
