package quota

import (
	"math/rand/v2"
	"time"
)

const (
	// conflictPause is the most that a batch waits after losing to another replica.
	conflictPause = 4 * time.Millisecond
	// After a batch of several, the next gathers for so many commits' time; longer if it must leave turns to other replicas.
	gatherAlone, gatherAmongReplicas = 2, 8
	longestGather                    = 200 * time.Millisecond
)

// gathering spaces a lane's batches while requests come side by side: a commit costs much the same for ten as for one.
type gathering struct {
	hasJustLost, hasRivals bool
}

// after gives the pause that follows a commit. decided is zero if it met a conflict.
func (g *gathering) after(decided int, took time.Duration) time.Duration {
	// A lone client's requests never meet, so a longer gather would only hold it up.
	g.hasRivals = g.hasJustLost || g.hasRivals && decided > 1
	g.hasJustLost = decided == 0
	switch {
	case decided == 0:
		return rand.N(conflictPause)
	case g.hasRivals:
		return min(gatherAmongReplicas*took, longestGather)
	case decided > 1:
		return min(gatherAlone*took, longestGather)
	}
	return 0
}
