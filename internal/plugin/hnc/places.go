package hnc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
)

// place is a namespace's position in the imported trees.
type place struct {
	name, parent string
	// path runs from the highest ancestor that exists to the namespace itself.
	path []string
	// anchor is the SubnamespaceAnchor that owns the namespace, or nil if there is none.
	anchor *object[managedKeys]
}

// places lists the namespaces to import, depth first.
func (t *translation) places() ([]place, error) {
	parents := t.statedParents()
	owners, err := t.owners(parents)
	if err != nil {
		return nil, err
	}
	wanted := sets.KeySet(parents).Insert(slices.Collect(maps.Values(parents))...)
	for _, quota := range t.quotas {
		wanted.Insert(quota.Namespace)
	}
	for _, hierarchy := range t.hierarchies {
		if len(hierarchy.Spec.Labels)+len(hierarchy.Spec.Annotations) > 0 {
			wanted.Insert(hierarchy.Namespace)
		}
	}
	t.noteLoners(wanted)
	gone := t.gone(wanted, parents)

	var places []place
	for name := range wanted.Difference(gone) {
		if len(content.IsDNS1123Label(name)) > 0 {
			t.note("Namespace "+name, "left out, because its name is not a valid namespace name")
			continue
		}
		path, obstacle := pathTo(name, parents, gone)
		if obstacle != "" {
			t.note("Namespace "+name, "left out, because %s", obstacle)
			continue
		}
		if gone.Has(parents[name]) {
			t.note("Namespace "+name, "its parent %s is missing or being deleted; it keeps its copies, and is Stalled until you run kubectl copse set-parent or set-root", parents[name])
		}
		places = append(places, place{name, parents[name], path, owners[name]})
	}
	slices.SortFunc(places, func(a, b place) int { return slices.Compare(a.path, b.path) })
	return places, nil
}

// statedParents reads each namespace's parent as HNC does: the annotation of a subnamespace beats its HierarchyConfiguration.
func (t *translation) statedParents() map[string]string {
	parents := map[string]string{}
	for _, hierarchy := range t.hierarchies {
		parents[hierarchy.Namespace] = hierarchy.Spec.Parent
	}
	for _, namespace := range t.namespaces {
		name := namespace.Name
		if manager := namespace.Annotations[managedByAnnotation]; manager != "" && manager != Group {
			t.note("Namespace "+name, "%s manages its ancestors, which Copse does not support; if it joins a tree it becomes a root, and loses the depth labels of those ancestors", manager)
			parents[name] = ""
			continue
		}
		// With spec.hncLabels set, Copse writes HNC's depth labels on namespaces that HNC never knew.
		if _, isStated := parents[name]; !isStated && !t.isInCopseTree(name) {
			// The depth labels give the parent even if the input lacks the HierarchyConfiguration.
			for key, depth := range namespace.Labels {
				if ancestor, found := strings.CutSuffix(key, depthLabelSuffix); found && depth == "1" {
					parents[name] = max(parents[name], ancestor)
				}
			}
		}
		parents[name] = cmp.Or(namespace.Annotations[subnamespaceOfAnnotation], parents[name])
	}
	maps.DeleteFunc(parents, func(_, parent string) bool { return parent == "" })
	return parents
}

// owners finds the anchor that owns each subnamespace. It also adds to parents those that only an anchor states.
func (t *translation) owners(parents map[string]string) (map[string]*object[managedKeys], error) {
	owners, stated := map[string]*object[managedKeys]{}, maps.Clone(parents)
	for _, anchor := range sorted(t.anchors) {
		if flaw := t.whyNotOwner(anchor, stated[anchor.Name]); flaw != "" {
			t.note(describe("SubnamespaceAnchor", anchor), "left out, because %s", flaw)
			continue
		}
		if rival := owners[anchor.Name]; rival != nil {
			return nil, fmt.Errorf("the SubnamespaceAnchors in %s and in %s both claim namespace %s; remove one, or add the Namespace with its annotation %s",
				rival.Namespace, anchor.Namespace, anchor.Name, subnamespaceOfAnnotation)
		}
		owners[anchor.Name], parents[anchor.Name] = anchor, anchor.Namespace
	}
	for _, namespace := range t.namespaces {
		if parent := namespace.Annotations[subnamespaceOfAnnotation]; parent != "" && owners[namespace.Name] == nil && namespace.DeletionTimestamp == nil {
			t.note("Namespace "+namespace.Name, "it has no usable anchor in %s, so it becomes a child that no Subnamespace owns", parent)
		}
	}
	return owners, nil
}

