package quota

import (
	"time"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// touch has quotas settled and shown again.
func (e *Engine) touch(keys ...objects.Key) {
	for _, key := range keys {
		e.touchAfter(key, settleDelay, 0)
	}
}

func (e *Engine) touchAfter(key objects.Key, settle, show time.Duration) {
	e.settling.AddAfter(key, settle)
	e.publisher.EnqueueAfter(key, max(show, e.pace.restOf(key)))
}

func (e *Engine) recordChanged(quota ledger.Quota) {
	// The view of a new spec waits for its record, and the spec's author for the view.
	if shown, found := e.Views.Get(keyOf(quota)); !found || shown.Generation != quota.Generation {
		e.settling.AddAfter(keyOf(quota), 0)
		e.publisher.Enqueue(keyOf(quota))
		return
	}
	delay := e.delayAt(quota.Namespace)
	e.touchAfter(keyOf(quota), delay, delay)
}

func (e *Engine) delayAt(namespace string) time.Duration {
	if path := e.Forest.Position(namespace).Path(); path != nil {
		return e.pace.delayIn(path[0])
	}
	return 0
}

func (e *Engine) objectsChanged(namespace string) {
	if namespace == "" {
		e.demand.Trigger() // the type may have come, and with it a version to intercept
		e.touch(e.Quotas.Keys()...)
		return
	}
	if position := e.Forest.Position(namespace); position.Namespace != nil {
		path := position.Path()
		e.pace.objectChanged(path[0])
		e.touchAbove(path, e.pace.delayIn(path[0]))
	}
}

func (e *Engine) touchAbove(path []string, delay time.Duration) {
	for _, record := range e.Ledger.RecordsOn(path).Records {
		e.touchAfter(keyOf(record.Quota), delay, delay)
	}
}
