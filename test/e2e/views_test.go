package e2e

import (
	"bufio"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/metadata"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	v1alpha1apply "copse.dev/copse/pkg/generated/applyconfiguration/tenancy/v1alpha1"
)

// viewCase is a view in a new root, and a change in the host cluster that it must follow.
type viewCase struct {
	resource, twinKind, twinSpec string
	header, wideHeader           string
	change                       func(t *testing.T, root string)
	// path holds before and then after. row is what the table then shows.
	path, before, after, row string
}

var viewCases = []viewCase{
	{
		resource: "effectivehierarchyconfigs", twinKind: "Namespace",
		header: "NAME PARENT CHILDREN INHERITED READY REASON AGE", wideHeader: "ANCESTORS MESSAGE",
		change: func(t *testing.T, root string) {
			admin.namespace(t, root+"-shop", map[string]string{v1alpha1.ParentLabel: root})
		},
		path: "{.status.children[*]}", before: "", after: "ROOT-shop", row: "ROOT-shop",
	},
	{
		resource: "quotausages", twinKind: "TreeQuota", twinSpec: `{hard: {pods: "5"}}`,
		header: "NAME REQUEST LIMIT READY REASON AGE", wideHeader: "RESERVED UNUSED-GUARANTEES NAMESPACES MESSAGE",
		change: func(t *testing.T, root string) { check(t, admin.createPod(t, root, "web")) },
		path:   "{.status.used.pods}", before: "0", after: "1", row: "pods: 1/5",
	},
	{
		resource: "readinessstatuses", twinKind: "ReadinessCheck", twinSpec: `{targets: [{resources: [configmaps], objectNames: [web], minCount: 0}]}`,
		header: "NAME OBJECTS BLOCKER READY REASON AGE", wideHeader: "MESSAGE",
		change: func(t *testing.T, root string) { admin.kubectl(t, "create", "configmap", "web", "-n", root) },
		path:   "{.status.ready}", before: "0", after: "1", row: "1/1",
	},
	{
		resource: "bindingresolutions", twinKind: "BindingPolicy", twinSpec: `{clusterSelectors: [{matchLabels: {region: ROOT}}]}`,
		header: "NAME CLUSTERS OBJECTS READY REASON AGE", wideHeader: "DIGEST MESSAGE",
		change: func(t *testing.T, root string) { admin.addCluster(t, root+"-paris", root) },
		path:   "{.status.decisions[*].clusterName}", before: "", after: "ROOT-paris", row: "ROOT-paris",
	},
}

// setUp makes a root and a twin, both named after the root, and labels the twin case=ROOT.
func (c viewCase) setUp(t *testing.T) (root string, filled viewCase) {
	t.Helper()
	root = admin.root(t)
	for _, text := range []*string{&c.twinSpec, &c.after, &c.row} {
		*text = strings.ReplaceAll(*text, "ROOT", root)
	}
	if c.twinSpec != "" {
		admin.apply(t, root, own(c.twinKind, root, c.twinSpec))
	}
	admin.kubectl(t, "label", c.twinKind, root, "-n", root, "case="+root, "app.kubernetes.io/instance=argo")
	return root, c
}

func headerOf(table string) string {
	header, _, _ := strings.Cut(table, "\n")
	return strings.Join(strings.Fields(header), " ")
}

