package membership

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const olderPinRefusal = "an earlier version would drop some checks of the inherited Pod Security level; give the ancestor's version or a later one, or leave the label out"

// decideWrite decides on the create or the update of a Namespace. old is nil for a create.
func (d decider) decideWrite(old, next *tree.Namespace) (decision, error) {
	result, err := d.decideParent(old, next)
	if err != nil {
		return decision{}, err
	}
	desired := result.to.Desired()
	for _, part := range tree.Parts {
		corrections := tree.Changes(part, next, desired)
		for _, key := range slices.Sorted(maps.Keys(tree.Changes(part, old, next))) {
			_, isCorrected := corrections[key]
			warnings, err := d.decideKey(old, result.to, part, key, isCorrected)
			if err != nil {
				return decision{}, err
			}
			result.warnings = append(result.warnings, warnings...)
		}
	}
	if key := result.to.OlderPin(tree.Labels.Of(old), next.Labels); key != "" && next.Labels[key] == desired.Labels[key] {
		return result, d.unlessClusterAdmin(fmt.Errorf("%s: %s", key, olderPinRefusal))
	}
	return result, nil
}

// decideKey decides on the change of one label or annotation. isCorrected says that Copse would undo it.
func (d decider) decideKey(old *tree.Namespace, position tree.Position, part tree.Part, key string, isCorrected bool) (warnings []string, err error) {
	isGuarded, flowsDown := d.rules.Guards(key), position.InTree && d.rules.Inherits(part, key)
	switch {
	case part == tree.Labels && key == v1alpha1.ParentLabel:
	case allow.IsOwnKey(key):
		warnings, err = d.decideList(old, position, part, key)
	case isGuarded && tree.IsDerived(key):
		err = d.unlessClusterAdmin(fmt.Errorf("only Copse sets %s; leave it as it is, and omit it when you create a namespace", key))
	case isCorrected:
		err = d.unlessClusterAdmin(fmt.Errorf("%s is inherited from an ancestor; leave it as it is, and ask that ancestor's admin to change it there", key))
		warnings = []string{key + " is inherited from an ancestor, and Copse will set it back to the ancestor's value; change it there"}
	case flowsDown && position.Fault != nil:
		err = d.unlessClusterAdmin(fmt.Errorf("%s may be inherited, and cannot be changed while the tree is broken: %s", key, position.Fault.Message))
	case flowsDown && slices.Contains(tree.KeptKeys(position.Namespace), key):
		err = d.require(moveRight(""), fmt.Sprintf("change %s, which %s names", key, v1alpha1.KeepOwnKeysAnnotation))
	case key == v1alpha1.KeepOwnKeysAnnotation:
		err = cmp.Or(d.require(moveRight(""), "change "+key), checkValue(position.Namespace, key))
	case isGuarded:
		err = cmp.Or(d.require(moveRight(position.Parent), "change "+key), checkValue(position.Namespace, key))
	}
	return warnings, err
}

// checkValue refuses an annotation of Copse's that cannot be read.
func checkValue(namespace *tree.Namespace, key string) error {
	switch key {
	case v1alpha1.ClustersAnnotation:
		if _, err := labels.Parse(namespace.Annotations[key]); err != nil {
			return fmt.Errorf("the annotation %s must be a label selector, such as region=eu,tier!=prod: %w", key, err)
		}
	case v1alpha1.KeepOwnKeysAnnotation:
		if _, isLabel := namespace.Labels[key]; isLabel {
			return fmt.Errorf("%s is an annotation; remove the label", key)
		}
		for _, kept := range tree.KeptKeys(namespace) {
			if len(content.IsLabelKey(kept)) > 0 {
				return fmt.Errorf("the annotation %s must list whole keys with commas between them, such as tier,example.com/owner; %.64q is not a key", key, kept)
			}
			if allow.IsOwnKey(kept) || allow.IsDerivedKey(kept) {
				return fmt.Errorf("the annotation %s cannot exempt a namespace from an allow-list; take %s out of it, and widen that list or move the namespace", key, kept)
			}
		}
	}
	return nil
}

// checkTenantKeys refuses the labels and annotations in a Subnamespace's spec that its tenant may not set. It lets a
// cluster admin through, because a restore may bring the config last. The status then names the keys. A malformed allow-list is refused to all.
func (d decider) checkTenantKeys(sub, old *v1alpha1.Subnamespace, position tree.Position) error {
	if errs := malformedLists(sub, old, position); len(errs) > 0 {
		return invalid(sub, errs...)
	}
	errs := refusedKeys(d.rules, sub, old, position)
	if key := position.OlderPin(old.Spec.Labels, sub.Spec.Labels); key != "" && len(errs) == 0 {
		errs = append(errs, field.Forbidden(field.NewPath("spec", "labels").Key(key), olderPinRefusal))
	}
	if len(errs) == 0 {
		return nil
	}
	return d.unlessClusterAdmin(invalid(sub, errs...))
}

// refusedKeys returns an error for each new or changed key in the spec that would not reach the namespace.
func refusedKeys(rules *tree.Rules, sub, old *v1alpha1.Subnamespace, position tree.Position) field.ErrorList {
	var errs field.ErrorList
	asked, held := tree.TenantKeys(sub), tree.TenantKeys(old)
	overriding := position.Overriding(asked)
	for _, part := range tree.Parts {
		for _, key := range slices.Sorted(maps.Keys(asked[part])) {
			path := field.NewPath("spec", string(part)).Key(key)
			before, isOld := held[part][key]
			inForce, isOverridden := overriding[part][key]
			switch {
			case isOld && before == asked[part][key]:
			case part == tree.Labels && allow.IsOwnKey(key):
				errs = append(errs, field.Forbidden(path, "an allow-list is an annotation; move it to spec.annotations"))
			case allow.IsDerivedKey(key):
				errs = append(errs, field.Forbidden(path, "only Copse sets this key; to narrow a list, set "+v1alpha1.AllowAnnotationPrefix+"NAME"))
			case !rules.TenantMaySet(part, key):
				errs = append(errs, field.Forbidden(path, fmt.Sprintf("remove this key, or ask a cluster admin to allow it in the HierarchyConfig's tenant%s%s",
					strings.ToUpper(string(part[:1])), part[1:])))
			case !isOverridden:
			case slices.Contains(tree.KeptKeys(position.Namespace), key):
				errs = append(errs, field.Forbidden(path, fmt.Sprintf("the namespace keeps its own value, because its annotation %s names this key; remove this key", v1alpha1.KeepOwnKeysAnnotation)))
			case inForce == nil:
				errs = append(errs, field.Forbidden(path, "the Pod Security level is inherited from an ancestor, and so is its version; remove this key"))
			default:
				errs = append(errs, field.Forbidden(path, fmt.Sprintf("the value %q is inherited from an ancestor; remove this key", *inForce)))
			}
		}
	}
	return errs
}

func invalid(sub *v1alpha1.Subnamespace, errs ...*field.Error) error {
	return apierrors.NewInvalid(v1alpha1.SchemeGroupVersion.WithKind("Subnamespace").GroupKind(), sub.Name, errs)
}
