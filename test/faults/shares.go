package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
)

// This file has the client of a guaranteed share, and the judges of that guarantee.

// fillShare creates pods until the guarantee is used up. It deletes none meanwhile, so no refusal can be due to a delete that Copse has yet to see.
func (w *workload) fillShare(namespace string, pace time.Duration) {
	w.inShare = w.before.charged(pods, namespace)
	var made int
	w.every(pace, func(*rand.Rand) {
		if len(w.inShare) >= guaranteed[namespace][pods] {
			return
		}
		made++
		fresh := key{pods, namespace, fmt.Sprintf("%s-%d-%d", namespace, w.round, made)}
		if w.send("create guaranteed pods", fresh, writesOf(fresh, present), func(ctx context.Context) error { return w.owner.create(ctx, fresh) }) == done {
			w.inShare = append(w.inShare, fresh)
		}
	})
}

// emptyShare leaves the guarantee unused for the next round.
func (w *workload) emptyShare() {
	for _, doomed := range w.inShare {
		w.send("delete "+pods, doomed, writesOf(doomed, absent), func(ctx context.Context) error {
			if err := w.owner.delete(ctx, doomed); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
}

// noShareTaken checks each create against every state: outside a guarantee, the root holds no more than its limit less that guarantee.
func noShareTaken(r round) (err error) {
	r.replay(func(c change, _ object, existed bool, now state) {
		limit := r.before[key{treeQuotas, root, budget}].limits[c.key.resource]
		for _, quota := range r.before.keysOf(treeQuotas) {
			amount := r.before[quota].guaranteed[c.key.resource]
			if existed || amount == 0 {
				continue
			}
			inside := now.charged(c.key.resource, quota.namespace)
			outside := len(now.charged(c.key.resource, root)) - len(inside)
			if outside > limit-amount && !slices.Contains(inside, c.key) {
				err = errors.Join(err, fmt.Errorf("guaranteed room taken: at revision %d, %s left %d of the %d of %s", c.revision, c.key, limit-outside, amount, quota))
			}
		}
	})
	return err
}

// noShareRefused wants no quota to keep out a pod that is within its guarantee. Only the subtree's own
// writes may: those that exist, and those that got no verdict and so may still hold their room.
func noShareRefused(r round) (err error) {
	for _, quota := range r.before.keysOf(treeQuotas) {
		amount := r.before[quota].guaranteed[pods]
		own := sets.New(r.before.charged(pods, quota.namespace)...)
		for _, earlier := range r.lately(failed, unanswered) {
			if earlier.about.resource == pods && earlier.about.namespace == quota.namespace {
				own.Insert(earlier.about)
			}
		}
		for _, sent := range r.requests {
			if sent.about.resource != pods || sent.about.namespace != quota.namespace || sent.writes[sent.about] != present {
				continue
			}
			if sent.outcome != refused {
				own.Insert(sent.about)
			} else if own.Len() < amount {
				err = errors.Join(err, fmt.Errorf("refused within a guarantee, with %d of %d taken: %s", own.Len(), amount, sent))
			}
		}
	}
	return err
}
