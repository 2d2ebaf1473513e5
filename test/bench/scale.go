package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/test/cluster"
)

const (
	podsPerNamespace  = 10
	namespacesPerTeam = 100
	// targetSize is the number of namespaces that the targets are for.
	targetSize = 10_000
)

// largeCluster is a cluster whose one tree holds many namespaces and pods.
type largeCluster struct {
	ground
	size int
}

func (c largeCluster) String() string {
	return fmt.Sprintf("%d namespaces and %d pods", c.size, c.pods())
}
func (c largeCluster) pods() int { return c.size * podsPerNamespace }

func (c largeCluster) judgedBy(t target) target {
	if c.size != targetSize {
		return unjudged
	}
	return t
}

// atScale needs two clusters, so that it can take the empty one and the full one in turn.
func atScale(namespaces int) func(context.Context, *bench) error {
	return onCluster(1, func(ctx context.Context, b *bench, full *host) error {
		tree, err := full.treeGround(ctx)
		if err != nil {
			return err
		}
		c := largeCluster{tree, namespaces}
		if err := c.fill(ctx, b); err != nil {
			return fmt.Errorf("making %s: %w", c, err)
		}
		if err := onCluster(1, c.compareRates)(ctx, b); err != nil {
			return err
		}
		return b.compare(ctx, comparison{
			work: fmt.Sprintf("Restart with %s, until it admits", c), against: "Listing them", unit: "ms", target: c.judgedBy(atMost(1.5)),
			copse: func(ctx context.Context) (float64, error) { return c.restart(ctx, b) }, baseline: c.list,
		})
	})
}

// fill adds teams with a quota each, and then namespaces and pods, all through admission.
func (c largeCluster) fill(ctx context.Context, b *bench) error {
	start, teams := time.Now(), numbered("crowd", c.size/namespacesPerTeam)
	if err := errors.Join(c.addNamespaces(ctx, under(root), teams...), c.addQuotas(ctx, teams...)); err != nil {
		return err
	}
	everywhere := ground{host: c.host}
	var costs []fillCost
	for tenth := range slices.Chunk(teams, len(teams)/10) {
		cost, err := c.fillTeams(ctx, tenth)
		if err != nil {
			return err
		}
		log.Printf("  A tenth of the namespaces took %.1f s, with %.1f s of Copse's CPU and %.1f s of kube-apiserver's", cost.seconds, cost.copseSeconds, cost.hostSeconds)
		costs = append(costs, cost)
	}
	for _, team := range teams {
		everywhere.namespaces = append(append(everywhere.namespaces, team), membersOf(team)...)
	}
	first, last := costs[0], costs[len(costs)-1]
	work := fmt.Sprintf("Filling a tree, the last tenth of %d namespaces against the first", c.size)
	b.record(work+": time", last.seconds/first.seconds, c.judgedBy(atMost(1.5)))
	b.record(work+": Copse's CPU", last.copseSeconds/first.copseSeconds, c.judgedBy(atMost(1.5)))
	b.record(work+": kube-apiserver's CPU", last.hostSeconds/first.hostSeconds, unjudged)
	log.Printf("  Made %d namespaces in %.0f s", c.size, time.Since(start).Seconds())
	start = time.Now()
	if err := inParallel(ctx, c.pods(), everywhere.createPod); err != nil {
		return err
	}
	log.Printf("  Made %d pods in %.0f s", c.pods(), time.Since(start).Seconds())
	return eventually(ctx, func(ctx context.Context) error { return c.usesPods(ctx, c.pods(), root) })
}

// fillCost is what it took to add some namespaces: the time until all were usable, and the CPU time of Copse and of kube-apiserver.
type fillCost struct{ seconds, copseSeconds, hostSeconds float64 }

func membersOf(team string) []string { return numbered(team, namespacesPerTeam-1) }

// fillTeams adds the members of one team after another.
func (c largeCluster) fillTeams(ctx context.Context, teams []string) (fillCost, error) {
	before, err := c.cpuSecondsOnceIdle(ctx)
	if err != nil {
		return fillCost{}, err
	}
	start := time.Now()
	for _, team := range teams {
		if err := c.addNamespaces(ctx, under(team), membersOf(team)...); err != nil {
			return fillCost{}, err
		}
	}
	seconds := time.Since(start).Seconds()
	after, err := c.cpuSecondsOnceIdle(ctx)
	if err != nil {
		return fillCost{}, err
	}
	return fillCost{seconds, after[0] - before[0], after[1] - before[1]}, nil
}

