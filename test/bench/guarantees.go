package main

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// compareGuarantees creates pods in two trees like that of the suite pods. In one, each of the ten namespaces has a guarantee
// on all three limits. Each round uses up the guarantee on pods halfway through, and borrows from then on.
func compareGuarantees(ctx context.Context, b *bench, h *host) error {
	plain, plainErr := h.treeGround(ctx)
	shared, sharedErr := h.treeGroundIn(ctx, "guaranteed-")
	if err := errors.Join(plainErr, sharedErr); err != nil {
		return err
	}
	const patch = `{"spec":{"guaranteed":{"pods":"50","requests.cpu":"50","requests.memory":"50Gi"}}}`
	if err := inParallel(ctx, len(shared.namespaces), func(ctx context.Context, i int) error {
		return errorOf(h.admin.copse.TreeQuotas(shared.namespaces[i]).Patch(ctx, budget, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	}); err != nil {
		return err
	}
	usage, err := h.admin.copse.QuotaUsages("guaranteed-"+root).Get(ctx, budget, get)
	if err == nil {
		err = expect("pods set aside", usage.Status.UnusedGuarantees.Pods().Value(), 500)
	}
	if err != nil {
		return err
	}
	return b.compare(ctx, comparison{
		work: "Pod creates, ten guarantees", against: "The same tree with none", unit: "a second", copse: shared.rate, baseline: plain.rate, target: atLeast(0.95), on: h,
	})
}
