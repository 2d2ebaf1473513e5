package teardown

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apitypes "k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/objects"
	rules "copse.dev/copse/internal/core/teardown"
)

// deletesPerPass keeps one pass short, however many objects the namespace has.
const deletesPerPass = 200

// Pass asks for a namespace's next deletes, and reports what held it. It does not wait: call it again until the report's MayGo.
//
// It deletes nothing while something that may be read cannot be, or while the namespace has a Subnamespace other than those
// in staying. It does not know whether the namespace may be deleted at all, so dry-run that delete first.
func (c *Client) Pass(ctx context.Context, types Types, namespace string, staying ...string) Report {
	report := c.Inspect(ctx, types, namespace)
	report.Children = slices.DeleteFunc(report.Children, func(name string) bool { return slices.Contains(staying, name) })
	if len(report.Children) > 0 || len(report.Failed) > 0 {
		return report
	}
	requests := report.plan.Deletes[:min(len(report.plan.Deletes), deletesPerPass)]
	errs := make([]error, len(requests))
	inParallel(len(requests), func(i int) {
		errs[i] = c.delete(ctx, types.served[requests[i].Resource], namespace, requests[i])
	})
	refusals := map[apitypes.UID]error{}
	for i, request := range requests {
		// Either error means that the object has gone or been replaced, which the next pass sees.
		if errs[i] == nil || apierrors.IsNotFound(errs[i]) || apierrors.IsConflict(errs[i]) {
			report.Asked++
			continue
		}
		for _, uid := range request.For {
			refusals[uid] = errs[i]
		}
	}
	for i := range report.Holders {
		report.Holders[i].Refusal = refusals[report.Holders[i].UID]
	}
	return report
}

func (c *Client) delete(ctx context.Context, served objects.Type, namespace string, request rules.Delete) error {
	// Only its status may show that a custom resource speaks the extension protocol, so the library reads it first.
	if request.IsCustom() && request.Holds() {
		ref := objects.Ref(served.GroupVersion().WithKind(served.Kind), namespace, request.Name)
		ref.SetUID(request.UID)
		return c.lifecycle.RequestDelete(ctx, ref)
	}
	options := metav1.NewPreconditionDeleteOptions(string(request.UID))
	options.PropagationPolicy = new(metav1.DeletePropagationBackground)
	if request.KeepsDependents {
		options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
	}
	err := c.metadata.Resource(served.GroupVersionResource).Namespace(namespace).Delete(ctx, request.Name, *options)
	if err != nil {
		return fmt.Errorf("%s: %w", request, err)
	}
	return nil
}
