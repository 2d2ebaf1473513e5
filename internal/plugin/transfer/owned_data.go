package transfer

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
)

// saveOwnedData saves the Secrets and ConfigMaps that controllers own, or leaves them out if asked to. It skips those that are saved already.
// A restore creates them before their owners, so that a controller finds its password and generates no other.
func (c *Cluster) saveOwnedData(s *survey, saved map[snapshot.Key]snapshot.Object, owned []listed, options Options) {
	var names []string
	for _, object := range owned {
		key := snapshot.KeyOf(object.Unstructured)
		if _, isReferenced := saved[key]; isReferenced {
			continue
		}
		names = append(names, objects.Name(object.Unstructured))
		if options.WithoutOwnedData {
			s.remade = append(s.remade, object)
		} else {
			saved[key] = snapshot.Object{Manifest: manifestOf(object.Unstructured)}
		}
	}
	slices.Sort(names)
	switch {
	case len(names) == 0:
	case options.WithoutOwnedData:
		c.report.Warn("these objects are not saved, because controllers own them, and those may create them again with other content: " + strings.Join(names, ", "))
	default:
		c.report.Warn("controllers own these objects, which are saved without their owner references; after a restore, check that each controller has accepted its object: " + strings.Join(names, ", "))
	}
}

// leaveOutDataOfCopies returns the owned objects that can be saved. One whose owner is a copy from above the subtree cannot:
// in the target that copy arrives with the namespace, so its controller would write the object before a restore does.
func (c *Cluster) leaveOutDataOfCopies(s *survey, owned []listed, copiesFromAbove sets.Set[types.UID], options Options) (rest []listed, err error) {
	var names []string
	for _, object := range owned {
		if copiesFromAbove.Has(metav1.GetControllerOfNoCopy(object).UID) {
			s.remade = append(s.remade, object)
			names = append(names, objects.Name(object.Unstructured))
		} else {
			rest = append(rest, object)
		}
	}
	if len(names) == 0 {
		return rest, nil
	}
	slices.Sort(names)
	message := "these objects are not saved, because their owners are copies from above the subtree: " + strings.Join(names, ", ")
	if options.DeleteSource && !options.WithoutOwnedData {
		return rest, fmt.Errorf("%s; transfer without --delete-source, or give --without-owned-data if no owned Secret or ConfigMap needs to be kept", message)
	}
	c.report.Warn(message)
	return rest, nil
}
