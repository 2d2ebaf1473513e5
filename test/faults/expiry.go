package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// This file has the workload's Subnamespaces that have a ttl, and their guarantees. Previews expire within the run.
// trailer's ttl outlasts it, and shows whether a fault has cost it time.

const (
	previewPrefix = root + "-preview-"
	previewTTL    = 3 * time.Second
	// overdueAfter outlasts a change of leader and the notice that the new one gives. A round does not wait for a preview that is less late.
	overdueAfter = 30 * time.Second
	// expiryBinding is the RoleBinding that Copse makes for itself in a namespace that expires.
	expiryBinding = "copse:expiry"

	createPreview = "create a preview"
	renew         = "renew"
	// storeLost lasts from when every replica reports a loss until the admin sets out to accept the store.
	storeLost = "store lost"
)

// errTooLate is the verdict on the renewal of a preview that is gone or going.
var errTooLate = errors.New("it has expired")

func isPreview(name string) bool { return strings.HasPrefix(name, previewPrefix) }

// ttlOf returns the ttl that the Subnamespace of a name has, or nil.
func ttlOf(name string) *metav1.Duration {
	switch {
	case isPreview(name):
		return &metav1.Duration{Duration: previewTTL}
	case name == trailer:
		return &metav1.Duration{Duration: 24 * time.Hour}
	}
	return nil
}

// runPreviews makes one preview in a round, so that the others have room too, and renews it up to three times. That can come just before its end.
// A namespace that a restore of the host has brought back is claimed in place of a new one.
func (w *workload) runPreviews(pace time.Duration) {
	var preview key
	var isMade bool
	var tries, renewals int
	unowned := slices.DeleteFunc(w.before.keysOf(namespaces), func(k key) bool {
		return !isPreview(k.name) || !w.before.isLive(k) || w.before.isLive(key{subnamespaces, red, k.name})
	})
	w.every(pace, func(random *rand.Rand) {
		switch {
		case !isMade:
			tries++
			preview = key{subnamespaces, red, fmt.Sprintf("%s%d-%d", previewPrefix, w.round, tries)}
			if tries == 1 && len(unowned) > 0 {
				preview.name = unowned[0].name
			}
			isMade = w.send(createPreview, preview, writesOf(preview, present), func(ctx context.Context) error { return w.red.create(ctx, preview) }) == done
			renewals = random.IntN(4)
		case renewals > 0 && random.IntN(3) == 0:
			renewals--
			w.renew(w.red, preview)
		}
	})
	w.every(4*pace, func(*rand.Rand) { w.renew(w.owner, key{subnamespaces, left, trailer}) })
}

func (w *workload) renew(who user, k key) {
	w.send(renew, k, nil, func(ctx context.Context) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%d"}}}`, v1alpha1.RenewAnnotation, time.Now().UnixNano())
		_, err := who.copse.Subnamespaces(k.namespace).Patch(ctx, k.name, types.MergePatchType, patch, metav1.PatchOptions{})
		if isPreview(k.name) && (apierrors.IsNotFound(err) || apierrors.IsConflict(err)) {
			return errors.Join(errTooLate, err)
		}
		return err
	})
}

// promise says that a namespace is not deleted from one time until another, because of a request.
type promise struct {
	from, until time.Time
	cause       request
}

// promisesTo lists what a name with a ttl was promised. A create binds even if it failed, since it may have made the namespace.
func (r round) promisesTo(name string) (promises []promise) {
	ttl, isMade := ttlOf(name).Duration, false
	for _, sent := range slices.Concat(r.earlier, r.requests) {
		switch {
		case sent.action == storeLost:
			promises = append(promises, promise{sent.start, sent.end.Add(ttl), sent})
		case sent.about.name != name:
		case sent.action == createPreview && sent.outcome != refused && !isMade:
			isMade = true
			promises = append(promises, promise{time.Time{}, sent.start.Add(ttl), sent})
		case sent.outcome == done && (sent.action == createPreview || sent.action == renew):
			promises = append(promises, promise{sent.end, sent.start.Add(ttl), sent})
		}
	}
	return promises
}

// expired lists the changes by which a preview's namespace began to terminate.
func (r round) expired() (changes []change) {
	r.replay(func(c change, old object, existed bool, _ state) {
		if c.key.resource == namespaces && isPreview(c.key.name) && existed && !old.isTerminating && c.next != nil && c.next.isTerminating {
			changes = append(changes, c)
		}
	})
	return changes
}

// nothingExpiresEarly judges by kube-apiserver's own time of the delete. That is cut to whole seconds, and an end is rounded up to them.
func nothingExpiresEarly(r round) (err error) {
	for _, c := range r.expired() {
		for _, p := range r.promisesTo(c.key.name) {
			if at := c.next.deletedAt; !at.Before(p.from) && at.Before(p.until) {
				err = errors.Join(err, fmt.Errorf("expired early: %s at %s, revision %d, despite %s", c.key.name, at.Format(time.TimeOnly), c.revision, p.cause))
			}
		}
	}
	return err
}

// noTimeIsLost wants trailer's end to show every acknowledged renewal, and to count from the acceptance of a store that was lost.
func noTimeIsLost(r round) (err error) {
	held, found := r.after[key{subnamespaces, left, trailer}]
	for _, p := range r.promisesTo(trailer) {
		if found && held.expiresAt.Before(p.until) {
			err = fmt.Errorf("time lost: %s expires at %s, despite %s", trailer, held.expiresAt, p.cause)
		}
	}
	return err
}

// expiredOnesGo wants no Subnamespace to be long past its end. One whose create was cut short has no namespace, and Copse waits for that.
func expiredOnesGo(r round) (err error) {
	for _, k := range r.after.keysOf(subnamespaces) {
		end := r.after[k].expiresAt
		if !end.IsZero() && r.ended.Sub(end) > overdueAfter && r.after.isLive(namespaceKey(k.name)) {
			err = errors.Join(err, fmt.Errorf("%s has not expired, and its end was at %s", k, end.Format(time.TimeOnly)))
		}
	}
	return err
}

// mayHaveExpired reports whether an object's absence is for nothingExpiresEarly to judge. A Subnamespace goes
// after its namespace, but a restore of the host can bring that back.
func (r round) mayHaveExpired(k key) bool {
	isOwn := k.resource == namespaces || k.resource == subnamespaces
	return isOwn && isPreview(k.name) && (!r.after.isLive(namespaceKey(k.name)) || strings.HasPrefix(r.fault, restoreHost))
}
