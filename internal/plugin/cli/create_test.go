package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

func TestCreateFailsIfTheServerDropsTheTTL(t *testing.T) {
	old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion": "tenancy.copse.dev/v1alpha1", "kind": "Subnamespace", "metadata": {"name": "pr-1"}}`)
	}))
	defer old.Close()
	_, stderr, code := run(t, "create", "pr-1", "-n", "previews", "--ttl", "1h", "--server", old.URL, "--kubeconfig", os.DevNull)
	if code == 0 || !strings.Contains(stderr, "pr-1 does not expire") {
		t.Errorf("it exited with %d, and said %q", code, stderr)
	}
}
