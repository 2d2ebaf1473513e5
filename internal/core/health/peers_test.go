package health

import (
	"bytes"
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// peerStatus is a status that a real operator wrote for generation 2, and another project's verdict on it.
type peerStatus struct {
	Group   string `json:"group"`
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Verdict string `json:"verdict"`
	Spec    any    `json:"spec"`
	Status  any    `json:"status"`
}

func (p peerStatus) object() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": p.Group + "/v1", "kind": p.Kind, "metadata": map[string]any{"generation": int64(2)}, "spec": p.Spec, "status": p.Status,
	}}
}

func readPeerStatuses(t *testing.T) (all []peerStatus) {
	t.Helper()
	file := os.Getenv("PEER_STATUSES")
	if file == "" {
		t.Skip("PEER_STATUSES names no file")
	}
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var peer peerStatus
		if err := json.Unmarshal(line, &peer); err != nil {
			t.Fatalf("line %d: %v", len(all)+1, err)
		}
		all = append(all, peer)
	}
	return all
}

// score counts a judge's verdicts by the peer's.
type score struct {
	all, ready, failed, erring map[string]int
}

func scoreOf(peers []peerStatus, judge judge) score {
	s := score{map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}}
	for _, peer := range peers {
		s.all[peer.Verdict]++
		switch got := judge(peer.object()); {
		case got.State == Ready:
			s.ready[peer.Verdict]++
		case got.State == Failed:
			s.failed[peer.Verdict]++
		case got.HasLastError:
			s.erring[peer.Verdict]++
		}
	}
	return s
}

func TestPeerStatuses(t *testing.T) {
	peers := readPeerStatuses(t)
	copse := func(object *unstructured.Unstructured) Health { return Of(object, true) }
	for name, judge := range map[string]judge{
		"Copse": copse,
		"Copse without its table": func(object *unstructured.Unstructured) Health {
			return byConvention(object, Definition{HasStatus: true})
		},
		"kstatus": func(object *unstructured.Unstructured) Health {
			result, err := status.Compute(object)
			if err != nil {
				return unreadable(err)
			}
			return Health{State: result.Status}
		},
	} {
		s := scoreOf(peers, judge)
		t.Logf("%s: of %v, ready %v, failed at once %v, failed if it lasts %v", name, s.all, s.ready, s.failed, s.erring)
	}

	for _, peer := range peers {
		switch got := copse(peer.object()); {
		case peer.Verdict != "Healthy" && got.State == Ready:
			t.Errorf("%s %s is %s, and reads as ready", peer.Kind, peer.Name, peer.Verdict)
		case peer.Verdict != "Degraded" && got.State == Failed:
			t.Errorf("%s %s is %s, and would stall a check at once: %s", peer.Kind, peer.Name, peer.Verdict, got.Message)
		case peer.Verdict == "Healthy" && got.State != Ready:
			t.Logf("%s %s is healthy, and reads as %s: %.200s", peer.Kind, peer.Name, got.State, got.Message)
		}
	}
	if got := scoreOf(peers, copse).ready["Healthy"]; got < 35 {
		t.Errorf("%d healthy statuses read as ready, want at least 35", got)
	}
}
