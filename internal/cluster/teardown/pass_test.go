package teardown

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// fakeCluster serves the namespace shop. It has Services, which come one to a page, Secrets and Subnamespaces.
type fakeCluster struct {
	objects map[string][]metav1.ObjectMeta
	// failing gives the status code for each path that ends in the key.
	failing map[string]int

	mu      sync.Mutex // guards deletes
	deletes []string
}

func (f *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	for suffix, code := range f.failing {
		if strings.HasSuffix(r.URL.Path, suffix) {
			w.WriteHeader(code)
			return
		}
	}
	resources := func(version string, names ...string) metav1.APIResourceList {
		list := metav1.APIResourceList{GroupVersion: version}
		for _, name := range names {
			list.APIResources = append(list.APIResources, metav1.APIResource{Name: name, Namespaced: true, Verbs: []string{"list", "delete"}})
		}
		return list
	}
	const own = "tenancy.copse.dev/v1alpha1"
	_, resource, _ := strings.Cut(r.URL.Path, "/namespaces/shop/")
	var answer any
	switch {
	case r.URL.Path == "/api":
		answer = metav1.APIVersions{Versions: []string{"v1"}}
	case r.URL.Path == "/apis":
		versions := []metav1.GroupVersionForDiscovery{{GroupVersion: own, Version: "v1alpha1"}}
		answer = metav1.APIGroupList{Groups: []metav1.APIGroup{{Name: "tenancy.copse.dev", Versions: versions}}}
	case r.URL.Path == "/api/v1":
		answer = resources("v1", "services", "secrets")
	case r.URL.Path == "/apis/"+own:
		answer = resources(own, "subnamespaces")
	case r.Method == http.MethodDelete:
		body, _ := io.ReadAll(r.Body)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.deletes = append(f.deletes, fmt.Sprint(resource, " ", strings.Contains(string(body), `"uid":"`)))
		answer = metav1.Status{Status: metav1.StatusSuccess}
	default:
		page := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
		at, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		if all := f.objects[resource]; at < len(all) {
			page.Items, page.Continue = []metav1.PartialObjectMetadata{{ObjectMeta: all[at]}}, strconv.Itoa(at+1)
		}
		answer = page
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func TestAPassDeletesOnlyWhenItKnowsWhatIsThere(t *testing.T) {
	finalizers := []string{"example.com/cleanup"}
	both := []string{"services/a true", "services/b true"}
	for name, c := range map[string]struct {
		failing   map[string]int
		staying   []string
		deletes   []string
		reason    string
		forbidden int
	}{
		"a child":               {reason: "it has the Subnamespace child"},
		"a child that may stay": {staying: []string{"child"}, deletes: both, reason: "services/a has the finalizer example.com/cleanup"},
		"an API that is down":   {failing: map[string]int{"/v1alpha1": 503}, reason: "the API tenancy.copse.dev/v1alpha1 cannot be read"},
		"a list that fails":     {failing: map[string]int{"/secrets": 500}, staying: []string{"child"}, reason: "secrets cannot be read"},
		"a forbidden type":      {failing: map[string]int{"/subnamespaces": 403}, deletes: both, reason: "services/b", forbidden: 1},
		"a refused delete":      {failing: map[string]int{"/b": 403}, staying: []string{"child"}, deletes: both[:1], reason: "cleanup; the delete failed: services/b"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := &fakeCluster{failing: c.failing, objects: map[string][]metav1.ObjectMeta{
				"services":      {{Name: "a", UID: "a", Finalizers: finalizers}, {Name: "plain", UID: "plain"}, {Name: "b", UID: "b", Finalizers: finalizers}},
				"secrets":       {{Name: "token", UID: "token", Finalizers: finalizers}},
				"subnamespaces": {{Name: "child", UID: "child"}},
			}}
			server := httptest.NewServer(cluster)
			defer server.Close()
			client, err := New(&rest.Config{Host: server.URL, QPS: -1})
			if err != nil {
				t.Fatal(err)
			}
			types, err := client.Discover(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			report := client.Pass(t.Context(), types, "shop", c.staying...)
			slices.Sort(cluster.deletes)
			if !slices.Equal(cluster.deletes, c.deletes) || report.Asked != len(c.deletes) || len(report.Forbidden) != c.forbidden {
				t.Errorf("deleted %q (%d) with %v forbidden; want %q and %d", cluster.deletes, report.Asked, report.Forbidden, c.deletes, c.forbidden)
			}
			if reasons := strings.Join(report.Reasons(), "\n"); report.MayGo() || !strings.Contains(reasons, c.reason) {
				t.Errorf("may go: %t, because of %q; want %q", report.MayGo(), reasons, c.reason)
			}
		})
	}
}
