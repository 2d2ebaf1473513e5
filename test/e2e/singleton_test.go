package e2e

import (
	"context"
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (a *actor) singletonLabel(t *testing.T, namespace, object, want string) func() error {
	return func() error {
		return equal(a.kubectl(t, "get", object, "-n", namespace, `-o=jsonpath={.metadata.labels.copse\.dev/singleton-status}`), want)
	}
}

func TestSingletonLabelFollowsThePoliciesAsTheyAreNow(t *testing.T) {
	t.Parallel()
	root, region := admin.root(t), unique("eu")
	shop := admin.child(t, root)
	tenant := admin.tenant(t, "admin", root, shop)
	for _, name := range []string{"both", "one", "neither"} {
		tenant.kubectl(t, "create", "role", name, "-n", root, "--verb=get", "--resource=pods") // Roles propagate
	}
	roles := tenant.kube.RbacV1().Roles
	before, copied := succeeds(roles(root).Get(t.Context(), "both", get))(t), awaitObject(t, roles(shop), "both", passesAlways)
	policy := func(name, objects, wanted string) {
		tenant.apply(t, root, own("BindingPolicy", name, `{clusterSelectors: [{matchLabels: {region: `+region+`}}], downsync: [
  {resources: [roles], objectNames: [`+objects+`], wantSingletonReportedState: `+wanted+`}, {resources: [roles], objectNames: [neither]}]}`))
	}
	labelsAre := func(both, one string) {
		t.Helper()
		eventually(t, func() error {
			return errors.Join(tenant.singletonLabel(t, root, "role/one", one)(), tenant.singletonLabel(t, root, "role/both", both)())
		})
	}
	policy("first", "both, one", "true")
	policy("second", "both", "true")
	first := awaitVerdict(t, tenant.copse.BindingPolicies(root), "first", "Ready", "Resolved")
	check(t, remarks(first.Status.Progress, v1alpha1.ConditionSingleCluster, "NoCluster"))
	labelsAre("true", "true")

	labelled := succeeds(roles(root).Get(t.Context(), "both", get))(t)
	before.Labels, before.ResourceVersion, before.ManagedFields = map[string]string{v1alpha1.SingletonLabel: "true"}, labelled.ResourceVersion, labelled.ManagedFields
	check(t, equal(labelled, before))
	for _, entry := range labelled.ManagedFields {
		if entry.Manager == "copse" {
			check(t, equal(entry.FieldsV1.GetRawString(), `{"f:metadata":{"f:labels":{".":{},"f:copse.dev/singleton-status":{}}}}`))
		}
	}

	admin.addCluster(t, unique("paris"), region)
	admin.addCluster(t, unique("berlin"), region)
	awaitObject(t, tenant.copse.BindingPolicies(root), "second", func(p *v1alpha1.BindingPolicy) error {
		return remarks(p.Status.Progress, v1alpha1.ConditionSingleCluster, "SeveralClusters", "selects 2 clusters")
	})
	tenant.kubectl(t, "delete", "bindingpolicy/first", "-n", root)
	labelsAre("true", "false")
	check(t, equal(succeeds(roles(root).Get(t.Context(), "both", get))(t).ResourceVersion, labelled.ResourceVersion))
	tenant.kubectl(t, "label", "role/both", "-n", root, v1alpha1.SingletonLabel+"-")
	labelsAre("true", "false")
	policy("second", "both", "false")
	labelsAre("false", "false")
	check(t, tenant.singletonLabel(t, root, "role/neither", "")())
	check(t, equal(succeeds(roles(shop).Get(t.Context(), "both", get))(t), copied))
}

func passesAlways[T any](T) error { return nil }

func TestRestartLeavesNoLabelBehindAndServesNoFalseEmpty(t *testing.T) {
	root, other, labelled, hidden, paris := admin.root(t), admin.root(t), admin.buckets(t), admin.buckets(t), unique("paris")
	grant := func(group, verbs string) {
		admin.kubectl(t, "patch", "clusterrole", group, "--type=json", "-p", `[{"op":"replace","path":"/rules/0/verbs","value":`+verbs+`}]`)
	}
	mayCopse := func(verb, group, want string) {
		eventually(t, func() error {
			output, _ := admin.as("system:serviceaccount:copse-system:copse").tryKubectl(t.Context(), "", "auth", "can-i", verb, "buckets."+group, "-A")
			return equal(output, want+"\n")
		})
	}
	admin.addCluster(t, paris, paris)
	for _, group := range []string{labelled, hidden} {
		admin.apply(t, root, bucket(group, "images", "{}"))
	}
	policy := func(namespace, name, clause string) {
		admin.apply(t, namespace, own("BindingPolicy", name, "{clusterSelectors: [{matchLabels: {region: "+paris+"}}], downsync: [{resources: [buckets], "+clause+"}]}"))
	}
	policies, views, images := admin.copse.BindingPolicies(root), admin.copse.BindingResolutions(root), "buckets."+labelled+"/images"

	grant(labelled, `["list","watch"]`)
	mayCopse("patch", labelled, "no")
	policy(root, "singleton", "wantSingletonReportedState: true, apiGroup: "+labelled)
	awaitVerdict(t, policies, "singleton", "Stalled", "LabelRefused", "verbs: [patch]")
	grant(labelled, `["*"]`)
	awaitVerdict(t, policies, "singleton", "Ready", "Resolved")
	check(t, admin.singletonLabel(t, root, images, "true")())
	policy(root, "hidden", "apiGroup: "+hidden)
	policy(other, "steady", "apiGroup: "+labelled)
	admin.apply(t, other, bucket(labelled, "logs", "{}"))
	awaitObject(t, policies, "hidden", func(p *v1alpha1.BindingPolicy) error {
		return equal(p.Status.SelectedTypes, []string{"buckets." + hidden})
	})

	// Whatever a reader gets from here on, through an edit and a restart, is whole.
	steady := []string{paris, "buckets/" + other + "/logs"}
	admin.resolves(t, other, "steady", steady...)
	reading, stop := context.WithCancel(t.Context())
	defer stop()
	partial := make(chan error, 1)
	go func() {
		var err error
		for err == nil && reading.Err() == nil {
			if all, listErr := admin.copse.BindingResolutions(other).List(reading, list); listErr == nil {
				err = equal(len(all.Items), 1)
				if err == nil {
					err = equal(contentOf(all.Items[0].Status), steady)
				}
			}
		}
		partial <- err
	}()
	policy(other, "steady", "apiGroup: "+labelled+"}, {resources: [cronjobs]")

	grant(labelled, `["list","watch"]`)
	grant(hidden, `["get"]`)
	mayCopse("patch", labelled, "no")
	mayCopse("list", hidden, "no")
	admin.kubectl(t, "delete", "bindingpolicy/singleton", "-n", root)
	admin.whileKilled(t, func() {
		check(t, admin.singletonLabel(t, root, images, "true")())
		grant(labelled, `["*"]`)
	})
	eventually(t, admin.singletonLabel(t, root, images, "false"))
	awaitVerdict(t, policies, "hidden", "Stalled", "TypeForbidden")
	check(t, failsWith(errorOf(views.Get(t.Context(), "hidden", get)), apierrors.IsServiceUnavailable, "it would be incomplete", hidden))
	check(t, failsWith(errorOf(views.List(t.Context(), list)), apierrors.IsServiceUnavailable))
	admin.resolves(t, other, "steady", steady...)
	grant(hidden, `["*"]`)
	admin.resolves(t, root, "hidden", paris, "buckets/"+root+"/images")
	stop()
	check(t, <-partial)
}
