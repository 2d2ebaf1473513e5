package validation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// cases map an object to its errors, each as "path: type", joined by "; ".
type cases map[string]string

func check[T any](t *testing.T, validate func(*T) field.ErrorList, all cases) {
	t.Helper()
	for text, want := range all {
		var object T
		if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		var errs []string
		for _, err := range validate(&object) {
			errs = append(errs, fmt.Sprintf("%s: %s", err.Field, err.Type))
		}
		if got := strings.Join(errs, "; "); got != want {
			t.Errorf("%.200s\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func numbered(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func TestValidateHierarchyConfig(t *testing.T) {
	with := func(entries ...string) string {
		return `{metadata: {name: config}, spec: {resources: [{` + strings.Join(entries, ", onConflict: Report}, {") + `, onConflict: Overwrite}]}}`
	}
	const secrets = `resource: secrets, mode: Propagate`
	check(t, ValidateHierarchyConfig, cases{
		`metadata: {name: config}`: "",
		`metadata: {name: other}`:  "metadata.name: Invalid value",
		with(secrets, `group: example.com, resource: secrets, mode: Remove`, `resource: roles, mode: Ignore`): "",

		with(secrets, `resource: secrets, mode: Remove`): "spec.resources[1]: Duplicate value",
		with(`resource: secrets, mode: Copy`):            "spec.resources[0].mode: Unsupported value",
		with(`resource: Secret, mode: Remove`):           "spec.resources[0].resource: Invalid value",
		with(`group: v1, ` + secrets):                    "spec.resources[0].group: Invalid value",

		with(`group: rbac.authorization.k8s.io, resource: roles, mode: Ignore`):        "spec.resources[0]: Forbidden",
		with(`group: rbac.authorization.k8s.io, resource: rolebindings, mode: Ignore`): "spec.resources[0]: Forbidden",

		`{metadata: {name: config}, spec: {resources: [{resource: secrets, mode: AllowPropagate, onConflict: Keep}]}}`: "spec.resources[0].onConflict: Unsupported value",
		`{metadata: {name: config}, spec: {inheritLabels: ["example.com/*"], tenantLabels: ["^env$"]}}`:                "spec.tenantLabels[0]: Invalid value",
		`{metadata: {name: config}, spec: {excludeObjects: [{}]}}`:                                                     "spec.excludeObjects[0]: Required value",
	})
}

func TestValidateSubnamespaceAndMove(t *testing.T) {
	check(t, ValidateSubnamespace, cases{
		`{metadata: {name: shop}, spec: {deletionPolicy: Retain, labels: {env: prod}}}`:  "",
		`{metadata: {name: a.b}, spec: {deletionPolicy: Delete}}`:                        "metadata.name: Invalid value",
		`{metadata: {name: shop}, spec: {deletionPolicy: Keep}}`:                         "spec.deletionPolicy: Unsupported value",
		`{metadata: {name: shop}, spec: {deletionPolicy: Delete, labels: {env: "a b"}}}`: "spec.labels: Invalid value",

		`{metadata: {name: shop}, spec: {deletionPolicy: Delete, ttl: 1s}}`:       "",
		`{metadata: {name: shop}, spec: {deletionPolicy: Delete, ttl: 87600h}}`:   "",
		`{metadata: {name: shop}, spec: {deletionPolicy: Delete, ttl: 0s}}`:       "spec.ttl: Invalid value",
		`{metadata: {name: shop}, spec: {deletionPolicy: Delete, ttl: -1h}}`:      "spec.ttl: Invalid value",
		`{metadata: {name: shop}, spec: {deletionPolicy: Delete, ttl: 999ms}}`:    "spec.ttl: Invalid value",
		`{metadata: {name: shop}, spec: {deletionPolicy: Delete, ttl: 2562047h}}`: "spec.ttl: Invalid value",
	})
	check(t, ValidateNamespaceMove, cases{`spec: {parent: ""}`: "", `spec: {parent: acme}`: "", `spec: {parent: a/b}`: "spec.parent: Invalid value"})
}

func TestValidateReadinessCheck(t *testing.T) {
	const pods = `targets: [{resources: [pods]}]`
	check(t, func(check *v1alpha1.ReadinessCheck) field.ErrorList {
		v1alpha1.SetObjectDefaults_ReadinessCheck(check)
		return ValidateReadinessCheck(check)
	}, cases{
		`spec: {targets: [{resources: [pods], minCount: 0}]}`:  "",
		`spec: {targets: [{resources: [pods], minCount: -1}]}`: "spec.targets[0].minCount: Invalid value",
		`spec: {targets: [{resources: [pods]}, {}]}`:           "spec.targets[1].resources: Required value",
		`spec: {mode: Sometimes}`:                              "spec.mode: Unsupported value; spec.targets: Required value",

		`spec: {mode: Once, retries: 0, timeout: 1h30m, severeThreshold: 0s, ` + pods + `}`: "",
		`spec: {retries: 0, timeout: 1m, ` + pods + `}`:                                     "spec.timeout: Forbidden; spec.retries: Forbidden",
		`spec: {mode: Once, retries: -1, timeout: 1d, severeThreshold: "30", ` + pods + `}`: "spec.severeThreshold: Invalid value; spec.timeout: Invalid value; spec.retries: Invalid value",

		`spec: {revision: ` + strings.Repeat("é", 256) + `, ` + pods + `}`: "",
		`spec: {revision: ` + strings.Repeat("x", 257) + `, ` + pods + `}`: "spec.revision: Too long",

		`spec: {targets: [{resources: [pods], ready: "true", failed: "1"}]}`:              "spec.targets[0].failed: Invalid value",
		`spec: {targets: [{resources: [pods, secrets], ready: "true"}]}`:                  "spec.targets[0].ready: Forbidden",
		`spec: {targets: [{apiGroup: example.com, resources: [secrets], ready: "true"}]}`: "",
	})
}

func TestAGateInAChartIsToldToHaveARevision(t *testing.T) {
	const fromHelm = "labels: {app.kubernetes.io/managed-by: Helm}"
	for manifest, wantsWarning := range map[string]bool{
		`{metadata: {` + fromHelm + `}, spec: {mode: Once}}`:                                            true,
		`{metadata: {annotations: {meta.helm.sh/release-name: shop}}, spec: {mode: Once}}`:              true,
		`{metadata: {` + fromHelm + `}, spec: {mode: Once, revision: "2"}}`:                             false,
		`{metadata: {` + fromHelm + `}, spec: {mode: Continuous}}`:                                      false,
		`{metadata: {` + fromHelm + `, annotations: {helm.sh/hook: post-upgrade}}, spec: {mode: Once}}`: false,
		`{spec: {mode: Once}}`: false,
	} {
		check := &v1alpha1.ReadinessCheck{}
		if err := yaml.UnmarshalStrict([]byte(manifest), check); err != nil {
			t.Fatal(err)
		}
		if got := ReadinessCheckWarnings(check); (len(got) > 0) != wantsWarning {
			t.Errorf("%s: got %q", manifest, got)
		}
	}
}

func TestValidateClusterBindingPolicy(t *testing.T) {
	const byOwnLabel = `objectSelectors: [{matchExpressions: [{key: copse.dev/singleton-status, operator: DoesNotExist}]}]`
	check(t, ValidateClusterBindingPolicy, cases{
		`spec: {downsync: [{resources: ["*"]}, {apiGroup: "*", resources: [pods]}, {apiGroup: apps}, {objectNames: [web]}]}`: "",
		`spec: {downsync: [{createOnly: true}]}`:                                     "spec.downsync[0]: Required value",
		`spec: {downsync: [{resources: ["*", Pod]}]}`:                                "spec.downsync[0].resources[1]: Invalid value",
		`spec: {downsync: [{` + byOwnLabel + `}]}`:                                   "",
		`spec: {wantSingletonReportedState: true, downsync: [{` + byOwnLabel + `}]}`: "spec.downsync[0]: Forbidden",
	})
}

func TestValidateBindingPolicy(t *testing.T) {
	check(t, ValidateBindingPolicy, cases{
		`spec: {}`: "",
		`spec: {clusterSelectors: [{}, {matchExpressions: [{key: a, operator: In}]}]}`: "spec.clusterSelectors[1].matchExpressions[0].values: Required value",
	})
}

func TestValidateObjectSelector(t *testing.T) {
	const badLabels = `[{matchExpressions: [{key: a, operator: Near}]}]`
	all := cases{}
	for clause, want := range (cases{
		`apiGroup: "", resources: [pods], namespaces: ["*", shop], objectNames: ["*", "system:web"]`: "",

		`apiGroup: apps/v1, resources: [deployments]`:         "apiGroup: Invalid value",
		`resources: [pods, deployments.apps]`:                 "resources[1]: Invalid value",
		`resources: ["*"]`:                                    "resources[0]: Invalid value",
		`resources: [pods], namespaces: ["team-*"]`:           "namespaces[0]: Invalid value",
		`resources: [pods], objectNames: ["web-*"]`:           "objectNames[0]: Invalid value",
		`resources: [pods], objectNames: [""]`:                "objectNames[0]: Invalid value",
		`resources: [pods], objectNames: [shop/web]`:          "objectNames[0]: Invalid value",
		`resources: [pods], objectSelectors: ` + badLabels:    "objectSelectors[0].matchExpressions[0].operator: Invalid value",
		`resources: [pods], namespaceSelectors: ` + badLabels: "namespaceSelectors[0].matchExpressions[0].operator: Invalid value",

		`resources: [pods], objectNames: ` + numbered(maxListLength, "web-%d"):   "",
		`resources: [pods], objectNames: ` + numbered(maxListLength+1, "web-%d"): "objectNames: Too many",
	}) {
		if want != "" {
			want = "spec.downsync[0]." + want
		}
		all[`spec: {downsync: [{`+clause+`}]}`] = want
	}
	check(t, ValidateBindingPolicy, all)
}

func TestTypesAreCappedOverAllSelectors(t *testing.T) {
	repeated := strings.Join(slices.Repeat([]string{`{resources: [pods]}`}, maxTypes+1), ", ")
	check(t, ValidateBindingPolicy, cases{
		`spec: {downsync: [` + repeated + `]}`:                                    "",
		`spec: {downsync: ` + numbered(maxTypes, `{resources: [type%d]}`) + `}`:   "",
		`spec: {downsync: ` + numbered(maxTypes+1, `{resources: [type%d]}`) + `}`: fmt.Sprintf("spec.downsync[%d].resources: Forbidden", maxTypes),
	})
}
