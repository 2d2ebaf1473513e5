// Command roundrobin stands in for the Service of a local cluster with several replicas.
// It balances requests, not connections, so that every replica takes some.
//
//	roundrobin PKI_DIR PORT REPLICA_PORT...
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

type replica struct {
	host  string
	ready atomic.Bool
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: roundrobin PKI_DIR PORT REPLICA_PORT...")
	}
	log.Fatal(serve(os.Args[1], os.Args[2], os.Args[3:]))
}

func serve(pki, port string, replicaPorts []string) error {
	file := func(name string) string { return filepath.Join(pki, name) }
	frontProxy, keyErr := tls.LoadX509KeyPair(file("front-proxy.crt"), file("front-proxy.key"))
	frontProxyCA, caErr := pool(file("front-proxy-ca.crt"))
	copseCA, err := pool(file("copse.crt"))
	if err := errors.Join(keyErr, caErr, err); err != nil {
		return err
	}
	trust := &tls.Config{RootCAs: copseCA, ServerName: "copse.copse-system.svc"}
	anonymous := &http.Transport{TLSClientConfig: trust.Clone()}
	trust.Certificates = []tls.Certificate{frontProxy}
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: trust}

	replicas := make([]replica, len(replicaPorts))
	for i := range replicas {
		replicas[i].host = "127.0.0.1:" + replicaPorts[i]
		go replicas[i].probe(&http.Client{Transport: anonymous, Timeout: 2 * time.Second})
	}
	var turn atomic.Uint64
	proxy := &httputil.ReverseProxy{Transport: transport, FlushInterval: -1, Rewrite: func(request *httputil.ProxyRequest) {
		request.Out.URL.Scheme = "https"
		for range replicas {
			next := &replicas[turn.Add(1)%uint64(len(replicas))]
			request.Out.URL.Host = next.host
			if next.ready.Load() {
				return
			}
		}
	}}
	// It passes on identity headers under the front proxy's name, so it takes them from no one else.
	server := &http.Server{Addr: "127.0.0.1:" + port, Handler: withWholeBody(proxy), TLSConfig: &tls.Config{
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: frontProxyCA,
	}}
	return server.ListenAndServeTLS(file("copse.crt"), file("copse.key"))
}

// withWholeBody reads a request before it is passed on. kube-apiserver stops sending one once it
// sees an error status, and the proxy would wait for the rest before it ended its answer.
func withWholeBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

func (r *replica) probe(client *http.Client) {
	for ; ; time.Sleep(200 * time.Millisecond) {
		response, err := client.Get("https://" + r.host + "/readyz") //nolint:noctx // the client has a timeout
		r.ready.Store(err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK)
	}
}

func pool(path string) (*x509.CertPool, error) {
	certificates, err := os.ReadFile(path)
	result := x509.NewCertPool()
	result.AppendCertsFromPEM(certificates)
	return result, err
}
