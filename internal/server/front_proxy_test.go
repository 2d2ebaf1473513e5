package server

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
)

// changingCA trusts some certificates, and counts how often it is asked.
type changingCA struct {
	dynamiccertificates.CAContentProvider
	trusted []*x509.Certificate
	asked   int
}

func (ca *changingCA) VerifyOptions() (x509.VerifyOptions, bool) {
	ca.asked++
	roots := x509.NewCertPool()
	for _, certificate := range ca.trusted {
		roots.AddCert(certificate)
	}
	return x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, true
}

func selfSigned(t *testing.T, name string, life time.Duration) *x509.Certificate {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(life)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := x509.ParseCertificate(signed)
	if err != nil {
		t.Fatal(err)
	}
	return certificate
}

func TestOnlyTheFrontProxyIsBelievedAndOnlyWhileItsCertificateHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy, brief := selfSigned(t, "front-proxy", time.Hour), selfSigned(t, "front-proxy", time.Minute)
		misnamed, forged := selfSigned(t, "other", time.Hour), selfSigned(t, "front-proxy", time.Hour)
		ca, none := &changingCA{trusted: []*x509.Certificate{proxy, brief, misnamed}}, headerrequest.StaticStringSlice{}
		remembering := rememberProxy(&authenticatorfactory.RequestHeaderConfig{
			CAContentProvider: ca, AllowedClientNames: headerrequest.StaticStringSlice{"front-proxy"},
			UsernameHeaders: headerrequest.StaticStringSlice{"X-Remote-User"}, UIDHeaders: none, GroupHeaders: none, ExtraHeaderPrefixes: none,
		}, authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) { return nil, false, nil }))
		expect := func(what, name string, isBelieved bool, certificates ...*x509.Certificate) {
			t.Helper()
			request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
			request.TLS = &tls.ConnectionState{PeerCertificates: certificates}
			request.Header.Set("X-Remote-User", name)
			response, got, _ := remembering.AuthenticateRequest(request)
			if got != isBelieved || got && (response.User.GetName() != name || !slices.Contains(response.User.GetGroups(), user.AllAuthenticated)) {
				t.Errorf("%s: got %v and %+v", what, got, response)
			}
		}

		expect("the proxy", "alice", true, proxy)
		expect("the proxy, for someone else", "bob", true, proxy)
		expect("the proxy, for nobody", "", false, proxy)
		if ca.asked != 1 {
			t.Errorf("one connection's certificate was verified %d times", ca.asked)
		}
		for range 2 {
			expect("no certificate", "alice", false)
			expect("a name that is not allowed", "alice", false, misnamed)
			expect("a forged certificate", "alice", false, forged)
			expect("a forged certificate before the proxy's", "alice", false, forged, proxy)
		}

		// Requests without a pause must not keep the trust alive.
		for range 10 * (time.Minute + proxyTrustLife) / proxyTrustLife {
			remembering.isFromProxy(&http.Request{TLS: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{brief}}})
			time.Sleep(proxyTrustLife/10 + time.Millisecond)
		}
		expect("an expired certificate", "alice", false, brief)
		expect("the proxy, later", "alice", true, proxy)
		ca.trusted = nil
		time.Sleep(proxyTrustLife + time.Millisecond)
		expect("the proxy, after its CA has been replaced", "alice", false, proxy)
	})
}
