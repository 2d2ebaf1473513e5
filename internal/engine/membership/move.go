package membership

import (
	"context"

	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Move gives a namespace another parent for the user in ctx, and waits until its subtree has all that it inherits there.
func (e *Engine) Move(ctx context.Context, name, parent string, dryRun []string) (status v1alpha1.NamespaceMoveStatus, err error) {
	r, err := e.newReader(ctx)
	if err != nil {
		return status, err
	}
	var positions []tree.Position
	var written *tree.Namespace
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		t, err := r.takeTurn(write{name, byCopse, len(dryRun) > 0}, func(r *reader) (decision, error) { return r.decider().decideMove(name, parent) })
		if err != nil {
			return err
		}
		defer t.done()
		status = t.status
		positions, err = t.reader.subtreeAt(t.to.Namespace)
		if err != nil {
			return err
		}
		status.Gained, status.Lost, err = e.Copies.Preview(ctx, positions)
		if err != nil {
			return err
		}
		// Its quota labels change with its parent, so the quotas of its new place bind it at once.
		fitted, _ := tree.Fit(t.to.Namespace, t.to.Desired()) // full annotations do not stop a move; the wait below reports them
		desired, err := e.withQuotaLabels(ctx, t.to, fitted)
		if err != nil {
			return err
		}
		written, err = client.WriteNamespaceKeys(ctx, e.Host.CoreV1().Namespaces(), t.reader.read[name], desired, dryRun)
		if err == nil {
			e.warnOfMovedEnd(ctx, t.decision)
		}
		return err
	})
	if err != nil || len(dryRun) > 0 {
		return status, err
	}

	waiting, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	var missing []string
	var names []string
	for _, position := range positions {
		names = append(names, position.Namespace.Name)
		if what := e.awaitInForce(waiting, position.Namespace.Name, tree.RevisionOf(written)); what != "" {
			missing = append(missing, what)
		}
	}
	if what := e.awaitListsSeen(waiting, names...); what != "" {
		missing = append(missing, what)
	}
	if len(missing) > 0 {
		warning.AddWarning(ctx, "", "the move is made, but "+conditions.FirstOf(missing[0], len(missing)))
	}
	return status, nil
}
