package e2e

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestATenantWhoKeepsAskingForNewFieldsStopsNoOther(t *testing.T) {
	t.Parallel()
	noisy, quiet, group := admin.root(t), admin.root(t), admin.buckets(t)
	admin.apply(t, quiet, bucket(group, "images", "{size: 1}"))
	editing, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() {
		var err error
		for i := 0; err == nil && editing.Err() == nil; i++ {
			_, err = admin.tryKubectl(t.Context(), own("ReadinessCheck", "noise", fmt.Sprintf(`{targets: [{apiGroup: %s, resources: [buckets], ready: "has(object.spec.k%d)"}]}`, group, i)),
				"apply", "-n", noisy, "-f", "-")
		}
		stopped <- err
	}()
	defer func() {
		stop()
		check(t, <-stopped)
	}()
	admin.apply(t, quiet, own("ReadinessCheck", "big", `{targets: [{apiGroup: `+group+`, resources: [buckets], ready: "object.spec.size > 1"}]}`))
	admin.apply(t, quiet, own("TreeQuota", "budget", `{hard: {a.b/size: 9}, measures: [{name: a.b/size, group: `+group+`, resource: buckets, expression: object.spec.size}]}`))
	for size, verdict := range [][2]string{{"Reconciling", "ObjectNotReady"}, {"Ready", "AllReady"}} {
		admin.apply(t, quiet, bucket(group, "images", fmt.Sprintf("{size: %d}", size+1)))
		awaitVerdict(t, admin.copse.ReadinessStatuses(quiet), "big", verdict[0], verdict[1])
		eventually(t, admin.uses(t, quiet, "a.b/size", fmt.Sprint(size+1)))
	}
}

func TestANewVersionOfATypeEmptiesNoResolution(t *testing.T) {
	t.Parallel()
	root, group := admin.root(t), admin.buckets(t)
	admin.apply(t, root, bucket(group, "images", "{}"))
	admin.apply(t, root, own("BindingPolicy", "all", "{downsync: [{apiGroup: "+group+", resources: [buckets]}]}"))
	admin.resolves(t, root, "all", "buckets/"+root+"/images")
	options := list
	options.TimeoutSeconds = new(int64(patience.Seconds()))
	watcher := succeeds(admin.copse.BindingResolutions(root).Watch(t.Context(), options))(t)
	defer watcher.Stop()

	admin.kubectl(t, "patch", "crd", "buckets."+group, "--type=json", "-p", `[{"op":"replace","path":"/spec/versions/0/served","value":false},
		{"op":"add","path":"/spec/versions/-","value":{"name":"v2","served":true,"storage":false,"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}}]`)
	for event := range watcher.ResultChan() {
		check(t, equal(event.Type == watch.Error, false))
		objects := event.Object.(*v1alpha1.BindingResolution).Status.Objects
		check(t, equal(len(objects), 1))
		if objects[0].Version == "v2" {
			return
		}
	}
	t.Error("the resolution never came to the new version")
}

func TestLikelyMistakesInSelectorsAreNamed(t *testing.T) {
	t.Parallel()
	root, other := admin.root(t), admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	for want, c := range map[string]struct {
		author     *actor
		kind, spec string
	}{
		"namespaces[1]: " + other + " is not in this subtree": {tenant, "ReadinessCheck", "{targets: [{resources: [pods], namespaces: [" + root + ", " + other + "]}]}"},
		"check the type's name":                               {tenant, "ReadinessCheck", "{targets: [{apiGroup: apps, resources: [deploymnets]}]}"},
		"start each path with object.":                        {tenant, "ReadinessCheck", `{targets: [{resources: [pods], ready: "status.phase == 'Running'"}]}`},
		"--exclude-resources":                                 {admin, "ClusterBindingPolicy", "{downsync: [{resources: [events]}]}"},
		"own kinds cannot be named":                           {admin, "ClusterBindingPolicy", "{downsync: [{resources: [treequotas]}]}"},
		"serves nothing that matches *.app":                   {admin, "ClusterBindingPolicy", "{downsync: [{apiGroup: app}]}"},
	} {
		output, _ := c.author.tryKubectl(t.Context(), own(c.kind, "typo", c.spec), "create", "--dry-run=server", "-n", root, "-f", "-")
		expect(t, contains(output, want))
	}
}
