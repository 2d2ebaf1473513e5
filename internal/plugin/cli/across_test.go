package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// flatCluster is a server with the root top and its children, among other namespaces. Its lists are empty.
type flatCluster struct {
	// subtree and namespaces count those in the subtree and in the whole cluster. objects is what the cluster claims to have of each type.
	subtree, namespaces, objects int
	isAdmin                      bool
	// serve, if set, may answer a request in the server's place.
	serve func(http.ResponseWriter, *http.Request) bool

	mu                         sync.Mutex // guards the rest
	perNamespace, clusterWide  int
	inFlight, mostEverInFlight int
}

func (f *flatCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if f.serve != nil && f.serve(w, r) {
		return
	}
	f.add(&f.inFlight, 1)
	defer f.add(&f.inFlight, -1)
	say := func(format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
	switch resource := filepath.Base(r.URL.Path); {
	case resource == "api":
		say(`{"kind":"APIVersions","versions":["v1"]}`)
	case resource == "apis":
		say(`{"kind":"APIGroupList"}`)
	case resource == "v1":
		say(`{"kind":"APIResourceList","groupVersion":"v1","resources":[{"name":"pods","kind":"Pod","namespaced":true,"verbs":["list","watch"]}]}`)
	case resource == "selfsubjectaccessreviews":
		say(`{"status":{"allowed":%t}}`, f.isAdmin)
	case resource == "mynamespaces":
		say(`{"items":[`)
		for i := range f.subtree - 1 {
			say(`{"metadata":{"name":"n%04d"},"status":{"parent":"top"}},`, i)
		}
		say(`{"metadata":{"name":"top"}}]}`)
	case resource == "effectivehierarchyconfigs":
		f.add(&f.perNamespace, 1)
		say(`{"items":[{"metadata":{"name":%q}}]}`, filepath.Base(filepath.Dir(r.URL.Path)))
	case strings.Contains(r.URL.Path, "/namespaces/"):
		f.add(&f.perNamespace, 1)
		say(`{}`)
	case !f.isAdmin:
		w.WriteHeader(http.StatusForbidden)
	case r.URL.Query().Get("limit") == "1":
		count := f.objects
		if resource == "namespaces" {
			count = f.namespaces
		}
		say(`{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","metadata":{"continue":"x","remainingItemCount":%d},"items":[{}]}`, count-1)
	default:
		f.add(&f.clusterWide, 1)
		say(`{}`)
	}
}

func (f *flatCluster) add(counter *int, amount int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*counter += amount
	f.mostEverInFlight = max(f.mostEverInFlight, f.inFlight)
}

// run runs a command line against the server, and returns the exit code.
func (f *flatCluster) run(ctx context.Context, t *testing.T, line string, out, errOut io.Writer) int {
	t.Helper()
	server := httptest.NewServer(f)
	defer server.Close()
	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := os.WriteFile(kubeconfig, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	args := append(strings.Fields(line), "-n", "top", "--server", server.URL, "--kubeconfig", kubeconfig, "--cache-dir", dir)
	return Run(ctx, args, genericiooptions.IOStreams{Out: out, ErrOut: errOut})
}

func TestRequestsFollowTheSubtreeAndNotTheCluster(t *testing.T) {
	for name, c := range map[string]struct {
		line                      string
		cluster                   *flatCluster
		perNamespace, clusterWide int
	}{
		"a tenant's 100":                {"get pods", &flatCluster{subtree: 100}, 100, 0},
		"a tenant's 1,000":              {"get pods", &flatCluster{subtree: 1000}, 1000, 0},
		"a tenant's audit":              {"who --subtree", &flatCluster{subtree: 1000}, 2000, 0},
		"an admin's audit":              {"who --subtree", &flatCluster{subtree: 1000, namespaces: 1100, objects: 5000, isAdmin: true}, 0, 1},
		"most of a full cluster":        {"get pods", &flatCluster{subtree: 1000, namespaces: 1100, objects: 50000, isAdmin: true}, 0, 1},
		"a corner of a full cluster":    {"get pods", &flatCluster{subtree: 20, namespaces: 1100, objects: 5000, isAdmin: true}, 20, 0},
		"a few in a near-empty cluster": {"get pods", &flatCluster{subtree: 3, namespaces: 1100, objects: 5, isAdmin: true}, 3, 0},
	} {
		var errOut strings.Builder
		f := c.cluster
		code := f.run(t.Context(), t, c.line, io.Discard, &errOut)
		if code != 0 || f.perNamespace != c.perNamespace || f.clusterWide != c.clusterWide || f.mostEverInFlight > parallelReads {
			t.Errorf("%s: exit %d, %d lists in a namespace, %d cluster-wide, %d at once\n%s", name, code, f.perNamespace, f.clusterWide, f.mostEverInFlight, &errOut)
		}
		if strings.ContainsAny(errOut.String(), "\x1b\r") {
			t.Errorf("%s: progress on a pipe: %q", name, &errOut)
		}
	}
}

func TestProgressShowsOnATerminalAndIsErased(t *testing.T) {
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "1")
	for _, c := range []struct {
		line           string
		cluster        *flatCluster
		progress, last string
	}{
		{"get pods", &flatCluster{subtree: 100}, "Listing pods: 100/100 namespaces", "No pods found"},
		{"who --subtree", &flatCluster{subtree: 100}, "Listing rolebindings: 100/100 namespaces", "None of the RoleBindings"},
		{"get pods", &flatCluster{subtree: 100, objects: 700, isAdmin: true}, "Listing pods: 0/700 in the cluster", "No pods found"},
	} {
		controller, tty, err := pty.Open()
		if err != nil {
			t.Skipf("no pseudo-terminal: %v", err)
		}
		screen := make(chan string)
		go func() {
			shown, _ := io.ReadAll(controller) // closing the other end is reported as an error
			screen <- string(shown)
		}()
		code := c.cluster.run(t.Context(), t, c.line, tty, tty)
		tty.Close()
		shown := <-screen
		controller.Close()
		if code != 0 || !strings.Contains(shown, c.progress) || !strings.HasPrefix(shown[strings.LastIndex(shown, eraseLine)+1:], eraseLine[1:]+c.last) {
			t.Errorf("%s: exit %d, and the terminal got %q", c.line, code, shown)
		}
	}
}

func TestALineAppearsAboveTheStatus(t *testing.T) {
	var written strings.Builder
	out := &terminal{writer: &written, redraws: true}
	out.showStatus("at %s", "\x1b")
	out.line("news")
	out.clearStatus()
	status := wrapOff + `at \x1b` + wrapOn
	if want := eraseLine + status + eraseLine + "news\n" + status + eraseLine; written.String() != want {
		t.Errorf("got %q, want %q", &written, want)
	}
}
