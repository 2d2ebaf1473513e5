package quota

import (
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

const (
	// A tree is busy once its objects have changed busyBurst more times than a rate of busyRate a second allows.
	busyRate  = 20
	busyBurst = 10
	// busyDelay is how long a busy tree's changes wait to be settled and shown. Admission does not wait for it: each batch settles first.
	busyDelay  = time.Second
	pacedTrees = 1024
)

// busyTrees decides how soon a change is counted and shown. In a quiet tree that is at
// once. In a busy one, each write of a count would take a turn away from admission.
type busyTrees struct {
	changes *lru.Cache // of *rate.Limiter, by root
}

func newBusyTrees() busyTrees { return busyTrees{lru.New(pacedTrees)} }

// objectChanged notes an event in the last namespace of a path.
func (b busyTrees) objectChanged(path []string) {
	if len(path) == 0 {
		return
	}
	changes, found := b.changes.Get(path[0])
	if !found {
		changes = rate.NewLimiter(busyRate, 2*busyBurst)
		b.changes.Add(path[0], changes)
	}
	changes.(*rate.Limiter).Allow()
}

// delayAt returns busyDelay if a path is in a busy tree, and otherwise zero.
func (b busyTrees) delayAt(path []string) time.Duration {
	if len(path) == 0 {
		return 0
	}
	if changes, found := b.changes.Get(path[0]); found && changes.(*rate.Limiter).Tokens() < busyBurst {
		return busyDelay
	}
	return 0
}
