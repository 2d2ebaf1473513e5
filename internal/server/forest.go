package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server/healthz"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/forest"
)

// leaseReadTimeout must fit within the timeout of the readiness probe.
const leaseReadTimeout = time.Second

// forestCheck takes a replica out of service while it cannot watch namespaces, but only if another
// replica leads. The leader always passes, and so does every replica while kube-apiserver is down.
// So this check never leaves Copse without a ready replica, which would stall every namespace deletion.
func forestCheck(forest *forest.Forest, leases coordinationclient.LeaseInterface, identity string) healthz.HealthChecker {
	return healthz.NamedCheck("copse-watches-namespaces", func(r *http.Request) error {
		down := forest.Problem()
		if down == nil || !anotherLeads(r.Context(), leases, identity) {
			return nil
		}
		return errors.New(down.Message)
	})
}

func anotherLeads(ctx context.Context, leases coordinationclient.LeaseInterface, identity string) bool {
	ctx, cancel := context.WithTimeout(ctx, leaseReadTimeout)
	defer cancel()
	lease, err := leases.Get(ctx, leaseName, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return false
	}
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	return holder != "" && holder != identity && time.Since(lease.Spec.RenewTime.Time) < leaseDuration
}
