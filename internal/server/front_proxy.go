package server

import (
	"net/http"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
)

const (
	// proxyTrustLife is how long one check of the front proxy's certificate holds. So an expiry, or a change of its CA or allowed names, is noticed that much later.
	proxyTrustLife = time.Second
	// trustedConnections is far more than kube-apiservers open.
	trustedConnections = 256
)

// rememberingProxy authenticates the requests that kube-apiserver forwards, and leaves all others to the library's authenticator.
// That one verifies the front proxy's certificate for each request, which takes longer than deciding a pod's quota.
type rememberingProxy struct {
	verifier, headers, others authenticator.Request
	// verified has the certificates that have passed. Each connection has its own *x509.Certificate, which is the key.
	verified *utilcache.LRUExpireCache
}

func rememberProxy(proxy *authenticatorfactory.RequestHeaderConfig, others authenticator.Request) rememberingProxy {
	if proxy == nil {
		return rememberingProxy{others: others}
	}
	passes := authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) { return nil, true, nil })
	return rememberingProxy{
		verifier: x509request.NewDynamicCAVerifier(proxy.CAContentProvider.VerifyOptions, passes, proxy.AllowedClientNames),
		headers:  group.NewAuthenticatedGroupAdder(headerrequest.NewDynamic(proxy.UsernameHeaders, proxy.UIDHeaders, proxy.GroupHeaders, proxy.ExtraHeaderPrefixes)),
		others:   others,
		verified: utilcache.NewLRUExpireCache(trustedConnections),
	}
}

func (p rememberingProxy) AuthenticateRequest(r *http.Request) (*authenticator.Response, bool, error) {
	if p.isFromProxy(r) {
		if response, isNamed, err := p.headers.AuthenticateRequest(r); isNamed {
			return response, true, err
		}
	}
	return p.others.AuthenticateRequest(r)
}

func (p rememberingProxy) isFromProxy(r *http.Request) bool {
	if p.verifier == nil || r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	certificate := r.TLS.PeerCertificates[0]
	if _, found := p.verified.Get(certificate); found {
		return true
	}
	_, isVerified, _ := p.verifier.AuthenticateRequest(r) // the library's authenticator meets the same error, and reports it
	if isVerified {
		p.verified.Add(certificate, struct{}{}, proxyTrustLife)
	}
	return isVerified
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
