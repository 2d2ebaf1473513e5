package membership

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// decideList decides on the change of a key with which a namespace sets an allow-list. old is nil for a new namespace.
func (d decider) decideList(old *tree.Namespace, position tree.Position, part tree.Part, key string) (warnings []string, err error) {
	if err := d.require(moveRight(position.Parent), "change "+key); err != nil {
		return nil, err
	}
	next := position.Namespace
	text, isSet := part.Of(next)[key]
	switch {
	case part == tree.Labels && isSet:
		return nil, fmt.Errorf("%s is an annotation; remove the label", key)
	case part == tree.Labels:
		return nil, nil
	}
	if err := d.checkNotSetBySubnamespace(old, position, key); err != nil || !isSet {
		return nil, err
	}
	if err := allow.Check(key, text); err != nil {
		return nil, fmt.Errorf("the annotation %s: %w", key, err)
	}
	if !position.InTree {
		warnings = []string{fmt.Sprintf("%s has no effect until the namespace is in a tree; give it the label %s", key, v1alpha1.ParentLabel)}
	}
	return warnings, checkListsFit(old, next)
}

// checkNotSetBySubnamespace refuses a change that Copse would undo, so that nobody believes they have narrowed a list when they have not.
func (d decider) checkNotSetBySubnamespace(old *tree.Namespace, position tree.Position, key string) error {
	if old == nil || position.Parent == "" {
		return nil
	}
	next := position.Namespace
	sub, err := d.subnamespace(position.Parent, next.Name)
	if sub == nil || !owns(d.rules, sub, next) {
		return err
	}
	asked, isAsked := sub.Spec.Annotations[key]
	if text, isSet := next.Annotations[key]; isAsked && (!isSet || text != asked) {
		return fmt.Errorf("the Subnamespace %s in %s sets %s; change it in that object's spec.annotations", sub.Name, sub.Namespace, key)
	}
	return nil
}

// checkListsFit refuses lists that are too long together, unless the write shortens them.
func checkListsFit(old, next *tree.Namespace) error {
	if allow.Size(next.Annotations) < allow.Size(tree.Annotations.Of(old)) {
		return nil
	}
	return allow.CheckSize(next.Annotations)
}

// malformedLists returns an error for each new or changed list in a Subnamespace's spec that cannot be used.
func malformedLists(sub, old *v1alpha1.Subnamespace, position tree.Position) field.ErrorList {
	var errs field.ErrorList
	path := field.NewPath("spec", "annotations")
	isChanged := false
	for _, key := range slices.Sorted(maps.Keys(sub.Spec.Annotations)) {
		text := sub.Spec.Annotations[key]
		before, isOld := old.Spec.Annotations[key]
		if !allow.IsOwnKey(key) || isOld && before == text {
			continue
		}
		isChanged = true
		if err := allow.Check(key, text); err != nil {
			errs = append(errs, field.Invalid(path.Key(key), field.OmitValueType{}, err.Error()))
		}
	}
	if !isChanged || len(errs) > 0 {
		return errs
	}
	if err := checkListsFit(position.Namespace, position.DesiredAs(sub)); err != nil {
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
	}
	return errs
}
