package propagation

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// liveReads checks what a plan takes away against the cluster. A copy and its source come
// from one watch, in order. Namespaces and Roles come from others, which may be
// behind: a new leader can see a copy, and not yet why the last one made it.
type liveReads struct {
	*Engine
	ctx        context.Context
	position   tree.Position
	holdings   []holding
	namespaces map[string]*corev1.Namespace
}

// takesAway reports whether a step ends a copy, or writes over what came from elsewhere.
func (s step) takesAway() bool { return s.source == nil || s.held != nil && s.held.from != s.from }

func (l liveReads) path() []*tree.Namespace {
	return append(slices.Clip(l.position.Above), l.position.Namespace)
}

// sourceOf finds what a step's copy was made from. home is nil if that namespace is not on the path.
func (l liveReads) sourceOf(s step) (source *object, home *tree.Namespace) {
	level := slices.IndexFunc(l.position.Above, func(above *tree.Namespace) bool { return above.Name == s.held.from })
	if level < 0 {
		return nil, nil
	}
	return holdingOf(l.holdings, s.of.GroupResource()).levels[level][s.name], l.position.Above[level]
}

// confirmPlace returns errBehind if the namespace is not where the steps take it to be, or its source's namespace is going.
func (l liveReads) confirmPlace(steps []step) error {
	for _, s := range steps {
		if !s.takesAway() {
			continue
		}
		restsOn := l.path()
		if source, home := l.sourceOf(s); s.source == nil && source == nil && home != nil {
			restsOn = []*tree.Namespace{home, l.position.Namespace} // no move could save the copy of a deleted source
		}
		if err := l.confirmLabel(restsOn, v1alpha1.ParentLabel); err != nil {
			return err
		}
	}
	return nil
}

// confirmReach returns errBehind if a source that still exists may reach the namespace after all.
// A tenant can edit what it reads, so it holds up only its own step.
func (l liveReads) confirmReach(s step) error {
	if !s.takesAway() {
		return nil
	}
	source, _ := l.sourceOf(s)
	if source == nil {
		return nil
	}
	selecting := []*object{source}
	if name := source.role(); name != "" {
		for level, namespace := range l.position.Path() {
			role := holdingOf(l.holdings, roles).levels[level][name]
			if err := l.confirmRole(namespace, name, role); err != nil {
				return err
			}
			selecting = append(selecting, role)
		}
	}
	for _, item := range selecting {
		if item == nil || item.reach.selector == nil {
			continue
		}
		requirements, _ := item.reach.selector.Requirements()
		for _, requirement := range requirements {
			if err := l.confirmLabel(l.path(), requirement.Key()); err != nil {
				return err
			}
		}
	}
	return nil
}

// confirmLabel does not go by revision: a tenant who keeps editing a namespace must not hold off a withdrawal.
func (l liveReads) confirmLabel(namespaces []*tree.Namespace, key string) error {
	for _, seen := range namespaces {
		live, isRead := l.namespaces[seen.Name]
		if !isRead {
			var err error
			if live, err = l.Namespaces.Get(l.ctx, seen.Name, metav1.GetOptions{}); err != nil {
				return fmt.Errorf("reading namespace %s before withdrawing a copy: %w", seen.Name, err)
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

func (l liveReads) confirmRole(namespace, name string, seen *object) error {
	of := holdingOf(l.holdings, roles).state.Type
	live, err := l.Host.Resource(of.GroupVersionResource).Namespace(namespace).Get(l.ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && seen == nil:
		return nil
	case err != nil:
		return fmt.Errorf("reading Role %s/%s before withdrawing a binding: %w", namespace, name, err)
	case seen == nil || !seen.isSameSource(project(of, live)):
		return errBehind
	}
	return nil
}
