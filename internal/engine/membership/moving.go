package membership

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// concurrentMarks bounds the namespaces that one move labels at a time.
const concurrentMarks = 8

// markMoving labels the namespaces that a move takes into another tree, before the move is made, if a quota will bind them.
// kube-apiserver chooses the writes to send to Copse by depth labels, and those name the old tree until the leader
// rewrites them. The mark has it send them anyway. The leader takes the mark off as it writes the new depth labels.
// If quotas go along with the subtree, the mark also has the new tree intercepted for them, and the move waits for that.
func (r *reader) markMoving(d decision, kind writeKind) error {
	from, to := d.from, d.to
	if !to.InTree || to.Fault != nil {
		return nil
	}
	root, top := to.Path()[0], to.Namespace
	if from.InTree && from.Fault == nil && from.Path()[0] == root {
		return nil
	}
	var holders []string
	if subtree, _ := r.Forest.Subtree(top.Name); from.InTree {
		holders = slices.DeleteFunc(slices.Clone(subtree.Members), func(name string) bool { return !r.Budgets.HoldsQuota(name) })
	}
	if len(d.quotas) == 0 && len(holders) == 0 {
		return nil
	}
	subtree, err := descendants(r, top.Name)
	if err != nil {
		return err
	}
	if kind == byAPIServer && needsMark(top, root) && from.Namespace.Labels[tree.MovingToLabel] == root {
		return apierrors.NewConflict(namespaces, top.Name, errors.New("its labels have changed; read it again, and repeat the move"))
	}
	// When Copse makes the write itself, that gives the top of the subtree its new depth labels, so the top usually needs no mark.
	// Marking the top makes the move's own write meet a conflict. Copse then repeats it, and so does kube-apiserver for a patch.
	if kind == byAPIServer || slices.Contains(holders, top.Name) {
		subtree = append(subtree, top)
	}
	var names []string
	for _, namespace := range subtree {
		if needsMark(namespace, root) || slices.Contains(holders, namespace.Name) && namespace.Labels[tree.MovingToLabel] != root {
			names = append(names, namespace.Name)
		}
	}
	if len(names) > 0 {
		go r.unmarkUnlessMoved(context.WithoutCancel(r.ctx), to, names)
	}
	if err := r.setMark(r.ctx, names, &root); err != nil {
		return undecided(err)
	}
	if len(holders) == 0 {
		return nil
	}
	waiting, cancel := context.WithTimeout(r.ctx, inForceTimeout)
	defer cancel()
	if err := r.Budgets.AwaitIntercepted(waiting, holders, root); err != nil {
		return undecided(err)
	}
	return nil
}

// needsMark reports whether a namespace has depth labels, and is not yet marked as moving to the tree of root.
func needsMark(namespace *tree.Namespace, root string) bool {
	if namespace.Labels[tree.MovingToLabel] == root {
		return false
	}
	for key := range namespace.Labels {
		if strings.HasSuffix(key, v1alpha1.DepthLabelSuffix) {
			return true
		}
	}
	return false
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
		if tree.Labels.Of(e.Forest.Namespace(name))[tree.MovingToLabel] == to.Path()[0] {
			stillMarked = append(stillMarked, name)
		}
	}
	unmarking, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	if err := e.setMark(unmarking, stillMarked, nil); err != nil {
		klog.FromContext(ctx).Error(err, "A move was not made, and its mark is left", "namespace", to.Namespace.Name, "label", tree.MovingToLabel)
	}
}

// setMark sets the moving-to label of the namespaces to root, or removes it if root is nil.
func (e *Engine) setMark(ctx context.Context, names []string, root *string) error {
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"labels": {tree.MovingToLabel: root}}})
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