// whyNotOwner says why an anchor does not own the namespace of its name, or returns "". A Subnamespace made from it could delete that namespace.
func (t *translation) whyNotOwner(anchor *object[managedKeys], statedParent string) string {
	switch namespace := t.namespace(anchor.Name); {
	case anchor.DeletionTimestamp != nil:
		return "it is being deleted"
	case len(content.IsDNS1123Label(anchor.Name)) > 0:
		return "its name is not a valid namespace name"
	case anchor.Status.State == "Conflict", anchor.Status.State == "Forbidden":
		return "its status is " + anchor.Status.State
	case namespace == nil && t.Complete:
		return "its namespace does not exist"
	case namespace != nil && !IsSubnamespaceOf(namespace, anchor.Namespace), statedParent != "" && statedParent != anchor.Namespace:
		return "the namespace of that name does not belong to this anchor"
	}
	return ""
}

// gone returns the namespaces that are known to be missing or are being deleted.
func (t *translation) gone(wanted sets.Set[string], parents map[string]string) sets.Set[string] {
	gone := sets.New[string]()
	for name := range wanted {
		switch namespace := t.namespace(name); {
		case namespace == nil && t.Complete:
			gone.Insert(name)
		case namespace != nil && namespace.DeletionTimestamp != nil:
			t.note("Namespace "+name, "left out, because it is being deleted")
			gone.Insert(name)
		}
		hierarchy := t.hierarchy(name)
		isOrphan := slices.ContainsFunc(hierarchy.Status.Conditions, func(c metav1.Condition) bool { return c.Reason == "ParentMissing" })
		if isOrphan && parents[name] != "" && t.namespace(parents[name]) == nil {
			gone.Insert(parents[name])
		}
	}
	return gone
}

// pathTo returns a namespace's path from its highest existing ancestor, or the reason why the namespace cannot be in a Copse tree.
func pathTo(name string, parents map[string]string, gone sets.Set[string]) (path []string, obstacle string) {
	for at := name; at != ""; at = parents[at] {
		switch {
		case len(content.IsDNS1123Label(at)) > 0:
			return nil, fmt.Sprintf("its ancestor %q is not a namespace's name; correct spec.parent", at)
		case strings.HasPrefix(at, "kube-"), at == "copse-system":
			return nil, at + " is a system namespace, which cannot be in a tree"
		case slices.Contains(path, at):
			return nil, at + " is its own ancestor; break the cycle first"
		case len(path) > tree.MaxDepth:
			return nil, fmt.Sprintf("it has more than %d ancestors; move it higher first", tree.MaxDepth)
		}
		if gone.Has(at) {
			break
		}
		path = append(path, at)
	}
	slices.Reverse(path)
	return path, ""
}

// noteLoners reports the namespaces that HNC manages and that have nothing to import.
func (t *translation) noteLoners(wanted sets.Set[string]) {
	var loners []string
	for _, namespace := range sorted(t.namespaces) {
		if namespace.Labels[Group+"/included-namespace"] == "true" && !wanted.Has(namespace.Name) {
			loners = append(loners, namespace.Name)
		}
	}
	if len(loners) > 0 {
		t.note("Namespaces with no parent or child", "%s stay outside the trees; before one can have subnamespaces, run kubectl copse set-root on it", conditions.FirstFew(loners))
	}
}

// IsSubnamespaceOf reports whether HNC takes a namespace to belong to an anchor in parent.
func IsSubnamespaceOf(namespace metav1.Object, parent string) bool {
	return namespace.GetAnnotations()[subnamespaceOfAnnotation] == parent
}
