package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

func TestBestEffortAdmitsNothingUncheckedWhileCopseIsHealthy(t *testing.T) {
	t.Parallel()
	newTree := func(t *testing.T, limit string) (string, *actor) {
		root := admin.root(t)
		admin.apply(t, root, own("TreeQuota", "budget", "{enforcement: BestEffort, hard: {pods: "+limit+"}}"))
		return root, admin.tenant(t, "edit", root)
	}

	t.Run("after a wait for a busy tree", func(t *testing.T) {
		t.Parallel()
		root, tenant := newTree(t, "4")
		admin.doomPods(t, root)
		for range 2 {
			check(t, isDoomed(tenant.createDoomedPod(t, root, create)))
		}
		err := tenant.kube.CoreV1().RESTClient().Post().Namespace(root).Resource("pods").Body(pod("web")).MaxRetries(0).Do(t.Context()).Error()
		check(t, failsWith(err, apierrors.IsTooManyRequests, "admitted writes are still in flight"))
	})

	t.Run("in a review that escapes make six times as long", func(t *testing.T) {
		t.Parallel()
		root, tenant := newTree(t, "0")
		body := `{"metadata":{"name":"long"},"spec":{"containers":[{"name":"app","image":"app","args":["` + strings.Repeat("<", 1_420_000) + `"]}]}}`
		err := tenant.kube.CoreV1().RESTClient().Post().Namespace(root).Resource("pods").
			SetHeader("Content-Type", "application/json").Body([]byte(body)).MaxRetries(0).Do(t.Context()).Error()
		// A busy machine may not get through so long a review in time. Either answer keeps the pod out.
		if !apierrors.IsTooManyRequests(err) {
			check(t, failsWith(err, apierrors.IsForbidden, "exceeded quota"))
		}
	})
}

func TestMeasureSeesAScaleAtAVersionThatIsNotPreferred(t *testing.T) {
	t.Parallel()
	root, group := admin.root(t), unique("versions")+".example.com"
	tenant := admin.tenant(t, "cluster-admin", root)
	admin.grantCopse(t, group)
	admin.installCRD(t, group)
	admin.kubectl(t, "patch", "crd", "buckets."+group, "--type=json", "-p", `[{"op":"add","path":"/spec/versions/-","value":{"name":"v1beta1","served":true,"storage":false,
		"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}},
		"subresources":{"scale":{"specReplicasPath":".spec.copies","statusReplicasPath":".status.copies"}}}}]`)
	admin.apply(t, root, own("TreeQuota", "budget",
		`{hard: {example.com/copies: 3}, measures: [{name: example.com/copies, group: `+group+`, resource: buckets, expression: "object.spec.copies"}]}`))
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Ready", "Enforced")
	tenant.apply(t, root, bucket(group, "images", "{copies: 1}"))

	buckets := tenant.dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1beta1", Resource: "buckets"}).Namespace(root)
	scale := func(replicas int) error {
		return errorOf(buckets.Patch(t.Context(), "images", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas), metav1.PatchOptions{}, "scale"))
	}
	check(t, scale(3))
	check(t, failsWith(scale(4), apierrors.IsForbidden, "exceeded quota"))
}

func TestMeasureSeesAnEphemeralContainer(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "cluster-admin", root)
	admin.apply(t, root, own("TreeQuota", "budget",
		`{hard: {example.com/debuggers: 0}, measures: [{name: example.com/debuggers, resource: pods, expression: "size(object.spec.?ephemeralContainers.orValue([]))"}]}`))
	check(t, tenant.createPod(t, root, "web"))
	patch := []byte(`{"spec":{"ephemeralContainers":[{"name":"debug","image":"app"}]}}`)
	err := errorOf(tenant.kube.CoreV1().Pods(root).Patch(t.Context(), "web", types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "ephemeralcontainers"))
	check(t, failsWith(err, apierrors.IsForbidden, "exceeded quota"))
}

