package quota

import (
	"context"
	"time"
)

// enoughToCommit is how many requests end a pause. kube-apiserver keeps 25 idle connections to a webhook, and sends one review over each.
// If more reviews than that are answered at once, it closes the other connections, and the next reviews each pay for a TLS handshake.
const enoughToCommit = 12

// gather waits until enough requests have arrived in a lane, or the pause is over.
func (b *batcher) gather(in lane, pause time.Duration) {
	if pause <= 0 {
		return
	}
	gathering, end := context.WithTimeout(context.Background(), pause)
	defer end()
	b.mu.Lock()
	b.gathering[in] = end
	b.endGatheringIfEnough(in)
	b.mu.Unlock()

	<-gathering.Done()
	b.mu.Lock()
	delete(b.gathering, in)
	b.mu.Unlock()
}

// endGatheringIfEnough is called with mu held.
func (b *batcher) endGatheringIfEnough(in lane) {
	if end := b.gathering[in]; end != nil && b.waiting[in].Len() >= enoughToCommit {
		end()
	}
}
