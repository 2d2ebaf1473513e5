package hnc

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// overrideNotes reports the cluster's overrides that give an imported subtree other rules than it had under HNC, which has none.
func (p *Plan) overrideNotes(held v1alpha1.HierarchyConfigSpec) (notes []Note) {
	hncModes := map[schema.GroupResource]v1alpha1.PropagationMode{}
	for _, entry := range p.Config.Spec.Resources {
		hncModes[schema.GroupResource{Group: entry.Group, Resource: entry.Resource}] = entry.Mode
	}
	for _, entry := range held.Resources {
		hncMode := cmp.Or(hncModes[schema.GroupResource{Group: entry.Group, Resource: entry.Resource}], v1alpha1.ModeIgnore)
		for _, override := range entry.Overrides {
			isImported := slices.ContainsFunc(p.Members, func(member Member) bool { return member.Name == override.Subtree })
			if isImported && override.Mode != "" && override.Mode != hncMode {
				notes = append(notes, Note{About: "HierarchyConfig config", Text: fmt.Sprintf(
					"%s has the mode %s in the subtree %s, by an override; HNC's was %s", entry.Resource, override.Mode, override.Subtree, hncMode)})
			}
		}
	}
	return notes
}
