package propagation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/cluster/client"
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

// err returns the first failure, or else errBehind if the namespace must be tried again for that reason.
func (o *outcome) err() error {
	switch {
	case len(o.failures) > 0:
		return o.failures[0]
	case o.isBehind:
		return errBehind
	}
	return nil
}

// reconcile takes one turn at bringing a namespace up to date. It returns an error only at the end of a pass.
func (e *Engine) reconcile(ctx context.Context, t *turn) error {
	if t.lane == everything {
		defer e.lag.begin(t.namespace)(t)
	}
	position := e.Forest.Position(t.namespace)
	switch {
	case position.Namespace == nil:
		e.cutOff.set(t.namespace, nil)
	case isFrozen(position):
		e.revokeAccess(ctx, t, position)
	case t.lane == onlyWithdrawals:
		e.withdrawAccess(ctx, t, position)
	default:
		e.cutOff.set(t.namespace, nil)
		e.applyPlan(ctx, t, position)
	}
	if t.isCutShort {
		return nil
	}
	if t.lane == everything {
		e.publish(t, position)
	} else if t.pass.hadSteps {
		e.publishWithdrawals(t)
	}
	return t.pass.err()
}

// withdrawAccess carries out the steps of a namespace's plan that withdraw access.
func (e *Engine) withdrawAccess(ctx context.Context, t *turn, position tree.Position) {
	byType, _ := e.objectsIn(position.Path(), copies.RoleBindings, copies.Roles)
	t.spend(costOfPlan(byType))
	sequence := copies.PlanFor(position, byType).Sequence()
	live := liveReads{Engine: e, ctx: ctx, position: position, byType: byType, namespaces: map[string]*corev1.Namespace{}}
	if live.confirmPlaceFor(t, sequence.Steps) {
		e.applySteps(ctx, t, position, sequence, live.confirmReach)
	}
}

// applyPlan writes a namespace's labels and annotations and then its copies, so that no access arrives before the
// Pod Security labels. One failed copy holds up no other, except in a namespace that is joining a tree.
func (e *Engine) applyPlan(ctx context.Context, t *turn, position tree.Position) {
	byType, _ := e.objectsIn(position.Path())
	t.spend(costOfPlan(byType))
	todo := copies.PlanFor(position, byType)
	account, accountWatch := e.accountIn(t.namespace)
	todo.AddAccount(byType, account, accountWatch)
	live := liveReads{Engine: e, ctx: ctx, position: position, byType: byType, namespaces: map[string]*corev1.Namespace{}}
	if !live.confirmPlaceFor(t, todo.Steps) {
		t.pass.warnings = append(t.pass.warnings, todo.Warnings...)
		return
	}
	written, keysErr := e.writeKeys(ctx, t, position)
	if keysErr == nil {
		position.Namespace = written
		todo.Warnings = append(todo.Warnings, overriddenKeys(position)...)
	} else {
		// Nobody new may get access until the keys are written. A tenant can make this write fail, so it holds up nothing else.
		todo.Steps = slices.DeleteFunc(todo.Steps, todo.Access.MayWait)
	}
	accountErr := e.writeAccount(ctx, t, todo.Account)
	// A patch that succeeds holds the workloads too, until the watch shows it, so that kube-apiserver's own cache has had it as well.
	todo.HoldWorkloads(accountErr != nil && !isBehind(accountErr))
	e.applySteps(ctx, t, position, todo.Sequence(), live.confirmReach)
	if t.isCutShort {
		return // the next turn finds the same warnings, and tries the keys and the account again
	}
	t.pass.warnings = append(t.pass.warnings, todo.Warnings...)
	t.pass.recordAccount(todo.Account, accountErr)
	if keysErr != nil && !errors.Is(keysErr, errKeysPaced) {
		t.pass.note(fmt.Errorf("writing the namespace's labels and annotations: %w", keysErr))
	}
}

// writeKeys writes a namespace's labels and annotations, or as much of them as there is room for.
func (e *Engine) writeKeys(ctx context.Context, t *turn, position tree.Position) (*tree.Namespace, error) {
	t.spend(costOfAllowLists(position))
	fitted, tooLong := tree.Fit(position.Namespace, position.Desired())
	refund, isPaid := e.payForKeys(t, position, fitted)
	if !isPaid {
		return nil, errKeysPaced
	}
	written, err := client.WriteNamespaceKeys(ctx, e.Namespaces, position.Namespace, fitted, nil)
	if apierrors.IsConflict(err) {
		err = cmp.Or(e.insistOnAllowLists(ctx, position, fitted), err)
	} else if err != nil {
		refund()
	}
	return written, cmp.Or(err, tooLong)
}

// record adds a step's error to the outcome, and a Warning if the step deserves an Event.
func (o *outcome) record(position tree.Position, s copies.Step, err error) {
	o.note(err)
	o.hadSteps = true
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
			"an ancestor's value wins, so Copse %s; to keep the namespace's own value, a cluster admin can name the key in the annotation %s",
			tree.DescribeChange(change), v1alpha1.KeepOwnKeysAnnotation)})
	}
	return warnings
}
