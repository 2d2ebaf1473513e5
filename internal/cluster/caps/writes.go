package caps

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/room"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// deleteLag is how long a write that does not fit waits for deletes that the informers have yet to show.
	deleteLag = 200 * time.Millisecond
	// informerLag is how long a write waits for the informers to list, or to show the writes before it.
	informerLag = 2 * time.Second
	// A replica's unconfirmed writes may add a sixteenth of a tree's cap, in as many as eight trees at once.
	unconfirmedPart, unconfirmedTrees = 16, 8
	// retryAfterSeconds makes client-go's ten retries outlast PaceWindow.
	retryAfterSeconds = 2
)

// write is one create or update of a stored kind.
type write struct {
	id            objectID
	object        metav1.Object
	before, after room.Size
}

func newWrite(resource string, next, old metav1.Object) write {
	return write{id: objectID{resource, objects.KeyOf(next)}, object: next, before: room.SizeOf(old), after: room.SizeOf(next)}
}

// growth returns the room that a write needs. One that starts a gate raises its floor, and so can need room even if it shrinks the object.
func (w write) growth() int64 {
	return max(w.after.Charged-w.before.Charged, 0)
}

// reservation is the room of a write that the informer has yet to show.
type reservation struct {
	id      objectID
	amount  int64
	release func() // of the budget of unconfirmed writes
	// written is the write's revision, once it has landed. seen is the latest revision at which the informer has shown the object.
	written, seen uint64
}

// IsOwn reports whether a request is Copse's own, such as the write of a status. No cap applies to those.
func IsOwn(ctx context.Context) bool {
	who, found := request.UserFrom(ctx)
	return found && who.GetName() == user.APIServerUser
}

// Check returns the refusal of a write that would pass a cap on size. It counts nothing, so it suits a dry run. old is nil for a create.
func (u *Usage) Check(ctx context.Context, resource string, next, old metav1.Object) error {
	if IsOwn(ctx) {
		return nil
	}
	return u.check(ctx, newWrite(resource, next, old))
}

// Admit decides on a write that is about to go to etcd, and holds its room. old is nil for a create.
// Call done with the revision at which the write has landed, or with zero if it has failed.
func (u *Usage) Admit(ctx context.Context, resource string, next, old metav1.Object) (done func(revision uint64), err error) {
	w, nothingHeld := newWrite(resource, next, old), func(uint64) {}
	// A delete writes to an object that has finalizers, and adds only a timestamp and the garbage collector's finalizer.
	if info, found := request.RequestInfoFrom(ctx); found && (info.Verb == "delete" || info.Verb == "deletecollection") {
		return nothingHeld, u.awaitPace(ctx, w)
	}
	if err := u.check(ctx, w); err != nil {
		return nil, err
	}
	if old != nil && len(next.GetFinalizers()) < len(old.GetFinalizers()) {
		err = u.awaitPace(ctx, w)
	} else {
		err = u.takePace(w)
	}
	if err != nil || w.growth() == 0 {
		return nothingHeld, err
	}
	return u.reserve(ctx, w)
}

func (u *Usage) check(ctx context.Context, w write) error {
	if w.after.Written > u.settings.ObjectSize && w.after.Written > w.before.Written {
		return u.refuseObject(w)
	}
	if w.growth() == 0 {
		return nil
	}
	if wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, informerLag, true, func(context.Context) (bool, error) { return u.hasSynced(), nil }) != nil {
		return apierrors.NewTooManyRequests("Copse is still counting what is stored; try again", retryAfterSeconds)
	}
	var level room.Level
	var isFull bool
	u.await(ctx, deleteLag, func() bool {
		u.mu.Lock()
		defer u.mu.Unlock()
		level, isFull = u.charged.Full(u.limits(), u.PathOf(w.id.Namespace), w.growth())
		return !isFull
	})
	if isFull {
		return u.refuseGrowth(w, level)
	}
	return nil
}

// await reports whether a condition comes to hold within patience.
func (u *Usage) await(ctx context.Context, patience time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return u.changed.Until(ctx, condition) == nil
}

// takePace refuses at once, because a request that waited would hold one of kube-apiserver's seats, which all tenants share.
func (u *Usage) takePace(w write) error {
	if u.pace.Take(u.PathOf(w.id.Namespace), w.after) {
		return nil
	}
	WriteRate.CountRefusal()
	return apierrors.NewTooManyRequests(fmt.Sprintf("Copse's objects are being written too fast: each tree may write %s a second, "+
		"which its subtrees share; try again in a few seconds, or ask a cluster admin to raise --max-tree-write-rate", inUnits(u.settings.TreeWriteRate)), retryAfterSeconds)
}