// cpuSecondsOnceIdle waits for Copse to finish its work, and returns its CPU time and that of kube-apiserver.
func (c largeCluster) cpuSecondsOnceIdle(ctx context.Context) ([]float64, error) {
	if err := c.awaitIdle(ctx, 10*time.Second, cluster.Replica(0)); err != nil {
		return nil, err
	}
	return c.cpuSeconds([]string{cluster.Replica(0), "kube-apiserver"})
}

func (c largeCluster) compareRates(ctx context.Context, b *bench, empty *host) error {
	tree, err := empty.treeGround(ctx)
	if err != nil {
		return err
	}
	return b.compare(ctx, comparison{
		work: fmt.Sprintf("Pod creates, 32 clients, among %s", c), against: "An empty cluster", unit: "a second",
		baseline: tree.rate, target: c.judgedBy(atLeast(0.8)), on: c.host,
		copse: func(ctx context.Context) (float64, error) {
			rate, err := c.rate(ctx)
			return rate, errors.Join(err, c.noteMemory(b, "Pod creates among", c.judgedBy(neverAbove(400))))
		},
	})
}

// noteMemory records the most that the server's process has had resident so far.
func (c largeCluster) noteMemory(b *bench, work string, goal target) error {
	resident, err := c.mostResident()
	b.note(fmt.Sprintf("%s %s: most MB resident", work, c), resident, goal)
	return err
}

// list takes the quickest way: protobuf, in one page.
func (c largeCluster) list(ctx context.Context) (float64, error) {
	start := time.Now()
	_, namespacesErr := c.admin.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	pods, err := c.admin.kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	return millisecondsSince(start), errors.Join(namespacesErr, err, expect("pods listed", len(pods.Items), c.pods()))
}

// restart times from the start of a new process until a tenant's pod has been created.
func (c largeCluster) restart(ctx context.Context, b *bench) (milliseconds float64, err error) {
	replica := cluster.Replica(0)
	if err := c.Signal(ctx, replica, syscall.SIGTERM); err != nil {
		return 0, err
	}
	etcd, err := clientv3.New(clientv3.Config{Context: ctx, Endpoints: []string{c.HostEtcdURL()}})
	if err != nil {
		return 0, err
	}
	defer func() { _ = etcd.Close() }() // it reports only that its context ended
	before, err := etcd.Get(ctx, "/")
	if err != nil {
		return 0, err
	}

	start := time.Now()
	if err := c.StartReplica(ctx, 0); err != nil {
		return 0, err
	}
	if err := await(ctx, 10*time.Millisecond, func(ctx context.Context) error { return errors.Join(c.PokeAPIService(ctx), c.createPod(ctx, 0)) }); err != nil {
		return 0, err
	}
	milliseconds = millisecondsSince(start)
	// Admission needs only the ledger. The views need the lists.
	if err := eventually(ctx, func(ctx context.Context) error {
		return errors.Join(c.usesPods(ctx, c.pods()+1, root), errorOf(c.admin.copse.EffectiveHierarchyConfigs(root).List(ctx, metav1.ListOptions{})))
	}); err != nil {
		return 0, err
	}
	b.note(fmt.Sprintf("Restart with %s: ms until all is counted and shown", c), millisecondsSince(start), unjudged)

	time.Sleep(2 * time.Second) // for any write that would follow
	memoryErr := c.noteMemory(b, "Restart with", c.judgedBy(neverAbove(400)))
	writes, err := writesSince(ctx, etcd, before.Header.Revision)
	b.note(fmt.Sprintf("Restart with %s: other writes to the host", c), float64(len(writes)), atMost(0))
	if len(writes) > 0 {
		log.Printf("  Written during the restart: %.1000s", strings.Join(writes, " "))
	}
	return milliseconds, errors.Join(memoryErr, err, c.clear(ctx, 1))
}

// writesSince lists the host's keys that were written after a revision, less those that the measurement
// itself or a running cluster causes.
func writesSince(ctx context.Context, etcd *clientv3.Client, revision int64) (keys []string, err error) {
	now, err := etcd.Put(ctx, "/bench", "")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for response := range etcd.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision+1)) {
		for _, event := range response.Events {
			if event.Kv.ModRevision == now.Header.Revision {
				return keys, nil
			}
			if key := string(event.Kv.Key); !expectedWrites.MatchString(key) {
				keys = append(keys, key)
			}
		}
	}
	return nil, errors.New("the watch of the host's etcd has ended")
}

// expectedWrites are etcd's compaction, leases, the APIService's condition and pokes, the tenant's pod,
// and the store's mark, which that pod's reservation moves.
var expectedWrites = regexp.MustCompile(`^compact_rev_key$|^/registry/((peerserver)?leases/|apiregistration|pods/leaf-0/|configmaps/copse-system/copse-store$)`)
