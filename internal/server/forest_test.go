package server

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

func TestReplicaWithoutNamespacesIsUnreadyOnlyWhileAnotherLeads(t *testing.T) {
	for name, c := range map[string]struct {
		holder          string
		age             time.Duration
		status          int
		isDown, isReady bool
	}{
		"its watch is up":        {"other", 0, http.StatusOK, false, true},
		"another leads":          {"other", 0, http.StatusOK, true, false},
		"it leads":               {"self", 0, http.StatusOK, true, true},
		"the lease is free":      {"", 0, http.StatusOK, true, true},
		"the lease has run out":  {"other", time.Minute, http.StatusOK, true, true},
		"kube-apiserver is down": {"other", 0, http.StatusBadGateway, true, true},
	} {
		host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			renewed := metav1.NewMicroTime(time.Now().Add(-c.age))
			responsewriters.WriteRawJSON(c.status, coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: &c.holder, RenewTime: &renewed}}, w)
		}))
		t.Cleanup(host.Close)
		forest := forest.New(defaultNamespace, func(forest.Change) {})
		forest.Fail(objects.WatchProblem{Message: "no namespaces"})
		if !c.isDown {
			forest.Replace(watches.List[*tree.Namespace]{Revision: 1})
		}
		leases := kubernetes.NewForConfigOrDie(&rest.Config{Host: host.URL}).CoordinationV1().Leases(defaultNamespace)
		err := forestCheck(forest, leases, "self").Check(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/readyz", nil))
		if (err == nil) != c.isReady {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
