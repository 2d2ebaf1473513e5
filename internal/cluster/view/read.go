package view

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

// Get returns a view. It is shared: do not change it.
func (s *Store[T]) Get(key objects.Key) (view T, found bool) {
	return s.reflecting(key, 0)
}

func (s *Store[T]) reflecting(key objects.Key, twinRevision uint64) (view T, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if held := s.entries[key.Namespace][key.Name]; held != nil && held.twinRevision >= twinRevision {
		return held.version.view, true
	}
	return view, false
}

// Await returns a view once it reflects its twin at twinRevision or later, and
// accept, if not nil, returns true for it. The view is shared: do not change it.
func (s *Store[T]) Await(ctx context.Context, key objects.Key, twinRevision uint64, accept func(T) bool) (view T, err error) {
	err = s.changed.Until(ctx, func() (found bool) {
		view, found = s.reflecting(key, twinRevision)
		return found && (accept == nil || accept(view))
	})
	return view, err
}

// List returns shallow copies of the views that pass the filter, sorted, and the revision of that snapshot.
func (s *Store[T]) List(filter Filter) ([]T, uint64, error) {
	versions, revision, err := s.snapshot(filter)
	views := make([]T, len(versions))
	for i, v := range versions {
		views[i] = copyAt(v.view, v.revision)
	}
	slices.SortFunc(views, byKey)
	return views, revision, err
}

func byKey[T conditions.Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

// All returns every view that has been computed so far, withheld or not, sorted. The views are shared: do not change them.
func (s *Store[T]) All() []T {
	s.mu.RLock()
	all := maps.Clone(s.withheld)
	for namespace, names := range s.entries {
		for name, held := range names {
			key := objects.Key{Namespace: namespace, Name: name}
			if _, isWithheld := all[key]; !isWithheld {
				all[key] = held.version.view
			}
		}
	}
	s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(all), byKey)
}

func (s *Store[T]) snapshot(filter Filter) ([]*version[T], uint64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.synced {
		return nil, 0, NotSynced()
	}
	for key, view := range s.withheld {
		isMissing := (filter.Namespace == "" || filter.Namespace == key.Namespace) && s.entries[key.Namespace][key.Name] == nil
		if isMissing && passes(&version[T]{view: view, fields: listFields(s.Fields(view))}, filter) {
			return nil, 0, incompleteListError(view)
		}
	}
	namespaces := s.entries
	if filter.Namespace != "" {
		namespaces = map[string]map[string]*entry[T]{filter.Namespace: s.entries[filter.Namespace]}
	}
	var versions []*version[T]
	for _, names := range namespaces {
		for _, held := range names {
			if passes(held.version, filter) {
				versions = append(versions, held.version)
			}
		}
	}
	return versions, s.revision, nil
}

// Abandoned returns an error once a request's caller has left or its time is up. Whatever builds a long answer asks at each step.
func Abandoned(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return apierrors.NewTimeoutError("the request ended before its answer was complete: "+err.Error(), 0)
	}
	return nil
}

// NotSynced returns the 503 error that a client gets in place of an empty or partial answer.
func NotSynced() error {
	err := apierrors.NewServiceUnavailable("Copse is still computing this view; try again shortly")
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}

// ShallowCopy returns a shallow copy of a view. That is enough for an encoder, which sets the object's kind and changes nothing else.
func ShallowCopy[T conditions.Object](view T) T {
	copied := reflect.New(reflect.TypeOf(view).Elem())
	copied.Elem().Set(reflect.ValueOf(view).Elem())
	return copied.Interface().(T)
}

func copyAt[T conditions.Object](view T, revision uint64) T {
	copied := ShallowCopy(view)
	copied.SetResourceVersion(formatRevision(revision))
	return copied
}

func formatRevision(revision uint64) string { return strconv.FormatUint(revision, 10) }
