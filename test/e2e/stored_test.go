package e2e

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// storedKinds gives three valid specs of each kind, and what field then holds.
var storedKinds = []struct {
	kind, name, field string
	specs, values     [3]string
	wrong, wrongPath  string
}{
	{
		"HierarchyConfig", "config", "{.spec.resources[0].mode}",
		[3]string{`{"resources":[{"resource":"limitranges"}]}`, `{"resources":[{"resource":"limitranges","mode":"Ignore"}]}`, `{"resources":[{"resource":"limitranges","mode":"Remove"}]}`},
		[3]string{"Propagate", "Ignore", "Remove"},
		`{"resources":[{"resource":"secrets","mode":"Copy"}]}`, "spec.resources[0].mode",
	},
	{
		"TreeQuota", "budget", "{.spec.hard.pods}",
		[3]string{`{"hard":{"pods":"1"}}`, `{"hard":{"pods":2}}`, `{"hard":{"pods":"3"}}`},
		[3]string{"1", "2", "3"},
		`{"hard":{"pods":"-1"}}`, "spec.hard[pods]",
	},
	{
		"ReadinessCheck", "launch", "{.spec.mode} {.spec.targets[0].apiGroup} {.spec.targets[0].minCount}",
		[3]string{`{"targets":[{"resources":["deployments"]}]}`, `{"targets":[{"resources":["jobs"],"minCount":0}]}`, `{"targets":[{"resources":["pods"],"minCount":2}]}`},
		[3]string{"Continuous apps 1", "Continuous batch 0", "Continuous  2"},
		`{"targets":[{"resources":["pods"],"minCount":-1}]}`, "spec.targets[0].minCount",
	},
	{
		"BindingPolicy", "eu", "{.spec.downsync[0].apiGroup}",
		[3]string{`{"downsync":[{"resources":["deployments"]}]}`, `{"downsync":[{"resources":["jobs"]}]}`, `{"downsync":[{"resources":["ingresses"]}]}`},
		[3]string{"apps", "batch", "networking.k8s.io"},
		`{"clusterSelectors":[{"matchExpressions":[{"key":"region","operator":"Near"}]}]}`, "spec.clusterSelectors[0].matchExpressions[0].operator",
	},
	{
		"Subnamespace", "", "{.spec.deletionPolicy} {.spec.allowCascadingDeletion}",
		[3]string{`{}`, `{"deletionPolicy":"Retain","allowCascadingDeletion":true}`, `{"deletionPolicy":"Delete"}`},
		[3]string{"Delete ", "Retain true", "Delete true"},
		`{"deletionPolicy":"Keep"}`, "spec.deletionPolicy",
	},
}

// resetConfig deletes the HierarchyConfig now and after the test, and waits for the default.
func resetConfig(t *testing.T) {
	t.Helper()
	reset := func() {
		// A test's context has ended by the time of its cleanup.
		ctx := context.WithoutCancel(t.Context())
		check(t, admin.copse.HierarchyConfigs().DeleteCollection(ctx, remove, list))
		check(t, wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
			config, err := admin.copse.HierarchyConfigs().Get(ctx, "config", get)
			return err == nil && hasVerdict(config, "Ready", "Watching") == nil, nil
		}))
	}
	reset()
	t.Cleanup(reset)
}

func TestStoredKindsTakeEveryKindOfWrite(t *testing.T) {
	resetConfig(t)
	root := admin.root(t)
	namespace := admin.child(t, root)
	tenant := admin.tenant(t, "admin", root, namespace)
	for _, k := range storedKinds {
		t.Run(k.kind, func(t *testing.T) {
			k.name = cmp.Or(k.name, unique("sub"))
			author, object := tenant, k.kind+"/"+k.name
			if k.kind == "HierarchyConfig" {
				author = admin
			}
			write := func(spec string, args ...string) (string, error) {
				return author.tryKubectl(t.Context(), own(k.kind, k.name, spec), append(args, "-n", namespace, "-f", "-", "--warnings-as-errors")...)
			}
			read := func(path string) string {
				return author.kubectl(t, "get", object, "-n", namespace, "--ignore-not-found", "--show-managed-fields", "-o", "jsonpath="+path)
			}
			before := read("{.spec}")
			succeeds(write(k.specs[0], "apply", "--dry-run=server"))(t)
			succeeds(write(k.specs[0], "apply", "--server-side", "--dry-run=server"))(t)
			check(t, equal(read("{.spec}"), before))

			succeeds(write(k.specs[0], "apply"))(t)
			check(t, equal(read(k.field), k.values[0]))
			generation := read("{.metadata.generation}")
			succeeds(write(k.specs[0], "apply"))(t)
			check(t, equal(read("{.metadata.generation}"), generation))

			succeeds(write(k.specs[1], "apply", "--server-side", "--force-conflicts", "--field-manager=pipeline"))(t)
			check(t, equal(read(k.field), k.values[1]))
			check(t, contains(read(`{.metadata.managedFields[?(@.manager=="pipeline")].fieldsV1}`), "f:spec"))

			for i, patchType := range []string{"merge", "strategic"} {
				author.kubectl(t, "patch", object, "-n", namespace, "--type", patchType, "-p", `{"spec":`+k.specs[2-i]+`}`)
				check(t, equal(read(k.field), k.values[2-i]))
			}
			author.kubectl(t, "patch", object, "-n", namespace, "--type=json", "--dry-run=server", "-p", `[{"op":"replace","path":"/spec","value":`+k.specs[0]+`}]`)

			for _, how := range [][]string{{"apply"}, {"apply", "--server-side", "--force-conflicts"}, {"apply", "--dry-run=server"}} {
				output, err := write(k.wrong, how...)
				check(t, failsWith(err, func(error) bool { return strings.Contains(output, "is invalid") }, k.wrongPath))
			}
			output, _ := write(`{"sepc":1}`, "apply")
			check(t, contains(output, `unknown field "spec.sepc"`))
			check(t, equal(read(k.field), k.values[1]))

			eventually(t, func() error { return equal(read("{.status.observedGeneration}"), read("{.metadata.generation}")) })
			output, _ = admin.tryKubectl(t.Context(), "", "patch", object, "-n", namespace, "--subresource=status", "--type=merge", "-p", `{"status":{"observedGeneration":99}}`)
			check(t, contains(output, "only Copse writes the status"))
		})
	}
}

