package cli

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/fit"
)

// explainShortage says why a workload is short of pods. If no TreeQuota is known to be the cause, it quotes the workload's controller.
func (q *inquiry) explainShortage(ctx context.Context) error {
	if q.object == nil {
		return nil
	}
	if failure := fit.CreateFailureOf(q.object); failure != "" {
		q.ShortOfPods = "its controller could not create a pod: " + failure
	}
	return q.findRefusingQuotas(ctx)
}

// findRefusingQuotas names the quotas that refuse a workload's next pod, in the same way as the server does for a check's blocker.
// What it finds replaces the controller's message, which the controller does not keep up to date.
func (q *inquiry) findRefusingQuotas(ctx context.Context) error {
	shortage := fit.ShortageOf(q.object)
	if shortage == nil {
		return nil
	}
	applied, err := q.appliedQuotas(ctx, q.Namespace)
	if apierrors.IsForbidden(err) {
		return nil // findCharges has noted that
	} else if err != nil {
		return fmt.Errorf("listing the quotas: %w", err)
	}
	ranges, err := q.kube.CoreV1().LimitRanges(q.Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		q.skip("the LimitRanges, whose defaults may keep its pods from fitting in a quota")
	} else if err != nil {
		return fmt.Errorf("listing the LimitRanges: %w", err)
	}
	refusing := shortage.Explain(fit.Surroundings{
		Quotas: applied, LimitRanges: ranges.Items, KnowsLimitRanges: err == nil,
		LacksClaim: func(name string) bool {
			_, err := q.kube.CoreV1().PersistentVolumeClaims(q.Namespace).Get(ctx, name, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		},
	})
	switch {
	case refusing != "":
		q.ShortOfPods = refusing
	case shortage.IsRefusalPast():
		q.ShortOfPods = ""
		q.say("A quota refused one of its pods earlier. The pod would fit now, but the workload's controller has not yet tried again.")
	case q.ShortOfPods == "":
		// Events are not quoted, because anyone who can write in the namespace can forge one.
		q.ShortOfPods = "no TreeQuota was found to refuse its next pod. To see whether something else does, such as an allow-list or Pod Security, run: " +
			"kubectl get events -n " + q.Namespace + " --field-selector reason=FailedCreate"
	}
	return nil
}
