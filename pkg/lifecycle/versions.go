package lifecycle

import (
	"context"
	"errors"
	"iter"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// versions yields one object's versions in order, nil while it does not exist, until ctx ends.
// It starts with from, if that has a resource version: an informer would start with a list, and
// miss what happened between the request and that. After an error it tries again.
func versions(ctx context.Context, client dynamic.ResourceInterface, from *unstructured.Unstructured) iter.Seq2[*unstructured.Unstructured, error] {
	return func(yield func(*unstructured.Unstructured, error) bool) {
		f := follower{client: client, name: from.GetName(), version: from.GetResourceVersion(), yield: yield}
		if f.version != "" && !yield(from, nil) {
			return
		}
		for {
			err := f.follow(ctx)
			switch {
			case errors.Is(err, errStopped), ctx.Err() != nil:
				return
			case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
				f.version = ""
				if !f.hasListed {
					continue
				}
			case err != nil && !yield(nil, err):
				return
			}
			if pause(ctx, retryInterval) != nil {
				return
			}
		}
	}
}

var errStopped = errors.New("the caller has seen enough")

type follower struct {
	client dynamic.ResourceInterface
	name   string
	// version is where the next watch starts. If it is empty, a list comes first.
	version   string
	hasListed bool
	yield     func(*unstructured.Unstructured, error) bool
}

// follow runs one watch to its end.
func (f *follower) follow(ctx context.Context) error {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", f.name).String()}
	if f.version == "" {
		list, err := f.client.List(ctx, options)
		if err != nil {
			return err
		}
		var current *unstructured.Unstructured
		for i := range list.Items {
			if list.Items[i].GetName() == f.name { // a fake client ignores the selector
				current = &list.Items[i]
			}
		}
		f.version, f.hasListed = list.GetResourceVersion(), true
		if !f.yield(current, nil) {
			return errStopped
		}
	}
	options.ResourceVersion, options.AllowWatchBookmarks = f.version, true
	watcher, err := f.client.Watch(ctx, options)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	defer context.AfterFunc(ctx, watcher.Stop)()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		f.version = object.GetResourceVersion()
		if event.Type == watch.Bookmark || object.GetName() != f.name {
			continue
		}
		if event.Type == watch.Deleted {
			object = nil
		}
		if !f.yield(object, nil) {
			return errStopped
		}
	}
	return nil
}

// isTransient reports whether a retry may succeed: after a 5xx, a 429, or an error that is not an API status.
func isTransient(err error) bool {
	var refusal apierrors.APIStatus
	return !errors.As(err, &refusal) || refusal.Status().Code >= http.StatusInternalServerError || apierrors.IsTooManyRequests(err)
}
