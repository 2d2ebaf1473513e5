package propagation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/tree"
	"copse.dev/copse/internal/view"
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
		holdings, config := e.holdings(position.Path())
		if config == nil || anyLoading(holdings) {
			return nil, nil, view.NotSynced()
		}
		before := heldCopies(holdings)
		after := before.Clone()
		todo := planFor(position, holdings)
		for _, c := range todo.complaints {
			warning.AddWarning(ctx, "", c.message)
		}
		for _, s := range todo.steps {
			if s.source != nil && s.held != nil && s.held.from == "" {
				warning.AddWarning(ctx, "", fmt.Sprintf("%s in %s is overwritten by the copy from %s", s, position.Namespace.Name, s.from))
			}
			if s.releases() {
				warning.AddWarning(ctx, "", fmt.Sprintf("%s in %s holds data, so it stays there as an object of that namespace's own", s, position.Namespace.Name))
			}
			copied := v1alpha1.InheritedObject{Group: s.of.Group, Resource: s.of.Resource, Name: s.name}
			if s.held != nil {
				copied.From = s.held.from
				after.Delete(copied)
			}
			if s.source != nil {
				copied.From = s.from
				after.Insert(copied)
			}
		}
		gained = appendMoved(gained, position.Namespace.Name, after.Difference(before))
		lost = appendMoved(lost, position.Namespace.Name, before.Difference(after))
	}
	return gained, lost, nil
}

// SinglesOut reports whether a source in home names a namespace in its exceptions.
func (e *Engine) SinglesOut(ctx context.Context, home, name string) (bool, error) {
	e.awaitLoaded(ctx)
	holdings, config := e.holdings([]string{home})
	if config == nil {
		return false, view.NotSynced()
	}
	for _, h := range holdings {
		for _, item := range h.own() {
			if h.offers(item) && item.reach.names(name) {
				return true, nil
			}
		}
	}
	return false, nil
}

// awaitLoaded gives a new replica time: it is ready before it has read the copied types.
func (e *Engine) awaitLoaded(ctx context.Context) {
	loading, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	e.Views.AwaitSynced(loading)
}

func appendMoved(moved []v1alpha1.MovedCopy, namespace string, copies sets.Set[v1alpha1.InheritedObject]) []v1alpha1.MovedCopy {
	for _, copied := range sortedCopies(copies) {
		moved = append(moved, v1alpha1.MovedCopy{InheritedObject: copied, Namespace: namespace})
	}
	return moved
}

func heldCopies(holdings []holding) sets.Set[v1alpha1.InheritedObject] {
	copies := sets.New[v1alpha1.InheritedObject]()
	for _, h := range holdings {
		for name, held := range h.own() {
			if held.isCopy {
				copies.Insert(v1alpha1.InheritedObject{Group: h.resource.Group, Resource: h.resource.Resource, Name: name, From: held.from})
			}
		}
	}
	return copies
}

func sortedCopies(copies sets.Set[v1alpha1.InheritedObject]) []v1alpha1.InheritedObject {
	sorted := copies.UnsortedList()
	slices.SortFunc(sorted, func(a, b v1alpha1.InheritedObject) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name))
	})
	return sorted
}
