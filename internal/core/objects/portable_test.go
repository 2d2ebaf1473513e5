package objects

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func parse(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestOf(t *testing.T) {
	for kind, c := range map[string]struct{ live, want string }{
		"apiVersion: v1, kind: ConfigMap": {
			`metadata: {name: a, uid: u, resourceVersion: "3", finalizers: [f], ownerReferences: [{name: o}], labels: {copse.dev/singleton-status: "true"},
			   annotations: {own: kept, copse.dev/restored-from: x}}, data: {k: v}`,
			`metadata: {name: a, uid: u, finalizers: [f], annotations: {own: kept}}, data: {k: v}`},
		"apiVersion: example.com/v1, kind: Zone": {
			`metadata: {name: a, finalizers: [f], annotations: {gardener.cloud/timestamp: t, confirmation.gardener.cloud/deletion: "true", copse.dev/transferred-to: u}},
			   status: {state: null, resources: [], lastOperation: {state: Succeeded, lastUpdateTime: t}}`,
			`metadata: {name: a, annotations: {gardener.cloud/operation: wait-for-state}}, status: {state: null, resources: []}`},
		"apiVersion: example.com/v1, kind: Bucket": {`metadata: {name: a}, spec: {size: 1}, status: {state: Bound}`, `metadata: {name: a}, spec: {size: 1}`},
		"apiVersion: v1, kind: Service": {
			`metadata: {name: a}, spec: {clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1], ports: [{port: 80, nodePort: 30000}]}`,
			`metadata: {name: a}, spec: {ports: [{port: 80}]}`},
		"apiVersion: v1, kind: Pod": {`metadata: {name: a}, spec: {nodeName: node, ephemeralContainers: [{}], containers: []}`, `metadata: {name: a}, spec: {containers: []}`},
		"apiVersion: v1, kind: Secret": {
			`metadata: {name: a, annotations: {kubernetes.io/service-account.name: s, kubernetes.io/service-account.uid: u}}, type: kubernetes.io/service-account-token, data: {token: eA==}`,
			`metadata: {name: a, annotations: {kubernetes.io/service-account.name: s}}, type: kubernetes.io/service-account-token`},
		"apiVersion: v1, kind: PersistentVolumeClaim": {
			`metadata: {name: a, annotations: {pv.kubernetes.io/bind-completed: "yes", volume.kubernetes.io/selected-node: node}}, spec: {volumeName: pv, storageClassName: fast}`,
			`metadata: {name: a}, spec: {storageClassName: fast}`},
		"apiVersion: batch/v1, kind: Job": {
			`metadata: {name: a, labels: {controller-uid: u}}, spec: {selector: {}, template: {metadata: {labels: {batch.kubernetes.io/controller-uid: u, app: a}}}}`,
			`metadata: {name: a}, spec: {template: {metadata: {labels: {app: a}}}}`},
	} {
		live, want := parse(t, kind+", "+c.live), parse(t, kind+", "+c.want)
		if diff := cmp.Diff(want, Portable(live)) + cmp.Diff(want, Portable(Portable(live))) + cmp.Diff(parse(t, kind+", "+c.live), live); diff != "" {
			t.Errorf("%s: saved once, saved twice, and the original (-want +got):\n%s", kind, diff)
		}
	}
}

func TestStandsFor(t *testing.T) {
	const (
		secret    = `apiVersion: v1, kind: Secret, `
		extension = `apiVersion: extensions.gardener.cloud/v1alpha1, kind: Extension, `
		migrated  = `, status: {lastOperation: {type: Migrate, state: Succeeded}}`
	)
	saved := func(kind string) *unstructured.Unstructured {
		return Portable(parse(t, kind+`metadata: {name: a, uid: one}, data: {k: v}`))
	}
	// The digest is in clusters, so a later release must compute the same.
	const marks = `annotations: {copse.dev/restored-from: one, copse.dev/restored-digest: 1ec5677d999a1543fa9659f70fca6730}`
	for name, c := range map[string]struct{ kind, existing, want string }{
		"the original, since edited":  {secret, `metadata: {name: a, uid: one}`, ""},
		"restored, and since edited":  {secret, `metadata: {name: a, uid: two, ` + marks + `}`, ""},
		"another with equal content":  {secret, `metadata: {name: a, uid: two}, data: {k: v}`, ""},
		"another":                     {secret, `metadata: {name: a, uid: two}, data: {k: w}`, "another object of that name"},
		"restored from another":       {secret, `metadata: {name: a, uid: two, ` + strings.Replace(marks, "one", "six", 1) + `}`, "another object of that name"},
		"from another version":        {secret, `metadata: {name: a, uid: two, annotations: {copse.dev/restored-from: one}}`, "another version"},
		"a copy":                      {secret, `metadata: {name: a, uid: two, labels: {copse.dev/inherited-from: acme}}, data: {k: v}`, "from namespace acme"},
		"being deleted":               {secret, `metadata: {name: a, uid: one, deletionTimestamp: "2026-01-01T00:00:00Z"}`, "being deleted"},
		"an equal extension":          {extension, `metadata: {name: a, uid: two}, data: {k: v}`, "migrate and then delete"},
		"an original that was let go": {extension, `metadata: {name: a, uid: one}` + migrated, ""},
		"restored, and since let go":  {extension, `metadata: {name: a, uid: two, ` + marks + `}` + migrated, "was restored to the target before"},
		"an original that was given":  {extension, `metadata: {name: a, uid: one, annotations: {copse.dev/transferred-to: far}}` + migrated, "UID far"},
	} {
		err := CheckEquivalent(parse(t, c.kind+c.existing), saved(c.kind))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
