package quota

import (
	"cmp"
	"context"

	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/accounting"
)

// priceWrite adds the extended resources to the facts of a claim that is being written, once the DeviceClasses are known.
//
// A tenant can make claims say that they are for a pod, and several that are admitted side by side would
// each seem to be the first. So what the pod is already charged for is deducted only if the claim had that
// pod before this write, or if its author may create claims cluster-wide, as a scheduler may.
func (a *admitter) priceWrite(ctx context.Context, w *waiter) error {
	madeFor, earlier := w.after.PodClaim(), w.before.PodClaim()
	isBelieved := madeFor == nil || earlier != nil && earlier.PodUID == madeFor.PodUID
	if author, found := request.UserFrom(ctx); found && !isBelieved {
		var err error
		isBelieved, err = a.Rights.Allows(ctx, author, access.Right{Verb: "create", Resource: accounting.ResourceClaims})
		if err != nil {
			return err
		}
	}
	if priced := a.counters.PriceClaim(w.key.Namespace, w.after, isBelieved); priced != nil {
		w.after, w.isPriced = priced, true
	}
	if w.isPriced && w.before != nil {
		w.before = cmp.Or(a.counters.PriceClaim(w.key.Namespace, w.before, true), w.before)
	}
	return nil
}
