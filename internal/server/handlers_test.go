package server

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	genericapiserver "k8s.io/apiserver/pkg/server"

	"copse.dev/copse/internal/server/webhook"
	"copse.dev/copse/pkg/registry"
)

func TestAReviewWhoseBodyStallsEndsAtItsDeadline(t *testing.T) {
	_, codecs := registry.NewCodecs()
	config := genericapiserver.NewConfig(codecs)
	config.RequestInfoResolver = genericapiserver.NewRequestInfoResolver(config)
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	config.Authentication.Authenticator = authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{User: &user.DefaultInfo{Name: user.APIServerUser}}, true, nil
	})
	server := httptest.NewUnstartedServer(withForwardedFilters(webhook.Handler{}, config))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	body, sender := io.Pipe()
	context.AfterFunc(ctx, func() { _ = sender.Close() })
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+webhook.Path+"?timeout=100ms", body)
	if err != nil {
		t.Fatal(err)
	}
	response, err := server.Client().Do(request)
	if err != nil {
		t.Fatalf("the handler never gave up: %v", err)
	}
	defer func() { _ = response.Body.Close() }()
	if answer, _ := io.ReadAll(response.Body); !strings.Contains(string(answer), "i/o timeout") {
		t.Errorf("got %d %s", response.StatusCode, answer)
	}
}
