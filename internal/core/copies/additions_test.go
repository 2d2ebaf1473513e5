package copies

import (
	"testing"
)

func TestWhichKeysOnACopyAreLeftAlone(t *testing.T) {
	const byCopse = `{manager: copse-apiserver, fieldsV1: {"f:metadata": {"f:labels": {"f:app": {}, "f:copse.dev/inherited-from": {}}}}}`
	const extra = `"f:metadata": {"f:labels": {"f:extra": {}}}`
	original := ObjectOf(typeOf(configMaps), parse(t, `metadata: {name: x, labels: {app: web}}`))
	for name, c := range map[string]struct {
		labels, managers string
		matches          bool
	}{
		"a controller's label":              {"app: web, extra: x", byCopse + `, {manager: operator, fieldsV1: {` + extra + `}}`, true},
		"a mutating webhook's label":        {"app: web, extra: x", byCopse, true},
		"a known controller's, unrecorded":  {"app: web, controller-uid: x", "", true},
		"one that the source has dropped":   {"app: web, extra: x", `{manager: copse-apiserver, fieldsV1: {` + extra + `}}`, false},
		"one that came with HNC's content":  {"app: web, extra: x", byCopse + `, {manager: manager, fieldsV1: {"f:data": {}, ` + extra + `}}`, false},
		"any, with no record of its writer": {"app: web, extra: x", "", false},
		"another value for the source's":    {"app: other", `{manager: copse-apiserver, fieldsV1: {}}`, false},
		"a lost label":                      {"extra: x", byCopse, false},
	} {
		held := ObjectOf(typeOf(configMaps), parse(t, `metadata: {name: x, managedFields: [`+c.managers+`],
  labels: {copse.dev/inherited-from: a, velero.io/exclude-from-backup: "true", `+c.labels+`}}`))
		if got := held.matches(source{Object: original}, nil); got != c.matches {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestOnlyOpenShiftsPullSecretsAreLeftOut(t *testing.T) {
	account := parse(t, `{metadata: {name: ci}, imagePullSecrets: [{name: ci-dockercfg-x7k2p}, {name: hub-dockercfg-proxy}, {name: ci-dockercfg-eu}]}`)
	written, added := pullSecrets(account)
	if len(written) != 2 || len(added) != 1 {
		t.Errorf("got %v as written and %v as added", written, added)
	}
}
