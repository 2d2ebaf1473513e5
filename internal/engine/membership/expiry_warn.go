package membership

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// probeTimeout bounds a probe, and the write of an Event.
	probeTimeout = 3 * time.Second
	// shortestProbeInterval bounds the probes when many notices end close together.
	shortestProbeInterval = 100 * time.Millisecond
	// warningCost is what a warning counts for in its tenant's share. That allows 60 at once, and then 10 a second.
	warningCost = 25 * time.Millisecond
)

// warn writes the Event that announces a Subnamespace's end, and starts its notice. It does not use a recorder, which may drop an Event in silence.
func (x *expirer) warn(ctx context.Context, sub *v1alpha1.Subnamespace) error {
	key := objects.KeyOf(sub)
	if !x.warningShares.TryCharge(x.pathOf(key), warningCost) {
		x.timing.AddAfter(key, time.Second)
		return nil
	}
	message := describeEnd(sub, expiry.NewWarning(sub, time.Now()).Until)
	about := corev1.ObjectReference{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "Subnamespace", Namespace: sub.Namespace, Name: sub.Name, UID: sub.UID}
	if err := x.writeEvent(ctx, about, message); err != nil {
		stalled := conditions.Stalled(expiry.ReasonWarningFailed,
			fmt.Sprintf("the Subnamespace cannot expire until Copse has written a warning Event; allow Copse to create Events in namespace %s: %v", sub.Namespace, err))
		if !isDenial(err) || expiry.ReasonOf(sub) == expiry.ReasonWarningFailed {
			return err
		}
		return cmp.Or(writeVerdict(ctx, x.Own.Subnamespaces(sub.Namespace), sub, stalled), err)
	}
	x.mu.Lock()
	x.warnings[key] = expiry.NewWarning(sub, time.Now())
	x.mu.Unlock()
	x.probing.TriggerAfter(shortestProbeInterval)
	x.timing.Add(key) // it may have gone meanwhile, or still say that the warning has failed

	// Those who work in the namespace may have no rights in its parent. They cannot put the end off by refusing this second Event.
	namespace := x.Forest.Namespace(sub.Name)
	if owns(x.Forest.Rules(), sub, namespace) && sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyDelete {
		about = corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Namespace: sub.Name, Name: sub.Name, UID: namespace.UID}
		if err := x.writeEvent(ctx, about, message); err != nil {
			klog.FromContext(ctx).V(2).Info("Could not warn in the namespace that expires", "namespace", sub.Name, "err", err)
		}
	}
	return nil
}

func describeEnd(sub *v1alpha1.Subnamespace, end time.Time) string {
	doomed := fmt.Sprintf("namespace %s and all that is in it", sub.Name)
	switch {
	case sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain:
		doomed = fmt.Sprintf("the Subnamespace %s, but not its namespace,", sub.Name)
	case sub.Spec.AllowCascadingDeletion:
		doomed = fmt.Sprintf("namespace %s, the namespaces below it and all that is in them", sub.Name)
	}
	return fmt.Sprintf("Copse deletes %s at %s, because its ttl of %s has then run out. To renew it: %s",
		doomed, end.UTC().Format(time.RFC3339), sub.Spec.TTL.Duration, expiry.RenewCommand(sub))
}

// writeEvent writes the one Event that an object has for its expiry. So renewals, however many, add nothing to the cluster's etcd.
func (x *expirer) writeEvent(ctx context.Context, about corev1.ObjectReference, message string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	events, now := x.Host.CoreV1().Events(about.Namespace), metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: about.Name + ".expiry." + string(about.UID)},
		InvolvedObject: about, Type: corev1.EventTypeWarning, Reason: "ExpiresSoon", Message: message,
		Source: corev1.EventSource{Component: "copse"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	patch, err := json.Marshal(event)
	if err != nil {
		return err
	}
	// The patch comes first, because a full quota on Events refuses a create even if the name is taken.
	_, err = events.Patch(ctx, event.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		_, err = events.Create(ctx, event, metav1.CreateOptions{})
	}
	return err
}

// probe finds out whether a renewal would be taken now, and tells each notice that is running. It does nothing while none is.
func (x *expirer) probe(ctx context.Context) error {
	if _, isAnyRunning := x.untilNextProbe(); !isAnyRunning {
		return nil
	}
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := x.ProbeRenewals(probing)
	if err != nil {
		klog.FromContext(ctx).V(1).Info("Nothing expires while it cannot be renewed", "err", err)
	}
	x.timing.Add(x.noteProbe(err == nil)...)
	delay, _ := x.untilNextProbe()
	if err != nil {
		delay = expiry.ProbeInterval
	}
	x.probing.TriggerAfter(delay)
	return nil
}

// noteProbe returns the Subnamespaces whose notice is now over or void.
func (x *expirer) noteProbe(hasSucceeded bool) (changed []objects.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now()
	for key, before := range x.warnings {
		after, holds := before.AfterProbe(now, hasSucceeded)
		x.warnings[key] = after
		if !holds {
			delete(x.warnings, key)
		}
		if !holds || after.IsOver() != before.IsOver() {
			changed = append(changed, key)
		}
	}
	return changed
}

func (x *expirer) untilNextProbe() (delay time.Duration, isAnyRunning bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delay = expiry.ProbeInterval
	for _, warning := range x.warnings {
		if !warning.IsOver() {
			delay, isAnyRunning = min(delay, time.Until(warning.Until)), true
		}
	}
	return max(delay, shortestProbeInterval), isAnyRunning
}
