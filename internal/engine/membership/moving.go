package membership

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

// concurrentMarks bounds the namespaces that one move labels at a time.
const concurrentMarks = 8

// withQuotaLabels adds to desired the quota labels of its position, so that a namespace which Copse makes or moves needs no second write.
func (e *Engine) withQuotaLabels(ctx context.Context, position tree.Position, desired *tree.Namespace) (*tree.Namespace, error) {
	if e.StoreLoss() != nil {
		return desired, nil //nolint:nilerr // A lost store may lack quotas. Without the labels, every limited type is intercepted.
	}
	needed, err := e.Budgets.QuotaLabels(ctx, position.Path())
	if err != nil {
		return nil, undecided(err)
	}
	if needed == nil {
		return desired, nil
	}
	position.Namespace = desired
	return position.WithQuotaLabels(needed), nil
}

// markMoving prepares the namespaces that a move takes under other quotas, before the move is made. kube-apiserver chooses the writes to
// send to Copse by quota labels, and those are for the old place until the leader rewrites them. So this takes away the label that
// vouches for them, after which kube-apiserver sends the writes of every limited type. The leader gives it back once the move has landed.
func (r *reader) markMoving(d decision, kind writeKind) error {
	from, to := d.from, d.to
	if !to.InTree || to.Parent == "" {
		return nil
	}
	top := to.Namespace
	needed, err := r.quotaLabelsBelow(top)
	if err != nil {
		return undecided(err)
	}
	needsMark := func(namespace *tree.Namespace) bool {
		labels, isKnown := needed[namespace.Name]
		if !isKnown {
			labels = needed[top.Name]
		}
		if tree.HasQuotaLabels(namespace) {
			return labels.AreMissingFrom(namespace)
		}
		// The leader may be about to label it for its old place.
		return len(labels) > 0 && namespace.Labels[tree.MovingToLabel] != to.Parent
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(needed)), func(labels tree.QuotaLabels) bool { return len(labels) > 0 }) {
		return nil
	}
	subtree, err := descendants(r, top.Name)
	if err != nil {
		return err
	}
	// When Copse makes the write itself, that gives the top of the subtree its new labels. Otherwise marking the top
	// makes the move's own write meet a conflict, and kube-apiserver repeats it for a patch.
	if kind == byAPIServer && (from.InTree || tree.HasQuotaLabels(top)) {
		if needsMark(top) && from.Namespace.Labels[tree.MovingToLabel] == to.Parent {
			return apierrors.NewConflict(namespaces, top.Name, errors.New("its labels have changed; read it again, and repeat the move"))
		}
		subtree = append(subtree, top)
	}
	var names []string
	for _, namespace := range subtree {
		if needsMark(namespace) {
			names = append(names, namespace.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	go r.unmarkUnlessMoved(context.WithoutCancel(r.ctx), to, names)
	if err := r.patchLabels(r.ctx, names, map[string]*string{tree.MovingToLabel: &to.Parent, tree.QuotasLabelledLabel: nil}); err != nil {
		return undecided(err)
	}
	return nil
}

// quotaLabelsBelow gives the labels that top and each namespace below it need with top's given metadata.
func (r *reader) quotaLabelsBelow(top *tree.Namespace) (map[string]tree.QuotaLabels, error) {
	positions, err := r.subtreeAt(top)
	if err != nil {
		return nil, err
	}
	needed := map[string]tree.QuotaLabels{}
	for _, position := range positions {
		needed[position.Namespace.Name], err = r.Budgets.QuotaLabels(r.ctx, position.Path())
		if err != nil {
			return nil, err
		}
	}
	return needed, nil
}

// unmarkUnlessMoved takes the marks off again if the move is not made in time, as when another webhook refuses it.
// A mark that stays behind is harmless: it only sends Copse some writes that it need not see.
func (e *Engine) unmarkUnlessMoved(ctx context.Context, to tree.Position, names []string) {
	landing, cancel := context.WithTimeout(ctx, objects.LongestWrite)
	defer cancel()
	for landing.Err() == nil {
		now := e.Forest.Position(to.Namespace.Name)
		if now.InTree && now.Parent == to.Parent {
			return
		}
		_ = e.Forest.AwaitChange(landing, to.Namespace.Name, tree.RevisionOf(now.Namespace)) // the loop sees the timeout
	}
	var stillMarked []string
	for _, name := range names {
		if tree.Labels.Of(e.Forest.Namespace(name))[tree.MovingToLabel] == to.Parent {
			stillMarked = append(stillMarked, name)
		}
	}
	unmarking, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	if err := e.patchLabels(unmarking, stillMarked, map[string]*string{tree.MovingToLabel: nil}); err != nil {
		klog.FromContext(ctx).Error(err, "A move did not happen, and Copse could not remove the harmless label that it had added for the move", "namespace", to.Namespace.Name, "label", tree.MovingToLabel)
	}
}

// patchLabels sets labels on the namespaces, and removes those whose value is nil.
func (e *Engine) patchLabels(ctx context.Context, names []string, labels map[string]*string) error {
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"labels": labels}})
	if err != nil {
		return err
	}
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(concurrentMarks)
	for _, name := range names {
		writes.Go(func() error {
			_, err := e.Host.CoreV1().Namespaces().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("labelling namespace %s: %w", name, err)
			}
			return nil
		})
	}
	return writes.Wait()
}
