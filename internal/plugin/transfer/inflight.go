package transfer

import (
	"net/http"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/transport"
)

// maxInFlight bounds the requests that await an answer from one cluster. Waits start all at once, however many objects there are.
// Unlike a fixed rate, this bound lets a command go as fast as the cluster answers.
const maxInFlight = 2 * parallelRequests

// limitInFlight makes all the clients of one configuration share some slots. A request holds one until its answer begins, so an open watch holds none.
func limitInFlight(most int64) transport.WrapperFunc {
	slots := semaphore.NewWeighted(most)
	return func(next http.RoundTripper) http.RoundTripper { return limitedTransport{next, slots} }
}

type limitedTransport struct {
	next  http.RoundTripper
	slots *semaphore.Weighted
}

func (t limitedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.slots.Acquire(request.Context(), 1); err != nil {
		return nil, err
	}
	defer t.slots.Release(1)
	return t.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the transport below, to cancel a request or close its connections.
func (t limitedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
