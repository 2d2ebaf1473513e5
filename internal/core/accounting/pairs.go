package accounting

import "unique"

// pairs stands in for a small map, in which a key may have several values. Facts are kept for
// every pod of a cluster, and most pairs, such as cpu=100m, repeat, so each is interned and takes one machine word.
type pairs[K, V comparable] []unique.Handle[pair[K, V]]

type pair[K, V comparable] struct {
	key   K
	value V
}

func (p *pairs[K, V]) add(key K, value V) { *p = append(*p, unique.Make(pair[K, V]{key, value})) }

func (p pairs[K, V]) all(yield func(K, V) bool) {
	for _, handle := range p {
		if held := handle.Value(); !yield(held.key, held.value) {
			return
		}
	}
}

func (p pairs[K, V]) under(wanted K) (values []V) {
	for key, value := range p.all {
		if key == wanted {
			values = append(values, value)
		}
	}
	return values
}
