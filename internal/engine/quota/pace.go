package quota

import (
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/lru"

	"copse.dev/copse/internal/core/objects"
)

const (
	// A tree is busy once its objects have changed busyBurst times more than busyRate a second allows.
	busyRate  = 20
	busyBurst = 10
	// busyDelay gathers a busy tree's changes. Admission does not wait for it: each batch settles first.
	busyDelay = time.Second
	// restPerRow spaces the versions of a large QuotaUsage, each of which is built and encoded whole.
	restPerRow = 100 * time.Microsecond
	pacedTrees = 1024
)

// pace decides how soon a change is counted and shown. In a quiet tree that is at
// once. In a busy one, each write of a count would take a turn away from admission.
type pace struct {
	changes *lru.Cache          // of *rate.Limiter, by root
	rests   *utilcache.Expiring // of time.Time, by quota
	counts  *utilcache.Expiring // of the revision at the last look, by account
}

func newPace() pace {
	return pace{lru.New(pacedTrees), utilcache.NewExpiring(), utilcache.NewExpiring()}
}

func (p pace) objectChanged(root string) {
	changes, found := p.changes.Get(root)
	if !found {
		changes = rate.NewLimiter(busyRate, 2*busyBurst)
		p.changes.Add(root, changes)
	}
	changes.(*rate.Limiter).Allow()
}

func (p pace) delayIn(root string) time.Duration {
	if changes, found := p.changes.Get(root); found && changes.(*rate.Limiter).Tokens() < busyBurst {
		return busyDelay
	}
	return 0
}

// isKeptUp reports whether, in a busy tree, some batch or replica has written a new count to an account since the last look.
func (p pace) isKeptUp(root string, quota types.UID, resource string, revision uint64) bool {
	account := [2]string{string(quota), resource}
	last, found := p.counts.Get(account)
	p.counts.Set(account, revision, 2*busyDelay)
	return found && last != revision && p.delayIn(root) > 0
}

func (p pace) shown(quota objects.Key, rows int) {
	rest := time.Duration(rows) * restPerRow
	p.rests.Set(quota, time.Now().Add(rest), rest)
}

func (p pace) restOf(quota objects.Key) time.Duration {
	if until, found := p.rests.Get(quota); found {
		return time.Until(until.(time.Time))
	}
	return 0
}
