package quota

import (
	"math/rand/v2"
	"time"
)

const (
	// conflictPause is the most that a batch waits after losing to another replica.
	conflictPause = 4 * time.Millisecond
	// After a batch, the next waits for as long as the commit took, once for each request beyond the first, and at most mostGathering times.
	// It waits for that most whenever other replicas compete.
	mostGathering = 8
	longestGather = 200 * time.Millisecond
	// A slow commit waits for the disk or the network, so gathering more saves little CPU time, and only holds up the tree's clients.
	// Without rivals, a pause therefore passes briefGather only as far as slowGathering commits do.
	briefGather   = 20 * time.Millisecond
	slowGathering = 2
)

// batchPacer spaces a lane's batches while requests arrive concurrently, because a commit costs much the same for ten as for one.
type batchPacer struct {
	hasJustLost, hasRivals bool
}

// after returns the pause that follows a commit. decided is the size of its batch, or zero after a conflict.
func (g *batchPacer) after(decided int, took time.Duration) time.Duration {
	// A lone client's requests never share a batch, so a longer pause would only hold it up.
	g.hasRivals = g.hasJustLost || g.hasRivals && decided > 1
	g.hasJustLost = decided == 0
	switch {
	case decided == 0:
		return rand.N(conflictPause)
	case g.hasRivals:
		return min(mostGathering*took, longestGather)
	}
	wanted := time.Duration(min(decided-1, mostGathering)) * took
	return min(wanted, max(briefGather, slowGathering*took), longestGather)
}

// partForRivals returns how much of a pause must pass however many requests wait, so that the other replicas can commit too.
func (g *batchPacer) partForRivals(pause time.Duration) time.Duration {
	switch {
	case g.hasJustLost:
		return pause
	case g.hasRivals:
		return pause / 4
	}
	return 0
}
