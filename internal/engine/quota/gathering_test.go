package quota

import (
	"testing"
	"time"
)

func TestBatchesGatherOnlyWhileRequestsMeet(t *testing.T) {
	const took = 5 * time.Millisecond
	var g gathering
	for i, step := range []struct {
		decided     int
		least, most time.Duration
	}{
		{1, 0, 0},
		{3, 2 * took, 2 * took},
		{0, 0, conflictPause},
		{1, 8 * took, 8 * took},
		{4, 8 * took, 8 * took},
		{1, 0, 0},
		{2, 2 * took, 2 * took},
	} {
		if got := g.after(step.decided, took); got < step.least || got > step.most {
			t.Errorf("commit %d: got a pause of %s, want %s to %s", i, got, step.least, step.most)
		}
	}
	if got := g.after(2, etcdTimeout); got != longestGather {
		t.Errorf("after a slow commit, got a pause of %s", got)
	}
}
