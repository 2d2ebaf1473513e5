package server

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/filters"
	genericapiserver "k8s.io/apiserver/pkg/server"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	"copse.dev/copse/internal/server/webhook"
)

func isReview(r *http.Request) bool {
	return r.URL.Path == webhook.Path || r.URL.Path == webhook.ScalePath || r.URL.Path == webhook.LenientPath
}

// divert sends some requests to one handler, and the rest to another.
func divert(isChosen func(*http.Request) bool, chosen, rest http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isChosen(r) {
			chosen.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}

// withForwardedFilters has only those of the library's filters that a review needs if kube-apiserver has forwarded it. kube-apiserver has
// dealt with impersonation and reads each answer at once, and the handler answers in time by itself. Every write under a quota waits for these.
func withForwardedFilters(reviews http.Handler, c *genericapiserver.Config) http.Handler {
	unauthorized := filters.WithFailedAuthenticationAudit(filters.Unauthorized(c.Serializer), c.AuditBackend, c.AuditPolicyRuleEvaluator)
	handler := filters.WithAuthorization(reviews, c.Authorization.Authorizer, c.Serializer)
	handler = filters.WithAudit(handler, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc)
	handler = filters.WithAuthentication(handler, c.Authentication.Authenticator, unauthorized, c.Authentication.APIAudiences, c.Authentication.RequestHeaderConfig)
	handler = readingUntilDeadline(handler)
	handler = filters.WithRequestDeadline(handler, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc, c.Serializer, c.RequestTimeout)
	handler = serverfilters.WithWaitGroup(handler, c.LongRunningFunc, c.NonLongRunningRequestWaitGroup)
	handler = filters.WithRequestInfo(handler, c.RequestInfoResolver)
	handler = filters.WithRequestReceivedTimestamp(handler)
	handler = serverfilters.WithPanicRecovery(handler, c.RequestInfoResolver)
	return filters.WithAuditInit(handler)
}

// readingUntilDeadline ends the read of a body when the request's time is up. A kube-apiserver that is
// cut off in the middle of a review would otherwise hold the handler, and with it Copse's shutdown.
func readingUntilDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if deadline, found := r.Context().Deadline(); found {
			_ = http.NewResponseController(w).SetReadDeadline(deadline) // it fails only on a connection that is closed
		}
		next.ServeHTTP(w, r)
	})
}

// cutShortBy cancels the requests in flight when the store changes. Otherwise they would wait for
// a ledger that is gone, and the restart would wait for them, with no replica serving.
func cutShortBy(changed <-chan struct{}, next http.Handler) http.Handler {
	sameStore, _ := until(context.Background(), changed) // it lives as long as the server
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(sameStore, cancel)()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
