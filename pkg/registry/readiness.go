package registry

import (
	"context"
	"fmt"
	"net/url"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

func addReadiness(g *group, views *view.Store[*v1alpha1.ReadinessStatus], engine checks) {
	type check = *v1alpha1.ReadinessCheck
	checks := addStored(g, storedKind[check]{
		names:    names{"ReadinessCheck", "readinesschecks", "rcheck"},
		validate: validation.ValidateReadinessCheck,
		// Warn even if the spec is unchanged: a Helm upgrade that leaves a gate as it was is the one that passes without waiting.
		warnings: validation.ReadinessCheckWarnings, alwaysWarns: true,
		columns: []column[check]{
			text("Mode", "Whether the check follows its objects all the time, or passes once.", func(c check) string { return string(c.Spec.Mode) }),
			text("Types", "The types that the check selects.", selectedTypes[check]),
		},
	})

	type report = *v1alpha1.ReadinessStatus
	g.storage[checks.plural] = awaited[check]{checks, g.storeLoss, func(ctx context.Context, c check) (missing string) {
		hasStarted := func(r report) bool {
			return conditions.VerdictOf(r.Status.Progress).Reason != conditions.ReasonStarting
		}
		if c.Spec.Mode != v1alpha1.ReadinessOnce {
			return ""
		}
		if _, err := views.Await(ctx, objects.KeyOf(c), objects.Revision(c.ResourceVersion), hasStarted); err != nil {
			return "Copse is still listing the gate's objects, so the gate may also wait for objects that you create next"
		}
		return ""
	}}

	reports := addView(g, viewKind[report]{
		names: names{"ReadinessStatus", "readinessstatuses", "rstatus"},
		store: views,
		twin:  checks.twin,
		columns: []column[report]{
			text("Objects", "The number of ready objects, out of all that the check waits for.", func(r report) string { return fmt.Sprintf("%d/%d", r.Status.Ready, r.Status.Expected) }),
			text("Blocker", "The first object, type or target that keeps the check from being Ready.", func(r report) string {
				if len(r.Status.Blockers) == 0 {
					return ""
				}
				first := r.Status.Blockers[0]
				return path.Join(first.Namespace, first.Resource, first.Name)
			}),
		},
	})
	g.storage[reports.plural] = readinessStatuses{reports, engine}
	g.fail(g.scheme.AddConversionFunc((*url.Values)(nil), (*v1alpha1.ReadinessStatusOptions)(nil), func(from, to any, scope conversion.Scope) error {
		consistent := (*from.(*url.Values))["consistent"]
		return runtime.Convert_Slice_string_To_bool(&consistent, &to.(*v1alpha1.ReadinessStatusOptions).Consistent, scope)
	}))
}

// readinessStatuses is a view whose get takes ReadinessStatusOptions.
type readinessStatuses struct {
	*served[*v1alpha1.ReadinessStatus]
	engine checks
}

var _ rest.GetterWithOptions = readinessStatuses{}

func (readinessStatuses) NewGetOptions() (options runtime.Object, takesSubpath bool, subpathKey string) {
	return &v1alpha1.ReadinessStatusOptions{}, false, ""
}

func (s readinessStatuses) Get(ctx context.Context, name string, options runtime.Object) (runtime.Object, error) {
	isConsistent := options.(*v1alpha1.ReadinessStatusOptions).Consistent
	report, err := s.get(ctx, name, !isConsistent)
	if err != nil || !isConsistent {
		return report, err
	}
	key := objects.Key{Namespace: request.NamespaceValue(ctx), Name: name}
	catchUpErr := s.engine.CatchUp(ctx, key)
	current, found := s.store.Get(key)
	switch {
	case !found:
		return nil, apierrors.NewNotFound(s.resource(), name)
	case catchUpErr != nil:
		return nil, apierrors.NewTimeoutError(fmt.Sprintf("Copse cannot make sure that this report is current: %v", catchUpErr), 0)
	}
	return view.ShallowCopy(current), nil
}
