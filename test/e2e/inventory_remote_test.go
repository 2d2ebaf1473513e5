package e2e

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// readRemoteInventory has the owner's Copse take its clusters from the shared cluster's kube-apiserver.
func readRemoteInventory(t *testing.T, owner *actor) {
	fleet := admin.namespace(t, unique("fleet"), nil)
	admin.apply(t, fleet, clusterProfile("paris", "eu"))
	owner.namespace(t, fleet, nil)
	owner.apply(t, fleet, clusterProfile("on-the-host", "eu"))

	var fault atomic.Value
	fault.Store("drops connections")
	token := strings.TrimSpace(admin.kubectl(t, "create", "token", "default", "-n", fleet))
	server, kubeconfig := admin.front(t, token, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch fault.Load() {
		case "drops connections":
			panic(http.ErrAbortHandler)
		case "is no API server":
			http.NotFound(w, r)
			return
		case "is overloaded":
			http.Error(w, "come back later", http.StatusServiceUnavailable)
			return
		case "has revoked the token":
			r.Header.Set("Authorization", "Bearer revoked")
		}
		next.ServeHTTP(w, r)
	})
	setFault := func(name string) {
		fault.Store(name)
		server.CloseClientConnections()
	}
	// This returns only once Copse is ready.
	owner.whileKilled(t, func() {
		owner.cluster.Flags = []string{"--inventory-kubeconfig=" + kubeconfig, "--inventory-namespace=" + fleet}
	})

	root := owner.root(t)
	tenant := owner.tenant(t, "admin", root)
	tenant.apply(t, root, own("BindingPolicy", "eu", "{clusterSelectors: [{matchLabels: {region: eu}}]}"))
	tenant.apply(t, root, own("BindingPolicy", "no-clusters", "{}"))
	isWithheld := func(reason string, parts ...string) {
		t.Helper()
		awaitVerdict(t, tenant.copse.BindingPolicies(root), "eu", "Stalled", reason, append(parts, "--inventory-kubeconfig")...)
		check(t, failsWith(tenant.copse.RESTClient().Get().Namespace(root).Resource("bindingresolutions").Name("eu").MaxRetries(0).Do(t.Context()).Error(), apierrors.IsServiceUnavailable))
	}
	isWithheld("InventoryUnreachable", server.URL)
	tenant.resolves(t, root, "no-clusters")
	check(t, owner.createQuota(t, root, "pods", "0"))
	check(t, failsWith(tenant.createPod(t, root, "web"), apierrors.IsForbidden, "exceeded quota"))
	check(t, equal(owner.metrics(t)[`copse_watch_down{reason="InventoryUnreachable",resource="clusterprofiles.multicluster.x-k8s.io"}`], 1))

	setFault("")
	isWithheld("InventoryForbidden", "list and watch clusterprofiles.multicluster.x-k8s.io in the namespace "+fleet)
	admin.kubectl(t, "create", "role", "inventory", "-n", fleet, "--verb=list,watch", "--resource=clusterprofiles")
	admin.kubectl(t, "create", "rolebinding", "inventory", "-n", fleet, "--role=inventory", "--serviceaccount="+fleet+":default")
	tenant.resolves(t, root, "eu", "paris")

	for _, c := range [][2]string{{"has revoked the token", "InventoryUnauthorized"}, {"is no API server", "InventoryNotServed"}, {"is overloaded", "InventoryUnavailable"}} {
		setFault(c[0])
		awaitObject(t, tenant.copse.BindingResolutions(root), "eu", func(view *v1alpha1.BindingResolution) error {
			check(t, equal(contentOf(view.Status), []string{"paris"}))
			return errors.Join(hasVerdict(view, "Stalled", c[1]), owner.isReady(t))
		})
	}
	admin.apply(t, fleet, clusterProfile("berlin", "eu"))
	setFault("")
	tenant.resolves(t, root, "eu", "berlin", "paris")
}
