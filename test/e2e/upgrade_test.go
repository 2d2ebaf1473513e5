package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"copse.dev/copse/test/cluster"
)

// releasedSource is the folder with the last release's source, and its programs in bin.
func releasedSource(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("builds the last release")
	}
	skipWithoutGit(t)
	return succeeds(cluster.BuildReleased(t.Context(), admin.cluster.Root, os.Stderr))(t)
}

// upgradeFromTheLastRelease has that release fill a cluster. Tenants go on creating pods while each replica is replaced.
func upgradeFromTheLastRelease(t *testing.T) {
	released := releasedSource(t)
	releasedBin := filepath.Join(released, "bin")
	// Named as a file, the program is built in the module of the working directory. A fixed place lets go skip the link.
	rebuiltClient := filepath.Join(admin.cluster.Root, "bin", "e2e", "released-client")
	runIn(t, admin.cluster.Root, "go", "build", "-ldflags=-s -w", "-o", rebuiltClient, filepath.Join(released, "artifacts", "examples", "client", "main.go"))

	// The replicas must all be replaced within the minute that a reservation lasts, so three of them run without the race detector.
	servers := map[int]string{1: admin.cluster.Server, 3: plainServer(t)}
	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprint("with replicas: ", replicas), func(t *testing.T) {
			owner := ownCluster(t, replicas, func(c *cluster.Cluster) {
				c.Server = filepath.Join(releasedBin, "copse-apiserver")
				c.Manifests = filepath.Join(released, "artifacts", "deploy")
			})
			owner.configure(t, upgradedConfig)
			saved := saveAndDelete(t, owner, releasedBin)
			tree := fillWithEveryKind(t, owner)
			ledger := fillTheLedger(t, owner)
			awaitGone(t, owner.kube.CoreV1().Namespaces(), saved.top)
			awaitGone(t, owner.kube.CoreV1().Namespaces(), saved.leaf)
			ledger.startTraffic(t)
			before := owner.lastingState(t)

			owner.cluster.Server = servers[replicas]
			owner.cluster.Manifests = deployPath()
			check(t, owner.cluster.Install(t.Context()))
			for i := range replicas {
				check(t, owner.cluster.Signal(t.Context(), cluster.Replica(i), syscall.SIGTERM))
				check(t, owner.cluster.StartReplica(t.Context(), i))
				check(t, owner.cluster.AwaitAvailable(t.Context()))
				ledger.awaitCreate(t)
			}

			ledger.checkLimitsHeld(t)
			tree.awaitNewLeader(t)
			saved.checkRestores(t)
			expect(t, before.isKeptIn(owner.lastingState(t)))
			tree.checkCarriesOn(t)
			metrics := owner.metrics(t)
			expect(t, errors.Join(equal(metrics["copse_store_lost"], 0), equal(metrics["copse_host_restore_timestamp_seconds"], 0)))

			for _, client := range []string{filepath.Join(releasedBin, "client"), rebuiltClient} {
				expect(t, equal(owner.runIn(t, releasedBin, client, "-namespace", tree.root), tree.root+"/budget: 4 pods left\n"))
			}
			expect(t, contains(owner.runIn(t, releasedBin, "kubectl", "copse", "tree", tree.root), "── "+tree.team, "budget: pods 1/5"))
		})
	}
}
