package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// company is acme with the teams a and b, and shop under a. lead is an admin of a, and cannot read acme.
type company struct {
	acme, a, b, shop string
	lead             *actor
}

func newCompany(t *testing.T) company {
	t.Helper()
	acme := admin.root(t)
	c := company{acme: acme, a: acme + "-a", b: acme + "-b", shop: acme + "-shop"}
	admin.namespace(t, c.a, map[string]string{v1alpha1.ParentLabel: acme})
	admin.namespace(t, c.b, map[string]string{v1alpha1.ParentLabel: acme})
	c.lead = admin.tenant(t, "admin", c.a)
	eventually(t, func() error { return c.lead.createSubnamespace(t, c.a, c.shop) })
	return c
}

// says looks for parts in what the plugin printed, with the company's names in capitals and runs of spaces as one.
func (c company) says(output string, parts ...string) error {
	return contains(c.shortened(output), parts...)
}

func (c company) shortened(output string) string {
	output = strings.NewReplacer(c.shop, "SHOP", c.a, "A", c.b, "B", c.acme, "ACME").Replace(output)
	return regexp.MustCompile(" +").ReplaceAllString(output, " ")
}

func lacks(text string, parts ...string) error {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return fmt.Errorf("want no %q in:\n%s", part, text)
		}
	}
	return nil
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestPluginShowsATenantTheirTreeQuotasAndObjects(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	check(t, admin.createQuota(t, c.acme, "pods", "10", "requests.cpu", "4"))
	check(t, admin.createQuota(t, c.a, "pods", "2"))
	check(t, c.lead.createPod(t, c.shop, "web", "cpu", "1"))
	check(t, c.lead.createPod(t, c.a, "tool", "cpu", "500m"))
	check(t, admin.createPod(t, c.b, "other", "cpu", "500m"))
	c.lead.apply(t, c.a, own("ReadinessCheck", "launch", "{targets: [{resources: [pods]}]}"))
	c.lead.apply(t, c.a, own("BindingPolicy", "out", "{downsync: [{resources: [pods], objectNames: [web]}]}"))
	admin.apply(t, "default", own("ClusterBindingPolicy", c.acme, "{downsync: [{apiGroup: '', resources: [pods], namespaces: ["+c.shop+"]}]}"))
	eventually(t, admin.uses(t, c.acme, "pods", "3"))
	eventually(t, admin.uses(t, c.a, "pods", "2"))
	awaitObject(t, admin.copse.ReadinessStatuses(c.a), "launch", func(r *v1alpha1.ReadinessStatus) error { return equal(r.Status.Expected, 2) })
	awaitObject(t, admin.copse.BindingResolutions(c.a), "out", func(r *v1alpha1.BindingResolution) error { return equal(r.Status.ObjectCount, 1) })
	awaitObject(t, admin.copse.ClusterBindingResolutions(), c.acme, func(r *v1alpha1.ClusterBindingResolution) error { return equal(r.Status.ObjectCount, 1) })
	t.Cleanup(func() { _ = admin.copse.ClusterBindingPolicies().Delete(context.Background(), c.acme, remove) })

	tree := c.lead.plugin(t, "tree")
	expect(t, c.says(tree, "A (in ACME) Ready launch: Reconciling, 0/2 ready budget: pods 2/2 (100%)\n│ ACME/budget: requests.cpu 2/4 (50%)\n└── SHOP Ready\n"))
	expect(t, lacks(tree, c.b, "\x1b"))
	expect(t, c.says(admin.plugin(t, "tree", c.acme), "ACME Ready budget: requests.cpu 2/4 (50%)\n├── A Ready", "│ └── SHOP Ready\n└── B Ready\n"))
	expect(t, c.says(c.lead.plugin(t, "tree", "-o", "yaml"), "name: SHOP", "percent: 100"))
	expect(t, c.says(c.lead.pluginFails(t, "tree", c.b), "B does not exist, is not in a tree, or is not visible to you", "kubectl copse tree shows"))

	expect(t, c.says(c.lead.plugin(t, "quota", "-n", c.shop), "A/budget pods ████████████████████ 100% 2/2 A 1, SHOP 1\n"+
		"ACME/budget requests.cpu ██████████·········· 50% 2/4 SHOP 1, A 500m, elsewhere 500m\n pods ██████·············· 30% 3/10 A 1, SHOP 1, elsewhere 1\n"))
	expect(t, c.says(admin.plugin(t, "quota", "-n", c.shop, "-o", "json"), `"namespace": "B"`))
	expect(t, contains(admin.pluginFails(t, "quota", "-n", unique("typo")), "does not exist"))
	expect(t, contains(c.lead.pluginFails(t, "quota", "-n", c.b), "forbidden", "kubectl copse tree shows your namespaces, and kubectl auth can-i"))

	expect(t, c.says(c.lead.plugin(t, "get", "po,rolebindings", "-n", c.a), "NAMESPACE NAME READY STATUS", "A tool 0/1 Pending", "SHOP web 0/1 Pending", "INHERITED FROM"))
	expect(t, contains(c.lead.plugin(t, "get", "Pod", "-n", c.a, "-o", "wide"), "NOMINATED NODE"))
	pods := decoded[corev1.PodList](t, c.lead.plugin(t, "get", "pods", "-n", c.acme, "--field-selector", "metadata.name!=tool", "-o", "json"))
	if len(pods.Items) != 1 || pods.Items[0].Name != "web" {
		t.Errorf("got %v, want only the pod web", pods.Items)
	}
	expect(t, equal(c.lead.plugin(t, "get", "pods", "-n", c.a, "-l", "app=none"), ""))
	expect(t, contains(c.lead.pluginFails(t, "get", "podtemplates", "-n", c.a), "you may not list podtemplates"))
	expect(t, contains(c.lead.pluginFails(t, "get", "podz", "-n", c.a), "kubectl api-resources"))

	expect(t, c.says(c.lead.plugin(t, "why", "pod/web", "-n", c.shop), "pods/web in SHOP is not inherited.",
		"ACME/budget pods 1, requests.cpu 1\n", "A/budget pods 1\n", "BindingPolicy A/out assigns this object to no cluster", "ReadinessCheck A/launch is blocked by this object: InProgress",
		"ClusterBindingPolicies\n", "policies and checks in ACME"))
	whole := admin.plugin(t, "why", "pod", "web", "-n", c.shop)
	expect(t, errors.Join(c.says(whole, "ClusterBindingPolicy ACME assigns this object"), lacks(whole, "Not checked")))

	for line, want := range map[string]string{
		"tree " + c.shop[:len(c.shop)-1]: "SHOP\n", "delete -n " + c.a + " ": "SHOP\n", "wait -n " + c.a + " la": "launch\n",
		"why -n " + c.shop + " pods/": "pods/web\n", "get deploym": "deployments.apps\n", "quota -n ": "A\nSHOP\n",
	} {
		completion := c.lead.pluginCommand(t, append([]string{"__complete"}, strings.Split(line, " ")...)...)
		expect(t, c.says(string(succeeds(completion.Output())(t)), want))
	}
}

