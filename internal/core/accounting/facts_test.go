package accounting

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestScopes(t *testing.T) {
	pod := func(text string) *Facts { return read[corev1.Pod](t, Pods, text) }
	claim := func(text string) *Facts { return read[corev1.PersistentVolumeClaim](t, VolumeClaims, text) }
	const required, preferred = `requiredDuringSchedulingIgnoredDuringExecution`, `preferredDuringSchedulingIgnoredDuringExecution`
	pods := map[string]*Facts{
		"plain":    pod(`status: {qosClass: Burstable}`),
		"idle":     pod(`status: {qosClass: BestEffort}`), // kube-apiserver sets the class before admission
		"deadline": pod(`spec: {activeDeadlineSeconds: 5, priorityClassName: low}`),
		"deleted":  pod(`metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}`),
		"high":     pod(`spec: {priorityClassName: high}`),
		"local":    pod(`spec: {affinity: {podAffinity: {` + required + `: [{topologyKey: zone}]}}}`),
		"near":     pod(`spec: {affinity: {podAffinity: {` + required + `: [{namespaces: [other]}]}}}`),
		"nearish":  pod(`spec: {affinity: {podAffinity: {` + preferred + `: [{podAffinityTerm: {namespaceSelector: {}}}]}}}`),
		"apart":    pod(`spec: {affinity: {podAntiAffinity: {` + required + `: [{namespaceSelector: {}}]}}}`),
		"apartish": pod(`spec: {affinity: {podAntiAffinity: {` + preferred + `: [{podAffinityTerm: {namespaces: [other]}}]}}}`),
	}
	claims := map[string]*Facts{
		"none":     claim(`spec: {volumeAttributesClassName: ""}`),
		"fast":     claim(`spec: {volumeAttributesClassName: fast}`),
		"slow":     claim(`spec: {volumeAttributesClassName: slow}`),
		"slowing":  claim(`{spec: {volumeAttributesClassName: slow}, status: {currentVolumeAttributesClassName: fast}}`),
		"targeted": claim(`status: {modifyVolumeStatus: {targetVolumeAttributesClassName: fast}}`),
	}
	selector := func(scope, rest string) string {
		return `scopeSelector: {matchExpressions: [{scopeName: ` + scope + `, operator: ` + rest + `}]}`
	}
	for _, c := range []struct {
		objects map[string]*Facts
		spec    string
		want    string // those in scope or, after "all but", those out of it
	}{
		{pods, `scopes: []`, "all but"},
		{pods, `scopes: [Terminating]`, "deadline"},
		{pods, `scopes: [NotTerminating]`, "all but deadline"},
		{pods, `scopes: [BestEffort]`, "idle"},
		{pods, selector("NotBestEffort", "Exists"), "all but idle"},
		{pods, `scopes: [CrossNamespacePodAffinity]`, "apart apartish near nearish"},
		{pods, `scopes: [PriorityClass]`, "deadline high"},
		{pods, `scopes: [PriorityClass, NotTerminating]`, "high"},
		{pods, selector("PriorityClass", "DoesNotExist"), "all but deadline high"},
		{pods, selector("PriorityClass", "In, values: [high, top]"), "high"},
		{pods, selector("PriorityClass", "NotIn, values: [high]"), "all but high"},
		{pods, "scopes: [Terminating]\n" + selector("PriorityClass", "In, values: [high]"), ""},
		{pods, selector("VolumeAttributesClass", "DoesNotExist"), ""},
		{claims, `scopes: [VolumeAttributesClass]`, "all but none"},
		{claims, selector("VolumeAttributesClass", "DoesNotExist"), "none"},
		{claims, selector("VolumeAttributesClass", "In, values: [fast]"), "fast slowing targeted"},
		{claims, selector("VolumeAttributesClass", "NotIn, values: [fast]"), "none slow slowing"},
		{claims, `scopes: [NotTerminating]`, ""},
	} {
		names, isNegated := strings.CutPrefix(c.want, "all but")
		for name, facts := range c.objects {
			usage, err := facts.UsageUnder(specOf(t, "hard: {pods: 9, persistentvolumeclaims: 9}\n"+c.spec))
			if want := slices.Contains(strings.Fields(names), name) != isNegated; err != nil || len(usage) > 0 != want {
				t.Errorf("%s: %s takes %v (%v), want in scope: %t", c.spec, name, usage, err, want)
			}
		}
	}
}

func TestCounts(t *testing.T) {
	const spec = `hard: {secrets: 9, count/secrets: 9, count/secrets.example.com: 9, configmaps: 9, namespaces: 9}`
	checkUnder(t, Counted(corev1.Resource("secrets")), spec, `{secrets: 1, count/secrets: 1}`)
	checkUnder(t, Counted(schema.GroupResource{Group: "example.com", Resource: "secrets"}), spec, `{count/secrets.example.com: 1}`)
	checkUnder(t, Counted(Namespaces), spec, `{namespaces: 1}`)
	checkUnder(t, nil, spec, `{}`)
}

func TestMeasures(t *testing.T) {
	buckets := schema.GroupResource{Group: "example.com", Resource: "buckets"}
	bucket := map[string]any{"spec": map[string]any{"size": "2Gi", "copies": int64(3), "share": 0.25}}
	for expression, c := range map[string]struct{ measured, failure string }{
		`quantity(object.spec.size)`: {measured: `example.com/n: 2Gi`},
		`object.spec.copies * 2`:     {measured: `example.com/n: 6`},
		`object.spec.share`:          {measured: `example.com/n: 250m`},
		`quantity('1e99')`:           {measured: `example.com/n: 101E`},
		`0`:                          {},
		`1 - object.spec.copies`:     {failure: "cannot measure example.com/n: the expression gives -2, and usage cannot be negative"},
		`object.spec.missing`:        {failure: "cannot measure example.com/n: no such key: missing"},
		`object.spec.size`:           {failure: "cannot measure example.com/n: "},
	} {
		t.Run(expression, func(t *testing.T) {
			spec := specOf(t, `hard: {example.com/n: 9, example.com/other: 9, count/buckets.example.com: 9}`)
			spec.Measures = []v1alpha1.Measure{
				{Name: "example.com/n", Group: buckets.Group, Resource: buckets.Resource, Expression: expression},
				{Name: "example.com/other", Resource: buckets.Resource, Expression: expression}, // of another group
			}
			facts, err := Read(buckets, bucket, []string{expression})
			if err != nil {
				t.Fatal(err)
			}
			usage, err := facts.UsageUnder(spec)
			if (err != nil) != (c.failure != "") || err != nil && !strings.HasPrefix(err.Error(), c.failure) {
				t.Errorf("got %v, want %q", err, c.failure)
			}
			checkAmounts(t, usage, `{count/buckets.example.com: 1, `+c.measured+`}`)
		})
	}
}

func TestPodThatCannotBeReadIsStillCounted(t *testing.T) {
	facts, err := Read(Pods, map[string]any{"spec": "text"}, nil)
	if err == nil {
		t.Error("want an error")
	}
	checkUnder(t, facts, `hard: {pods: 9}`, `{pods: 1}`)
}
