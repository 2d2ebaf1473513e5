package membership

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// expirer ends the Subnamespaces whose ttl has run out, on the leader. core/expiry decides when.
//
// The queue timing works from the watch, and only warns. The queue deleting starts each turn from a consistent read.
// They are apart so that no warning waits behind a large subtree.
type expirer struct {
	*Engine
	timing, deleting work.Queue[objects.Key]
	probing          *work.Single
	unbinding        *work.Single
	// warningShares and deletingShares bound what one tenant's ttls have Copse ask of the cluster.
	warningShares, deletingShares work.Shares
	pace                          view.StatusPace[*v1alpha1.Subnamespace]
	// acceptedAt is read before the queues of a term start.
	acceptedAt time.Time

	mu sync.Mutex // guards the maps, which last for a term. Only a key's own job in deleting uses its attempt.
	// warnings has an entry for each Subnamespace that has been warned of, and attempts for each that is being deleted.
	warnings map[objects.Key]expiry.Warning
	attempts map[objects.Key]*attempt
}

func newExpirer(e *Engine) *expirer {
	x := &expirer{Engine: e, warnings: map[objects.Key]expiry.Warning{}, attempts: map[objects.Key]*attempt{}}
	x.timing = work.Queue[objects.Key]{Name: "expiry_warnings", Workers: 2, Keys: x.keysWithTTL, Path: e.Forest.PathOf, Job: x.schedule}
	x.deleting = work.Queue[objects.Key]{Name: "expiry_deletes", Workers: 4, Keys: x.dueKeys, Path: x.pathOf, Job: x.expire}
	x.probing = work.NewSingle("expiry_probe", 0, x.probe)
	x.unbinding = work.NewSingle("expiry_bindings", unbindDelay, x.unbind)
	x.pace = view.NewStatusPace[*v1alpha1.Subnamespace](&x.deleting)
	return x
}

// pathOf returns the path of the namespace that expires, so that the children of a root count as a tenant each.
func (x *expirer) pathOf(key objects.Key) []string {
	return append(slices.Clip(x.Forest.PathOf(key)), key.Name)
}

func (x *expirer) keysWithTTL() []objects.Key {
	return slices.DeleteFunc(x.Subnamespaces.Keys(), func(key objects.Key) bool { return !x.hasTTL(key) })
}

func (x *expirer) hasTTL(key objects.Key) bool {
	sub, found := x.Subnamespaces.Get(key)
	return found && sub.Spec.TTL != nil
}

// changed enqueues a Subnamespace that has a ttl, or of which something is remembered.
func (x *expirer) changed(key objects.Key) {
	x.mu.Lock()
	_, isWarned := x.warnings[key]
	_, isAttempted := x.attempts[key]
	x.mu.Unlock()
	if isWarned || x.hasTTL(key) {
		x.timing.Add(key)
	}
	if isAttempted {
		x.deleting.AddAfter(key, shortestPause)
	}
}

// lead runs one term. It forgets the last term's warnings, since nothing is known of the time in between.
func (x *expirer) lead(ctx context.Context) {
	x.mu.Lock()
	clear(x.warnings)
	clear(x.attempts)
	x.mu.Unlock()
	err := wait.PollUntilContextCancel(ctx, expiry.ProbeInterval, true, func(ctx context.Context) (bool, error) {
		var err error
		x.acceptedAt, err = x.StoreAcceptedAt(ctx)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Nothing expires until this can be read")
		}
		return err == nil, nil
	})
	if err != nil {
		return
	}
	work.Together(ctx, x.timing.Run, x.deleting.Run, x.probing.Run, x.unbinding.Run)
}

func (x *expirer) next(sub *v1alpha1.Subnamespace) (expiry.Step, time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return expiry.Next(sub, x.warnings[objects.KeyOf(sub)], x.acceptedAt, time.Now())
}

// schedule takes the next step for a Subnamespace as the watch has it. A stale one costs at most a needless Event.
func (x *expirer) schedule(ctx context.Context, key objects.Key) error {
	sub, found := x.Subnamespaces.Get(key)
	if !found || sub.Spec.TTL == nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.warnings, key)
		return nil
	}
	step, delay := x.next(sub)
	switch step {
	case expiry.Wait:
		x.timing.AddAfter(key, delay)
	case expiry.Restart:
		restarted := sub.DeepCopy()
		expiry.Start(restarted, x.acceptedAt)
		return view.WriteStatus(ctx, x.Own.Subnamespaces(sub.Namespace), sub, restarted)
	case expiry.Warn:
		return x.warn(ctx, sub)
	case expiry.Delete:
		x.deleting.Add(key)
	case expiry.Rest:
		if expiry.ReasonOf(sub) == expiry.ReasonWarningFailed && sub.DeletionTimestamp == nil {
			return writeVerdict(ctx, x.Own.Subnamespaces(sub.Namespace), sub, conditions.Reconciling("Warned", "Copse has written the Event that warns of its expiry"))
		}
	}
	return nil
}

// writeVerdict writes a Subnamespace's conditions. It meets a conflict if the Subnamespace has changed since it was read.
func writeVerdict(ctx context.Context, client view.StatusClient[*v1alpha1.Subnamespace], sub *v1alpha1.Subnamespace, verdict conditions.Verdict) error {
	updated := sub.DeepCopy()
	updated.Status.Progress = verdict.At(sub.Generation)
	return view.WriteStatus(ctx, client, sub, updated)
}

// expiresAt returns the end of the Subnamespace that owns a namespace, or nil. One of that name elsewhere is someone else's business.
func (e *Engine) expiresAt(name, parent string) *metav1.Time {
	sub, found := e.Subnamespaces.Get(objects.Key{Namespace: parent, Name: name})
	if !found || sub.Status.ExpiresAt == nil || !owns(e.Forest.Rules(), sub, e.Forest.Namespace(name)) {
		return nil
	}
	return sub.Status.ExpiresAt.DeepCopy()
}
