package transfer

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestFateOf(t *testing.T) {
	const (
		secret  = `apiVersion: v1, kind: Secret, `
		account = `apiVersion: v1, kind: ServiceAccount, metadata: {name: default, uid: u}`
		job     = `apiVersion: batch/v1, kind: Job, `
		owned   = `metadata: {ownerReferences: [{apiVersion: apps/v1, kind: Deployment, controller: true}]}`
	)
	for fields, want := range map[string]fate{
		secret + `metadata: {name: a}`: isSaved,
		secret + owned:                 isOwnedData,
		secret + `type: kubernetes.io/service-account-token, ` + owned:                                           isRemade,
		`apiVersion: v1, kind: ConfigMap, ` + owned:                                                              isOwnedData,
		`apiVersion: apps/v1, kind: ReplicaSet, ` + owned:                                                        isRemade,
		secret + `metadata: {ownerReferences: [{apiVersion: apps/v1, kind: Deployment}]}`:                        isSaved,
		secret + `metadata: {ownerReferences: [{apiVersion: example.com/v1, kind: Unlisted, controller: true}]}`: isSaved,
		secret + `metadata: {labels: {copse.dev/inherited-from: acme}}`:                                          isCopy,
		secret + `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`:                                         isTerminating,
		`apiVersion: extensions.gardener.cloud/v1alpha1, kind: Worker, ` + owned:                                 isExtension,
		account: isRemade,
		account + `, automountServiceAccountToken: false`:                                              isSaved,
		`apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt}`:                          isRemade,
		`apiVersion: v1, kind: Endpoints, metadata: {labels: {endpoints.kubernetes.io/managed-by: a}}`: isRemade,
		`apiVersion: v1, kind: Endpoints`:                                                              isSaved,
		`apiVersion: v1, kind: Pod, status: {phase: Succeeded}`:                                        isFinished,
		job + `status: {conditions: [{type: Complete, status: "True"}]}`:                               isFinished,
		job + `status: {conditions: [{type: Failed, status: "True"}]}`:                                 isFinished,
		job + `status: {startTime: "2026-01-01T00:00:00Z", active: 1}`:                                 isSaved,
		job + `spec: {suspend: true}, status: {conditions: [{type: Suspended, status: "True"}]}`:       isSaved,
	} {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{"+fields+"}"), object); err != nil {
			t.Fatal(err)
		}
		if got := fateOf(object, sets.New(schema.GroupKind{Group: "apps", Kind: "Deployment"})); got != want {
			t.Errorf("%s: it is %s, and should be %s", fields, got, want)
		}
	}
}

func TestOwnedDataIsSavedUnlessLeftOut(t *testing.T) {
	secret := parse(t, `apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: password}, data: {key: eA==}`)
	for _, isLeftOut := range []bool{false, true} {
		s, saved, report := &survey{}, map[snapshot.Key]snapshot.Object{}, &warnings{}
		(&Cluster{report: report}).saveOwnedData(s, saved, []listed{{Unstructured: secret}}, Options{WithoutOwnedData: isLeftOut})
		if len(saved)+len(s.remade) != 1 || (len(saved) == 0) != isLeftOut || !strings.Contains(report.text, "Secret shop/password") {
			t.Errorf("left out: %t; saved %v, with the warnings %q", isLeftOut, saved, report.text)
		}
	}
}

func TestDataOfACopyFromAboveIsNotLostWithTheSource(t *testing.T) {
	ownedBy := func(uid string) listed {
		return listed{Unstructured: parse(t, `apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: `+uid+`, ownerReferences: [{controller: true, uid: `+uid+`}]}`)}
	}
	for options, isRefused := range map[Options]bool{{}: false, {DeleteSource: true}: true, {DeleteSource: true, WithoutOwnedData: true}: false} {
		s, report := &survey{}, &warnings{}
		rest, err := (&Cluster{report: report}).leaveOutDataOfCopies(s, []listed{ownedBy("copy"), ownedBy("own")}, sets.New[types.UID]("copy"), options)
		if len(rest) != 1 || rest[0].GetName() != "own" || (err != nil) != isRefused || strings.Contains(report.text, "Secret shop/copy") == isRefused {
			t.Errorf("%+v: kept %v, with the error %v and the warnings %q", options, rest, err, report.text)
		}
	}
}

func TestLosingItsOwnerDoesNotChangeWhetherAnObjectIsCopied(t *testing.T) {
	judge := copies.Explainer{Resource: copies.Secrets, Mode: v1alpha1.ModePropagate}
	isCopied := func(object *unstructured.Unstructured) bool {
		return judge.WhyNotTo(object, []string{"team", "shop"}, nil) == ""
	}
	const database = `apiVersion: example.com/v1, kind: Database}]`
	for metadata, want := range map[string]bool{
		database: true,
		database + `, labels: {copse.dev/inherited-from: acme}`: false,
		`apiVersion: apps/v1, kind: Deployment}]`:               false,
		`apiVersion: batch/v1, kind: CronJob}]`:                 false,
		`apiVersion: v1, kind: Pod}]`:                           false,
	} {
		live := parse(t, `apiVersion: v1, kind: Secret, metadata: {namespace: team, name: a, ownerReferences: [{controller: true, `+metadata+`}`)
		saved := manifestOf(live)
		if isCopied(live) != want || isCopied(saved) != want || objects.IsCopy(saved) {
			t.Errorf("%s: the original is copied: %t, and it is saved as %v", metadata, isCopied(live), saved)
		}
	}
}
