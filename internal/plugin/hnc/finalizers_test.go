package hnc

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatOnlyAFinalizerKeptUncopiedIsListed(t *testing.T) {
	const finalizer = "finalizers: [example.com/keep]"
	object := func(kind, namespace, metadata string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: x, namespace: %s, %s}}", kind, namespace, metadata)
	}
	config := own("HNCConfiguration", "", "config", "spec: {resources: [{resource: configmaps}, {resource: secrets, mode: AllowPropagate}, {resource: services, mode: Ignore}]}")
	for name, c := range map[string]struct {
		manifests []string
		want      string
	}{
		"in a parent":               {[]string{object("ConfigMap", "a", finalizer)}, "configmaps a/x"},
		"in a leaf":                 {[]string{object("ConfigMap", "b", finalizer)}, "configmaps b/x"},
		"a Role":                    {[]string{strings.Replace(object("Role", "a", finalizer), "v1", "rbac.authorization.k8s.io/v1", 1)}, "roles.rbac.authorization.k8s.io a/x"},
		"opted in":                  {[]string{object("Secret", "a", finalizer+", annotations: {propagate.hnc.x-k8s.io/all: 'true'}")}, "secrets a/x"},
		"none is false":             {[]string{object("ConfigMap", "a", finalizer+", annotations: {propagate.hnc.x-k8s.io/none: 'false'}")}, "configmaps a/x"},
		"no finalizer":              {[]string{object("ConfigMap", "a", "")}, ""},
		"not opted in":              {[]string{object("Secret", "a", finalizer)}, ""},
		"a type that is ignored":    {[]string{object("Service", "a", finalizer)}, ""},
		"outside the trees":         {[]string{object("ConfigMap", "c", finalizer)}, ""},
		"annotated already":         {[]string{object("ConfigMap", "a", finalizer+", annotations: {propagate.copse.dev/none: 'true'}")}, ""},
		"copied before":             {[]string{object("ConfigMap", "a", finalizer), object("ConfigMap", "b", finalizer+", labels: {hnc.x-k8s.io/inherited-from: a}")}, ""},
		"in one of Copse's trees":   {[]string{object("ConfigMap", "a", finalizer), namespace("a", "labels: {copse.dev/parent: ''}")}, ""},
		"the later of two has none": {[]string{object("ConfigMap", "a", finalizer), object("ConfigMap", "a", "")}, ""},
	} {
		plan, err := translate(false, append(c.manifests, config, under("b", "a"))...)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := fmt.Sprint(plan.Uncopied); got != "["+c.want+"]" || !strings.Contains(fmt.Sprint(plan.Notes), c.want+": HNC") {
			t.Errorf("%s: got %s with the notes %s, want [%s]", name, got, plan.Notes, c.want)
		}
	}
}

func TestAnAnchorCannotAskForAMove(t *testing.T) {
	plan, err := translate(false, strings.Replace(anchor("a", "b", ""), "metadata: {", "metadata: {annotations: {copse.dev/move-from: other, note: kept}, ", 1))
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(plan.Members[1].Subnamespace.Annotations); got != "map[note:kept]" {
		t.Errorf("the Subnamespace's annotations are %s", got)
	}
}
