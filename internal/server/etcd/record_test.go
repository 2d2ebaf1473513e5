package etcd

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Running clusters hold these. Add to them, and change nothing.
const storedStamp = `{"version":1,"id":"0b9a6d1e-52c4","mark":7,"accepted":"5f3c2a10"}`

var storedRecord = map[string]string{"version": "1", "id": "0b9a6d1e-52c4", "mark": "7"}

func TestStoredFormatsAreRewrittenUnchanged(t *testing.T) {
	found, err := decodeStamp([]byte(storedStamp))
	if written, _ := json.Marshal(found); err != nil || string(written) != storedStamp {
		t.Errorf("got %s, %v", written, err)
	}
	recorded, err := stampIn(&corev1.ConfigMap{Data: storedRecord})
	if err != nil || !maps.Equal(recorded.data(), storedRecord) || lossOf(found, recorded) != "" {
		t.Errorf("got %+v, %v", recorded, err)
	}
}

func TestNewerFormatsAreRefused(t *testing.T) {
	_, stampErr := decodeStamp([]byte(`{"version":2}`))
	_, recordErr := stampIn(&corev1.ConfigMap{Data: map[string]string{"version": "2"}})
	for _, err := range []error{stampErr, recordErr} {
		if err == nil || !strings.Contains(err.Error(), "format version 2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestLoss(t *testing.T) {
	damaged, _ := stampIn(&corev1.ConfigMap{Data: map[string]string{"id": "a", "mark": "many"}})
	for recorded, isLost := range map[stamp]bool{
		{ID: "a", Mark: 5}: false, {ID: "a", Mark: 4}: false, {ID: "a", Mark: 6}: true, {ID: "b"}: true, damaged: true,
	} {
		if got := lossOf(stamp{ID: "a", Mark: 5}, recorded); (got != "") != isLost {
			t.Errorf("against %+v: got %q", recorded, got)
		}
	}
}
