package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/lifecycle"
)

// wipe deletes a subnamespace as a disaster would: its external resources stay.
func wipe(t *testing.T, tenant *actor, parent, name string) {
	t.Helper()
	client := tenant.lifecycle(lifecycle.Options{})
	for _, kind := range []schema.GroupVersionKind{
		{Group: pretendGroup, Version: "v1alpha1", Kind: "Extension"},
		{Group: protocolGroup(), Version: "v1alpha1", Kind: "Extension"},
		{Group: protocolGroup(), Version: "v1alpha1", Kind: "OperatingSystemConfig"},
	} {
		results := succeeds(client.Each(bounded(t), kind, name, nil, client.Migrate))(t)
		for _, result := range append(results, succeeds(client.Each(bounded(t), kind, name, nil, client.Delete))(t)...) {
			check(t, result.Err)
		}
	}
	check(t, tenant.copse.Subnamespaces(parent).Delete(t.Context(), name, remove))
	awaitGone(t, admin.kube.CoreV1().Namespaces(), name)
}

func TestSnapshotRoundTripsEveryState(t *testing.T) {
	t.Parallel()
	succeeds(sourceController())(t)
	root, file := admin.root(t), filepath.Join(t.TempDir(), "saved.json")
	tenant := admin.tenant(t, "admin", root)
	namespace := tenant.subnamespace(t, root)

	cases := []struct{ group, kind, name, purpose, status string }{
		{protocolGroup(), "Extension", "absent", "", `{}`},
		{pretendGroup, "Extension", "null", "", `{"state":null}`},
		{protocolGroup(), "Extension", "empty", "", `{"resources":[],"state":{}}`},
		{protocolGroup(), "OperatingSystemConfig", "pool-init", "provision", `{"state":{"for":"provision"}}`},
		{protocolGroup(), "OperatingSystemConfig", "pool-original", "reconcile", `{"state":{"for":"reconcile","nested":[null,{},1.5]}}`},
	}
	for _, c := range cases {
		resource, spec := protocolType(c.group, strings.ToLower(c.kind)+"s"), map[string]any{"providerConfig": map[string]any{"state": "none"}}
		if c.purpose != "" {
			spec["purpose"] = c.purpose
		}
		object := tenant.createProtocolObject(t, resource, c.kind, namespace, c.name, spec)
		status := object.Object["status"].(map[string]any)
		check(t, json.Unmarshal([]byte(c.status), &status))
		succeeds(tenant.dynamic.Resource(resource).Namespace(namespace).UpdateStatus(t.Context(), object, metav1.UpdateOptions{}))(t)
	}
	tenant.pretend(t, namespace, "dns")
	tenant.kubectl(t, "create", "deployment", "web", "--image=web", "-n", namespace)
	eventually(t, func() error {
		return equal(len(succeeds(tenant.kube.CoreV1().Pods(namespace).List(t.Context(), list))(t).Items), 1)
	})

	expect(t, contains(tenant.plugin(t, "snapshot", namespace, "-o", file), "Saved 1 namespace and 8 objects (6 with extension state)", "holds the subtree's Secrets", "0600"))
	expect(t, equal(succeeds(os.Stat(file))(t).Mode(), 0o600))
	text := succeeds(os.ReadFile(file))(t)
	expect(t, equal(tenant.plugin(t, "snapshot", namespace, "-o", "-"), string(text)))
	wipe(t, tenant, root, namespace)

	for want, damaged := range map[string][]byte{
		"is truncated":                   text[:len(text)/2],
		"is damaged or was edited":       bytes.Replace(text, []byte(`"provision"`), []byte(`"reconcile"`), 1),
		"has the newer format version 4": bytes.Replace(text, []byte(`"version": 1`), []byte(`"version": 4`), 1),
	} {
		bad := filepath.Join(t.TempDir(), "bad.json")
		check(t, os.WriteFile(bad, damaged, 0o600))
		expect(t, contains(tenant.pluginFails(t, "restore", "-f", bad), bad+" "+want))
	}
	expect(t, contains(tenant.plugin(t, "restore", "-f", file, "--dry-run"), "Deployment "+namespace+"/web", "(dry run)"))
	expect(t, contains(tenant.plugin(t, "restore", "-f", file, "--dry-run", "-o", "yaml"),
		"dryRun: true\nnamespaces:\n- "+namespace+"\n", "- apiVersion: v1\n  kind: Secret\n  name: dns-credentials\n  namespace: "+namespace+"\n"))
	expect(t, equal(admin.phase(t, namespace), "absent"))

	_, stderr, err := tenant.tryPlugin(t, "", "restore", "-f", file)
	check(t, errors.Join(err, contains(stderr, "saved without being migrated")))
	_, _, err = tenant.tryPlugin(t, strings.ReplaceAll(string(text), "\n", "\r\n"), "restore", "-f", "-")
	expect(t, err)
	for _, c := range cases {
		object := succeeds(tenant.dynamic.Resource(protocolType(c.group, strings.ToLower(c.kind)+"s")).Namespace(namespace).Get(t.Context(), c.name, get))(t)
		purpose, _, _ := unstructured.NestedString(object.Object, "spec", "purpose")
		expect(t, equal(lastOperationOf(object), "Restore Succeeded: success 1"))
		status := object.Object["status"].(map[string]any)
		delete(status, "lastOperation")
		delete(status, "observedGeneration")
		expect(t, errors.Join(equal(string(succeeds(json.Marshal(status))(t)), c.status), equal(purpose, c.purpose)))
	}
	expect(t, equal(pretendCloud.History(namespace+"/dns"), []string{"created by source", "released by source", "adopted by source"}))

	// A backup that runs again after the loss must not replace the only state with nothing.
	tenant.plugin(t, "ext", "delete", "extensions."+protocolGroup()+"/dns", "-n", namespace)
	expect(t, contains(tenant.pluginFails(t, "snapshot", namespace, "-o", file), "holds state that the subtree no longer has, which belongs to Extension "+namespace+"/dns"))
	expect(t, equal(succeeds(os.ReadFile(file))(t), text))
	tenant.plugin(t, "snapshot", namespace, "-o", file, "--overwrite")
}