// The exponents here are just past the cap. With a few more digits, each would keep a core busy for minutes.
func TestNoFormOfBodyGetsAnExtremeQuantityParsed(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	child := admin.child(t, root)
	tenant := admin.tenant(t, "cluster-admin", root, child)
	tenant.apply(t, root, own("TreeQuota", "budget", "{target: "+child+", hard: {cpu: 1}}"))
	const (
		asJSON, asYAML            = "application/json", "application/yaml"
		jsonPatch, mergePatch     = string(types.JSONPatchType), string(types.MergePatchType)
		strategicPatch, applied   = string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType)
		tiny, badLimit, wrongKind = `"1e-9999"`, "spec.hard[cpu]", "kind must be"
	)
	named := func(kind, name, rest string) string {
		return fmt.Sprintf(`{"apiVersion":"tenancy.copse.dev/v1alpha1","kind":%q,"metadata":{"name":%q},%s}`, kind, name, rest)
	}
	spec := func(cpu string) string { return `"spec":{"target":"` + child + `","hard":{"cpu":` + cpu + `}}` }
	quota := func(rest string) string { return named("TreeQuota", "new", rest) }
	setCPU := func(value string) string { return `[{"op":"add","path":"/spec/hard/cpu","value":` + value + `}]` }
	padding := strings.Repeat(" ", 1<<20)

	for name, c := range map[string]struct{ method, path, contentType, body, want string }{
		"a JSON Patch":               {http.MethodPatch, "treequotas/budget", jsonPatch, setCPU(tiny), badLimit},
		"a long write of the status": {http.MethodPut, "treequotas/budget/status", asJSON, padding + named("TreeQuota", "budget", spec(tiny)), badLimit},
		"a JSON Patch that moves it": {http.MethodPatch, "treequotas/budget", jsonPatch, `[{"op":"add","path":"/x","value":` + tiny + `},{"op":"move","from":"/x","path":"/spec/hard/cpu"}]`, badLimit},
		"a JSON Patch of the kind":   {http.MethodPatch, "treequotas/budget", jsonPatch, `[{"op":"add","path":"/kind","value":"QuotaUsage"},{"op":"add","path":"/status/used","value":{"cpu":` + tiny + `}}]`, wrongKind},
		"an exponent that wraps":     {http.MethodPatch, "treequotas/budget", mergePatch, `{` + spec(`"1e4294957297"`) + `}`, badLimit},
		"a long row of digits":       {http.MethodPatch, "treequotas/budget", mergePatch, `{` + spec(`"0.`+strings.Repeat("1", 9999)+`"`) + `}`, badLimit},
		"a guarantee":                {http.MethodPost, "treequotas", asJSON, quota(strings.Replace(spec(tiny), "hard", "guaranteed", 1)), "spec.guaranteed[cpu]"},
		"a bare number":              {http.MethodPost, "treequotas", asJSON, quota(spec(`1e-9999`)), badLimit},
		"an escape":                  {http.MethodPatch, "treequotas/budget", strategicPatch, `{` + spec(`"1e\u002d9999"`) + `}`, badLimit},
		"a long create":              {http.MethodPost, "treequotas", asJSON, padding + quota(spec(tiny)), badLimit},
		"a long strategic patch":     {http.MethodPatch, "treequotas/budget", strategicPatch, padding + `{` + spec(tiny) + `}`, badLimit},
		"a long apply":               {http.MethodPatch, "treequotas/new", applied, "#" + padding + "\n" + quota(spec(tiny)), badLimit},
		"a key that is repeated":     {http.MethodPost, "treequotas", asJSON, quota(spec(tiny + `,"cpu":"1"`)), badLimit},
		"a key in another case":      {http.MethodPost, "treequotas", asJSON, quota(spec(tiny) + `,"ſpec":{"hArd":{"cpu":"1"}}`), badLimit},
		"a key like a directive":     {http.MethodPost, "treequotas", asJSON, quota(spec(`"1","$cpu":` + tiny)), "spec.hard[$cpu]: Invalid value: " + tiny},
		"a YAML alias":               {http.MethodPost, "treequotas", asYAML, "x: &x " + tiny + "\nmetadata: {name: new}\nspec: {hard: {cpu: *x}}", badLimit},
		"a view's kind":              {http.MethodPost, "treequotas", asJSON, named("QuotaUsage", "new", `"status":{"used":{"cpu":`+tiny+`}}`), wrongKind},
		"a list":                     {http.MethodPost, "treequotas", asJSON, named("TreeQuotaList", "new", `"items":[`+quota(spec(tiny))+`]`), wrongKind},
		"another resource":           {http.MethodPost, "subnamespaces", asJSON, quota(spec(tiny)), wrongKind},
		"protobuf":                   {http.MethodPost, "treequotas", "application/vnd.kubernetes.protobuf", "k8s", "unknown format"},
		"CBOR":                       {http.MethodPost, "treequotas", "application/cbor", "\xa0", "unknown format"},
		"an apply in CBOR":           {http.MethodPatch, "treequotas/budget", string(types.ApplyCBORPatchType), "\xa0", "Unsupported Media Type"},
	} {
		err := tenant.copse.RESTClient().Verb(c.method).AbsPath("/apis/tenancy.copse.dev/v1alpha1/namespaces", root, c.path).
			Param("fieldManager", "test").Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", c.contentType).Body([]byte(c.body)).Do(t.Context()).Error()
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %.300v, want %q", name, err, c.want)
		}
	}
	succeeds(tenant.copse.TreeQuotas(root).Patch(t.Context(), "budget", types.JSONPatchType, []byte(setCPU(`"25e-1"`)), metav1.PatchOptions{}))(t)
}
