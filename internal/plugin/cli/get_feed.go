package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// A feed's pause between attempts doubles from firstFeedPause to lastFeedPause, or to lastRefusedPause while it is refused.
	firstFeedPause   = 200 * time.Millisecond
	lastFeedPause    = 5 * time.Second
	lastRefusedPause = 30 * time.Second
	// quietFailures is how many attempts may fail before that is reported. They take about 3 s, which is time for access to reach a new namespace.
	quietFailures = 4
)

// watchFeed keeps one query's watch open in one namespace, or in all. Only the goroutine that started it uses its fields, but for query and namespace.
type watchFeed struct {
	query     *getQuery
	namespace string
	cancel    context.CancelFunc
	// isStopped says that any report that still arrives is to be ignored.
	isStopped bool
	// failure is why the watch is down, or nil.
	failure error
}

func (f *watchFeed) stop() {
	f.isStopped = true
	f.cancel()
}

// feedReport is news from a feed. At most one of listed, changed and failure is set. With none, the watch has opened.
type feedReport struct {
	feed *watchFeed
	// listed replaces all that the feed has reported before.
	listed  *getList
	changed *getItem
	failure error
}

// feedGroup runs feeds that report to one goroutine.
type feedGroup struct {
	reports chan feedReport
	// requests bounds how many lists are sent, and watches opened, at a time.
	requests *semaphore.Weighted
	running  sync.WaitGroup
}

func newFeedGroup() *feedGroup {
	return &feedGroup{reports: make(chan feedReport), requests: semaphore.NewWeighted(parallelReads)}
}

// start runs a feed from a revision. If that is empty, the feed lists first.
func (g *feedGroup) start(ctx context.Context, query *getQuery, namespace, revision string) *watchFeed {
	ctx, cancel := context.WithCancel(ctx)
	feed := &watchFeed{query: query, namespace: namespace, cancel: cancel}
	runner := feedRunner{group: g, feed: feed, revision: revision}
	g.running.Go(func() { runner.run(ctx) })
	return feed
}

// feedRunner is a feed's goroutine.
type feedRunner struct {
	group *feedGroup
	feed  *watchFeed
	// revision is where the next watch resumes. It is empty if a list must come first.
	revision string
}

func (r *feedRunner) run(ctx context.Context) {
	pause, failures := firstFeedPause, 0
	for ctx.Err() == nil {
		lasted, err := r.listAndWatch(ctx)
		if lasted > time.Second {
			pause, failures = firstFeedPause, 0
		}
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
			r.revision = ""
		} else if err != nil {
			failures++
			if failures > quietFailures || apierrors.IsMethodNotSupported(err) {
				r.report(ctx, feedReport{failure: err})
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait.Jitter(pause, 0.2)):
		}
		if apierrors.IsForbidden(err) || apierrors.IsTooManyRequests(err) {
			pause = min(2*pause, lastRefusedPause)
		} else {
			pause = min(2*pause, lastFeedPause)
		}
	}
}

func (r *feedRunner) report(ctx context.Context, report feedReport) {
	report.feed = r.feed
	select {
	case r.group.reports <- report:
	case <-ctx.Done():
	}
}

// listAndWatch reports changes until the watch ends, and returns how long that was open.
func (r *feedRunner) listAndWatch(ctx context.Context) (time.Duration, error) {
	stream, err := r.open(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = stream.Close() }()
	opened := time.Now()
	r.report(ctx, feedReport{})
	for decoder := json.NewDecoder(stream); err == nil; {
		var event metav1.WatchEvent
		err = decoder.Decode(&event)
		if err == nil {
			err = r.handle(ctx, event)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return time.Since(opened), err
}

func (r *feedRunner) open(ctx context.Context) (io.ReadCloser, error) {
	if err := r.group.requests.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.group.requests.Release(1)
	query := r.feed.query
	if r.revision == "" {
		list, err := query.list(ctx, r.feed.namespace, nil)
		if err != nil {
			return nil, err
		}
		r.revision = list.ResourceVersion
		r.report(ctx, feedReport{listed: &list})
	}
	options := query.selected
	options.Watch, options.AllowWatchBookmarks, options.ResourceVersion = true, true, r.revision
	return query.request(r.feed.namespace, options).MaxRetries(0).Stream(ctx)
}

func (r *feedRunner) handle(ctx context.Context, event metav1.WatchEvent) error {
	kind := watch.EventType(event.Type)
	if kind == watch.Error {
		var refusal apierrors.StatusError
		if err := json.Unmarshal(event.Object.Raw, &refusal.ErrStatus); err != nil {
			return fmt.Errorf("reading why the watch has ended: %w", err)
		}
		return &refusal
	}
	one, err := r.feed.query.decodeEvent(event.Object.Raw)
	if err != nil {
		return err
	}
	if one.ResourceVersion != "" {
		r.revision = one.ResourceVersion
	}
	for _, item := range one.items {
		r.revision = item.GetResourceVersion()
		if kind != watch.Bookmark && r.feed.query.wants(item) {
			r.report(ctx, feedReport{changed: new(item.as(kind))})
		}
	}
	return nil
}
