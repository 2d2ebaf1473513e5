package e2e

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"copse.dev/copse/internal/plugin/snapshot"
)

// savedTeam is a subtree, top and its child leaf, below a root of which one tenant is the admin.
// It is restored under other names, because Kubernetes takes seconds to delete a namespace.
type savedTeam struct {
	tenant                  *actor
	root, prefix, top, leaf string
	// newTop and newLeaf are the names in the file.
	newTop, newLeaf, file string
}

func newSavedTeam(t *testing.T) *savedTeam {
	t.Helper()
	prefix := unique("team")
	s := &savedTeam{
		root: admin.root(t), prefix: prefix, top: prefix + "-old-top", leaf: prefix + "-old-leaf",
		newTop: prefix + "-new-top", newLeaf: prefix + "-new-leaf", file: filepath.Join(t.TempDir(), "team.json"),
	}
	s.tenant = admin.tenant(t, "admin", s.root)
	check(t, s.tenant.createSubnamespace(t, s.root, s.top))
	check(t, s.tenant.createSubnamespace(t, s.top, s.leaf))
	return s
}

// save takes the tenant's snapshot, gives it the new names, and returns the command's warnings.
func (s *savedTeam) save(t *testing.T) string {
	t.Helper()
	_, warnings, err := s.tenant.tryPlugin(t, "", "snapshot", s.top, "-o", s.file)
	check(t, err)
	text := string(succeeds(json.Marshal(succeeds(snapshot.Read(s.file))(t)))(t))
	renamed := decoded[snapshot.Snapshot](t, strings.ReplaceAll(text, s.prefix+"-old-", s.prefix+"-new-"))
	check(t, renamed.Write(s.file))
	return warnings
}

// letSetNativeLimits gives the tenant what the built-in admin role lacks.
func (s *savedTeam) letSetNativeLimits(t *testing.T) {
	t.Helper()
	admin.kubectl(t, "create", "role", "limits", "-n", s.root, "--verb=*", "--resource=resourcequotas,limitranges")
	admin.kubectl(t, "create", "rolebinding", "limits", "-n", s.root, "--role=limits", "--user", s.tenant.config.Impersonate.UserName)
	eventually(t, func() error {
		return errorOf(s.tenant.tryKubectl(t.Context(), "", "auth", "can-i", "create", "limitranges", "-n", s.leaf))
	})
}

// ownNames lists a namespace's own objects of some types, as a cluster admin sees them.
func (a *actor) ownNames(t *testing.T, namespace, types string) string {
	t.Helper()
	return a.kubectl(t, "get", types, "-n", namespace, "-l", "!copse.dev/inherited-from", "-o", "jsonpath={.items[*].metadata.name}")
}

// observedKubeconfig leads to the actor's cluster through a proxy, which calls a function before it passes on each create that is no dry run.
func (a *actor) observedKubeconfig(t *testing.T, beforeCreate func(resource string)) string {
	t.Helper()
	forward := httputil.NewSingleHostReverseProxy(succeeds(url.Parse(a.config.Host))(t))
	forward.Transport, forward.FlushInterval, forward.ErrorLog = succeeds(rest.TransportFor(a.config))(t), -1, log.New(io.Discard, "", 0)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && !r.URL.Query().Has("dryRun") {
			beforeCreate(filepath.Base(r.URL.Path))
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	config := clientcmdapi.NewConfig()
	config.Clusters["observed"], config.Contexts["observed"] = &clientcmdapi.Cluster{Server: proxy.URL}, &clientcmdapi.Context{Cluster: "observed"}
	config.CurrentContext = "observed"
	file := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, clientcmd.WriteToFile(*config, file))
	return file
}

// hungryDeployment asks for 1600m of cpu.
const hungryDeployment = `
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 4, selector: {matchLabels: {app: web}}, template: {
  metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web, resources: {requests: {cpu: 400m}}}]}}}}
`
