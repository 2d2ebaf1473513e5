package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/server/etcd"
	"copse.dev/copse/test/cluster"
)

const smallStore = 32 << 20

func fillAndRestoreUnderThreeReplicas(t *testing.T) {
	owner := ownCluster(t, 3, func(c *cluster.Cluster) {
		c.EtcdMembers = 3
		c.CopseEtcdBytes = smallStore
	})
	if t.Run("a full etcd", func(t *testing.T) { fillExternalEtcd(t, owner) }) {
		t.Run("a restored cluster", func(t *testing.T) { runThroughARestore(t, owner) })
	}
}

func fillExternalEtcd(t *testing.T, owner *actor) {
	root := owner.root(t)
	tenant := owner.tenant(t, "admin", root)
	team := tenant.subnamespace(t, root)
	shop := tenant.subnamespace(t, team)
	check(t, owner.createQuota(t, root, "pods", "2"))
	check(t, tenant.createPod(t, root, "first"))
	tenant.apply(t, root, own("ReadinessCheck", "up", "{targets: [{resources: [pods]}]}"))
	logged := func(replica int) string {
		return string(succeeds(os.ReadFile(owner.cluster.LogPath(cluster.Replica(replica))))(t))
	}

	// It is someone else's, so Copse says what to run, and does none of it.
	check(t, owner.cluster.FillCopseEtcd(t.Context()))
	etcdctl := "etcdctl --endpoints=" + strings.Join(owner.cluster.CopseEtcdURLs(), ",")
	commands := []string{etcdctl + " compact --physical ", etcdctl + " defrag --cluster", etcdctl + " alarm disarm"}
	check(t, contains(owner.pluginFails(t, "doctor"), append(commands, "failed: Space, Counts")...))
	eventually(t, func() error {
		return errors.Join(contains(logged(0), commands...), contains(logged(1), commands...), contains(logged(2), commands...))
	})
	check(t, contains(tenant.pluginFails(t, "doctor", "-n", root), append(commands, "failed: Space")...))
	check(t, failsWith(tenant.createSubnamespace(t, root, unique("sub")), apierrors.IsServiceUnavailable, commands...))
	refusal := tenant.kube.CoreV1().RESTClient().Post().Namespace(root).Resource("pods").Param("timeout", "3s").Body(pod("second")).MaxRetries(0).Do(t.Context()).Error()
	check(t, failsWith(refusal, apierrors.IsTooManyRequests, commands...))
	got := owner.metrics(t)
	check(t, equal([]float64{got["copse_etcd_full"], got["copse_etcd_writable"], got["copse_counts_following"]}, []float64{1, 0, 0}))

	check(t, errors.Join(
		tenant.copse.ReadinessChecks(root).Delete(t.Context(), "up", remove), tenant.kube.CoreV1().Pods(root).Delete(t.Context(), "first", remove),
		tenant.copse.Subnamespaces(team).Delete(t.Context(), shop, remove), owner.cluster.DeleteBallast(t.Context()),
	))
	check(t, equal(succeeds(owner.kube.CoreV1().Namespaces().Get(t.Context(), shop, get))(t).DeletionTimestamp != nil, true))
	check(t, equal(strings.Contains(logged(0)+logged(1)+logged(2), "Defragmented"), false))

	// As the chart's own, it is made to take writes again, here by a replica that starts on it.
	follower := (owner.leader(t) + 1) % 3
	owner.cluster.Flags = []string{"--defragment-etcd"}
	check(t, owner.cluster.Signal(t.Context(), cluster.Replica(follower), syscall.SIGKILL))
	check(t, owner.cluster.StartReplica(t.Context(), follower))
	check(t, owner.cluster.AwaitAvailable(t.Context()))
	eventually(t, owner.uses(t, root, "pods", "0"))
	check(t, tenant.createPod(t, root, "second"))
	check(t, equal(strings.Count(logged(follower), "Defragmented"), 3))
	eventually(t, func() error {
		_, _, err := owner.tryPlugin(t, "", "doctor")
		return err
	})
}

func startOnAFullEmbeddedEtcd(t *testing.T, owner *actor) {
	root := owner.root(t)
	check(t, owner.createQuota(t, root, "pods", "1"))
	owner.cluster.Flags = []string{"--embedded-etcd-size=32Mi"}
	defer func() { owner.cluster.Flags = nil }()
	owner.whileKilled(t, func() {
		embedded, err := etcd.StartEmbedded(t.Context(), filepath.Join(owner.cluster.Dir, "data", "copse"), smallStore)
		check(t, err)
		defer embedded.Stop()
		client := succeeds(clientv3.NewFromURL(embedded.Endpoint))(t)
		defer func() { _ = client.Close() }()
		for err == nil {
			_, err = client.Put(t.Context(), "/ballast", strings.Repeat("x", 1<<20))
		}
		check(t, equal(errors.Is(err, rpctypes.ErrNoSpace), true))
	})
	check(t, owner.createPod(t, root, "first"))
	eventually(t, owner.uses(t, root, "pods", "1"))
}
