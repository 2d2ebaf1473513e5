package readiness

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/fit"
	"copse.dev/copse/internal/core/health"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// shortageInterval is how often a check looks at the quotas again while one of its blockers is short of pods.
	shortageInterval = time.Second
	// statusLag is how long a workload's status may take to show a pod that has just been made, and that may have taken the last room.
	statusLag = time.Second
	// quotaPatience is how long a report waits for the quotas. They are in memory, unless one has just been written.
	quotaPatience = 100 * time.Millisecond
	// limitRangeLinger is how long LimitRanges are watched after they were last needed.
	limitRangeLinger = time.Minute
	// A namespace with more LimitRanges or larger ones gets no defaults applied, since each blocker would go through them all.
	maxLimitRanges, maxLimitRangeBytes = 16, 2048
)

// Quotas says what room a namespace has.
type Quotas interface {
	// Applied lists the TreeQuotas that bind a namespace.
	Applied(ctx context.Context, namespace string) ([]v1alpha1.AppliedQuota, error)
	// LacksVolumeClaim reports whether a PersistentVolumeClaim is known not to exist.
	LacksVolumeClaim(objects.Key) bool
}

// shortage is the next pod of one version of a workload.
type shortage struct {
	*fit.Shortage
	seenAt time.Time
}

func shortageOf(object *unstructured.Unstructured) *shortage {
	if next := fit.ShortageOf(object); next != nil {
		return &shortage{next, time.Now()}
	}
	return nil
}

// surroundingsOf returns what decides about a namespace's next pod, or false if that is not known now.
type surroundingsOf func(namespace string) (fit.Surroundings, bool)

// explainShortage returns a blocker's message with the quotas in front that refuse the workload's next pod.
// Every replica works that out from the workload and the ledger, so none has to remember a refusal.
func explainShortage(blocker v1alpha1.Blocker, short *shortage, of surroundingsOf, now time.Time) string {
	if !short.IsRecorded() && now.Sub(short.seenAt) < statusLag {
		return blocker.Message
	}
	surroundings, isKnown := of(blocker.Namespace)
	if !isKnown {
		return blocker.Message
	}
	message := health.WithoutReplicaFailure(blocker.Message)
	switch reason := short.Explain(surroundings); {
	case reason != "":
		return conditions.Clip(reason + "; " + message)
	case short.IsRefusalPast():
		return conditions.Clip(message + "; a quota refused a pod earlier but has capacity now, and the controller has not tried again yet")
	}
	return blocker.Message
}

// surroundings returns a surroundingsOf for one report. It reads each namespace's quotas once.
func (e *Engine) surroundings(ctx context.Context) surroundingsOf {
	var deadline time.Time
	read := map[string]*fit.Surroundings{}
	return func(namespace string) (fit.Surroundings, bool) {
		if deadline.IsZero() {
			deadline = time.Now().Add(quotaPatience)
		}
		found, isRead := read[namespace]
		if !isRead {
			found = e.readSurroundings(ctx, namespace, deadline)
			read[namespace] = found
		}
		return ptr.Deref(found, fit.Surroundings{}), found != nil
	}
}

func (e *Engine) readSurroundings(ctx context.Context, namespace string, deadline time.Time) *fit.Surroundings {
	if e.Quotas == nil {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	applied, err := e.Quotas.Applied(ctx, namespace)
	if err != nil {
		return nil // the next look tries again
	}
	found := &fit.Surroundings{Quotas: applied, LacksClaim: func(name string) bool {
		return e.Quotas.LacksVolumeClaim(objects.Key{Namespace: namespace, Name: name})
	}}
	if len(applied) > 0 {
		found.LimitRanges, found.KnowsLimitRanges = e.limitRanges.in(e.Watches, namespace)
	}
	return found
}

// limitRanges watches LimitRanges, but only while some workload under a quota is short of pods.
type limitRanges struct {
	mu     sync.Mutex // guards the rest
	cache  *watches.Cache[limitRange]
	usedAt time.Time
}

// in returns a namespace's LimitRanges, and whether they are known.
func (l *limitRanges) in(manager *watches.Manager, namespace string) (ranges []corev1.LimitRange, areKnown bool) {
	l.mu.Lock()
	l.usedAt = time.Now()
	if l.cache == nil {
		l.cache = watches.NewCache(func(objects.Key, *limitRange, *limitRange) {}, func() {})
		stop := watches.Subscribe(manager, watches.Target{GroupResource: corev1.Resource("limitranges")}, watches.FromBuiltIn(limitsOf), l.cache)
		l.stopWhenUnused(stop)
	}
	cache := l.cache
	l.mu.Unlock()

	found, state := cache.In(namespace)
	if !state.Listed || state.Problem != nil || len(found[0]) > maxLimitRanges {
		return nil, false
	}
	for _, name := range slices.Sorted(maps.Keys(found[0])) {
		if found[0][name].isTooLarge {
			return nil, false
		}
		ranges = append(ranges, corev1.LimitRange{Spec: found[0][name].spec})
	}
	return ranges, true
}

func (l *limitRanges) stopWhenUnused(stop func()) {
	time.AfterFunc(limitRangeLinger, func() {
		l.mu.Lock()
		isUnused := time.Since(l.usedAt) >= limitRangeLinger
		if isUnused {
			l.cache = nil
		}
		l.mu.Unlock()
		if isUnused {
			stop()
		} else {
			l.stopWhenUnused(stop)
		}
	})
}

// limitRange is what is kept of a LimitRange.
type limitRange struct {
	spec       corev1.LimitRangeSpec
	isTooLarge bool
}

func limitsOf(object metav1.Object) *limitRange {
	typed, isTyped := object.(*corev1.LimitRange)
	if !isTyped {
		typed = &corev1.LimitRange{}
		utilruntime.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object, typed)) // kube-apiserver made it from this type
	}
	if typed.Spec.Size() > maxLimitRangeBytes {
		return &limitRange{isTooLarge: true}
	}
	return &limitRange{spec: typed.Spec}
}
