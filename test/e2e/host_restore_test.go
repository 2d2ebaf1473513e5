package e2e

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/test/cluster"
)

// setBack is two trees with a limit of two pods each. In the snapshot, full has two and empty has none. Since then it has been the other way round.
type setBack struct {
	owner, tenant     *actor
	full, empty, shop string
	// later is a namespace from after the snapshot.
	later string
}

func prepareSetBack(t *testing.T, owner *actor) setBack {
	t.Helper()
	s := setBack{owner: owner, full: owner.root(t), empty: owner.root(t)}
	s.shop = owner.child(t, s.full)
	s.tenant = owner.tenant(t, "admin", s.full, s.shop)
	check(t, errors.Join(owner.createQuota(t, s.full, "pods", "2"), owner.createQuota(t, s.empty, "pods", "2")))
	s.tenant.apply(t, s.shop, own("ReadinessCheck", "later", "{targets: [{resources: [configmaps], objectNames: [later]}]}"))
	check(t, errors.Join(s.tenant.createPod(t, s.shop, "a"), s.tenant.createPod(t, s.shop, "b")))
	eventually(t, owner.uses(t, s.full, "pods", "2"))
	check(t, owner.cluster.SaveHostEtcd(t.Context()))

	s.later = owner.child(t, s.full)
	s.tenant.kubectl(t, "create", "configmap", "later", "-n", s.shop)
	check(t, s.tenant.kube.CoreV1().Pods(s.shop).DeleteCollection(t.Context(), remove, list))
	check(t, errors.Join(owner.createPod(t, s.empty, "a"), owner.createPod(t, s.empty, "b")))
	eventually(t, owner.uses(t, s.full, "pods", "0"))
	eventually(t, owner.uses(t, s.empty, "pods", "2"))
	eventually(t, func() error { return equal(s.isCheckReady(t), true) })
	return s
}

func (s setBack) isCheckReady(t *testing.T) bool {
	report, err := s.owner.copse.ReadinessStatuses(s.shop).Get(t.Context(), "later", get)
	return err == nil && conditions.VerdictOf(report.Status.Progress).Condition == "Ready"
}

// restore restores the host's etcd. If overtakes is set, it then takes the revision past the one that Copse last saw.
func (s setBack) restore(t *testing.T, how cluster.HostRestore, overtakes bool) {
	t.Helper()
	check(t, s.owner.cluster.RestoreHostEtcd(t.Context(), how))
	if !overtakes {
		return
	}
	etcd := succeeds(clientv3.NewFromURL(s.owner.cluster.HostEtcdURL()))(t)
	defer func() { _ = etcd.Close() }()
	for range 200 {
		succeeds(etcd.Put(t.Context(), "/churn", ""))(t)
	}
}

// checkCountedAgain fails if the full tree ever admits a pod, or if a replica ever calls a count from before the restore Enforced.
func (s setBack) checkCountedAgain(t *testing.T, replicas ...*actor) {
	t.Helper()
	eventually(t, func() error {
		errs := []error{s.owner.cluster.PokeAPIService(t.Context())}
		for _, replica := range replicas {
			for root, want := range map[string]string{s.full: "2", s.empty: "0"} {
				usage, err := replica.copse.QuotaUsages(root).Get(t.Context(), "budget", get)
				if err == nil {
					err = hasVerdict(usage, "Ready", "Enforced")
				}
				if used := usage.Status.Used["pods"]; err == nil && used.String() != want {
					t.Fatalf("%s reads Enforced with %s pods, and has %s", root, &used, want)
				}
				errs = append(errs, err)
			}
		}
		refusal := s.tenant.kube.CoreV1().RESTClient().Post().Namespace(s.shop).Resource("pods").Body(pod("third")).MaxRetries(0).Do(t.Context()).Error()
		if refusal == nil {
			t.Fatal("a third pod was admitted under a limit of two")
		}
		return errors.Join(append(errs, failsWith(refusal, apierrors.IsForbidden, "exceeded quota"))...)
	})
	eventually(t, func() error { return s.owner.createPod(t, s.empty, "c") })
	eventually(t, s.owner.uses(t, s.empty, "pods", "1"))

	for _, replica := range replicas {
		eventually(t, func() error {
			views, err := replica.copse.EffectiveHierarchyConfigs(s.later).List(t.Context(), list)
			report, reportErr := replica.copse.ReadinessStatuses(s.shop).Get(t.Context(), "later", get)
			return errors.Join(err, reportErr, equal(len(views.Items), 0), equal(conditions.VerdictOf(report.Status.Progress).Condition, "Reconciling"))
		})
	}
	s.owner.tenant(t, "view", s.full, s.shop) // a new RoleBinding is copied
}

func startAfterARestore(t *testing.T, owner *actor) {
	s := prepareSetBack(t, owner)
	check(t, owner.cluster.Signal(t.Context(), cluster.Replica(0), syscall.SIGKILL))
	s.restore(t, cluster.HostRestore{}, false)
	check(t, owner.cluster.StartReplica(t.Context(), 0))
	s.checkCountedAgain(t, owner)
	check(t, equal(owner.metrics(t)["copse_host_restore_timestamp_seconds"] > 0, true))
	eventually(t, func() error {
		output, _, err := owner.tryPlugin(t, "", "doctor")
		return errors.Join(err, contains(output, "quotas, and found no stale usage"))
	})
}

func runThroughABumpedRestore(t *testing.T, owner *actor) {
	s := prepareSetBack(t, owner)
	s.restore(t, cluster.HostRestore{Bump: 1_000_000_000}, false)
	s.checkCountedAgain(t, owner)
}

// runThroughARestore pauses one of three replicas until the revision has overtaken its own, and the others have counted again.
func runThroughARestore(t *testing.T, owner *actor) {
	replicas := []*actor{owner.direct(t, 0), owner.direct(t, 1), owner.direct(t, 2)}
	s := prepareSetBack(t, owner)
	paused := (owner.leader(t) + 1) % len(replicas)
	check(t, owner.cluster.Send(cluster.Replica(paused), syscall.SIGSTOP))
	s.restore(t, cluster.HostRestore{}, true)
	for _, replica := range slices.Delete(slices.Clone(replicas), paused, paused+1) {
		eventually(t, replica.uses(t, s.full, "pods", "2"))
	}
	check(t, owner.cluster.Send(cluster.Replica(paused), syscall.SIGCONT))
	s.checkCountedAgain(t, replicas...)
}
