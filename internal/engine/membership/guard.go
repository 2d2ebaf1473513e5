package membership

import (
	"cmp"
	"context"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Guard decides on a write that kube-apiserver is about to make to a Namespace, for
// the user in ctx. old is nil for a create, and next is nil for a delete.
func (e *Engine) Guard(ctx context.Context, old, next *tree.Namespace, isDryRun bool) error {
	r, err := e.newReader(ctx)
	if err != nil {
		return err
	}
	name := cmp.Or(next, old).Name
	t, err := r.takeTurn(write{name, byAPIServer, isDryRun}, func(r *reader) (result decision, err error) {
		r.read[name] = old
		if next == nil {
			result, err = r.decider().decideDelete(old, old.Annotations[v1alpha1.AllowCascadingDeletionAnnotation] == "true", errAnnotateCascading)
		} else {
			result, err = r.decider().decideWrite(old, next)
		}
		return result, forbidden(namespaces, name, err)
	})
	if err == nil && next != nil {
		e.warnOfMovedEnd(ctx, t.decision)
	}
	if err == nil && t.reshapes && !isDryRun {
		// Other writes would find out by themselves that this one has landed. Withdrawing its intent keeps the queue short.
		go func() {
			landing, cancel := context.WithTimeout(context.WithoutCancel(ctx), objects.LongestWrite)
			defer cancel()
			if e.Forest.AwaitChange(landing, name, tree.RevisionOf(old)) == nil {
				t.done()
			}
		}()
	}
	return err
}