func TestLargeSnapshotRoundTrips(t *testing.T) {
	if testing.Short() {
		t.Skip("moves 20 MB")
	}
	t.Parallel()
	root, file := admin.root(t), filepath.Join(t.TempDir(), "large.json")
	tenant := admin.tenant(t, "admin", root)
	namespace := tenant.subnamespace(t, root)
	secrets, random := tenant.kube.CoreV1().Secrets(namespace), rand.NewChaCha8([32]byte{})
	digests := func() map[string][32]byte {
		all := map[string][32]byte{}
		for _, secret := range succeeds(secrets.List(t.Context(), list))(t).Items {
			all[secret.Name] = sha256.Sum256(secret.Data["blob"])
		}
		return all
	}
	for i := range 16 {
		blob := make([]byte, 1_000_000)
		succeeds(random.Read(blob))(t)
		succeeds(secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("blob-", i)}, Data: map[string][]byte{"blob": blob}}, create))(t)
	}
	want := digests()

	tenant.plugin(t, "snapshot", namespace, "-o", file)
	if size := succeeds(os.Stat(file))(t).Size(); size < 20<<20 {
		t.Errorf("the file has only %d bytes", size)
	} else {
		t.Logf("the file has %d bytes", size)
	}
	check(t, secrets.DeleteCollection(t.Context(), remove, list))
	tenant.plugin(t, "restore", "-f", file)
	check(t, errors.Join(equal(len(want), 16), equal(digests(), want)))
	check(t, secrets.DeleteCollection(t.Context(), remove, list))
}
