package tree

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// MovingToLabel is on a namespace that is about to come under other quotas, and names the new parent of the subtree
	// that moves. Until the move has landed, it keeps the leader from giving the namespace quota labels for its old place.
	MovingToLabel = "copse.dev/moving-to"
	// DeletedAncestorsAnnotation is on a namespace that was retained while its parent was deleted. It names, with
	// commas, the ancestors that were deleted, so that they are not taken for ancestors that a restore has yet to bring back.
	DeletedAncestorsAnnotation = "copse.dev/deleted-ancestors"
)

// Keys holds a set of labels and annotations.
type Keys map[Part]map[string]string

// Own returns the keys that a namespace would have under any parent: own are those set on it, and asked those that its Subnamespace sets.
func Own(namespace *Namespace) (own, asked *Namespace) {
	asked = withoutLayer(namespace, inheritedKeysAnnotation)
	own = withoutLayer(asked, tenantKeysAnnotation)
	for _, part := range Parts {
		maps.DeleteFunc(part.Of(asked), func(key, value string) bool {
			beneath, found := part.Of(own)[key]
			return IsDerived(key) || found && beneath == value
		})
		maps.DeleteFunc(part.Of(own), func(key, _ string) bool { return IsDerived(key) || key == v1alpha1.ParentLabel })
	}
	return own, asked
}

// inherited returns the keys that the parent passes down. It works them out from
// the ancestors' own keys, because the inherited keys that Copse has written on the ancestors may be out of date.
func (p Position) inherited() Keys {
	passed := Keys{Labels: {}, Annotations: {}}
	if len(p.rules.spec.InheritLabels)+len(p.rules.spec.InheritAnnotations) == 0 {
		return passed
	}
	for _, ancestor := range p.Above {
		inForce := withoutInherited(ancestor, passed)
		for part, values := range prevailing(passed, inForce) {
			for key, value := range values {
				setKey(inForce, part, key, value)
			}
		}
		for _, part := range Parts {
			passed[part] = part.Of(inForce)
			maps.DeleteFunc(passed[part], func(key, _ string) bool { return !p.rules.Inherits(part, key) })
		}
	}
	return passed
}

// Desired returns a copy of the namespace with the depth labels, inherited keys and allow-lists that it should have.
func (p Position) Desired() *Namespace {
	inherited := p.inherited()
	return p.withDerivedKeys(withoutInherited(p.Namespace, inherited), inherited)
}

// DesiredLabels returns the labels of Desired. It is quicker, because it does not read the allow-lists.
func (p Position) DesiredLabels() map[string]string {
	p.skipsListAnnotations = true
	return p.Desired().Labels
}

// DesiredAs is Desired for a namespace that a Subnamespace owns. Keys that the rules do not allow are left out.
func (p Position) DesiredAs(sub *v1alpha1.Subnamespace) *Namespace {
	inherited := p.inherited()
	own := withoutLayer(withoutInherited(p.Namespace, inherited), tenantKeysAnnotation)
	keys := TenantKeys(sub)
	for part, values := range keys {
		maps.DeleteFunc(values, func(key, _ string) bool { return !p.rules.TenantMaySet(part, key) })
	}
	p.applyLayer(own, tenantKeysAnnotation, keys)
	if p.Fault == nil {
		delete(own.Labels, allow.Label) // it now has its Subnamespace's lists, so it no longer waits for them
	}
	desired := p.withDerivedKeys(own, inherited)
	desired.Annotations[v1alpha1.SubnamespaceOfAnnotation] = sub.Namespace
	return desired
}

// withDerivedKeys adds the depth labels, inherited keys and allow-lists that a namespace's position gives it. Every write of its keys is worked out here.
func (p Position) withDerivedKeys(desired *Namespace, inherited Keys) *Namespace {
	if p.Fault != nil {
		// What the ancestors above the break would give is unknown, so no key is removed or changed.
		p.applyLayer(desired, inheritedKeysAnnotation, inherited)
		if !HasAllowLists(desired) {
			p.setAllowLists(desired)
		}
		if slices.ContainsFunc(allChanges(p.Namespace, desired), func(c v1alpha1.KeyChange) bool { return c.From != nil }) {
			return withOwnMaps(p.Namespace)
		}
		return desired
	}
	p.setAllowLists(desired)
	writesHNC := p.InTree && p.rules.spec.HNCLabels
	maps.DeleteFunc(desired.Labels, func(key, _ string) bool {
		return strings.HasSuffix(key, v1alpha1.DepthLabelSuffix) || writesHNC && strings.HasSuffix(key, hncDepthSuffix)
	})
	delete(desired.Annotations, DeletedAncestorsAnnotation)
	path := p.Path()
	if !p.InTree || slices.Contains(path, desired.Labels[MovingToLabel]) {
		delete(desired.Labels, MovingToLabel)
	}
	if !p.InTree {
		return desired
	}
	for level, name := range path {
		depth := strconv.Itoa(len(p.Ancestors) - level)
		desired.Labels[name+v1alpha1.DepthLabelSuffix] = depth
		if writesHNC {
			// HNC's depth labels go in the inherited layer, so that turning the option off removes those that Copse wrote, and never HNC's own.
			inherited[Labels][name+hncDepthSuffix] = depth
		}
	}
	p.applyLayer(desired, inheritedKeysAnnotation, inherited)
	return desired
}

// Overridden lists the keys, set on the namespace or by its Subnamespace, whose values an inherited key hides.
func (p Position) Overridden() []v1alpha1.KeyChange {
	if p.Namespace.Annotations[inheritedKeysAnnotation] == "" {
		return nil
	}
	changes := KeyChanges(withoutLayer(p.Namespace, inheritedKeysAnnotation), p.Namespace)
	return slices.DeleteFunc(changes, func(c v1alpha1.KeyChange) bool { return c.From == nil })
}

// Overriding returns the keys that a Subnamespace asks for and would not get at this position, each with the value that applies instead.
func (p Position) Overriding(asked Keys) map[Part]map[string]*string {
	beneath := &Namespace{Labels: asked[Labels], Annotations: asked[Annotations]}
	overriding := prevailing(p.inherited(), beneath)
	for part, values := range overriding {
		for _, key := range KeptKeys(p.Namespace) {
			values[key] = valueOf(p.Namespace, part, key)
		}
		maps.DeleteFunc(values, func(key string, value *string) bool {
			wish, isAsked := asked[part][key]
			return !isAsked || value != nil && *value == wish
		})
	}
	return overriding
}

// LabelledPath lists, in no order, the namespaces that the depth labels name. Under a fault, that is the last unbroken path.
func (p Position) LabelledPath() []string {
	var names []string
	for key := range p.Namespace.Labels {
		if name, isDepth := strings.CutSuffix(key, v1alpha1.DepthLabelSuffix); isDepth {
			names = append(names, name)
		}
	}
	return names
}

// DeletedAncestors lists the ancestors, past and present, that are known to have been deleted.
func (p Position) DeletedAncestors() []string {
	var deleted []string
	for _, namespace := range append(slices.Clip(p.Above), p.Namespace) {
		if names := namespace.Annotations[DeletedAncestorsAnnotation]; names != "" {
			deleted = append(deleted, strings.Split(names, ",")...)
		}
		if namespace.DeletionTimestamp != nil {
			deleted = append(deleted, namespace.Name)
		}
	}
	return deleted
}

// TenantKeys returns a copy of the keys that a Subnamespace asks for.
func TenantKeys(sub *v1alpha1.Subnamespace) Keys {
	return Keys{Labels: maps.Clone(sub.Spec.Labels), Annotations: maps.Clone(sub.Spec.Annotations)}
}
