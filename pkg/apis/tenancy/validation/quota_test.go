package validation

import (
	"fmt"
	"strings"
	"testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// checkQuotas takes the fields of the spec of a Strict quota in acme.
func checkQuotas(t *testing.T, specs cases) {
	t.Helper()
	all := cases{}
	for spec, want := range specs {
		all[`{metadata: {namespace: acme}, spec: {enforcement: Strict, `+spec+`}}`] = want
	}
	check(t, ValidateTreeQuota, all)
}

func limits(count int) string {
	return "hard: {" + strings.Trim(numbered(count, "count/type%d: 1"), "[]") + "}"
}

func TestValidateQuotaPolicy(t *testing.T) {
	check(t, ValidateTreeQuota, cases{
		`spec: {enforcement: BestEffort, hard: {pods: 1}}`: "",
		`spec: {enforcement: Warn, hard: {pods: 1}}`:       "",
		`spec: {enforcement: Audit, hard: {pods: 1}}`:      "spec.enforcement: Unsupported value",
	})
	checkQuotas(t, cases{
		`target: shop, hard: {pods: 1}`: "",
		`target: acme, hard: {pods: 1}`: "spec.target: Invalid value",
		`target: a/b, hard: {pods: 1}`:  "spec.target: Invalid value",
	})
}

func TestValidateQuotaGuarantees(t *testing.T) {
	check(t, ValidateTreeQuota, cases{
		`spec: {enforcement: BestEffort, hard: {pods: 2}, guaranteed: {pods: 1}}`: "",
		`spec: {enforcement: Warn, hard: {pods: 2}, guaranteed: {pods: 1}}`:       "spec.guaranteed: Forbidden",
	})
	checkQuotas(t, cases{
		`hard: {pods: 2, cpu: 1}, guaranteed: {pods: 2, cpu: 500m}`:                                            "",
		`hard: {pods: 2}, guaranteed: {pods: 3}`:                                                               "spec.guaranteed[pods]: Invalid value",
		`hard: {pods: 2}, guaranteed: {pods: -1}`:                                                              "spec.guaranteed[pods]: Invalid value",
		`hard: {pods: 2}, guaranteed: {pods: 500m}`:                                                            "spec.guaranteed[pods]: Invalid value",
		`hard: {pods: 2}, guaranteed: {pods: "1e999"}`:                                                         "spec.guaranteed[pods]: Invalid value",
		`hard: {pods: 2}, guaranteed: {cpu: 1}`:                                                                "spec.guaranteed[cpu]: Invalid value",
		`hard: {pods: 2}, guaranteed: {pods: 1}, scopes: [Terminating]`:                                        "spec.guaranteed: Forbidden",
		`hard: {a.b/c: 2}, guaranteed: {a.b/c: 1}, measures: [{name: a.b/c, resource: pods, expression: "1"}]`: "spec.guaranteed[a.b/c]: Invalid value",
	})
}

func TestQuotaTargetCannotChange(t *testing.T) {
	targets := []string{"", "shop", "blog"}
	for _, from := range targets {
		for _, to := range targets {
			old := &v1alpha1.TreeQuota{Spec: v1alpha1.TreeQuotaSpec{Target: from}}
			next := &v1alpha1.TreeQuota{Spec: v1alpha1.TreeQuotaSpec{Target: to, Enforcement: v1alpha1.EnforcementWarn}}
			if errs := ValidateTreeQuotaUpdate(next, old); (len(errs) == 0) != (from == to) {
				t.Errorf("from %q to %q: got %v", from, to, errs)
			}
		}
	}
}

func TestValidateQuotaLimits(t *testing.T) {
	all := cases{
		`hard: {pods: 0, count/pods: 1k, cpu: 500m, limits.memory: 1Gi, hugepages-2Mi: 4Mi, requests.example.com/gpu: 2}`: "",
		`hard: {namespaces: 5, count/deployments.apps: 1, gold.storageclass.storage.k8s.io/requests.storage: 1500m}`:      "",

		`hard: {}`:                       "spec.hard: Required value",
		`hard: {pods: 1500m, cpu: "-1"}`: "spec.hard[cpu]: Invalid value; spec.hard[pods]: Invalid value",
		limits(maxLimits):                "",
		limits(maxLimits + 1):            "spec.hard: Too many",

		`hard: {requests.example.com/gpu: 500m}`: "spec.hard[requests.example.com/gpu]: Invalid value",
	}
	for _, name := range []string{
		"widgets", "example.com/gpu", "limits.example.com/gpu", "requests.a/b/c", ".storageclass.storage.k8s.io/requests.storage",
		"count/namespaces", "count/", "count/Pods", "count/pods.", "count/pods.v1", "count/pods/status",
	} {
		all[fmt.Sprintf(`hard: {%q: 1}`, name)] = "spec.hard[" + name + "]: Invalid value"
	}
	checkQuotas(t, all)
}

func TestValidateQuotaMeasures(t *testing.T) {
	const size, buckets = `name: example.com/size, `, `group: example.com, resource: buckets, `
	with := func(measures ...string) string {
		return `hard: {example.com/size: 1500m, pods: 1}, measures: [{` + strings.Join(measures, "}, {") + `}]`
	}
	const good = size + buckets + `expression: "quantity(object.spec.size)"`
	padded := func(length int) string {
		return size + buckets + `expression: "1` + strings.Repeat(" ", length-1) + `"`
	}
	checkQuotas(t, cases{
		with(good):                        "",
		with(padded(maxExpressionLength)): "",
		with(size + `group: example.com, resource: secrets, expression: "1"`): "",

		with(good, good): "spec.measures[1].name: Invalid value",
		with(good, `name: pods, `+buckets+`expression: "1"`):              "spec.measures[1].name: Invalid value",
		with(good, `name: example.com/other, `+buckets+`expression: "1"`): "spec.measures[1].name: Invalid value",
		with(size + `resource: secrets, expression: "1"`):                 "spec.measures[0].resource: Invalid value",
		with(size + `resource: Bucket, expression: "1"`):                  "spec.measures[0].resource: Invalid value",
		with(size + `group: apps/v1, resource: buckets, expression: "1"`): "spec.measures[0].group: Invalid value",
		with(size + buckets + `expression: ""`):                           "spec.measures[0].expression: Invalid value",
		with(size + buckets + `expression: "object."`):                    "spec.measures[0].expression: Invalid value",
		with(size + buckets + `expression: "'2Gi'"`):                      "spec.measures[0].expression: Invalid value",
		with(padded(maxExpressionLength + 1)):                             "spec.measures[0].expression: Too long",

		`hard: {size: 1}, measures: [{name: size, ` + buckets + `expression: "1"}]`:        "spec.measures[0].name: Invalid value",
		`hard: {pods: 1}, measures: ` + numbered(maxMeasures+1, `{name: example.com/n%d}`): "spec.measures: Too many",
	})
}

func TestValidateQuotaScopes(t *testing.T) {
	const first = "spec.scopeSelector.matchExpressions[0]."
	selecting := func(requirement string) string {
		return `hard: {pods: 1}, scopeSelector: {matchExpressions: [{scopeName: ` + requirement + `}]}`
	}
	checkQuotas(t, cases{
		`hard: {pods: 1, cpu: 1}, scopes: [NotBestEffort, Terminating, PriorityClass, CrossNamespacePodAffinity]`: "",
		`hard: {requests.storage: 1}, scopes: [VolumeAttributesClass]`:                                            "",

		`hard: {pods: 1}, scopes: [Urgent]`:                      "spec.scopes[0]: Unsupported value",
		`hard: {limits.cpu: 1}, scopes: [BestEffort]`:            "spec.scopes[0]: Invalid value",
		`hard: {pods: 1}, scopes: [BestEffort, NotBestEffort]`:   "spec.scopes[1]: Invalid value",
		`hard: {pods: 1}, scopes: [NotTerminating, Terminating]`: "spec.scopes[1]: Invalid value",
		`hard: {pods: 1, services: 1}, scopes: [Terminating]`:    "spec.scopes[0]: Invalid value",
		`hard: {pods: 1}, scopes: [VolumeAttributesClass]`:       "spec.scopes[0]: Invalid value",

		selecting(`PriorityClass, operator: NotIn, values: [high, low]`): "",
		selecting(`PriorityClass, operator: DoesNotExist`):               "",
		selecting(`Terminating, operator: Exists`):                       "",
		selecting(`Terminating, operator: DoesNotExist`):                 first + "operator: Unsupported value",
		selecting(`PriorityClass, operator: In`):                         first + "values: Invalid value",
		selecting(`PriorityClass, operator: Exists, values: [high]`):     first + "values: Invalid value",
		selecting(`PriorityClass, operator: In, values: ["a b"]`):        first + "values[0]: Invalid value",

		`scopes: [NotTerminating], ` + selecting(`Terminating, operator: Exists`): first + "scopeName: Invalid value",
	})
}

func TestALimitThatWouldBeSlowToCompareIsRefused(t *testing.T) {
	checkQuotas(t, cases{
		`hard: {memory: 7Ei}`:        "",
		`hard: {pods: "1e10000000"}`: "spec.hard[pods]: Invalid value",
		`hard: {pods: "0e10000000"}`: "spec.hard[pods]: Invalid value",
	})
}
