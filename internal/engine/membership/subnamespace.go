package membership

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// CheckCreate says whether the user in ctx could create a Subnamespace now. It changes nothing.
// Unless the create is a dry run, Provide decides again.
func (e *Engine) CheckCreate(ctx context.Context, sub *v1alpha1.Subnamespace, isDryRun bool) error {
	w := write{sub.Name, rehearsal, true}
	if isDryRun {
		w.kind = byCopse
	}
	_, _, err := e.provide(ctx, sub, w)
	return err
}

// Provide makes or claims the namespace of a Subnamespace that was just stored, and
// returns when the user in ctx can use it. After an error there is no new namespace.
func (e *Engine) Provide(ctx context.Context, sub *v1alpha1.Subnamespace) error {
	written, isClaim, err := e.provide(ctx, sub, write{sub.Name, byCopse, false})
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	missing := e.awaitInForce(waiting, sub.Name, objects.Revision(written.GetResourceVersion()))
	// A new namespace is born with its allow-lists, so kube-apiserver never sees it without them.
	if missing == "" && isClaim {
		missing = e.awaitListsSeen(waiting, sub.Name)
	}
	if missing == "" {
		missing = e.awaitUsable(waiting, sub.Name)
	}
	if missing != "" {
		warning.AddWarning(ctx, "", fmt.Sprintf("namespace %s exists, but %s", sub.Name, missing))
	}
	return nil
}

func (e *Engine) provide(ctx context.Context, sub *v1alpha1.Subnamespace, w write) (written metav1.Object, isClaim bool, err error) {
	r, err := e.newReader(ctx)
	if err != nil {
		return nil, false, err
	}
	var dryRun []string
	if w.isDryRun {
		dryRun = []string{metav1.DryRunAll}
	}
	// If a namespace of this name appears or changes between the decision and the write, the create is decided again.
	lostRace := false
	err = retry.OnError(retry.DefaultRetry, func(error) bool { return lostRace }, func() error {
		lostRace = false
		t, err := r.takeTurn(w, func(r *reader) (decision, error) { return r.decider().decideCreate(sub) })
		if err != nil {
			return err
		}
		defer t.done()
		desired, err := e.withQuotaLabels(ctx, t.to, t.to.DesiredAs(sub))
		if err != nil {
			return err
		}
		delete(desired.Annotations, v1alpha1.RetainedAnnotation)
		old := t.reader.read[sub.Name]
		isClaim = old != nil
		if !isClaim {
			written, err = e.Host.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: *desired}, metav1.CreateOptions{DryRun: dryRun})
		} else {
			written, err = client.WriteNamespaceKeys(ctx, e.Host.CoreV1().Namespaces(), old, desired, dryRun)
		}
		lostRace = apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err)
		if err == nil {
			e.warnOfMovedEnd(ctx, t.decision)
			e.warnOfEarlierEnd(ctx, sub)
		}
		return err
	})
	return written, isClaim, err
}

// CheckUpdate decides on an update of a Subnamespace. The caller calls done once that has landed or failed.
func (e *Engine) CheckUpdate(ctx context.Context, sub, old *v1alpha1.Subnamespace, isDryRun bool) (done func(), err error) {
	lateness, err := checkRenewal(sub, old)
	if err != nil {
		return nil, err
	}
	warning.AddWarning(ctx, "", lateness) // it skips an empty one
	if expiry.IsRenewal(sub, old) {
		e.warnOfEarlierEnd(ctx, sub)
	}
	if sub.Generation == old.Generation {
		return func() {}, nil
	}
	r, err := e.newReader(ctx)
	if err != nil {
		return nil, err
	}
	position, err := r.decider().positionOf(sub)
	if err != nil {
		return nil, err
	}
	if err := r.decider().checkTenantKeys(sub, old, position); err != nil {
		return nil, err
	}
	if err := r.decider().checkExpiry(sub, old, position); err != nil {
		return nil, err
	}
	if sub.Spec.DeletionPolicy == old.Spec.DeletionPolicy || sub.Spec.DeletionPolicy != v1alpha1.DeletionPolicyRetain {
		return func() {}, nil
	}
	done, err = r.keep(sub, isDryRun)
	return done, forbidden(subnamespaces, sub.Name, err)
}

// awaitUsable waits until the caller may create Subnamespaces in the new namespace, which shows that kube-apiserver
// honours the copied bindings, and until the default ServiceAccount exists, without which no pod is admitted.
func (e *Engine) awaitUsable(ctx context.Context, name string) (missing string) {
	who, _ := request.UserFrom(ctx)
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		if allowed, _ := e.Rights.Allows(ctx, who, access.Right{Verb: "create", Resource: subnamespaces, Namespace: name}); !allowed {
			missing = "your permissions in the parent have not reached it; use kubectl copse why to see whether your RoleBinding is copied"
		} else if _, err := e.Host.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{}); err != nil {
			missing = "it has no default ServiceAccount yet"
		} else {
			missing = ""
		}
		return missing == "", nil
	})
	return missing
}
