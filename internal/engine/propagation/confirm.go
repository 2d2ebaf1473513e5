package propagation

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// liveReads checks a plan's removals against live reads of the cluster. A copy and its source come from one
// watch, in order. Namespaces and Roles come from other watches, which may be behind: a new leader
// can see a copy before it sees why the previous leader made it.
type liveReads struct {
	*Engine
	ctx        context.Context
	position   tree.Position
	byType     []copies.PathObjects
	namespaces map[string]*corev1.Namespace
}

func (l liveReads) path() []*tree.Namespace {
	return append(slices.Clip(l.position.Above), l.position.Namespace)
}

// sourceOf returns the source of the step's existing copy, and the source's namespace. Both are nil if that namespace is no ancestor.
func (l liveReads) sourceOf(s copies.Step) (source *copies.Object, home *tree.Namespace) {
	level := slices.IndexFunc(l.position.Above, func(above *tree.Namespace) bool { return above.Name == s.Existing.From })
	if level < 0 {
		return nil, nil
	}
	return copies.OfType(l.byType, s.Type.GroupResource()).Levels[level][s.Name], l.position.Above[level]
}

// confirmPlaceFor reports whether confirmPlace passes the steps that are due in a turn. If not, the turn's pass has the error.
func (l liveReads) confirmPlaceFor(t *turn, steps []copies.Step) bool {
	var removals []copies.Step
	for _, s := range steps {
		if s.TakesAway() && t.isDue(s) {
			removals = append(removals, s)
		}
	}
	if len(removals) == 0 {
		return true
	}
	err := l.confirmPlace(removals)
	t.pass.note(err)
	return err == nil
}

// confirmPlace returns errBehind if a namespace that the removal of a copy rests on has moved, been recreated or is being deleted.
func (l liveReads) confirmPlace(steps []copies.Step) error {
	for _, s := range steps {
		restsOn := l.path()
		if source, home := l.sourceOf(s); s.Source == nil && source == nil && home != nil {
			restsOn = []*tree.Namespace{home, l.position.Namespace} // no move could save the copy of a deleted source
		}
		if err := l.confirmLabel(restsOn, v1alpha1.ParentLabel); err != nil {
			return err
		}
	}
	return nil
}

// confirmReach returns errBehind if a source that still exists may apply to the namespace after all.
// Tenants can edit the labels and Roles that it reads, so its error holds up only this step.
func (l liveReads) confirmReach(s copies.Step) error {
	if !s.TakesAway() {
		return nil
	}
	source, _ := l.sourceOf(s)
	if source == nil {
		return nil
	}
	selecting := []*copies.Object{source}
	if name := source.Role(); name != "" {
		for level, namespace := range l.position.Path() {
			role := copies.OfType(l.byType, copies.Roles).Levels[level][name]
			if err := l.confirmRole(namespace, name, role); err != nil {
				return err
			}
			selecting = append(selecting, role)
		}
	}
	for _, item := range selecting {
		if item == nil || item.Reach.Selector == nil {
			continue
		}
		requirements, _ := item.Reach.Selector.Requirements()
		for _, requirement := range requirements {
			if err := l.confirmLabel(l.path(), requirement.Key()); err != nil {
				return err
			}
		}
	}
	return nil
}

// confirmLabel returns errBehind if a live namespace differs from the cached one in its UID or this label, or is being deleted.
// It does not compare revisions: a tenant who keeps editing a namespace must not hold off a withdrawal.
func (l liveReads) confirmLabel(namespaces []*tree.Namespace, key string) error {
	for _, seen := range namespaces {
		live, isRead := l.namespaces[seen.Name]
		if !isRead {
			var err error
			if live, err = l.Namespaces.Get(l.ctx, seen.Name, metav1.GetOptions{}); err != nil {
				return fmt.Errorf("reading namespace %s before deleting a copy: %w", seen.Name, err)
			}
			l.namespaces[seen.Name] = live
		}
		value, has := live.Labels[key]
		if seenValue, had := seen.Labels[key]; live.UID != seen.UID || live.DeletionTimestamp != nil || value != seenValue || has != had {
			return errBehind
		}
	}
	return nil
}

func (l liveReads) confirmRole(namespace, name string, seen *copies.Object) error {
	of := copies.OfType(l.byType, copies.Roles).State.Type
	live, err := l.Host.Resource(of.GroupVersionResource).Namespace(namespace).Get(l.ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && seen == nil:
		return nil
	case err != nil:
		return fmt.Errorf("reading Role %s/%s before deleting a copied RoleBinding: %w", namespace, name, err)
	case seen == nil || !seen.IsSameSource(copies.ObjectOf(of, live)):
		return errBehind
	}
	return nil
}
