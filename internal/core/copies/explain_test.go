package copies

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestJudgeNamesWhatKeepsASourceHome(t *testing.T) {
	for _, c := range []struct {
		mode           v1alpha1.PropagationMode
		metadata, want string
	}{
		{v1alpha1.ModePropagate, `{name: a}`, ""},
		{v1alpha1.ModeAllowPropagate, `{annotations: {propagate.hnc.x-k8s.io/select: env=prod}}`, ""},
		{v1alpha1.ModeAllowPropagate, `{name: a}`, "only if they opt in"},
		{v1alpha1.ModeRemove, `{name: a}`, "does not propagate configmaps"},
		{v1alpha1.ModePropagate, `{labels: {copse.dev/inherited-from: top}}`, "a copy itself, from top"},
		{v1alpha1.ModePropagate, `{labels: {copse.dev/inherited-from: top}, ownerReferences: [{kind: Widget, controller: true}]}`, "it has the label copse.dev/inherited-from"},
		{v1alpha1.ModePropagate, `{labels: {copse.dev/inherited-from: ""}}`, "it has the label copse.dev/inherited-from"},
		{v1alpha1.ModePropagate, `{ownerReferences: [{kind: Widget, controller: true}]}`, ""},
		{v1alpha1.ModePropagate, `{deletionTimestamp: "2026-01-01T00:00:00Z"}`, "being deleted"},
		{v1alpha1.ModePropagate, `{finalizers: [example.com/hold]}`, ""},
		{v1alpha1.ModePropagate, `{name: kube-root-ca.crt}`, "each namespace has its own ConfigMap kube-root-ca.crt"},
		{v1alpha1.ModePropagate, `{labels: {cattle.io/creator: norman}}`, "an object that Rancher manages"},
		{v1alpha1.ModePropagate, `{labels: {local: "yes"}}`, "local=yes in the HierarchyConfig's excludeObjects"},
		{v1alpha1.ModePropagate, `{annotations: {propagate.copse.dev/none: maybe}}`, `is "maybe"`},
		{v1alpha1.ModePropagate, `{annotations: {propagate.copse.dev/none: "true"}}`, "annotated propagate.copse.dev/none"},
		{v1alpha1.ModePropagate, `{annotations: {propagate.copse.dev/treeSelect: "!team"}}`, `treeSelect="!team" leaves out shop`},
		{v1alpha1.ModePropagate, `{annotations: {propagate.copse.dev/select: env=test}}`, `select="env=test" leaves out shop`},
	} {
		var source unstructured.Unstructured
		if err := yaml.Unmarshal([]byte("{apiVersion: v1, kind: ConfigMap, metadata: "+c.metadata+"}"), &source); err != nil {
			t.Fatal(err)
		}
		judge := Explainer{configMaps, c.mode, selector.Labels{labels.SelectorFromSet(labels.Set{"local": "yes"})}}
		if got := judge.WhyNotTo(&source, []string{"acme", "team", "shop"}, map[string]string{"env": "prod"}); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s, %s: got %q, want %q", c.mode, c.metadata, got, c.want)
		}
	}
}
