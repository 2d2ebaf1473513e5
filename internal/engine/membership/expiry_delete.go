package membership

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// An expiry that gets nowhere pauses for a quarter of the time that this has lasted, within these bounds.
	shortestPause, longestPause = 250 * time.Millisecond, 30 * time.Second
	// stallAfter is how long an expiry may get nowhere before it is Stalled. It goes on trying.
	stallAfter = 30 * time.Second
	// turnTimeout bounds one turn, and longestCharge is the most that one counts for in its tenant's share.
	turnTimeout, longestCharge = 30 * time.Second, 3 * time.Second
)

// attempt is what the leader remembers of an expiry between its turns. Losing it costs only time.
type attempt struct {
	uid        types.UID
	generation int64
	// progressed is when the expiry last got somewhere, and resumes is when its pause ends.
	progressed, resumes time.Time
	// leaves has the latest look at each namespace that is being emptied or is terminating.
	leaves map[string]look
}

// expiryTurn is one turn of one expiry.
type expiryTurn struct {
	*expirer
	*attempt
	// sub is the Subnamespace as this turn has read or written it.
	sub *v1alpha1.Subnamespace
	// hurries asks for the next turn to come soon, although this one may have got nowhere.
	hurries bool
}

// obstacle says why an expiry is not done. The zero value is no obstacle.
type obstacle struct {
	message string
	gravity gravity
}

// gravity says when an obstacle makes an expiry Stalled: never, after stallAfter, or at once.
type gravity int

const (
	takesTime gravity = iota - 1
	mayPass
	needsHelp
)

func obstacleOf(err error) obstacle {
	if isDenial(err) {
		return obstacle{err.Error(), needsHelp}
	}
	return obstacle{err.Error(), mayPass}
}

// isDenial reports whether a guard, a policy or a quota has refused a request. Each kind of them has its own status code.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

func (x *expirer) isDue(key objects.Key) bool {
	sub, found := x.Subnamespaces.Get(key)
	if !found {
		return false
	}
	step, _ := x.next(sub)
	return step == expiry.Delete
}

func (x *expirer) dueKeys() []objects.Key {
	return slices.DeleteFunc(x.keysWithTTL(), func(key objects.Key) bool { return !x.isDue(key) })
}

// expire takes one turn at deleting a Subnamespace whose notice is over, unless a consistent read shows a renewal.
func (x *expirer) expire(ctx context.Context, key objects.Key) error {
	if pause := x.pauseLeft(key); pause > 0 {
		x.deleting.AddAfter(key, pause)
		return nil
	}
	path, began := x.pathOf(key), time.Now()
	if !x.deletingShares.TryCharge(path, 0) {
		x.deleting.AddAfter(key, time.Second)
		return nil
	}
	// A turn mostly waits for kube-apiserver, so half of it counts. That lets a tree keep one of the workers busy.
	defer func() { x.deletingShares.Owe(path, min(time.Since(began)/2, longestCharge)) }()

	sub, err := x.Own.Subnamespaces(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		x.forget(key)
		return nil
	}
	if err != nil {
		return err
	}
	if step, _ := x.next(sub); step != expiry.Delete {
		x.forget(key)
		return nil
	}
	turning, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	// This also shows that the read was not of a store that has just been set back.
	if err := x.ProbeRenewals(turning); err != nil {
		return err
	}
	t := &expiryTurn{expirer: x, attempt: x.attemptAt(sub), sub: sub}
	met, err := t.advance(request.WithUser(turning, &user.DefaultInfo{Name: user.APIServerUser}))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || ctx.Err() != nil {
		return err
	}
	if err != nil {
		met = obstacleOf(err)
	}
	if met == (obstacle{}) {
		klog.FromContext(ctx).Info("A Subnamespace has expired", "subnamespace", key, "expiresAt", sub.Status.ExpiresAt)
		x.forget(key)
		return nil
	}
	return t.pause(ctx, met, began)
}

// pauseLeft returns how long an expiry has yet to pause. Only a change of its spec, or its renewal, cuts that short.
func (x *expirer) pauseLeft(key objects.Key) time.Duration {
	x.mu.Lock()
	last := x.attempts[key]
	x.mu.Unlock()
	sub, found := x.Subnamespaces.Get(key)
	if last == nil || !found || sub.UID != last.uid || sub.Generation != last.generation || !x.isDue(key) {
		return 0
	}
	return time.Until(last.resumes)
}

func (x *expirer) attemptAt(sub *v1alpha1.Subnamespace) *attempt {
	x.mu.Lock()
	defer x.mu.Unlock()
	key := objects.KeyOf(sub)
	if last := x.attempts[key]; last == nil || last.uid != sub.UID || last.generation != sub.Generation {
		x.attempts[key] = &attempt{uid: sub.UID, generation: sub.Generation, progressed: time.Now(), leaves: map[string]look{}}
	}
	return x.attempts[key]
}

