package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/internal/plugin/hnc"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// traceOrigin explains where the object comes from, or why an ancestor's object of that name is not copied here.
func (q *inquiry) traceOrigin(ctx context.Context) error {
	if q.object != nil {
		q.InheritedFrom = copiedFrom(q.object)
	}
	if q.view != nil && q.Origin == originUnknown {
		q.InheritedFrom = q.sourceOf(q.Resource, q.Name)
	}
	if q.InheritedFrom != "" {
		q.Origin = originInherited
	}
	if q.view == nil {
		q.say("Namespace %s is not in a tree, so nothing is copied to it or from it.", q.Namespace)
		return nil
	}
	judge, err := q.judge(ctx)
	if err != nil {
		return err
	}
	switch {
	case q.Origin == originInherited && q.modeFrom(q.InheritedFrom) == v1alpha1.ModeIgnore:
		q.say("The HierarchyConfig no longer propagates %s from %s, so Copse no longer updates this copy.", judge.Resource, q.InheritedFrom)
		return nil
	case q.Origin == originInherited:
		q.say("To change this copy, edit its source in %s.", q.InheritedFrom)
		q.say("To stop copying it to %s, annotate the source with %s='!%[1]s'.", q.Namespace, v1alpha1.TreeSelectAnnotation)
		if q.object != nil && q.object.GetAnnotations()[copies.StampAnnotation] != "" {
			q.say("This copy differs from its source, because the source is annotated %s.", v1alpha1.SubstituteAnnotation)
		}
		return nil
	case !q.hasMode(q.path(), copies.IsCopying):
		q.say("Copse does not copy %s.", judge.Resource)
		q.sayEffects(judge)
		if q.Origin == originAbsent {
			q.say("If you tried to create the object and were refused, that error gives the reason.")
			q.say("If you expected a copy from an ancestor, a cluster admin must add the type to the HierarchyConfig.")
		}
		return nil
	case q.object != nil:
		q.traceDown(judge)
		q.sayEffects(judge)
	case len(q.view.Status.Ancestors) == 0:
		q.say("Namespace %s has no ancestor to inherit from.", q.Namespace)
	}
	// A conflict or a bad exception holds up only its own object. Any other trouble may hold up this one.
	verdict := stateOf(q.view.Status.Progress)
	namesIt := strings.Contains(verdict.Message, fmt.Sprintf("%s %q", judge.Resource, q.Name))
	holdsUpAll := verdict.Condition != v1alpha1.ConditionReady && !slices.Contains([]string{"Conflict", "BadException", copies.ReasonBadPullSecret}, verdict.Reason)
	if namesIt || holdsUpAll && q.object == nil {
		q.say("Namespace %s is %s: %s.", q.Namespace, verdict.Condition, verdict.Message)
	}
	return q.traceUp(ctx, judge, namesIt)
}

// copiedFrom returns the namespace of a copy's source, or "" for any other object.
// Controllers pass a copy's labels on to the objects that they make from it, so an object that has a controller is not a copy.
func copiedFrom(object *unstructured.Unstructured) string {
	if metav1.GetControllerOf(object) != nil {
		return ""
	}
	return object.GetLabels()[v1alpha1.InheritedFromLabel]
}

// sourceOf returns the namespace that an object in the inquiry's API group is copied from, or "" if the object is not a copy.
func (q *inquiry) sourceOf(resource, name string) string {
	for _, copied := range q.view.Status.Inherited {
		if copied.Group == q.Group && copied.Resource == resource && copied.Name == name {
			return copied.From
		}
	}
	return ""
}

// modeFrom returns the type's mode for the sources in one namespace. It is from the EffectiveHierarchyConfig, because a tenant cannot read the HierarchyConfig.
func (q *inquiry) modeFrom(home string) v1alpha1.PropagationMode {
	return copies.ModeFrom(q.view.Status, q.resource.GroupResource(), home)
}

func (q *inquiry) hasMode(homes []string, test func(v1alpha1.PropagationMode) bool) bool {
	return slices.ContainsFunc(homes, func(home string) bool { return test(q.modeFrom(home)) })
}

func (q *inquiry) sayEffects(judge copies.Explainer) {
	if q.object != nil {
		q.Reasons = append(q.Reasons, judge.Effects(q.object)...)
	}
}