func TestPluginTreeTakesNoMoreRequestsAsTheForestGrows(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "view", root)
	var counts [][2]int
	for _, more := range []int{20, 10} {
		var added []string
		for range more {
			added = append(added, unique("leaf"))
			succeeds(admin.kube.CoreV1().Namespaces().Create(t.Context(),
				&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: added[len(added)-1], Labels: map[string]string{v1alpha1.ParentLabel: root}}}, create))(t)
		}
		for _, name := range added {
			eventually(t, func() error { return errorOf(tenant.copse.MyNamespaces().Get(t.Context(), name, get)) })
		}
		var count [2]int
		for i, who := range []*actor{admin, tenant} {
			output := string(succeeds(who.pluginCommand(t, "tree", root, "-v=6").CombinedOutput())(t))
			expect(t, contains(output, added...))
			count[i] = strings.Count(output, `"Response"`)
		}
		counts = append(counts, count)
	}
	expect(t, equal(counts, [][2]int{{1, 1}, {1, 1}}))

	// Whoever may read only the namespace's own view is shown no more than that.
	check(t, admin.createQuota(t, root, "pods", "7"))
	admin.apply(t, root, own("ReadinessCheck", "launch", "{targets: [{resources: [pods]}]}"))
	admin.kubectl(t, "create", "role", "glance", "-n", root, "--verb=get", "--resource=effectivehierarchyconfigs")
	admin.kubectl(t, "create", "rolebinding", "glance", "-n", root, "--role=glance", "--user="+root)
	awaitObject(t, tenant.copse.MyNamespaces(), root, func(mine *v1alpha1.MyNamespace) error {
		return equal([]int{len(mine.Status.Checks), len(mine.Status.Quotas)}, []int{1, 1})
	})
	glanced := awaitObject(t, admin.as(root).copse.MyNamespaces(), root, passesAlways).Status
	expect(t, equal(len(glanced.Checks)+len(glanced.Quotas), 0))
}