// awaitPace is for the steps of a deletion, which are never refused. They still count, or finalizers would be a way to rewrite an object without end.
func (u *Usage) awaitPace(ctx context.Context, w write) error {
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		return u.pace.Take(u.PathOf(w.id.Namespace), w.after), nil
	})
}

func (u *Usage) reserve(ctx context.Context, w write) (done func(revision uint64), err error) {
	held := &reservation{id: w.id, amount: w.growth()}
	if !u.await(ctx, informerLag, func() (isTaken bool) {
		held.release, isTaken = u.unconfirmed.Take(u.PathOf(w.id.Namespace), held.amount)
		return isTaken
	}) {
		Unconfirmed.CountRefusal()
		return nil, apierrors.NewTooManyRequests("Copse is still counting the earlier writes in this tree; try again", retryAfterSeconds)
	}

	u.mu.Lock()
	defer u.mu.Unlock()
	if level, isFull := u.charged.Full(u.limits(), u.PathOf(w.id.Namespace), held.amount); isFull {
		held.release()
		u.changed.Fire()
		return nil, u.refuseGrowth(w, level)
	}
	u.add(w.id, room.Size{Charged: held.amount})
	u.reservations[w.id] = append(u.reservations[w.id], held)
	return func(revision uint64) { u.finish(held, revision) }, nil
}

func (u *Usage) finish(held *reservation, revision uint64) {
	defer u.changed.Fire()
	u.mu.Lock()
	defer u.mu.Unlock()
	if revision == 0 {
		u.end(held)
		return
	}
	held.written = revision
	if u.endIfSeen(held) {
		return
	}
	// An informer that lists again never shows an object that came and went meanwhile.
	time.AfterFunc(objects.LongestWrite, func() { u.finish(held, 0) })
}

func (u *Usage) endIfSeen(held *reservation) (isSeen bool) {
	isSeen = held.written != 0 && held.seen >= held.written
	if isSeen {
		u.end(held)
	}
	return isSeen
}

// end gives a reservation's room back, unless it has ended already.
func (u *Usage) end(held *reservation) {
	at := slices.Index(u.reservations[held.id], held)
	if at < 0 {
		return
	}
	u.reservations[held.id] = slices.Delete(u.reservations[held.id], at, at+1)
	if len(u.reservations[held.id]) == 0 {
		delete(u.reservations, held.id)
	}
	u.add(held.id, room.Size{Charged: -held.amount})
	held.release()
}

func (u *Usage) refuseObject(w write) error {
	ObjectSize.CountRefusal()
	kind := v1alpha1.SchemeGroupVersion.WithKind(reflect.TypeOf(w.object).Elem().Name()).GroupKind()
	return apierrors.NewInvalid(kind, w.id.Name, field.ErrorList{field.Forbidden(room.LargestPart(w.object), fmt.Sprintf(
		"the object's metadata and spec would take %d bytes, and the cap is %d; shorten this field, which is the largest, or ask a cluster admin to raise --max-object-size",
		w.after.Written, u.settings.ObjectSize))})
}

func (u *Usage) refuseGrowth(w write, full room.Level) error {
	reached, why := u.explain(full, u.PathOf(w.id.Namespace), w.growth())
	reached.CountRefusal()
	return apierrors.NewForbidden(v1alpha1.Resource(w.id.resource), w.id.Name, errors.New(why))
}

// explain says why a subtree on a path has no room for an amount more, and which cap is the cause.
func (u *Usage) explain(full room.Level, path []string, amount int64) (reached Cap, why string) {
	place := "namespace " + full.Name + " and below"
	switch full.Name {
	case noTree:
		place = "the namespaces outside trees"
	case clusterScoped:
		place = "the cluster-scoped kinds"
	}
	reached, origin, flag := TreeSize, "this subtree's share of the tree's space", "--max-tree-size"
	switch {
	case !full.IsShared:
		origin = "the cap on a tree"
	case full.Name == path[0]:
		reached, origin, flag = StoreSize, "this tree's share of the space for all trees", "--max-store-size"
	}
	return reached, fmt.Sprintf("not enough space under the storage cap for %s more: Copse's objects in %s count as %s and may use %s, which is %s; "+
		"delete or shrink some of them (kubectl get copse lists them), or ask a cluster admin to raise %s", inUnits(amount), place, inUnits(full.Used), inUnits(full.Room), origin, flag)
}
