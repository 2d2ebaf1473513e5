package copies

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// PlanRevocations returns the steps that withdraw or update copied Roles, or RoleBindings, in a namespace that gets no new copies.
// h has a level for each of names, which lists the namespaces that the copies came from, and last the namespace itself.
func PlanRevocations(position tree.Position, h PathObjects, names []string, find func(name string) *tree.Namespace) []Step {
	var steps []Step
	deleted, lastPath := position.DeletedAncestors(), position.LabelledPath()
	for _, name := range slices.Sorted(maps.Keys(h.Own())) {
		held := h.Own()[name]
		level := slices.Index(names, held.From)
		if !held.IsCopy || level < 0 {
			continue
		}
		s := Step{Type: h.State.Type, Name: name, Existing: held, Strip: h.Strip, Why: whyRevoked(held.From), Role: held.Role(), Rank: rankOf(lastPath, held)}
		if h.Resource == Roles {
			s.Role = name
		}
		home, source := find(held.From), h.Levels[level][name]
		isHomeDeleted := slices.Contains(deleted, held.From) || home != nil && home.DeletionTimestamp != nil
		switch {
		case isHomeDeleted && h.Resource == Roles:
			continue // a Role grants nothing by itself, and the bindings that stay may need it
		case isHomeDeleted:
			s.Why = whyDeleted(held.From)
		case home == nil:
			continue // a restore may yet bring the source's namespace back
		case source == nil || !h.Offers(source) || source.roleRef != held.roleRef:
		case slices.Contains(lastPath, held.From) && !source.Reach.covers(lastPath, position.Namespace.Labels):
		case source.Body == held.Body:
			continue
		case slices.Contains(position.Ancestors, held.From):
			// New subjects and rules are copied only from a present ancestor. A namespace above the break may belong to someone else by now.
			s.Source, s.From = source, held.From
		}
		steps = append(steps, s)
	}
	return steps
}

func whyDeleted(from string) string { return "the namespace " + from + " was deleted" }

func whyRevoked(from string) string {
	return "its source in " + from + " was changed or deleted while this namespace was cut off from its tree"
}

// ExplainWithdrawn gives the reason why each copy in gone was withdrawn. It leaves out those that exist again, or are about to.
func (p plan) ExplainWithdrawn(byType []PathObjects, gone sets.Set[v1alpha1.InheritedObject]) []v1alpha1.WithdrawnCopy {
	var explained []v1alpha1.WithdrawnCopy
	for _, copied := range SortedCopies(gone.Difference(HeldCopies(byType))) {
		h := OfType(byType, schema.GroupResource{Group: copied.Group, Resource: copied.Resource})
		if _, isRead := p.sources[h.Resource]; !isRead {
			continue
		}
		if why := p.whyWithdrawn(h, copied.Name, copied.From); why != "" {
			explained = append(explained, v1alpha1.WithdrawnCopy{InheritedObject: copied, Reason: why})
		}
	}
	return explained
}

// whyWithdrawn says why the namespace should have no copy of the named object in the namespace from. It returns "" if it should have one.
func (p plan) whyWithdrawn(h PathObjects, name, from string) string {
	level := slices.Index(p.position.Ancestors, from)
	due, isDue := p.sources[h.Resource][name]
	switch {
	case from == "" || isDue && due.level == level:
		return ""
	case !p.position.InTree:
		return "the namespace has left its tree"
	case p.position.Fault != nil && slices.Contains(p.position.DeletedAncestors(), from):
		return whyDeleted(from)
	case level < 0 && p.position.Fault != nil:
		return whyRevoked(from)
	case level < 0:
		return from + " is no longer an ancestor"
	}
	source, home := h.Levels[level][name], h.For(p.path[:level+1])
	switch {
	case source == nil:
		return "its source in " + from + " was deleted"
	case !home.Offers(source):
		return fmt.Sprintf("its source in %s is copied nowhere: %s", from, home.whyNotOffered(source))
	case isDue && due.level < level:
		return "a source of the same name in " + p.path[due.level] + " takes its place"
	case !source.Reach.covers(p.path, p.position.DesiredLabels()):
		return "the select or treeSelect annotation of its source in " + from + " leaves this namespace out"
	case source.Role() != "":
		return fmt.Sprintf("it binds the Role %q in %s, and that Role is not copied here", source.Role(), from)
	}
	return ""
}

// WithdrawalWarning returns the Warning, for an Event, that says why a step has withdrawn a copy.
func WithdrawalWarning(namespace string, s Step) Warning {
	about := ReferenceTo(s.Type, namespace, s.Name, s.Existing)
	if s.Releases() {
		return Warning{about, "CopyReleased", fmt.Sprintf("%s is no longer a copy, because %s; it holds data, so it stays, and you can delete it", s, s.Why)}
	}
	return Warning{about, "CopyWithdrawn", fmt.Sprintf("Copse deleted the copy of %s, because %s", s, s.Why)}
}
