package propagation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const loadTimeout = 5 * time.Second

// Preview lists the copies that namespaces would gain and lose at these positions.
// It reads the plans that would be carried out, so it cannot disagree with them,
// and warns of the conflicts and overwrites in them.
func (e *Engine) Preview(ctx context.Context, positions []tree.Position) (gained, lost []v1alpha1.MovedCopy, err error) {
	gained, lost = []v1alpha1.MovedCopy{}, []v1alpha1.MovedCopy{}
	e.awaitLoaded(ctx)
	for _, position := range slices.DeleteFunc(slices.Clone(positions), isFrozen) {
		if err := view.Abandoned(ctx); err != nil {
			return nil, nil, err
		}
		byType, config := e.objectsIn(position.Path())
		if config == nil || copies.AnyLoading(byType) {
			return nil, nil, view.NotSynced()
		}
		before := copies.HeldCopies(byType)
		after := before.Clone()
		todo := copies.PlanFor(position, byType)
		for _, c := range todo.Warnings {
			warning.AddWarning(ctx, "", c.Message)
		}
		for _, s := range todo.Steps {
			if s.Source != nil && s.Existing != nil && s.Existing.From == "" {
				warning.AddWarning(ctx, "", fmt.Sprintf("%s in %s is overwritten by the copy from %s", s, position.Namespace.Name, s.From))
			}
			if s.Substitutes() && s.Existing != nil && s.Existing.From == s.From {
				warning.AddWarning(ctx, "", fmt.Sprintf("the copies of %s from %s are rewritten, because the move changes the namespace names that are substituted in them", s, s.From))
			}
			if s.Releases() {
				warning.AddWarning(ctx, "", fmt.Sprintf("%s in %s holds data, so it is not deleted, and becomes that namespace's own object", s, position.Namespace.Name))
			}
			copied := v1alpha1.InheritedObject{Group: s.Type.Group, Resource: s.Type.Resource, Name: s.Name}
			if s.Existing != nil {
				copied.From = s.Existing.From
				after.Delete(copied)
			}
			if s.Source != nil {
				copied.From = s.From
				after.Insert(copied)
			}
		}
		gained = appendMoved(gained, position.Namespace.Name, after.Difference(before))
		lost = appendMoved(lost, position.Namespace.Name, before.Difference(after))
	}
	e.warnOfIgnoredCopies(ctx, positions)
	return gained, lost, nil
}

// warnOfIgnoredCopies warns that namespaces which lose an ancestor keep their copies of the types that have the mode Ignore everywhere.
// Copse does not watch such a type, and may have no permission to read it, so it cannot tell whether any copies exist.
func (e *Engine) warnOfIgnoredCopies(ctx context.Context, positions []tree.Position) {
	config, found := e.Configs.Get(configKey)
	if !found {
		return
	}
	var ignored []string
	for _, entry := range config.Spec.Resources {
		if !copies.IsManagedAnywhere(entry) {
			ignored = append(ignored, schema.GroupResource{Group: entry.Group, Resource: entry.Resource}.String())
		}
	}
	if len(ignored) == 0 {
		return
	}
	former := sets.New[string]()
	for _, position := range positions {
		before := sets.New(e.ancestorsOf(position.Namespace.Name)...)
		former.Insert(before.Delete(position.Ancestors...).UnsortedList()...)
	}
	if len(former) > 0 {
		warning.AddWarning(ctx, "", fmt.Sprintf("the moved namespaces keep any copies of %s from %s, because their mode in the HierarchyConfig is Ignore; "+
			"a cluster admin can delete those copies, which have the label %s", strings.Join(ignored, ", "), conditions.FirstFew(sets.List(former)), v1alpha1.InheritedFromLabel))
	}
}

// SinglesOut reports whether a source in home names a namespace in its exceptions.
func (e *Engine) SinglesOut(ctx context.Context, home, name string) (bool, error) {
	e.awaitLoaded(ctx)
	byType, config := e.objectsIn([]string{home})
	if config == nil {
		return false, view.NotSynced()
	}
	for _, h := range byType {
		h = h.In(home)
		for _, item := range h.Own() {
			if h.Offers(item) && item.Reach.Mentions(name) {
				return true, nil
			}
		}
	}
	return false, nil
}

// awaitLoaded waits up to loadTimeout for the views to sync, because a new replica is ready before it has read the copied types.
func (e *Engine) awaitLoaded(ctx context.Context) {
	loading, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	e.Views.AwaitSynced(loading)
}

func appendMoved(moved []v1alpha1.MovedCopy, namespace string, copied sets.Set[v1alpha1.InheritedObject]) []v1alpha1.MovedCopy {
	for _, copied := range copies.SortedCopies(copied) {
		moved = append(moved, v1alpha1.MovedCopy{InheritedObject: copied, Namespace: namespace})
	}
	return moved
}
