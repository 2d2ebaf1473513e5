package view

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

// withhold stores an incomplete view, of which only the conditions may be used. Until the next Set,
// a get of it answers 503, and so does a list that it would be missing from.
func (s *Store[T]) withhold(view T) {
	s.mu.Lock()
	s.withheld[objects.KeyOf(view)] = view
	s.mu.Unlock()
	s.changed.Fire()
}

// Withheld returns the 503 error for a view that is withheld, and nil for any other.
func (s *Store[T]) Withheld(key objects.Key) error {
	if view, isWithheld, _ := s.latest(key); isWithheld {
		return withheldError(view)
	}
	return nil
}

// latest returns the view that was computed last, served or not.
func (s *Store[T]) latest(key objects.Key) (view T, isWithheld, found bool) {
	s.mu.RLock()
	view, isWithheld = s.withheld[key]
	s.mu.RUnlock()
	if isWithheld {
		return view, true, true
	}
	view, found = s.Get(key)
	return view, false, found
}

func withheldError(view conditions.Object) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("Copse withholds %s, since it would be incomplete: %s",
		view.GetName(), conditions.VerdictOf(*view.GetProgress()).Message))
}
