package certs

import (
	"bytes"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const dnsName = "copse.copse-system.svc"

func mustIssue(t *testing.T) secretData {
	t.Helper()
	data, err := issue(dnsName)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func (d secretData) with(key string, value []byte) secretData {
	changed := maps.Clone(d)
	changed[key] = value
	return changed
}

func TestValidity(t *testing.T) {
	data, other, now := mustIssue(t), mustIssue(t), time.Now()
	for name, c := range map[string]struct{ got, want bool }{
		"fresh":             {data.isValidAt(now, dnsName), true},
		"expired":           {data.isValidAt(now.Add(certificateLife), dnsName), false},
		"another namespace": {data.isValidAt(now, "copse.other.svc"), false},
		"empty":             {secretData(nil).isValidAt(now, dnsName), false},
		"another key":       {data.with(corev1.TLSPrivateKeyKey, other[corev1.TLSPrivateKeyKey]).isValidAt(now, dnsName), false},
		"no CA":             {data.with(caKey, nil).isValidAt(now, dnsName), false},
		"another CA":        {data.with(caKey, other[caKey]).isValidAt(now, dnsName), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %t, want %t", name, c.got, c.want)
		}
	}
}

// A replica and kube-apiserver may each be one step behind the Secret.
func TestWhatIsServedIsTrustedAtEachStepOfARotation(t *testing.T) {
	first := mustIssue(t)
	for name, c := range map[string]struct {
		stored secretData
		age    time.Duration
	}{"due": {first, certificateLife - renewBefore}, "deleted": {nil, 0}, "damaged": {first.with(caKey, []byte("?")), 0}} {
		now, stored, before := time.Now().Add(c.age), c.stored, first
		for step := range 3 {
			if waiting, _ := advance(stored, before, false, dnsName, now); step > 0 && !maps.EqualFunc(waiting, stored, bytes.Equal) {
				t.Errorf("%s: step %d did not wait for the one before", name, step)
			}
			after, err := advance(stored, before, true, dnsName, now)
			if err != nil || !after.with(caKey, before.bundle()).isValidAt(now, dnsName) || !before.with(caKey, after.bundle()).isValidAt(now, dnsName) {
				t.Fatalf("%s: step %d breaks trust (%v)", name, step, err)
			}
			stored, before = after, after
		}
		if len(stored) != 3 || first.with(caKey, stored.bundle()).isValidAt(now, dnsName) {
			t.Errorf("%s: the first certificate is still trusted, or the Secret has %d keys", name, len(stored))
		}
	}
	if kept, _ := advance(first, first, true, dnsName, time.Now()); !maps.EqualFunc(kept, first, bytes.Equal) {
		t.Error("a fresh certificate was changed")
	}
}
