package server

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/healthz"

	"copse.dev/copse/internal/core/tracker"
)

// inputs are what must be read before the engines start. No type that a tenant named is
// among them: while Copse is not ready, no namespace in the cluster finishes deleting.
type inputs struct {
	isRead  map[string]func() bool
	awaited *tracker.Tracker[string]
}

func newInputs(isRead map[string]func() bool) inputs {
	in := inputs{isRead, tracker.New[string](tracker.Unlimited)}
	for name := range isRead {
		in.awaited.Expect(name)
	}
	in.awaited.Close()
	return in
}

// await returns once every input has been read.
func (in inputs) await(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		for name, isRead := range in.isRead {
			if isRead() {
				in.awaited.Observe(name)
			}
		}
		return in.awaited.IsSatisfied(), nil
	})
}

// checks returns a readiness check for each input, because /readyz shows a failing check's name and withholds its reason.
func (in inputs) checks() (checks []healthz.HealthChecker) {
	for _, name := range slices.Sorted(maps.Keys(in.isRead)) {
		checks = append(checks, healthz.NamedCheck("copse-has-read-"+name, func(*http.Request) error {
			if in.awaited.IsOutstanding(name) {
				return fmt.Errorf("still reading %s", name)
			}
			return nil
		}))
	}
	return checks
}
