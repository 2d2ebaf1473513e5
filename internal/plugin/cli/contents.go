package cli

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"copse.dev/copse/internal/cluster/teardown"
	"copse.dev/copse/internal/core/conditions"
	rules "copse.dev/copse/internal/core/teardown"
)

const volumeClaims = "persistentvolumeclaims"

// These types and objects are in every namespace and nobody would miss them, so they are not shown.
var (
	derivedTypes    = []string{"endpoints", "endpointslices.discovery.k8s.io"}
	standardObjects = []string{"serviceaccounts/default", "configmaps/kube-root-ca.crt"}
)

// contents lists a namespace's own objects, which would be deleted with it.
type contents struct {
	Name string `json:"name"`
	// Objects maps each resource.group to object names. Copies are left out, and so are types that the caller may not list.
	Objects map[string][]string `json:"objects"`
	// First names, as TYPE/NAME and in order, the objects that go before the namespace is deleted.
	First []string `json:"first,omitempty"`
	// Forbidden names the types that the caller may not list, and Failed the types and APIs that did not answer.
	Forbidden []string `json:"forbidden,omitempty"`
	Failed    []string `json:"failed,omitempty"`
}

func (t doomedTree) contents() []contents {
	var all []contents
	for _, m := range t.members {
		all = append(all, contentsOf(m.sub.Name, m.report))
	}
	for _, below := range t.unreached {
		all = append(all, contentsOf(below.name, below.report))
	}
	return all
}

func contentsOf(namespace string, report teardown.Report) contents {
	held := contents{Name: namespace, Objects: map[string][]string{}}
	for _, object := range report.Objects {
		resource := object.Resource.String()
		if !object.IsCopy && !slices.Contains(derivedTypes, resource) && !slices.Contains(standardObjects, object.String()) {
			held.Objects[resource] = append(held.Objects[resource], object.Name)
		}
	}
	for _, holder := range report.Holders {
		held.First = append(held.First, holder.Object.String())
	}
	for _, resource := range report.Forbidden {
		held.Forbidden = append(held.Forbidden, resource.String())
	}
	for _, failure := range report.Failed {
		held.Failed = append(held.Failed, failure.What)
	}
	return held
}

func showContents(out *terminal, namespaces []contents) {
	out.line("These namespaces will be deleted, with everything in them. Copies are not shown.")
	var rows [][]styled
	for _, namespace := range namespaces {
		if len(namespace.Objects) == 0 {
			rows = append(rows, []styled{bold(namespace.Name), faint("no objects to show")})
		}
		label := namespace.Name
		for _, resource := range slices.Sorted(maps.Keys(namespace.Objects)) {
			colour := plain
			if resource == volumeClaims {
				colour = red
			}
			rows, label = append(rows, []styled{bold(label), colour(resource), colour(conditions.FirstFew(namespace.Objects[resource]))}), ""
		}
	}
	out.table("  ", rows)

	var first, hiding []string
	forbidden := sets.New[string]()
	for _, namespace := range slices.Backward(namespaces) {
		for _, object := range namespace.First {
			first = append(first, object+" in "+namespace.Name)
		}
		forbidden.Insert(namespace.Forbidden...)
		if slices.Contains(namespace.Forbidden, rules.Subnamespaces.String()) {
			hiding = append(hiding, namespace.Name)
		}
	}
	if len(first) > 0 {
		out.line("These objects are deleted first, so that their controllers can clean up: %s.", conditions.FirstFew(first))
	}
	if len(forbidden) > 0 {
		types := customFirst(sets.List(forbidden))
		out.line("%s you may not list %s. Any such objects are deleted too.", yellow("Not checked:"), conditions.FirstOf(types[0], len(types)))
	}
	if len(hiding) > 0 {
		out.line("%s you may not list the Subnamespaces in %s. Any child namespaces are deleted together with their parent.", yellow("Not checked:"), conditions.FirstFew(hiding))
	}
}

// customFirst moves Kubernetes' own types to the end, since the others are the likelier to have finalizers.
func customFirst(resources []string) []string {
	rank := func(resource string) int {
		if scheme.Scheme.IsGroupRegistered(schema.ParseGroupResource(resource).Group) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(resources, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
	return resources
}
