package server

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// withSelfChecks answers kubectl copse doctor. It sits behind authorization, so it takes the right to get selfchecks.
func (e *engines) withSelfChecks(next http.Handler) http.Handler {
	checks := map[string]func(context.Context) objects.SelfCheck{
		objects.SelfCheckSpace: e.store.Space.Check, objects.SelfCheckCounts: e.checkCounts, objects.SelfCheckWebhooks: e.webhooks.Check,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		if info == nil || info.APIGroup != v1alpha1.GroupName || info.Resource != objects.SelfChecks || info.Namespace != "" {
			next.ServeHTTP(w, r)
			return
		}
		check := checks[info.Name]
		if check == nil || info.Verb != "get" {
			writeStatus(w, apierrors.NewNotFound(v1alpha1.Resource(objects.SelfChecks), info.Name))
			return
		}
		responsewriters.WriteRawJSON(http.StatusOK, check(r.Context()), w)
	})
}

func (e *engines) checkCounts(ctx context.Context) objects.SelfCheck {
	// These two bring what countsProblem reads up to date, and it gives their errors.
	_ = e.store.Guard.AwaitHost(ctx)
	_, _ = e.store.Space.Current(ctx)
	if err := e.countsProblem(); err != nil {
		return objects.SelfCheck{
			Message: "Copse cannot keep quota usage up to date: " + err.Error(),
			Cure:    "If the Storage or Space check fails too, fix that first. Otherwise, if this lasts, read Copse's log.",
		}
	}
	return objects.SelfCheck{Message: "Copse is keeping quota usage up to date"}
}

// countsProblem says why the counts of quotas cannot follow the cluster on this replica, or returns nil.
func (e *engines) countsProblem() error {
	if err := e.store.History.Problem(); err != nil {
		return err
	}
	if down := e.host.forest.Problem(); down != nil {
		return errors.New(down.Message)
	}
	if e.store.Space.Latest().WriteErr != nil {
		return errors.New("its etcd does not accept writes")
	}
	return nil
}
