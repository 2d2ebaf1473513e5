package propagation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var errBehind = apierrors.NewConflict(corev1.Resource("namespaces"), "", errors.New("a watch is behind"))

// isBehind reports whether a write failed only because a watch has yet to deliver a change.
func isBehind(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// isFrozen reports whether a namespace gets no new copies: it is gone, it is being deleted, or its way up is broken.
func isFrozen(position tree.Position) bool {
	return position.Namespace == nil || position.Namespace.DeletionTimestamp != nil || position.Fault != nil
}

// outcome is the result of reconciling one namespace.
type outcome struct {
	failures           []error
	warnings           []copies.Warning
	isBehind, hadSteps bool
}

func (o *outcome) note(err error) {
	if isBehind(err) {
		o.isBehind = true
	} else if err != nil {
		o.failures = append(o.failures, err)
	}
}

// reconcile brings one namespace up to date.
func (e *Engine) reconcile(ctx context.Context, namespace string) error {
	var result outcome
	end := e.lag.begin(namespace)
	position := e.Forest.Position(namespace)
	switch {
	case position.Namespace == nil:
		e.cutOff.set(namespace, nil)
	case isFrozen(position):
		result = e.revokeAccess(ctx, position)
	default:
		e.cutOff.set(namespace, nil)
		result = e.applyPlan(ctx, position)
	}
	end(result)
	e.publish(namespace, result)
	if len(result.failures) == 0 && result.isBehind {
		return errBehind
	}
	return errors.Join(result.failures...)
}

// applyPlan writes a namespace's labels and annotations and then its copies, so that no access arrives before the
// Pod Security labels. One failed copy holds up no other, except in a namespace that is joining a tree.
func (e *Engine) applyPlan(ctx context.Context, position tree.Position) outcome {
	byType, _ := e.objectsIn(position.Path())
	todo := copies.PlanFor(position, byType)
	result := outcome{warnings: todo.Warnings, hadSteps: len(todo.Steps) > 0}
	live := liveReads{Engine: e, ctx: ctx, position: position, byType: byType, namespaces: map[string]*corev1.Namespace{}}
	result.note(live.confirmPlace(todo.Steps))
	if result.isBehind || len(result.failures) > 0 {
		return result
	}
	written, err := e.writeKeys(ctx, position)
	if err == nil {
		position.Namespace = written
		result.warnings = append(result.warnings, overriddenKeys(position)...)
	} else {
		result.note(fmt.Errorf("writing the namespace's labels and annotations: %w", err))
		// Nobody new may get access until the keys are written. A tenant can make this write fail, so it holds up nothing else.
		todo.Steps = slices.DeleteFunc(todo.Steps, todo.Access.MayWait)
	}
	waitingRoles := sets.New[string]()
	var missing []copies.Step
	for group := range todo.Groups {
		group = slices.DeleteFunc(group, func(s copies.Step) bool {
			mustWait := s.Role != "" && waitingRoles.Has(s.Role) || todo.Access.MustWait(s, missing)
			if mustWait {
				missing = append(missing, s)
			}
			return mustWait
		})
		for i, err := range e.applyAll(ctx, live, group) {
			result.record(position, group[i], err)
			if err != nil {
				waitingRoles.Insert(group[i].Role)
				missing = append(missing, group[i])
			}
		}
	}
	return result
}

// writeKeys writes a namespace's labels and annotations. If the annotations would be too large it still writes the
// labels, so that filling up the annotations cannot keep a Pod Security level out.
func (e *Engine) writeKeys(ctx context.Context, position tree.Position) (*tree.Namespace, error) {
	desired := position.Desired()
	tooLong := apivalidation.ValidateAnnotationsSize(desired.Annotations)
	if tooLong == nil {
		return client.WriteNamespaceKeys(ctx, e.Namespaces, position.Namespace, desired, nil)
	}
	desired.Annotations = position.Namespace.Annotations
	_, err := client.WriteNamespaceKeys(ctx, e.Namespaces, position.Namespace, desired, nil)
	return nil, cmp.Or(err, fmt.Errorf("%w; remove some of the namespace's annotations", tooLong))
}

// record adds a step's error to the outcome, and a Warning if the step deserves an Event.
func (o *outcome) record(position tree.Position, s copies.Step, err error) {
	o.note(err)
	switch {
	case position.Namespace.DeletionTimestamp != nil: // a terminating namespace accepts no Event
	case err == nil && s.Source == nil && s.Why != "":
		o.warnings = append(o.warnings, copies.WithdrawalWarning(position.Namespace.Name, s))
	case err != nil && s.Source != nil && !isBehind(err):
		o.warnings = append(o.warnings, copies.Warning{About: copies.ReferenceTo(s.Type, s.From, s.Name, s.Source), Reason: "WriteFailed", Message: err.Error()})
	}
}

// overriddenKeys returns a Warning for each of a namespace's own labels and annotations that an inherited one hides.
func overriddenKeys(position tree.Position) []copies.Warning {
	namespace := position.Namespace
	// With a namespace in the reference, the Event lies where the namespace's tenants can read it.
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Namespace: namespace.Name, Name: namespace.Name, UID: namespace.UID}
	var warnings []copies.Warning
	for _, change := range position.Overridden() {
		warnings = append(warnings, copies.Warning{About: about, Reason: "KeyOverridden", Message: fmt.Sprintf(
			"what the namespace inherits %s; to keep the own value, a cluster admin can name the key in the annotation %s", tree.DescribeChange(change), v1alpha1.KeepOwnKeysAnnotation)})
	}
	return warnings
}

// applyAll carries out one group of steps, and gives each one's error.
func (e *Engine) applyAll(ctx context.Context, live liveReads, group []copies.Step) []error {
	errs := make([]error, len(group))
	var helped sync.WaitGroup
	for i, s := range group {
		errs[i] = live.confirmReach(s)
		if errs[i] != nil {
			continue
		}
		take := func() { errs[i] = e.apply(ctx, live.position.Namespace.Name, s) }
		if i == len(group)-1 || !e.helping.TryAcquire(1) {
			take()
			continue
		}
		helped.Go(func() {
			defer e.helping.Release(1)
			take()
		})
	}
	helped.Wait()
	return errs
}

// publish shows an outcome in the namespace's view, and records an Event for each new Warning.
func (e *Engine) publish(namespace string, result outcome) {
	e.mu.Lock()
	failedBefore, reported := e.failures[namespace], e.reported[namespace]
	delete(e.failures, namespace)
	if len(result.failures) > 0 {
		e.failures[namespace] = conditions.FirstOf(result.failures[0].Error(), len(result.failures))
	}
	delete(e.reported, namespace)
	if len(result.warnings) > 0 {
		e.reported[namespace] = sets.New(result.warnings...)
	}
	changed := failedBefore != e.failures[namespace]
	e.mu.Unlock()

	if changed {
		e.publisher.Enqueue(viewKeys([]string{namespace})...)
	}
	for _, c := range result.warnings {
		if !reported.Has(c) {
			e.Events.Event(&c.About, corev1.EventTypeWarning, c.Reason, conditions.Clip(c.Message))
		}
	}
}
