package e2e

import (
	"syscall"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/test/cluster"
)

// threeReplicas starts a cluster, and returns its admin through kube-apiserver and by way of each replica.
func threeReplicas(t *testing.T) (owner *actor, replicas []*actor) {
	t.Helper()
	owner = ownCluster(t, 3)
	return owner, []*actor{owner.direct(t, 0), owner.direct(t, 1), owner.direct(t, 2)}
}

func loadThreeReplicas(t *testing.T) {
	owner, replicas := threeReplicas(t)

	t.Run("every replica takes requests", func(t *testing.T) {
		// No policy exists yet, so each replica stays at its first revision.
		revisions := sets.New[string]()
		eventually(t, func() error {
			return equal(revisions.Insert(succeeds(owner.copse.BindingResolutions("").List(t.Context(), list))(t).ResourceVersion).Len(), 3)
		})
	})

	t.Run("the limit is reached exactly", func(t *testing.T) {
		root, _, _ := fillConcurrently(t, owner)
		uid := succeeds(owner.copse.QuotaUsages(root).Get(t.Context(), "budget", get))(t).UID
		for _, replica := range replicas {
			eventually(t, replica.uses(t, root, "pods", "100"))
			check(t, equal(succeeds(replica.copse.QuotaUsages(root).Get(t.Context(), "budget", get))(t).UID, uid))
		}
	})

	t.Run("a guaranteed share outlasts a sibling's 400 creates", func(t *testing.T) { raceForAGuaranteedShare(t, owner) })

	t.Run("64 clients never hold more than a limit", func(t *testing.T) { contendOnThreeLevels(t, owner) })

	t.Run("any replica reflects a write", func(t *testing.T) { readYourWrites(t, owner, replicas...) })

	t.Run("another replica's revision gets 410", func(t *testing.T) {
		for i, replica := range replicas {
			foreign := succeeds(replicas[(i+1)%3].copse.QuotaUsages("").List(t.Context(), list))(t).ResourceVersion
			watcher := succeeds(replica.copse.QuotaUsages("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: foreign, TimeoutSeconds: new(int64(60))}))(t)
			check(t, failsWith(apierrors.FromObject((<-watcher.ResultChan()).Object), apierrors.IsResourceExpired))
			watcher.Stop()
		}
	})

	t.Run("opposing moves make no cycle", func(t *testing.T) { opposeMoves(t, owner) })
}

func disruptThreeReplicas(t *testing.T) {
	owner, replicas := threeReplicas(t)

	t.Run("no tenant gets out", func(t *testing.T) {
		t.Run("access arrives last", func(t *testing.T) { accessArrivesLast(t, owner) })
		t.Run("no key is removed while the tree is broken", func(t *testing.T) { keysOutliveAFault(t, owner) })
		t.Run("adoption takes a right in the namespace", func(t *testing.T) { adoptionTakesARight(t, owner) })
		t.Run("inherited policy passes a tenant's quota", func(t *testing.T) { inheritPastTenantQuotas(t, owner) })
		owner.configure(t, "{}")
	})

	t.Run("another replica takes the lead, keeps the gates and rewrites nothing", func(t *testing.T) {
		gatesAgree(t, owner, replicas, func() {
			gatesRememberJobs(t, owner, replicas, func() {
				checkUnwritten, leader := settledTree(t, owner), owner.leader(t)
				check(t, owner.cluster.Signal(t.Context(), cluster.Replica(leader), syscall.SIGTERM))
				eventually(t, func() error { return equal(owner.leader(t) == leader || owner.leader(t) < 0, false) })
				check(t, owner.cluster.StartReplica(t.Context(), leader))
				checkUnwritten()
			})
		})
	})

	t.Run("without its etcd, Strict refuses, BestEffort admits, and probes and views answer", func(t *testing.T) {
		strict, lenient := owner.root(t), owner.root(t)
		check(t, owner.createQuota(t, strict, "pods", "5"))
		owner.apply(t, lenient, own("TreeQuota", "budget", "{enforcement: BestEffort, hard: {pods: 5}}"))
		for _, replica := range replicas {
			awaitVerdict(t, replica.copse.QuotaUsages(lenient), "budget", "Ready", "Enforced")
		}
		check(t, owner.cluster.Signal(t.Context(), cluster.CopseEtcd, syscall.SIGKILL))
		defer func() { check(t, owner.cluster.StartCopseEtcd()) }()
		check(t, owner.createPod(t, lenient, "web"))
		refusal := owner.kube.CoreV1().RESTClient().Post().Namespace(strict).Resource("pods").Body(pod("web")).MaxRetries(0).Do(t.Context()).Error()
		check(t, failsWith(refusal, apierrors.IsTooManyRequests, "could not check the quota", "etcd"))

		eventually(t, func() error { return equal(owner.metrics(t)["copse_etcd_reachable"], 0) })
		for _, replica := range replicas {
			for _, probe := range []string{"/livez", "/readyz"} {
				check(t, replica.kube.Discovery().RESTClient().Get().AbsPath(probe).MaxRetries(0).Do(t.Context()).Error())
			}
			check(t, equal(len(succeeds(replica.copse.QuotaUsages(strict).List(t.Context(), list))(t).Items), 1))
		}
		check(t, contains(owner.kubectl(t, "get", "quotausage/budget", "-n", strict), "pods: 0/5", "may be out of date"))
		check(t, contains(owner.kubectl(t, "get", "ehc", strict, "-n", strict), "Propagated"))
	})

	t.Run("deleting the APIService is the emergency exit", func(t *testing.T) {
		root := owner.root(t)
		eventually(t, func() error { return errorOf(owner.copse.TreeQuotas(root).List(t.Context(), list)) })
		sub := owner.subnamespace(t, root)
		check(t, owner.createQuota(t, root, "pods", "0"))
		for i := range replicas {
			check(t, owner.cluster.Signal(t.Context(), cluster.Replica(i), syscall.SIGKILL))
		}
		check(t, failsWith(owner.createPod(t, root, "web"), apierrors.IsInternalError))
		owner.kubectl(t, "delete", "apiservice", cluster.APIService)
		eventually(t, func() error { return owner.createPod(t, root, "web") })
		awaitGone(t, owner.kube.AdmissionregistrationV1().ValidatingAdmissionPolicies(), "copse-copies")
		check(t, equal(owner.kubectl(t, "get", "namespace", root, sub, "-o=jsonpath={.items[*].status.phase}"), "Active Active"))
		// With Copse's group gone, namespaces finish deleting again.
		check(t, owner.kube.CoreV1().Namespaces().Delete(t.Context(), sub, remove))
		awaitGone(t, owner.kube.CoreV1().Namespaces(), sub)
	})
}

// leader is the replica whose port the lease names, or -1.
func (a *actor) leader(t *testing.T) int {
	t.Helper()
	return succeeds(a.cluster.Leader(t.Context()))(t)
}
