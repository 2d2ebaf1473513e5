package quota

import "hash/maphash"

// turns gives one writer at a time a tree's records. A few trees share each turn.
// Channels and not mutexes, since testing/synctest's clock stands still while a mutex is awaited.
type turns struct {
	seed  maphash.Seed
	taken []chan struct{}
}

func newTurns() turns {
	t := turns{seed: maphash.MakeSeed(), taken: make([]chan struct{}, 256)}
	for i := range t.taken {
		t.taken[i] = make(chan struct{}, 1)
	}
	return t
}

func (t turns) take(root string) (done func()) {
	taken := t.taken[maphash.String(t.seed, root)%uint64(len(t.taken))]
	taken <- struct{}{}
	return func() { <-taken }
}
