package server

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"

	"copse.dev/copse/internal/server/webhook"
)

// withReviews serves admission reviews behind authentication and authorization,
// like any request, without making them a resource in discovery.
func withReviews(api, reviews http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == webhook.Path || r.URL.Path == webhook.ScalePath || r.URL.Path == webhook.LenientPath {
			reviews.ServeHTTP(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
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

// onceProxyIsTrusted answers 503 to callers with a certificate until the front proxy's CA
// has loaded, and keeps the server unready. The library listens first, and for a moment
// would take kube-apiserver for anonymous: clients retry a 503, but give up on a 403.
func onceProxyIsTrusted(next http.Handler, proxy *authenticatorfactory.RequestHeaderConfig) http.Handler {
	if proxy == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, loaded := proxy.CAContentProvider.VerifyOptions(); !loaded && (len(r.TLS.PeerCertificates) > 0 || r.URL.Path == "/readyz") {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "Copse has not yet read the front proxy's CA from the ConfigMap kube-system/extension-apiserver-authentication", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	})
}
