package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestPluginGetTakesWhatKubectlGetTakes(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	for _, namespace := range []string{c.a, c.b, c.shop} {
		check(t, admin.createPod(t, namespace, "web"))
	}
	tool := pod("tool")
	tool.Labels, tool.Annotations = map[string]string{"app": "x"}, map[string]string{"note": "a\rb"}
	succeeds(c.lead.kube.CoreV1().Pods(c.shop).Create(t.Context(), tool, create))(t)
	c.lead.apply(t, c.shop, "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: None}}")

	for line, want := range map[string]string{
		"all":                                `^NAMESPACE NAME READY.*\nA pod/web .*\nSHOP pod/tool .*\nSHOP pod/web .*\n\nNAMESPACE NAME TYPE.*\nSHOP service/web .*\n$`,
		"pods,svc web -o name":               `^pod/web\npod/web\nservice/web\n$`,
		"pod/tool svc/web --no-headers":      `^SHOP pod/tool .*\nSHOP service/web .*\n$`,
		"pods -l app=x --show-labels -L app": `^NAMESPACE .* AGE APP LABELS\nSHOP tool .* x app=x\n$`,
		"pods web tool -o jsonpath={.items[*].metadata.namespace}": `^A SHOP SHOP$`,
		"pod tool -o jsonpath={.metadata.annotations.note}":        "^a\rb$",
		"pod tool -o yaml":                    `^apiVersion: v1\nkind: Pod\n`,
		"pod web -o go-template={{.kind}}":    `^List$`,
		"pod none --ignore-not-found -o json": `^$`,
		"pods --sort-by=.metadata.name -o custom-columns=N:.metadata.name,NOTE:.metadata.annotations.note": `^N NOTE\ntool a\\rb\nweb <none>\nweb <none>\n$`,
	} {
		expect(t, c.matches(c.lead.plugin(t, append([]string{"get", "-n", c.a}, strings.Fields(line)...)...), want))
	}
	expect(t, c.says(c.lead.pluginFails(t, "get", "pods", "tool", "none", "-n", c.a), "SHOP tool", `pods "none" not found in A or below it`))
	expect(t, contains(c.lead.pluginFails(t, "get", "appliedquotas", "-n", c.a, "-w"), "cannot be watched"))
	expect(t, contains(string(succeeds(c.lead.pluginCommand(t, "__complete", "get", "-n", c.a, "pods", "to").Output())(t)), "tool\n"))
}

// matches is says for a regular expression.
func (c company) matches(output, pattern string) error {
	output = c.shortened(output)
	if !regexp.MustCompile(pattern).MatchString(output) {
		return fmt.Errorf("want %s to match:\n%s", pattern, output)
	}
	return nil
}

// runningGet is what a kubectl copse get --watch has printed so far, on both streams.
type runningGet struct {
	mu      sync.Mutex
	printed strings.Builder
}

func (g *runningGet) Write(text []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.printed.Write(text)
}

func (g *runningGet) String() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return regexp.MustCompile(" +").ReplaceAllString(g.printed.String(), " ")
}

func (g *runningGet) await(t *testing.T, parts ...string) {
	t.Helper()
	eventually(t, func() error { return contains(g.String(), parts...) })
}

func (a *actor) startGet(t *testing.T, args ...string) *runningGet {
	t.Helper()
	running := &runningGet{}
	command := a.pluginCommand(t, append([]string{"get", "--watch", "--output-watch-events"}, args...)...)
	command.Stdout, command.Stderr = running, running
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	check(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait() // its error is that of the test's context
		t.Logf("$ kubectl copse get --watch %s\n%s", strings.Join(args, " "), running)
		expect(t, equal(command.ProcessState.ExitCode(), 0))
	})
	return running
}

func TestPluginWatchFollowsTheSubtreeAcrossARestart(t *testing.T) {
	c := newCompany(t)
	check(t, admin.createPod(t, c.shop, "first"))
	check(t, admin.createPod(t, c.b, "outside"))
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(c.shop), c.shop, "Ready", "Propagated")
	pods := []*runningGet{c.lead.startGet(t, "pods", "-n", c.a), admin.startGet(t, "pods", "-n", c.a)}
	views := c.lead.startGet(t, "ehc", "-n", c.shop)
	allShow := func(parts ...string) {
		t.Helper()
		for _, running := range pods {
			running.await(t, parts...)
		}
	}
	allShow("EVENT NAMESPACE NAME READY", "ADDED "+c.shop+" first")
	views.await(t, "ADDED "+c.shop)

	admin.whileKilled(t, func() {
		check(t, admin.createPod(t, c.a, "meanwhile"))
		allShow("ADDED " + c.a + " meanwhile")
	})

	// A namespace joins with a pod in it, and the lead's access comes after.
	admin.move(t, c.b, c.a)
	allShow("Namespace "+c.b+" has joined", "ADDED "+c.b+" outside")
	deep := c.lead.subnamespace(t, c.b)
	check(t, c.lead.createPod(t, deep, "deep"))
	allShow("ADDED " + deep + " deep")

	admin.move(t, c.b, c.acme)
	allShow("Namespace "+c.b+" has left", "DELETED "+c.b+" outside", "DELETED "+deep+" deep")
	check(t, admin.createPod(t, deep, "unseen"))
	check(t, admin.createPod(t, c.shop, "last"))
	allShow("ADDED " + c.shop + " last")
	for _, running := range pods {
		expect(t, errors.Join(lacks(running.String(), "unseen"), equal(strings.Count(running.String(), "ADDED"), 5)))
	}

	// The view has a new resourceVersion since the restart. Its only change is this child.
	leaf := c.lead.subnamespace(t, c.shop)
	views.await(t, "ADDED "+leaf, "MODIFIED "+c.shop)
	expect(t, errors.Join(equal(strings.Count(views.String(), "MODIFIED "+c.shop+" "), 1), equal(strings.Count(views.String(), "ADDED "+c.shop+" "), 1)))
}

func TestPluginGetGivesAnAdminOneListAndOneWatch(t *testing.T) {
	t.Parallel()
	root, outside := admin.root(t), admin.root(t)
	addTemplate := func(namespace, name string) {
		template := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Name: name}, Template: corev1.PodTemplateSpec{Spec: pod(name).Spec}}
		succeeds(admin.kube.CoreV1().PodTemplates(namespace).Create(t.Context(), template, create))(t)
	}
	var leaf string
	for range 8 {
		leaf = unique("leaf")
		succeeds(admin.kube.CoreV1().Namespaces().Create(t.Context(),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: leaf, Labels: map[string]string{v1alpha1.ParentLabel: root}}}, create))(t)
	}
	awaitObject(t, admin.copse.MyNamespaces(), leaf, passesAlways)
	addTemplate(leaf, "inside")
	addTemplate(outside, "early")

	running := admin.startGet(t, "podtemplates", "-n", root, "-v=6")
	running.await(t, "ADDED "+leaf+" inside")
	addTemplate(outside, "late")
	addTemplate(leaf, "second")
	running.await(t, "ADDED "+leaf+" second")
	expect(t, lacks(running.String(), outside))
	admin.move(t, outside, leaf)
	running.await(t, "ADDED "+outside+" early", "ADDED "+outside+" late")
	expect(t, errors.Join(lacks(running.String(), "/namespaces/"), equal(strings.Count(running.String(), "/podtemplates?"), 3))) // the count, the list and the watch
}
