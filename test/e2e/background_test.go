package e2e

import (
	"sync"
	"testing"
)

// machine is locked for reading by the test that runs in the background, and for writing by a test that runs alone.
var machine sync.RWMutex

// alone waits for the test that is running in the background, and holds back the next one until t ends.
// It is for a top-level test that is not parallel.
func alone(t *testing.T) {
	machine.Lock()
	t.Cleanup(machine.Unlock)
}

// TestInTheBackground runs its subtests one at a time, beside the serial tests of the files whose names sort after this one.
// Each of the two mostly waits, and uses about one core. A subtest must send no request to the shared cluster,
// whose Copse may be down at any moment.
func TestInTheBackground(t *testing.T) {
	var running sync.WaitGroup
	running.Go(func() {
		// The last may still be running when the parallel tests begin, so it is one that mostly waits.
		for _, test := range []struct {
			name string
			run  func(*testing.T)
		}{
			{"an upgrade loses nothing and passes no limit", upgradeFromTheLastRelease},
			{"three replicas on an external etcd", disruptThreeReplicas},
			{"three replicas survive a full store and a restored cluster", fillAndRestoreUnderThreeReplicas},
			{"installs outside the checkout", installOutsideTheCheckout},
			{"the plugin says when Copse is down or missing", breakCopseUnderThePlugin},
			{"operations", operate},
		} {
			machine.RLock()
			t.Run(test.name, test.run)
			machine.RUnlock()
		}
	})
	// This lets the serial tests go on, and returns once they have all ended.
	t.Parallel()
	running.Wait()
}