func TestPluginWhyTracesCopiesAndTheirAbsence(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	role := func(name, annotations string) string {
		return fmt.Sprintf("---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s, annotations: {%s}}}\n", name, annotations)
	}
	admin.apply(t, c.shop, role("clash", ""))
	admin.apply(t, c.acme, role("shared", "")+role("narrow", "propagate.copse.dev/treeSelect: "+c.b)+role("upper", "propagate.copse.dev/treeSelect: '!"+c.shop+"'"))
	admin.apply(t, c.a, role("clash", "")+role("home", "propagate.copse.dev/none: 'true'"))
	admin.kubectl(t, "create", "rolebinding", "unpaired", "-n", c.a, "--role", "home", "--user", "nobody")
	admin.kubectl(t, "create", "role", "odd\x1b[2J\u009b", "-n", c.a, "--verb", "get", "--resource", "pods")
	viewer := admin.tenant(t, "view", c.shop)
	eventually(t, func() error { return errorOf(admin.kube.RbacV1().Roles(c.a).Get(t.Context(), "upper", get)) })
	awaitVerdict(t, admin.copse.EffectiveHierarchyConfigs(c.shop), c.shop, "Stalled", "Conflict")
	eventually(t, func() error {
		return errorOf(admin.kube.RbacV1().Roles(c.shop).Get(t.Context(), "odd\x1b[2J\u009b", get))
	})

	for _, q := range []struct {
		who          *actor
		object, want string
	}{
		{c.lead, "role/shared", "is inherited from ACME"},
		{viewer, "role/shared", "is inherited from ACME"},
		{viewer, "role/clash", "is not inherited, and you may not read it.\n Namespace SHOP is Stalled"},
		{c.lead, "role/upper", "A has a copy from ACME, so an annotation on the source probably leaves SHOP out"},
		{c.lead, "role/clash", "A has an object of that name, which is not copied here, because this namespace has its own"},
		{c.lead, "role/home", "A has an object of that name, which is not copied here: it is annotated propagate.copse.dev/none"},
		{c.lead, "rolebinding/unpaired", "because its Role home is not copied here either"},
		{c.lead, "role/narrow", "There is no object of that name in A.\n Either ACME has no object of that name, or an annotation on that object leaves SHOP out"},
		{admin, "role/narrow", `treeSelect="B" leaves out SHOP`},
		{c.lead, "cm/settings", "does not exist.\n Copse does not copy configmaps"},
	} {
		expect(t, c.says(q.who.plugin(t, "why", q.object, "-n", c.shop), q.want))
	}
	expect(t, c.says(c.lead.plugin(t, "why", "role/shared", "-n", c.shop, "-o", "json"), `"origin": "Inherited"`, `"inheritedFrom": "ACME"`))
	expect(t, contains(c.lead.pluginFails(t, "why", "role", "-n", c.shop), "Write TYPE/NAME"))
	expect(t, c.says(c.lead.plugin(t, "tree"), "SHOP Stalled", "SHOP Conflict: "))
	for _, format := range []string{"wide", "json", "yaml"} {
		listed := c.lead.plugin(t, "get", "roles", "-n", c.a, "-o", format)
		expect(t, errors.Join(contains(listed, `odd\`), lacks(listed, "\x1b", "\u009b")))
	}
}

// startWaiting returns once kubectl copse wait has printed a line. finish returns the rest.
func (a *actor) startWaiting(t *testing.T, namespace, name string) (finish func() (string, error)) {
	t.Helper()
	command := a.pluginCommand(t, "wait", name, "-n", namespace, "--timeout", patience.String())
	output := bufio.NewReader(succeeds(command.StdoutPipe())(t))
	command.Stderr = command.Stdout
	check(t, command.Start())
	first := succeeds(output.ReadString('\n'))(t)
	return func() (string, error) {
		all := first + string(succeeds(io.ReadAll(output))(t))
		t.Log(all)
		return all, command.Wait()
	}
}

func TestPluginWaitFollowsACheckToItsEnd(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	for _, name := range []string{"good", "bad"} {
		check(t, c.lead.createPod(t, c.shop, name))
		c.lead.apply(t, c.a, own("ReadinessCheck", name, "{targets: [{resources: [pods], objectNames: ["+name+"], "+
			`failed: "object.status.?reason.orValue('') == 'Broken'"}]}`))
		awaitObject(t, admin.copse.ReadinessStatuses(c.a), name, func(r *v1alpha1.ReadinessStatus) error { return equal(r.Status.Expected, 1) })
	}
	expect(t, contains(c.lead.pluginFails(t, "wait", "good", "-n", c.a, "--timeout", "2s"), "timed out"))

	finish := c.lead.startWaiting(t, c.a, "good")
	admin.kubectl(t, "patch", "pod", "good", "-n", c.shop, "--subresource=status", "-p", `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)
	output, err := finish()
	expect(t, errors.Join(err, c.says(output, "good: Reconciling, 0/1 ready\n InProgress SHOP pods/good for ", "good: Ready, 1/1 ready\n")))
	expect(t, equal(decoded[v1alpha1.ReadinessStatus](t, c.lead.plugin(t, "wait", "rcheck/good", "-n", c.a, "-o", "json")).Status.Ready, 1))

	finish = c.lead.startWaiting(t, c.a, "bad")
	admin.kubectl(t, "patch", "pod", "bad", "-n", c.shop, "--subresource=status", "-p", `{"status":{"reason":"Broken"}}`)
	output, err = finish()
	expect(t, errors.Join(equal(err != nil, true), c.says(output, "Failed SHOP pods/bad", "error: bad has stalled")))

	c.lead.apply(t, c.a, own("ReadinessCheck", "gate", "{mode: Once, retries: 0, targets: [{resources: [pods], "+`failed: "object.metadata.name == 'bad'"}]}`))
	expect(t, contains(c.lead.plugin(t, "wait", "gate", "-n", c.a, "--timeout", patience.String()), "gate: Ready, 1/2 ready, 1 abandoned"))

	c.lead.apply(t, c.a, own("ReadinessCheck", "doomed", "{targets: [{resources: [pods], minCount: 9}]}"))
	finish = c.lead.startWaiting(t, c.a, "doomed")
	c.lead.kubectl(t, "delete", "readinesscheck", "doomed", "-n", c.a)
	output, err = finish()
	expect(t, errors.Join(equal(err != nil, true), contains(output, "there is no ReadinessCheck doomed")))
}