// judge builds the copies.Explainer for the objects in the inquiry's own namespace.
func (q *inquiry) judge(ctx context.Context) (copies.Explainer, error) {
	judge := copies.Explainer{Resource: q.resource.GroupResource(), Mode: q.modeFrom(q.Namespace)}
	if !q.hasMode(q.path(), copies.IsCopying) || q.Origin == originInherited {
		return judge, nil
	}
	config, err := q.copse.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		q.skip("the HierarchyConfig's excludeObjects")
	} else if err != nil && !apierrors.IsNotFound(err) {
		return judge, fmt.Errorf("reading the HierarchyConfig: %w", err)
	}
	judge.Excluded, err = selector.ParseLabels(config.Spec.ExcludeObjects)
	return judge, err
}

func (q *inquiry) traceDown(judge copies.Explainer) {
	if from := q.object.GetLabels()[hnc.InheritedFromLabel]; from != "" {
		q.say("HNC copied this object from %s. Copse has not adopted it, and so does not update it.", from)
	} else if why := judge.WhyNowhere(q.object); why != "" {
		q.say("Copse does not copy it to the namespaces below: %s.", why)
	} else {
		q.say("Copse copies it to the namespaces below, except any that its propagate.copse.dev annotations leave out.")
	}
}

func (q *inquiry) traceUp(ctx context.Context, judge copies.Explainer, isExplained bool) error {
	ancestors := q.view.Status.Ancestors
	namesakes, unread, err := readEach(ctx, ancestors, func(ctx context.Context, ancestor string) ([]*unstructured.Unstructured, error) {
		found, err := q.dynamic.Resource(q.resource).Namespace(ancestor).Get(ctx, q.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return []*unstructured.Unstructured{found}, err
	})
	if err != nil {
		return fmt.Errorf("looking in the ancestors: %w", err)
	}
	for _, namesake := range namesakes {
		switch from := copiedFrom(namesake); {
		case from == "":
			q.say("%s has an object of that name, %s.", namesake.GetNamespace(), q.fateOf(namesake, judge))
		case slices.Contains(unread, from) && q.object == nil && !isExplained && copies.IsCopying(q.modeFrom(from)):
			q.say("%s has a copy from %s, so an annotation on the source probably leaves %s out. Ask an admin of %[2]s.", namesake.GetNamespace(), from, q.Namespace)
			isExplained = true
		}
	}
	if len(unread) > 0 {
		q.skip("%s in %s", judge.Resource, strings.Join(unread, ", "))
	}
	if q.object != nil || isExplained {
		return nil
	}
	if len(namesakes) == 0 && len(unread) < len(ancestors) {
		q.say("There is no object of that name in %s.", strings.Join(slices.DeleteFunc(slices.Clone(ancestors), func(name string) bool { return slices.Contains(unread, name) }), ", "))
	}
	var copying []string
	for _, ancestor := range unread {
		if copies.IsCopying(q.modeFrom(ancestor)) {
			copying = append(copying, ancestor)
		} else {
			q.say("Copse does not copy %s from %s.", judge.Resource, ancestor)
		}
	}
	if q.hasMode(copying, func(mode v1alpha1.PropagationMode) bool { return mode == v1alpha1.ModeAllowPropagate }) {
		q.say("Either %s has no object of that name, or an annotation on that object leaves %s out, or the object has not opted in with %s. Ask an admin there.", strings.Join(copying, " or "), q.Namespace, v1alpha1.AllAnnotation)
	} else if len(copying) > 0 {
		q.say("Either %s has no object of that name, or an annotation on that object leaves %s out. Ask an admin there.", strings.Join(copying, " or "), q.Namespace)
	}
	return nil
}

// fateOf returns the end of a sentence that says why an ancestor's object is not copied here, or that nothing prevents it.
func (q *inquiry) fateOf(source *unstructured.Unstructured, judge copies.Explainer) string {
	judge.Mode = q.modeFrom(source.GetNamespace())
	if why := judge.WhyNotTo(source, q.path(), q.view.Labels); why != "" {
		return "which is not copied here: " + why
	}
	roleRef, _, _ := unstructured.NestedStringMap(source.Object, "roleRef")
	switch isBinding := judge.Resource == rbacv1.Resource("rolebindings"); {
	case isBinding && roleRef["kind"] == "Role" && q.sourceOf("roles", roleRef["name"]) == "":
		return fmt.Sprintf("which is not copied here, because its Role %s is not copied here either", roleRef["name"])
	case q.object != nil:
		return "which is not copied here, because this namespace has its own; to inherit it, delete or rename the object here"
	case isBinding && roleRef["kind"] == "Role" && stateOf(q.view.Status.Progress).Condition == v1alpha1.ConditionReady:
		return fmt.Sprintf("which is not copied here, because the Role %s here is a copy from %s, and the binding refers to a different Role of that name", roleRef["name"], q.sourceOf("roles", roleRef["name"]))
	}
	return "and nothing on that object prevents a copy here"
}
