package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
)

const (
	createPoll = 250 * time.Millisecond
	// accessPatience is how long a caller's rights may take to be honoured in a namespace that is Ready.
	accessPatience = 3 * time.Second
	// quietWait is how long create waits before it says what for.
	quietWait = time.Second
)

// pending is the error of a step that may succeed later. It says what is being waited for.
type pending string

func (p pending) Error() string { return string(p) }

const (
	awaitsOldNamespace pending = "an earlier namespace of that name is still being deleted"
	awaitsOtherWriter  pending = "someone else is changing the Subnamespace"
)

// ensurer carries out one create. Each step reads the Subnamespace anew, since another job or an expiry may be at work on it.
type ensurer struct {
	*createOptions
	s      *session
	c      *cluster
	client tenancyclient.SubnamespaceInterface
	// template is what a new Subnamespace starts from, before the flags are applied.
	template v1alpha1.Subnamespace
	// result is the Subnamespace once the flags are on it, and outcome says what that took.
	result  *v1alpha1.Subnamespace
	outcome string
	// deniedSince is when the caller was first refused the namespace.
	deniedSince time.Time
}

func (e *ensurer) ensure(ctx context.Context) error {
	began := time.Now()
	var said pending
	return wait.PollUntilContextCancel(ctx, createPoll, true, func(ctx context.Context) (bool, error) {
		err := e.step(ctx)
		cause, isPending := errors.AsType[pending](err)
		switch {
		case !isPending:
			return true, err
		case bool(e.dry) && cause == awaitsOldNamespace:
			return true, withCure(cause, "Without --dry-run, the command waits until that namespace is gone, and then creates a new one.")
		case e.timeout > 0 && time.Since(began) > e.timeout:
			return true, withCure(fmt.Errorf("after %s, %w", e.timeout, cause), "kubectl copse tree %s shows its state. Run the command again, or raise --timeout.", e.c.namespace)
		case cause != said && time.Since(began) > quietWait:
			said = cause
			e.s.errOut.line("Waiting: %s.", string(cause))
		}
		return false, nil
	})
}

func (e *ensurer) step(ctx context.Context) error {
	// A name that cannot be read, for lack of the right or because it is no valid name, is left to the create.
	held, readErr := e.client.Get(ctx, e.template.Name, metav1.GetOptions{})
	if readErr != nil {
		return e.create(ctx, readErr)
	}
	state := stateOf(held.Status.Progress)
	switch {
	case held.DeletionTimestamp != nil, state.Reason == expiry.ReasonExpiring, state.Reason == expiry.ReasonExpired:
		return awaitsOldNamespace
	case state.Reason == expiry.ReasonBlocked:
		return withCure(fmt.Errorf("the namespace has expired, and its deletion is blocked: %s", state.Message),
			"Let the deletion finish, and run the command again. Or, to keep what is left of the namespace, run: %s", expiry.RenewCommand(held))
	case state.Reason == "NotOwned":
		return withCure(fmt.Errorf("a Subnamespace of that name already exists, but %s", state.Message),
			"Choose another name, or run kubectl copse delete %s -n %s first.", held.Name, held.Namespace)
	case isDisowned(state.Reason):
		return e.replace(ctx, held)
	case e.spec.TTL == nil && held.Status.ExpiresAt != nil && time.Now().After(held.Status.ExpiresAt.Time):
		return withCure(errors.New("the Subnamespace already exists, but its ttl has run out"), "Give --ttl to renew it.")
	}
	if e.result == nil || e.result.UID != held.UID {
		if err := e.update(ctx, held); err != nil {
			return err
		}
		held = e.result
	}
	if e.dry {
		return nil
	}
	e.result = held
	return e.checkUsable(ctx, held)
}

// create makes the Subnamespace. The server answers once its namespace can be used.
func (e *ensurer) create(ctx context.Context, readErr error) error {
	sub := e.template.DeepCopy()
	e.applyTo(&sub.Spec)
	created, err := e.client.Create(ctx, sub, metav1.CreateOptions{DryRun: e.dry.option()})
	switch {
	case err == nil:
		e.result, e.outcome = created, "created"
		return nil
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) && apierrors.IsAlreadyExists(err):
		return awaitsOldNamespace
	case apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(readErr):
		return errors.Join(err, readErr)
	}
	// A job that was quicker may have taken the name, or the last place in a quota.
	if _, readErr := e.client.Get(ctx, sub.Name, metav1.GetOptions{}); readErr == nil {
		return awaitsOtherWriter
	}
	return err
}

