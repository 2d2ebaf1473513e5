package cli

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/fit"
)

// explainShortage names the quotas that keep a workload short of pods, in the same way as the server does for a check's blocker.
func (q *inquiry) explainShortage(ctx context.Context) error {
	if q.object == nil {
		return nil
	}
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
	q.ShortOfPods = shortage.Explain(fit.Surroundings{
		Quotas: applied, LimitRanges: ranges.Items, KnowsLimitRanges: err == nil,
		LacksClaim: func(name string) bool {
			_, err := q.kube.CoreV1().PersistentVolumeClaims(q.Namespace).Get(ctx, name, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		},
	})
	if q.ShortOfPods == "" && shortage.IsRefusalPast() {
		q.say("A quota refused one of its pods earlier. The pod would fit now, but the workload's controller has not yet tried again.")
	}
	return nil
}