// forget ends an attempt, and has its bindings deleted.
func (x *expirer) forget(key objects.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.attempts[key] != nil {
		delete(x.attempts, key)
		x.unbinding.Trigger()
	}
}

// advance does what can be done now. It returns no obstacle and no error once the Subnamespace is deleted.
func (t *expiryTurn) advance(ctx context.Context) (obstacle, error) {
	r, err := t.newReader(ctx)
	if err != nil {
		return obstacle{}, err
	}
	namespace, err := r.namespace(t.sub.Name)
	if err != nil {
		return obstacle{}, err
	}
	isOwned := owns(r.rules, t.sub, namespace)
	if left := objects.LongestWrite - time.Since(t.sub.CreationTimestamp.Time); !isOwned && t.sub.Status.NamespaceUID == "" && left > 0 {
		return obstacle{"its create may still be under way", takesTime}, nil
	}
	// The guards judge the whole subtree before each turn, since it may have gained a child or a volume claim.
	if err := t.deleteRecord(ctx, t.sub, metav1.DryRunAll); err != nil {
		return obstacle{}, err
	}
	if isOwned && namespace.DeletionTimestamp == nil && t.sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyDelete {
		met, err := t.emptySubtree(r)
		if err != nil || met != (obstacle{}) {
			return met, err
		}
	}
	if err := t.commit(ctx, conditions.Reconciling(expiry.ReasonExpired, "its ttl has run out, and it is being deleted")); err != nil {
		return obstacle{}, err
	}
	return obstacle{}, t.deleteRecord(ctx, t.sub)
}

// deleteRecord is the ordinary delete of a Subnamespace, of just the version given.
func (x *expirer) deleteRecord(ctx context.Context, sub *v1alpha1.Subnamespace, dryRun ...string) error {
	return x.Own.Subnamespaces(sub.Namespace).Delete(ctx, sub.Name, metav1.DeleteOptions{
		DryRun: dryRun, Preconditions: &metav1.Preconditions{UID: &sub.UID, ResourceVersion: &sub.ResourceVersion},
	})
}

// commit stores that a stage of the expiry begins. It fails if the Subnamespace has changed since it was read,
// so a renewal either comes first and wins, or comes after and is told. That holds however long the leader stood still in between.
func (t *expiryTurn) commit(ctx context.Context, stage conditions.Verdict) error {
	marked := t.sub.DeepCopy()
	marked.Status.Progress = stage.At(marked.Generation)
	conditions.SetTransitionTimes(&marked.Status.Progress, t.sub.Status.Conditions, metav1.Now())
	written, err := t.Own.Subnamespaces(marked.Namespace).UpdateStatus(ctx, marked, metav1.UpdateOptions{})
	if err == nil {
		t.sub = written
	}
	return err
}

// pause reports an obstacle in the status, and enqueues the next turn.
func (t *expiryTurn) pause(ctx context.Context, met obstacle, began time.Time) error {
	idle := time.Since(t.progressed)
	pause := min(max(idle/4, shortestPause), longestPause)
	if t.hurries {
		pause = shortestPause
	}
	t.resumes = time.Now().Add(pause)
	t.deleting.AddAfter(objects.KeyOf(t.sub), pause)

	reason := expiry.ReasonOf(t.sub)
	staysStalled := reason == expiry.ReasonBlocked && t.progressed.Before(began)
	isStalled := met.gravity == needsHelp || met.gravity == mayPass && (staysStalled || idle > stallAfter)
	var verdict conditions.Verdict
	switch {
	case isStalled && expiry.HasBegun(t.sub):
		verdict = conditions.Stalled(expiry.ReasonBlocked, "its ttl has run out and Copse has begun to delete it, but cannot go on until you fix this: "+met.message)
	case isStalled:
		verdict = conditions.Stalled(expiry.ReasonRefused, "its ttl has run out, but Copse cannot delete it; renew it, or fix this: "+met.message)
	case reason == expiry.ReasonExpiring || reason == expiry.ReasonBlocked:
		verdict = conditions.Reconciling(expiry.ReasonExpiring, "its ttl has run out, and Copse is deleting it from the leaves up: "+met.message)
	default: // if the last delete has failed, it may yet land, so renewals are still refused.
		klog.FromContext(ctx).Info("An expiry will be tried again", "subnamespace", objects.KeyOf(t.sub), "cause", met.message)
		return nil
	}
	return writeVerdict(ctx, t.pace.Wrap(t.Own.Subnamespaces(t.sub.Namespace)), t.sub, verdict)
}
