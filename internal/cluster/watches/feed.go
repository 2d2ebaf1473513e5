package watches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/objects"
)

const (
	// passingFailures is how many unexplained errors in a row are not reported, so
	// that a restart of kube-apiserver does not show in every condition.
	passingFailures = 3
	// stallTimeout is how long a watch may try to open, or wait for the next object of its
	// list. A reflector retries some errors for ever and says nothing, such as the 429 for a
	// type whose conversion webhook is down.
	stallTimeout = 15 * time.Second
	// briefWatchSeconds is how long a watch lasts if its silence must be detected. A quiet type
	// gives no sign of life, but the end of a watch that was asked for is one.
	briefWatchSeconds = 10
	// versionChangeTime is how long a type may seem gone while its CRD moves to another version.
	versionChangeTime = 3 * time.Second
	// longestRefusedPause is how rarely a watch is tried that has long been forbidden. A wildcard may cover dozens.
	longestRefusedPause = 30 * time.Second
)

var errStalled = fmt.Errorf("the cluster has not answered for %s; if the type has a conversion webhook, check that", stallTimeout)

// backoff paces a watch's retries. Its cap is also how late a new CRD is noticed.
func backoff() *wait.Backoff {
	return &wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: 3 * time.Second}
}

// feed lists and watches for a session until ctx ends.
func (m *Manager) feed(ctx context.Context, s *session) {
	target := s.watch.target
	delays, failures, reported := backoff(), 0, objects.WatchProblem{}
	var reportedAt, lostAt time.Time
	for {
		fan := &fanOut{session: s}
		err := m.listAndWatch(ctx, target, fan)
		if ctx.Err() != nil {
			return
		}
		if fan.listed {
			delays, failures, reported, lostAt = backoff(), 0, objects.WatchProblem{}, time.Now()
		}
		if err != nil {
			failures++
			problem := problemOf(target.GroupResource, err)
			mayPass := problem.Reason == objects.ReasonUnavailable && failures <= passingFailures && !errors.Is(err, errStalled) ||
				problem.Reason == objects.ReasonTypeNotFound && time.Since(lostAt) < versionChangeTime
			if problem.Reason != reported.Reason && !mayPass {
				reported, reportedAt = problem, time.Now()
				klog.FromContext(ctx).Info("Watch is down and will be tried again", "reason", problem.Reason, "err", err)
				s.fail(problem)
			}
		}
		pause := delays.Step()
		if reported.Reason == objects.ReasonForbidden {
			pause = max(pause, min(time.Since(reportedAt)/10, longestRefusedPause))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (m *Manager) listAndWatch(ctx context.Context, target Target, fan *fanOut) error {
	var err error
	if fan.of, err = m.Resolve(ctx, target.GroupResource); err != nil {
		return err
	}
	if !fan.of.Watchable {
		return apierrors.NewMethodNotSupported(target.GroupResource, "watch")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	fan.stall = time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer fan.stall.Stop()

	var needed form
	for _, s := range fan.session.subscribers {
		needed = max(needed, s.needs())
	}
	var source cache.ListerWatcher
	switch {
	case needed == asMetadata:
		source = listWatch(ctx, m.metadata.Resource(fan.of.GroupVersionResource).Namespace(target.Namespace), target, fan)
	case needed == asBuiltIn && isBuiltIn(fan.of):
		source = listWatch(ctx, builtInSource{m.builtIn, fan.of, target.Namespace}, target, fan)
	default:
		source = listWatch(ctx, m.objects.Resource(fan.of.GroupVersionResource).Namespace(target.Namespace), target, fan)
	}
	name := target.String()
	options := cache.ReflectorOptions{Name: name, TypeDescription: name, Backoff: backoff()}
	err = cache.NewReflectorWithOptions(source, nil, fan, options).ListAndWatchWithContext(ctx)
	return cmp.Or(context.Cause(ctx), err)
}

type listerWatcher[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func listWatch[List runtime.Object](ctx context.Context, client listerWatcher[List], target Target, fan *fanOut) cache.ListerWatcher {
	var byName string
	if target.Name != "" {
		byName = fields.OneTermEqualSelector(metav1.ObjectNameField, target.Name).String()
	}
	source := &cache.ListWatch{
		// The reflector gives a list a context that never ends.
		ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			fan.stall.Reset(stallTimeout)
			// A reflector's first list may be stale, and would take subscribers back in time.
			options.ResourceVersion, options.FieldSelector, options.LabelSelector = "", byName, target.Labels
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			fan.opening()
			options.FieldSelector, options.LabelSelector = byName, target.Labels
			if target.DetectsSilence {
				options.TimeoutSeconds = new(int64(briefWatchSeconds))
			}
			stream, err := client.Watch(ctx, options)
			if err == nil {
				fan.opened()
			}
			return stream, err
		},
	}
	if target.DetectsSilence {
		return withoutWatchList{source}
	}
	return source
}

// withoutWatchList makes a reflector list and then watch. A brief watch could end before a list that it streams.
type withoutWatchList struct{ *cache.ListWatch }

func (withoutWatchList) IsWatchListSemanticsUnSupported() bool { return true }