func TestConditionsArePresentFromTheFirstRead(t *testing.T) {
	t.Parallel()
	forged := &v1alpha1.BindingPolicy{ObjectMeta: metav1.ObjectMeta{Name: "forged"}}
	forged.Status.Progress = conditions.Ready("Forged", "").At(1)
	created := succeeds(admin.copse.BindingPolicies(admin.root(t)).Create(t.Context(), forged, create))(t)
	var got []string
	for _, condition := range created.Status.Conditions {
		got = append(got, condition.Type+"="+string(condition.Status))
	}
	check(t, equal(got, []string{"Ready=False", "Reconciling=True", "Stalled=False"}))
	check(t, equal(created.Status.ObservedGeneration, 0))
}

func TestCreateReplacesOnlyTheUntouchedDefaultConfig(t *testing.T) {
	resetConfig(t)
	configs := admin.copse.HierarchyConfigs()
	restored := &v1alpha1.HierarchyConfig{
		ObjectMeta: metav1.ObjectMeta{Name: "config"},
		Spec:       v1alpha1.HierarchyConfigSpec{Resources: []v1alpha1.PropagatedResource{{Resource: "limitranges"}}},
	}
	succeeds(configs.Create(t.Context(), restored, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(t)
	check(t, equal(len(succeeds(configs.Get(t.Context(), "config", get))(t).Spec.Resources), 0))
	succeeds(configs.Create(t.Context(), restored, create))(t)
	check(t, equal(len(succeeds(configs.Get(t.Context(), "config", get))(t).Spec.Resources), 1))
	check(t, failsWith(errorOf(configs.Create(t.Context(), restored, create)), apierrors.IsAlreadyExists))
}

func TestTypesThatCanNeverWorkAreRefused(t *testing.T) {
	t.Parallel()
	namespace := admin.root(t)
	for target, want := range map[string]string{
		`{resources: [deploy]}`:                                         `spec.targets[0].resources[0]: Invalid value: "deploy": use the plural, deployments`,
		`{resources: [deploymnets]}`:                                    "the cluster serves no such type",
		`{resources: [deployments, services]}`:                          "give each group an entry of its own",
		`{resources: ["*"]}`:                                            "must be one type's lower-case plural",
		`{resources: [nodes]}`:                                          "nodes is cluster-scoped",
		`{resources: [events]}`:                                         "--exclude-resources",
		`{resources: [readinesschecks]}`:                                "Copse's own kinds",
		`{resources: [bindings]}`:                                       "cannot be watched",
		`{apiGroup: apps/v1, resources: [deployments]}`:                 "spec.targets[0].apiGroup",
		`{apiGroup: apps, resources: [deployments], objectNames: [a*]}`: "spec.targets[0].objectNames[0]",
	} {
		output, _ := admin.tryKubectl(t.Context(), own("ReadinessCheck", "wrong", "{targets: ["+target+"]}"), "create", "-n", namespace, "-f", "-")
		check(t, contains(output, "is invalid", want))
	}
}

func TestNearMissesAreExplained(t *testing.T) {
	t.Parallel()
	namespace := admin.root(t)
	for _, how := range [][]string{{"create"}, {"apply", "--server-side"}} {
		output, _ := admin.tryKubectl(t.Context(), own("TreeQuota", "budget", "{hard: {pods: 1, memory: 8GB}}"), append(how, "-n", namespace, "-f", "-")...)
		check(t, contains(output, `spec.hard[memory]: Invalid value: "8GB": must be a quantity`))
	}
	output := succeeds(admin.tryKubectl(t.Context(), own("HierarchyConfig", "config", "{resources: [{resource: networkpolicy}]}"), "apply", "--dry-run=server", "-f", "-"))(t)
	check(t, contains(output, `did you mean the resource networkpolicies in the group "networking.k8s.io"?`))
}

func TestNamespaceWithEveryStoredKindFinishesDeleting(t *testing.T) {
	t.Parallel()
	namespace := admin.child(t, admin.root(t))
	for _, k := range storedKinds[1:] {
		admin.apply(t, namespace, own(k.kind, cmp.Or(k.name, namespace+"-sub"), k.specs[0]))
	}
	// The namespace controller uses this client, which asks for protobuf first.
	quotas := metadata.NewForConfigOrDie(admin.config).Resource(v1alpha1.SchemeGroupVersion.WithResource("treequotas")).Namespace(namespace)
	check(t, equal(len(succeeds(quotas.List(t.Context(), list))(t).Items), 1))

	admin.kubectl(t, "annotate", "namespace", namespace, v1alpha1.AllowCascadingDeletionAnnotation+"=true")
	check(t, admin.kube.CoreV1().Namespaces().Delete(t.Context(), namespace, remove))
	awaitGone(t, admin.kube.CoreV1().Namespaces(), namespace+"-sub")
	awaitGone(t, admin.kube.CoreV1().Namespaces(), namespace)
	eventually(t, func() error {
		return equal(admin.kubectl(t, "get", "subns,tq,qu,rcheck,rstatus,bpol,bres,ehc", "-n", namespace, "-o", "name"), "")
	})
}
