package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/server/webhook"
	"copse.dev/copse/test/cluster"
)

// askReplica gives one replica's verdict on a dry run of a pod's create. kube-apiserver cannot be made to choose a replica.
func (a *actor) askReplica(t *testing.T, replica int, namespace string) error {
	config := succeeds(a.cluster.Direct(t.Context(), replica))(t)
	config.Impersonate = rest.ImpersonationConfig{UserName: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup}}
	body := fmt.Appendf(nil, `{"request": {"uid": "review", "resource": {"version": "v1", "resource": "pods"}, "operation": "CREATE", "dryRun": true,
		"object": {"metadata": {"namespace": %q, "name": "web"}}}}`, namespace)
	answer, err := newActor(a.cluster, config).copse.RESTClient().Post().AbsPath(webhook.Path).Body(body).DoRaw(t.Context())
	var review admissionv1.AdmissionReview
	if err := errors.Join(err, json.Unmarshal(answer, &review)); err != nil || review.Response.Allowed {
		return err
	}
	return &apierrors.StatusError{ErrStatus: *review.Response.Result}
}

func TestAReplicaWhoseWatchIsBehindGivesNoStaleAnswer(t *testing.T) {
	t.Parallel()
	owner := ownCluster(t, 2, func(c *cluster.Cluster) { c.Relayed = true })
	relayed := owner.cluster
	roomy, full := owner.root(t), owner.root(t)
	check(t, errors.Join(owner.createQuota(t, roomy, "pods", "5"), owner.createQuota(t, full, "pods", "0")))
	leader := owner.leader(t)
	follower := 1 - leader
	// moveUnseen returns a namespace that has moved to the full quota after the follower's watch was upset.
	moveUnseen := func(t *testing.T, upset func()) string {
		shop := owner.child(t, roomy)
		eventually(t, func() error { return owner.askReplica(t, follower, shop) })
		upset()
		eventually(t, func() error { return errorOf(owner.direct(t, leader).requestMove(t, shop, full, create)) })
		return shop
	}
	isReady := func(t *testing.T, replica int) error {
		return owner.direct(t, replica).kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(t.Context()).Error()
	}

	t.Run("a wait does not end on the state before a write", func(t *testing.T) { waitOutlastsAStaleReady(t, owner) })

	t.Run("a moved namespace is not charged while the watch is down", func(t *testing.T) {
		defer func() { check(t, errors.Join(relayed.Relays[0].Refuse(), relayed.Relays[1].Refuse())) }()
		shop := moveUnseen(t, func() { check(t, relayed.Relays[follower].Refuse("namespaces")) })
		eventually(t, func() error {
			return failsWith(owner.askReplica(t, follower, shop), apierrors.IsTooManyRequests, "cannot watch namespaces")
		})
		awaitVerdict(t, owner.direct(t, follower).copse.QuotaUsages(roomy), "budget", "Stalled", "TypeUnavailable", "namespaces")
		eventually(t, func() error { return contains(fmt.Sprint(isReady(t, follower)), "[-]copse-watches-namespaces") })

		// One replica stays ready, so that namespaces still finish deleting. It refuses a tenant's growth.
		tenant := owner.tenant(t, "edit", roomy)
		check(t, relayed.Relays[leader].Refuse("namespaces"))
		eventually(t, func() error {
			request := tenant.kube.CoreV1().RESTClient().Post().Namespace(roomy).Resource("pods").Param("dryRun", "All").Body(pod("web"))
			return failsWith(request.MaxRetries(0).Do(t.Context()).Error(), apierrors.IsTooManyRequests, "cannot watch namespaces")
		})
		check(t, isReady(t, leader))
	})

	t.Run("a moved namespace is charged at its new place once the watch has been silent for too long", func(t *testing.T) {
		for replica := range relayed.Replicas {
			eventually(t, func() error { return errors.Join(isReady(t, replica), owner.askReplica(t, replica, roomy)) })
		}
		shop := moveUnseen(t, func() { t.Cleanup(relayed.Relays[follower].Hold("namespaces")) })
		eventually(t, func() error {
			return failsWith(owner.askReplica(t, follower, shop), apierrors.IsForbidden, "exceeded quota: "+full+"/budget")
		})
	})
}