func TestViewsAnswerKubectlAndFollowTheCluster(t *testing.T) {
	t.Parallel()
	for _, c := range viewCases {
		t.Run(c.resource, func(t *testing.T) {
			root, c := c.setUp(t)
			viewer, view := admin.tenant(t, "view", root), c.resource+"/"+root
			show := func(args ...string) string { return viewer.kubectl(t, append([]string{"get", "-n", root}, args...)...) }
			name := regexp.MustCompile(`^[a-z]+\.tenancy\.copse\.dev/` + root + "\n$")

			viewer.kubectl(t, "wait", view, "-n", root, "--for=condition=Ready", "--timeout="+patience.String())
			check(t, equal(headerOf(show(c.resource)), c.header))
			check(t, equal(headerOf(show(view, "-o", "wide")), c.header+" "+c.wideHeader))
			yaml := show(view, "-o", "yaml")
			check(t, contains(yaml, "apiVersion: tenancy.copse.dev/v1alpha1", "case: "+root, "type: Ready"))
			check(t, equal(strings.Contains(yaml, "argo"), false))
			check(t, equal(show(view, "-o", "jsonpath="+c.path), c.before))
			for _, selector := range [][2]string{{"-l", "case"}, {"--field-selector", "metadata.name"}, {"--field-selector", "metadata.namespace"}} {
				check(t, equal(name.MatchString(admin.kubectl(t, "get", c.resource, "-A", "-o", "name", selector[0], selector[1]+"="+root)), true))
				check(t, equal(show(c.resource, "-o", "name", selector[0], selector[1]+"!="+root), ""))
			}
			check(t, equal(headerOf(admin.kubectl(t, "get", c.resource, "-A")), "NAMESPACE "+c.header))
			twinUID := admin.kubectl(t, "get", c.twinKind, root, "-n", root, "-o", "jsonpath={.metadata.uid}")
			check(t, equal(show(view, "-o", "jsonpath={.metadata.uid}") == twinUID, false))

			ctx, stop := context.WithTimeout(t.Context(), patience)
			watching := admin.cluster.Kubectl(ctx, "get", c.resource, "-n", root, "-w", "--as", viewer.config.Impersonate.UserName)
			rows := bufio.NewScanner(succeeds(watching.StdoutPipe())(t))
			check(t, watching.Start())
			defer func() { stop(); _ = watching.Wait() }()
			awaitRow := func(part string) {
				for rows.Scan() {
					if strings.Contains(rows.Text(), part) {
						return
					}
				}
				t.Fatalf("kubectl get -w never showed %q", part)
			}
			awaitRow(root)
			c.change(t, root)
			awaitRow(c.row)
			viewer.kubectl(t, "wait", view, "-n", root, "--for=jsonpath="+c.path+"="+c.after, "--timeout="+patience.String())

			partial := metadata.NewForConfigOrDie(viewer.config).Resource(v1alpha1.SchemeGroupVersion.WithResource(c.resource)).Namespace(root)
			check(t, equal(succeeds(partial.List(t.Context(), list))(t).Items[0].Labels["case"], root))
		})
	}
}

func TestGetFindsTheViewAtItsTwinsGeneration(t *testing.T) {
	t.Parallel()
	readYourWrites(t, admin, admin)
}

// readYourWrites writes a twin and at once reads its view, as each of the readers in turn.
func readYourWrites(t *testing.T, writer *actor, readers ...*actor) {
	t.Helper()
	root := writer.root(t)
	for i := range 30 {
		spec := v1alpha1apply.BindingPolicySpec().WithClusterSelectors(metaapply.LabelSelector().WithMatchLabels(map[string]string{"round": strconv.Itoa(i)}))
		name := fmt.Sprint("policy-", i/3)
		written := succeeds(writer.copse.BindingPolicies(root).Apply(t.Context(), v1alpha1apply.BindingPolicy(name, root).WithSpec(spec), metav1.ApplyOptions{FieldManager: "test"}))(t)
		views := readers[i%len(readers)].copse.BindingResolutions(root)
		check(t, equal(succeeds(views.Get(t.Context(), name, get))(t).Status.ObservedGeneration, written.Generation))
		if i%3 == 2 {
			check(t, writer.copse.BindingPolicies(root).Delete(t.Context(), name, remove))
			check(t, failsWith(errorOf(views.Get(t.Context(), name, get)), apierrors.IsNotFound, "bindingresolutions"))
		}
	}
}

func TestListIsOneSnapshotAndWatchResumesOnlyFromIt(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	children := []string{admin.child(t, root), admin.child(t, root)}
	views := admin.copse.EffectiveHierarchyConfigs("")
	for _, child := range children {
		awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(child), child, "Ready", "Propagated")
	}
	options := metav1.ListOptions{FieldSelector: "status.parent=" + root, Limit: 1}
	snapshot := succeeds(views.List(t.Context(), options))(t)
	check(t, equal(len(snapshot.Items), 2))
	check(t, equal(snapshot.Continue, ""))
	check(t, failsWith(errorOf(views.List(t.Context(), metav1.ListOptions{FieldSelector: "status.nope=1"})), apierrors.IsBadRequest, "status.parent"))

	firstEvent := func(resourceVersion string) watch.Event {
		options.ResourceVersion, options.TimeoutSeconds = resourceVersion, new(int64(patience.Seconds()))
		watcher := succeeds(views.Watch(t.Context(), options))(t)
		defer watcher.Stop()
		return <-watcher.ResultChan()
	}
	admin.move(t, children[0], children[1])
	moved := firstEvent(snapshot.ResourceVersion)
	check(t, equal(moved.Type == watch.Deleted || moved.Type == watch.Modified, true))
	for _, foreign := range []string{"1", "9000000000000000000"} {
		check(t, failsWith(apierrors.FromObject(firstEvent(foreign).Object), apierrors.IsResourceExpired))
	}
}
