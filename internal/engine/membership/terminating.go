package membership

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/teardown"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// explainDelay gathers the changes of a terminating namespace, so that it is read at most once in that time.
const explainDelay = time.Second

// terminations holds the tree namespaces that are being deleted, on every replica.
//
// The forest has only metadata, so a queue reads the conditions of those that are late. A list of MyNamespaces
// therefore sends no request for them, and costs a tenant nothing for a neighbour's.
type terminations struct {
	explaining work.Queue[string]

	mu     sync.RWMutex // guards the rest
	byName map[string]termination
	// below holds the names of the terminating namespaces under each of their ancestors.
	below map[string]sets.Set[string]
}

type termination struct {
	namespace *tree.Namespace
	// ancestors are nearest first. They come from the depth labels, so they reach past a parent that has gone.
	ancestors []string
	heldBy    string
}

func (e *Engine) initTerminations() {
	t := &e.terminations
	t.byName, t.below = map[string]termination{}, map[string]sets.Set[string]{}
	t.explaining = work.Queue[string]{Name: "terminating_namespaces", Delay: explainDelay, Keys: t.names, Path: e.Forest.Path, Job: e.explainTermination}
}

func (t *terminations) names() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.byName))
}

func (t *terminations) get(name string) (termination, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	found, isThere := t.byName[name]
	return found, isThere
}

// atOrBelow returns the terminations of a namespace and of its descendants.
func (t *terminations) atOrBelow(name string) (found []termination) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if own, isThere := t.byName[name]; isThere {
		found = append(found, own)
	}
	for descendant := range t.below[name] {
		found = append(found, t.byName[descendant])
	}
	return found
}

// put replaces a namespace's entry, and keeps what is known to hold it. An entry with no namespace removes it.
func (t *terminations) put(name string, next termination) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.byName[name]
	for _, ancestor := range old.ancestors {
		if t.below[ancestor].Delete(name).Len() == 0 {
			delete(t.below, ancestor)
		}
	}
	if next.namespace == nil {
		delete(t.byName, name)
		return
	}
	if old.namespace != nil && old.namespace.UID == next.namespace.UID {
		next.heldBy = old.heldBy
	}
	t.byName[name] = next
	for _, ancestor := range next.ancestors {
		if t.below[ancestor] == nil {
			t.below[ancestor] = sets.New[string]()
		}
		t.below[ancestor].Insert(name)
	}
}

func (t *terminations) setHeldBy(namespace metav1.Object, heldBy string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry, found := t.byName[namespace.GetName()]
	if found && entry.namespace.UID == namespace.GetUID() {
		entry.heldBy = heldBy
		t.byName[namespace.GetName()] = entry
	}
}

// trackTerminations brings the entries of some namespaces up to date with the forest.
func (e *Engine) trackTerminations(names []string) {
	for _, name := range names {
		var position tree.Position
		if namespace := e.Forest.Namespace(name); namespace != nil && namespace.DeletionTimestamp != nil {
			position = e.Forest.Position(name)
		}
		old, wasThere := e.terminations.get(name)
		switch {
		case position.InTree && old.namespace != position.Namespace:
			e.terminations.put(name, termination{namespace: position.Namespace, ancestors: nearestFirst(position)})
			e.terminations.explaining.Add(name)
		case !position.InTree && wasThere:
			e.terminations.put(name, termination{})
		}
	}
}

// nearestFirst lists a namespace's parent, and then the other ancestors that its depth labels name.
func nearestFirst(position tree.Position) []string {
	if position.Parent == "" {
		return nil
	}
	distance := func(name string) int {
		depth, _ := strconv.Atoi(position.Namespace.Labels[name+v1alpha1.DepthLabelSuffix])
		return depth
	}
	further := slices.DeleteFunc(position.LabelledPath(), func(name string) bool { return name == position.Namespace.Name || name == position.Parent })
	slices.SortFunc(further, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	return append([]string{position.Parent}, further...)
}

// explainTermination reads what holds a namespace, once it may have been terminating for long.
func (e *Engine) explainTermination(ctx context.Context, name string) error {
	entry, found := e.terminations.get(name)
	if !found {
		return nil
	}
	age := time.Since(entry.namespace.DeletionTimestamp.Time)
	if age < teardown.LongIfBlocked {
		e.terminations.explaining.AddAfter(name, teardown.LongIfBlocked-age)
		return nil
	}
	if age < teardown.Long {
		e.terminations.explaining.AddAfter(name, teardown.Long-age)
	}
	namespace, err := e.Host.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	e.terminations.setHeldBy(namespace, teardown.HeldBy(namespace, age))
	return nil
}

// addTerminating fills in each status.terminating. A terminating namespace that is in mine reports itself. Any other is
// reported by its parent, since the caller's access goes with the delete; or, if that is going too, by the next ancestor.
func (e *Engine) addTerminating(mine []v1alpha1.MyNamespace) {
	isListed := sync.OnceValue(func() sets.Set[string] {
		names := sets.New[string]()
		for i := range mine {
			names.Insert(mine[i].Name)
		}
		return names
	})
	for i := range mine {
		status := &mine[i].Status
		for _, entry := range e.terminations.atOrBelow(mine[i].Name) {
			if e.reporterOf(entry, isListed()) == mine[i].Name {
				status.Terminating = append(status.Terminating, entry.report())
			}
		}
		slices.SortFunc(status.Terminating, func(a, b v1alpha1.TerminatingNamespace) int { return cmp.Compare(a.Name, b.Name) })
	}
}

// reporterOf returns the namespace whose status lists a termination, or "" if there is none.
func (e *Engine) reporterOf(entry termination, listed sets.Set[string]) string {
	if listed.Has(entry.namespace.Name) {
		return entry.namespace.Name
	}
	for i, name := range entry.ancestors {
		ancestor := e.Forest.Namespace(name)
		if ancestor == nil {
			continue
		}
		// The name of an ancestor that has gone may have been taken by another tenant since.
		// Times are whole seconds, and in a tie only the parent is taken to be the real one.
		born, deleted := &ancestor.CreationTimestamp, entry.namespace.DeletionTimestamp
		isNamesake := deleted.Before(born) || i > 0 && deleted.Equal(born)
		if !isNamesake && (ancestor.DeletionTimestamp == nil || listed.Has(name)) {
			return name
		}
	}
	return ""
}

func (t termination) report() v1alpha1.TerminatingNamespace {
	report := v1alpha1.TerminatingNamespace{Name: t.namespace.Name, Since: *t.namespace.DeletionTimestamp, HeldBy: t.heldBy}
	if report.HeldBy == "" && time.Since(report.Since.Time) > teardown.Long {
		report.HeldBy = "Copse has not yet read the namespace's conditions"
	}
	return report
}
