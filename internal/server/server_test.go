package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"copse.dev/copse/internal/server/etcd"
)

func TestWrongFlagsAreNamed(t *testing.T) {
	for _, flag := range []string{"--secure-port=0", "--namespace=Copse", "--inventory-namespace=", "--data-dir=", "--embedded-etcd-size=2", "--embedded-etcd-size=1Ti", "--etcd-compaction-interval=-1s"} {
		options, flags := NewOptions(), pflag.NewFlagSet("", pflag.ContinueOnError)
		options.AddFlags(flags, flags)
		if err := flags.Parse([]string{flag}); err != nil {
			t.Fatal(err)
		}
		name, _, _ := strings.Cut(flag, "=")
		if err := Run(t.Context(), options); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestOneServerAtATimeUsesADataDir(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		embedded, err := etcd.StartEmbedded(t.Context(), dir, etcd.DefaultSize)
		if err != nil {
			t.Fatal(err)
		}
		impatient, giveUp := context.WithCancel(t.Context())
		giveUp()
		if _, err := etcd.StartEmbedded(impatient, dir, etcd.DefaultSize); err == nil || !strings.Contains(err.Error(), "in use by another Copse") {
			t.Errorf("a second server got %v", err)
		}
		embedded.Stop()
	}
}

type proxyCA struct {
	dynamiccertificates.CAContentProvider
	loaded bool
}

func (ca proxyCA) VerifyOptions() (x509.VerifyOptions, bool) { return x509.VerifyOptions{}, ca.loaded }

func TestKubeAPIServerIsToldToRetryUntilItsCAHasLoaded(t *testing.T) {
	for _, c := range []struct {
		path               string
		certificates, want int
		loaded             bool
	}{
		{"/apis", 1, http.StatusServiceUnavailable, false},
		{"/readyz", 0, http.StatusServiceUnavailable, false},
		{"/livez", 0, http.StatusNotFound, false},
		{"/apis", 1, http.StatusNotFound, true},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil), httptest.NewRecorder()
		request.TLS = &tls.ConnectionState{PeerCertificates: make([]*x509.Certificate, c.certificates)}
		onceProxyIsTrusted(http.NotFoundHandler(), &authenticatorfactory.RequestHeaderConfig{CAContentProvider: proxyCA{loaded: c.loaded}}).ServeHTTP(response, request)
		if response.Code != c.want {
			t.Errorf("%+v: got %d", c, response.Code)
		}
	}
}

func TestRequestsInFlightEndWhenTheStoreChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changed, hasEnded := make(chan struct{}), false
		go cutShortBy(changed, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			hasEnded = true
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		synctest.Wait()
		if hasEnded {
			t.Fatal("it ended with the store unchanged")
		}
		close(changed)
		synctest.Wait()
		if !hasEnded {
			t.Error("it goes on")
		}
	})
}
