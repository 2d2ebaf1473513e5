package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// setLimit changes one limit of the quota "budget", and returns once it is in force.
func (a *actor) setLimit(t *testing.T, namespace, name, amount string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"hard": {%q: %q}}}`, name, amount)
	succeeds(a.copse.TreeQuotas(namespace).Patch(t.Context(), "budget", types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	succeeds(a.copse.QuotaUsages(namespace).Get(t.Context(), "budget", get))(t)
}

func TestFitAgreesWithWhatHelmThenDoes(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	shop := admin.child(t, root)
	tenant := admin.tenant(t, "edit", shop)
	check(t, admin.createQuota(t, root, "requests.cpu", "200m", "count/replicasets.apps", "9"))
	chart := filepath.Join(admin.cluster.Root, "artifacts", "examples", "chart")
	helm := func(verb []string, values string) string {
		return succeeds(tenant.tryHelm(t, "", append(verb, "shop", chart, "--namespace", shop, "--set", values)...))(t)
	}
	// release asks fit, and then has Helm apply the release whatever the answer.
	release := func(values string) (answer string, fits bool) {
		stdout, stderr, err := tenant.tryPlugin(t, helm([]string{"template"}, values), "fit", "-f", "-", "-n", shop)
		helm([]string{"upgrade", "--install"}, values)
		return stdout + stderr, err == nil
	}
	expectFit := func(values, cpu string) {
		t.Helper()
		answer, fits := release(values)
		check(t, errors.Join(equal(fits, true), contains(answer, "The release fits.")))
		eventually(t, admin.uses(t, root, "requests.cpu", cpu))
	}
	expectMisfit := func(values string, parts ...string) {
		t.Helper()
		answer, fits := release(values)
		check(t, errors.Join(equal(fits, false), contains(answer, append(parts, "requests.cpu of TreeQuota "+root+"/budget would be exceeded by 100m")...)))
		eventually(t, func() error {
			return contains(fmt.Sprint(succeeds(tenant.kube.AppsV1().Deployments(shop).Get(t.Context(), "shop", get))(t).Status.Conditions), "exceeded quota: "+root+"/budget")
		})
	}
	// uninstall leaves no pods, since those that were never scheduled go at once.
	uninstall := func() {
		succeeds(tenant.tryHelm(t, "", "uninstall", "shop", "--namespace", shop))(t)
		eventually(t, admin.uses(t, root, "count/replicasets.apps", "0"))
		eventually(t, admin.uses(t, root, "requests.cpu", "0"))
	}

	expectMisfit("replicas=3", "the release needs 300m, and 200m of 200m is free")
	uninstall()
	expectFit("replicas=2", "200m")
	expectFit("replicas=2", "200m") // the quota is full, and an unchanged template needs no surge
	admin.setPodStatus(t, shop, podIsReady)

	admin.setLimit(t, root, "requests.cpu", "300m")
	expectFit("replicas=2,image=shop:2", "300m")
	eventually(t, func() error {
		for _, pod := range succeeds(admin.kube.CoreV1().Pods(shop).List(t.Context(), list))(t).Items {
			_, err := admin.kube.CoreV1().Pods(shop).Patch(t.Context(), pod.Name, types.MergePatchType, []byte(`{"status":`+podIsReady+`}`), metav1.PatchOptions{}, "status")
			if err != nil {
				return err // the rollout has just deleted it
			}
		}
		status := succeeds(tenant.kube.AppsV1().Deployments(shop).Get(t.Context(), "shop", get))(t).Status
		return equal([]int32{status.Replicas, status.UpdatedReplicas, status.AvailableReplicas}, []int32{2, 2, 2})
	})
	eventually(t, admin.uses(t, root, "requests.cpu", "200m"))

	admin.setLimit(t, root, "requests.cpu", "200m")
	expectMisfit("replicas=2,image=shop:3", "The release would fit after the rollout")
	pods := succeeds(tenant.kube.CoreV1().Pods(shop).List(t.Context(), list))(t).Items
	check(t, equal(slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.Containers[0].Image == "shop:3" }), false))
}

func TestAWorkloadThatIsShortOfPodsNamesItsQuota(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	shop := admin.child(t, root)
	tenant := admin.tenant(t, "edit", shop)
	check(t, admin.createQuota(t, root, "requests.cpu", "1", "requests.storage", "1Gi"))
	check(t, admin.createPod(t, root, "neighbour", "cpu", "700m"))
	admin.apply(t, shop, `{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [{type: Container, defaultRequest: {cpu: 400m}}]}}`)
	workload := func(version, kind, name, spec string) string {
		template := fmt.Sprintf("template: {metadata: {labels: {app: %s}}, spec: {containers: [{name: app, image: app}]}}", name)
		if strings.Contains(spec, "volumeClaimTemplates") {
			template = strings.Replace(template, "image: app", "image: app, volumeMounts: [{name: data, mountPath: /data}]", 1)
		}
		if kind == "Job" {
			template = strings.Replace(template, "spec: {", "spec: {restartPolicy: Never, ", 1)
		} else {
			template += fmt.Sprintf(", selector: {matchLabels: {app: %s}}", name)
		}
		return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\nspec: {%s, %s}\n", version, kind, name, template, spec)
	}
	manifests := workload("apps/v1", "Deployment", "web", "") + workload("apps/v1", "StatefulSet", "cache", "") + workload("batch/v1", "Job", "migrate", "") +
		workload("apps/v1", "StatefulSet", "db", "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}}]")
	eventually(t, admin.uses(t, root, "requests.cpu", "700m"))
	table, foreseen, _ := tenant.tryPlugin(t, manifests, "fit", "-f", "-", "-n", shop)
	expect(t, equal(strings.Contains(table, "Not known"), false))
	expect(t, contains(foreseen, "exceeded by 1300m: the release needs 1600m, and 300m of 1 is free", "exceeded by 1Gi"))
	tenant.apply(t, shop, manifests+"---\n"+own("ReadinessCheck", "launch", "{targets: [{resources: [deployments, statefulsets]}, {resources: [jobs]}]}"))

	noCPU := "TreeQuota " + root + "/budget has too little left for its next pod, requested: requests.cpu=400m, free: requests.cpu=300m, limited: requests.cpu=1"
	noStorage := "volume claims of its next pod, requested: requests.storage=2Gi, free: requests.storage=1Gi"
	tenant.awaitBlockers(t, shop, "launch", map[string]string{shop + "/web": noCPU, shop + "/cache": noCPU, shop + "/migrate": noCPU, shop + "/db": noStorage})
	expect(t, contains(tenant.plugin(t, "why", "deployment/web", "-n", shop), "Short of pods: "+noCPU))
	expect(t, contains(tenant.plugin(t, "why", "statefulset/db", "-n", shop), noStorage))
	expect(t, contains(tenant.pluginFails(t, "wait", "launch", "-n", shop, "--timeout=3s"), noCPU))

	admin.setLimit(t, root, "requests.cpu", "4")
	eventually(t, func() error {
		blockers := fmt.Sprint(succeeds(tenant.copse.ReadinessStatuses(shop).Get(t.Context(), "launch", get))(t).Status.Blockers)
		return errors.Join(equal(strings.Contains(blockers, "requests.cpu"), false), contains(blockers, noStorage))
	})
}

func TestQuotaListsEachNamespacesUse(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	shop := admin.child(t, team)
	tenant := admin.tenant(t, "view", team, shop)
	check(t, errors.Join(admin.createQuota(t, root, "requests.cpu", "4"), admin.createQuota(t, shop, "pods", "5")))
	check(t, errors.Join(admin.createPod(t, root, "a", "cpu", "1"), admin.createPod(t, team, "a", "cpu", "500m"), admin.createPod(t, shop, "a", "cpu", "250m")))
	eventually(t, admin.uses(t, root, "requests.cpu", "1750m"))
	eventually(t, admin.uses(t, shop, "pods", "1"))

	want := fmt.Sprintf("quota_namespace,quota,limit,namespace,used,hard\n%[3]s,budget,pods,%[3]s,1,5\n"+
		"%[1]s,budget,requests.cpu,%[2]s,0.5,4\n%[1]s,budget,requests.cpu,%[3]s,0.25,4\n%[1]s,budget,requests.cpu,(elsewhere),1,4\n", root, team, shop)
	expect(t, equal(tenant.plugin(t, "quota", "-A", "-o", "csv"), want))
	expect(t, equal(admin.plugin(t, "quota", "--subtree", "-n", team, "-o", "csv"), want))
	expect(t, contains(tenant.plugin(t, "quota", "--subtree", "-n", shop), root+"/budget", "(elsewhere)", "1500m"))
	expect(t, contains(tenant.plugin(t, "quota", "-A", "-o", "json"), `"usedElsewhere": "1"`))
}
