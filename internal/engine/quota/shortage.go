package quota

import (
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// LacksVolumeClaim reports whether a PersistentVolumeClaim is known not to exist. That is known only while some quota limits claims.
func (e *Engine) LacksVolumeClaim(key objects.Key) bool {
	state := e.counters.State(accounting.VolumeClaims, ledger.Quota{})
	return state.Listed && state.Problem == nil && !e.counters.Has(accounting.VolumeClaims, key)
}