// replace deletes a Subnamespace whose namespace is gone, so that the next step makes both anew, with the same settings.
func (e *ensurer) replace(ctx context.Context, held *v1alpha1.Subnamespace) error {
	e.template = successorOf(held)
	e.s.Warn(fmt.Sprintf("namespace %s was deleted, so its Subnamespace is replaced", held.Name))
	options := metav1.NewPreconditionDeleteOptions(string(held.UID))
	options.PropagationPolicy = new(metav1.DeletePropagationOrphan) // the status may be stale, and this must never delete a namespace
	options.DryRun = e.dry.option()
	err := e.client.Delete(ctx, held.Name, *options)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting the Subnamespace whose namespace is gone: %w", err)
	}
	return awaitsOldNamespace
}

// update applies the flags to a Subnamespace, provided that it is still as it was read. So it never renews one whose expiry has begun.
func (e *ensurer) update(ctx context.Context, held *v1alpha1.Subnamespace) error {
	next := held.DeepCopy()
	e.applyTo(&next.Spec)
	outcome := "updated"
	switch {
	case e.spec.TTL != nil && held.Spec.TTL == nil:
		e.s.Warn(fmt.Sprintf("namespace %s already existed with no ttl; Copse will now delete it when the new ttl runs out", held.Name))
	case e.spec.TTL != nil:
		outcome = "renewed"
		markRenewed(next)
	case equality.Semantic.DeepEqual(next.Spec, held.Spec):
		e.result, e.outcome = held, "unchanged"
		return nil
	}
	patch, err := patchBetween(held, next)
	if err != nil {
		return err
	}
	written, err := e.client.Patch(ctx, held.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: e.dry.option()})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return awaitsOtherWriter
	}
	if err == nil {
		e.result, e.outcome = written, outcome
	}
	return err
}

// markRenewed has the next write of a Subnamespace start its ttl afresh.
func markRenewed(sub *v1alpha1.Subnamespace) {
	metav1.SetMetaDataAnnotation(&sub.ObjectMeta, v1alpha1.RenewAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
}

// patchBetween returns a merge patch that holds the resourceVersion, and so applies to that version alone.
func patchBetween(held, next *v1alpha1.Subnamespace) ([]byte, error) {
	unversioned := held.DeepCopy()
	unversioned.ResourceVersion = ""
	before, beforeErr := json.Marshal(unversioned)
	after, err := json.Marshal(next)
	if err := errors.Join(beforeErr, err); err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(before, after, next)
}

// checkUsable asks of a namespace that someone else made what the server asks before it answers a create.
// It reads the namespace itself, because the Subnamespace's status may be behind.
func (e *ensurer) checkUsable(ctx context.Context, sub *v1alpha1.Subnamespace) error {
	state := stateOf(sub.Status.Progress)
	if sub.Status.ObservedGeneration != sub.Generation || state.Condition == v1alpha1.ConditionReconciling {
		return pending("the namespace has not yet received everything that it inherits")
	}
	isStalled := state.Condition == v1alpha1.ConditionStalled
	namespace, err := e.c.kube.CoreV1().Namespaces().Get(ctx, sub.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && namespace.DeletionTimestamp != nil:
		return awaitsOldNamespace
	case apierrors.IsForbidden(err):
		return e.withoutAccess(sub, state)
	case err != nil:
		return err
	case namespace.UID != sub.Status.NamespaceUID || namespace.Labels[v1alpha1.ParentLabel] != sub.Namespace:
		return pending("the namespace has moved or been replaced, and Copse has not yet updated the Subnamespace's status")
	}
	_, err = e.c.kube.CoreV1().ServiceAccounts(sub.Name).Get(ctx, "default", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return pending("the namespace has no default ServiceAccount yet")
	}
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	if isStalled {
		e.s.Warn(fmt.Sprintf("namespace %s exists, but %s", sub.Name, state.Message))
	}
	return nil
}

// withoutAccess decides for a caller who may not read the namespace. Some roles make namespaces only for others, and must go by the status.
func (e *ensurer) withoutAccess(sub *v1alpha1.Subnamespace, state v1alpha1.Verdict) error {
	if e.deniedSince.IsZero() {
		e.deniedSince = time.Now()
	}
	switch {
	case time.Since(e.deniedSince) < accessPatience:
		return pending("you do not have access to the namespace yet")
	case state.Condition != v1alpha1.ConditionReady:
		return fmt.Errorf("the Subnamespace already exists, but you may not read its namespace, and it is Stalled: %s", state.Message)
	}
	e.s.Warn(fmt.Sprintf("the Subnamespace %s is Ready, but you may not read its namespace", sub.Name))
	return nil
}
