package work

import (
	"context"
	"sync"
)

// Locks is a mutex for each key. It keeps nothing for a key that is free. Its zero value is ready to use.
type Locks[K comparable] struct {
	mu    sync.Mutex // guards locks, and their users
	locks map[K]*lock
}

type lock struct {
	// held is full while the lock is held. It is a channel, because a channel serves its waiters in the order in which they came.
	held  chan struct{}
	users int
}

// Lock takes a key's lock, and waits for it if need be. It returns an error if ctx ends first.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	own := l.use(key, 1)
	select {
	case own.held <- struct{}{}:
		return func() {
			<-own.held
			l.use(key, -1)
		}, nil
	case <-ctx.Done():
		l.use(key, -1)
		return nil, ctx.Err()
	}
}

func (l *Locks[K]) use(key K, users int) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.locks == nil {
		l.locks = map[K]*lock{}
	}
	if l.locks[key] == nil {
		l.locks[key] = &lock{held: make(chan struct{}, 1)}
	}
	own := l.locks[key]
	own.users += users
	if own.users == 0 {
		delete(l.locks, key)
	}
	return own
}
