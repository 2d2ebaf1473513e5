package e2e

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var soakRounds = flag.Int("soak-rounds", 1, "how many rounds of creates and deletes the soak runs")

const soakTrees, soakPods = 8, 10

// soakRound builds trees with every kind in them, fills them with pods, and deletes it all.
func soakRound(t *testing.T, owner *actor) {
	var roots []string
	for range soakTrees {
		root := owner.root(t)
		roots = append(roots, root)
		owner.apply(t, root, own("TreeQuota", "budget", "{hard: {pods: 99, count/configmaps: 99}}")+"---\n"+
			own("Subnamespace", root+"-a", "{}")+"---\n"+
			own("ReadinessCheck", "up", `{targets: [{resources: [pods], ready: "has(object.status.podIP)"}]}`)+"---\n"+
			own("BindingPolicy", "all", "{clusterSelectors: [{}], downsync: [{resources: [pods], wantSingletonReportedState: true}]}")+"---\n"+
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: inherited}}")
		for i := range soakPods {
			check(t, owner.createPod(t, root+"-a", fmt.Sprint("web-", i)))
		}
		check(t, owner.patchNamespace(t, root, `{"annotations":{"`+v1alpha1.AllowCascadingDeletionAnnotation+`":"true"}}`))
	}
	for _, root := range roots {
		check(t, owner.kube.CoreV1().Namespaces().Delete(t.Context(), root, remove))
	}
	for _, root := range roots {
		awaitGone(t, owner.kube.CoreV1().Namespaces(), root+"-a")
		awaitGone(t, owner.kube.CoreV1().Namespaces(), root)
	}
}

// ownGoroutines leaves out those that serve connections, which come and go with the cluster's controllers.
func (a *actor) ownGoroutines(t *testing.T) (count int) {
	serves := regexp.MustCompile(`apiserver/pkg/endpoints|cacheWatcher|serverConn|net/http\.\(\*conn\)`)
	profile := succeeds(a.direct(t, 0).kube.Discovery().RESTClient().Get().AbsPath("/debug/pprof/goroutine").Param("debug", "2").DoRaw(t.Context()))(t)
	for stack := range strings.SplitSeq(string(profile), "\n\n") {
		if !serves.MatchString(stack) {
			count++
		}
	}
	return count
}

func soak(t *testing.T, owner *actor) {
	owner.whileKilled(t, func() { owner.cluster.Flags = []string{"--etcd-compaction-interval=1s"} })
	type footprint struct{ Heap, Goroutines, Watches, EtcdBytes int }
	measure := func() footprint {
		m := owner.metrics(t)
		return footprint{owner.liveHeap(t), owner.ownGoroutines(t), int(m[`copse_watches{state="Current"}`] + m[`copse_watches{state="Loading"}`]), int(m[`copse_etcd_bytes{state="InUse"}`])}
	}
	awaitVerdict(t, owner.copse.HierarchyConfigs(), "config", "Ready", "Watching")
	start := measure()
	// The first use of CEL, of each kind's schema and so on takes heap for good.
	soakRound(t, owner)
	start.Heap = owner.liveHeap(t)
	for range *soakRounds {
		soakRound(t, owner)
	}
	// The heap also keeps the logs of recent events, which have caps.
	var end footprint
	eventually(t, func() error {
		end = measure()
		if end.Heap > start.Heap*5/4 || end.Goroutines > start.Goroutines+5 || end.Watches > start.Watches || end.EtcdBytes > start.EtcdBytes+64<<10 {
			return fmt.Errorf("it went from %+v to %+v", start, end)
		}
		return nil
	})
	t.Logf("After %d trees and %d pods, it went from %+v to %+v", *soakRounds*soakTrees, *soakRounds*soakTrees*soakPods, start, end)
}
