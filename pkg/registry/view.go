package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

const (
	twinReadTimeout = 2 * time.Second
	// catchUpTimeout is how long a read waits for a view to reflect its twin, or for all to be computed.
	catchUpTimeout = 5 * time.Second
)

// viewKind describes a view: a kind that is computed in memory. Its twin is the stored object that it describes.
type viewKind[T conditions.Object] struct {
	names
	clusterScoped bool
	store         *view.Store[T]
	// twin reads the view's twin consistently, in the request's namespace.
	twin    func(ctx context.Context, name string) (metav1.Object, error)
	columns []column[T]
}

// served is the REST storage of a view. It has get, list and watch, and no other verb, because
// controllers and backup tools choose what to act on by the verbs.
type served[T conditions.Object] struct {
	viewKind[T]
	rest.TableConvertor
	newList func() runtime.Object
}

func addView[T conditions.Object](g *group, kind viewKind[T]) *served[T] {
	views := &served[T]{viewKind: kind, TableConvertor: newTable(kind.columns), newList: g.maker(kind.kind + "List")}
	g.selectableBy(kind.kind, slices.Sorted(maps.Keys(kind.store.Fields(kind.store.New()))))
	g.storage[kind.plural] = views
	return views
}

func (s *served[T]) New() runtime.Object     { return s.store.New() }
func (s *served[T]) NewList() runtime.Object { return s.newList() }
func (s *served[T]) Destroy()                {}
func (s *served[T]) NamespaceScoped() bool   { return !s.clusterScoped }
func (s *served[T]) GetSingularName() string { return strings.ToLower(s.kind) }

// Get returns a view. It reads the view's twin first, so that the view reflects any earlier write on any replica.
func (s *served[T]) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	return s.get(ctx, name, true)
}

// get implements Get. If the twin cannot be read and allowsStale is set, it returns the last view with a warning.
func (s *served[T]) get(ctx context.Context, name string, allowsStale bool) (runtime.Object, error) {
	key := objects.Key{Namespace: request.NamespaceValue(ctx), Name: name}
	twin, err := s.readTwin(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, apierrors.NewNotFound(s.resource(), name)
	}
	if err != nil {
		last, found := s.store.Get(key)
		if !found || !allowsStale {
			return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("Copse cannot read the object that this view describes: %v", err))
		}
		warning.AddWarning(ctx, "", fmt.Sprintf("this view may be out of date: %v", err))
		return view.ShallowCopy(last), nil
	}

	if err := s.store.Withheld(key); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	if current, err := s.store.Await(waiting, key, objects.Revision(twin.GetResourceVersion()), nil); err == nil {
		return view.ShallowCopy(current), nil
	}
	if _, err := s.readTwin(ctx, name); apierrors.IsNotFound(err) {
		return nil, apierrors.NewNotFound(s.resource(), name)
	}
	return nil, view.NotSynced()
}

func (s *served[T]) readTwin(ctx context.Context, name string) (metav1.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, twinReadTimeout)
	defer cancel()
	return s.twin(ctx, name)
}

// List returns one snapshot, whatever the limit: no other replica could serve a second page of it.
func (s *served[T]) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	wanted, err := parseRevision(options.ResourceVersion)
	if err != nil {
		return nil, err
	}
	s.awaitSynced(ctx)
	views, revision, err := s.store.List(filterOf(ctx, options))
	switch {
	case err != nil:
		return nil, err
	case options.Continue != "", options.ResourceVersionMatch == metav1.ResourceVersionMatchExact && wanted != revision:
		return nil, apierrors.NewResourceExpired("a view keeps only its current state; list again from the start")
	case wanted > revision:
		return nil, storage.NewTooLargeResourceVersionError(wanted, revision, 0)
	}
	items := make([]runtime.Object, len(views))
	for i, item := range views {
		items[i] = item
	}
	list := s.newList()
	list.(metav1.ListInterface).SetResourceVersion(strconv.FormatUint(revision, 10))
	return list, meta.SetList(list, items)
}

func (s *served[T]) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	revision, err := parseRevision(options.ResourceVersion)
	if err != nil {
		return nil, err
	}
	s.awaitSynced(ctx)
	return s.store.Watch(ctx, view.WatchOptions{
		Filter:        filterOf(ctx, options),
		Revision:      revision,
		InitialEvents: ptr.Deref(options.SendInitialEvents, revision == 0),
		Bookmarks:     options.AllowWatchBookmarks,
	})
}

// awaitSynced waits briefly for the store to sync, to spare clients a 503: a new replica is ready before it has read the types that tenants name.
func (s *served[T]) awaitSynced(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	s.store.AwaitSynced(ctx)
}

func filterOf(ctx context.Context, options *internalversion.ListOptions) view.Filter {
	return view.Filter{Namespace: request.NamespaceValue(ctx), Labels: options.LabelSelector, Fields: options.FieldSelector}
}

func parseRevision(resourceVersion string) (uint64, error) {
	revision, err := storage.APIObjectVersioner{}.ParseResourceVersion(resourceVersion)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("resourceVersion %q is not one that Copse issues; take it from a list", resourceVersion))
	}
	return revision, nil
}
