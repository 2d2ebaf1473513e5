package work

import (
	"context"
	"sync"
)

// Signal wakes everyone who waits for some state to change. Its zero value is ready to use.
type Signal struct {
	mu   sync.Mutex // guards next
	next chan struct{}
}

// Next returns a channel that the next Fire closes. Take it before reading the state.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Fire wakes everyone who is waiting. Call it after the state has changed.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Until waits for condition to hold, and tests it again after each Fire. It returns the context's error if ctx ends first.
func (s *Signal) Until(ctx context.Context, condition func() bool) error {
	for {
		changed := s.Next()
		if condition() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
