package membership

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/teardown"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/internal/core/objects"
	teardownrules "copse.dev/copse/internal/core/teardown"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	ownfake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
)

// scene is a leader, and a store with one Subnamespace whose ttl is 1h. Its namespace is gone, so its expiry is one delete.
type scene struct {
	*Engine
	t     *testing.T
	began time.Time
	// isDown fails the probes, isBehind stops the watch, and refusesEvents and refusesDeletes stand for a quota and a guard.
	isDown, isBehind, refusesEvents, refusesDeletes atomic.Bool
	// beforeTrial, if set before the leader starts, runs between each turn's read and its first write.
	beforeTrial func()

	mu   sync.Mutex // guards the rest
	live *v1alpha1.Subnamespace
	// log has each Event and the delete, with its minute.
	log []string
	// trials counts the refused deletes, and events the Events that were created.
	trials, events int
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, began: time.Now(), beforeTrial: func() {}}
	host, own := fake.NewSimpleClientset(), ownfake.NewSimpleClientset()
	host.PrependReactor("*", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if action.GetVerb() == "patch" && s.events == 0 {
			return false, nil, nil // it is not found
		}
		if s.refusesEvents.Load() {
			return true, nil, apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("exceeded quota"))
		}
		if action.GetVerb() == "create" {
			s.events++
		}
		s.note("warn")
		return false, nil, nil
	})
	own.PrependReactor("*", "subnamespaces", func(action clienttesting.Action) (bool, runtime.Object, error) {
		sub, err := s.serve(action)
		return true, sub, err
	})
	config := Config{Forest: forest.New("copse-system", func(forest.Change) {}), Host: host, Own: own.TenancyV1alpha1()}
	config.Subnamespaces.Informer = cache.NewSharedIndexInformer(nil, &v1alpha1.Subnamespace{}, 0, cache.Indexers{})
	config.ProbeRenewals = func(context.Context) error {
		if s.isDown.Load() {
			return errors.New("etcd is down")
		}
		return nil
	}
	s.Engine = New(config)
	sub := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "shop", UID: "one"}}
	sub.Spec.TTL, sub.Status.NamespaceUID = &metav1.Duration{Duration: time.Hour}, "gone"
	expiry.Start(sub, s.began)
	s.store(sub)
	return s
}

func (s *scene) note(what string) {
	s.log = append(s.log, what+" "+strconv.Itoa(int(time.Since(s.began).Minutes())))
}

func (s *scene) store(sub *v1alpha1.Subnamespace) {
	sub.ResourceVersion += "1"
	s.live = sub
	if !s.isBehind.Load() {
		if err := s.Subnamespaces.Informer.GetIndexer().Update(sub); err != nil {
			s.t.Error(err)
		}
		s.expirer.changed(objects.KeyOf(sub))
	}
}

// serve answers as the registry does, with its preconditions.
func (s *scene) serve(action clienttesting.Action) (*v1alpha1.Subnamespace, error) {
	deletion, isDelete := action.(clienttesting.DeleteActionImpl)
	isTrial := isDelete && len(deletion.DeleteOptions.DryRun) > 0
	s.mu.Lock()
	defer s.mu.Unlock()
	conflict := apierrors.NewConflict(subnamespaces, "shop", errors.New("it has changed"))
	switch {
	case s.live == nil:
		return nil, apierrors.NewNotFound(subnamespaces, "shop")
	case isDelete && *deletion.DeleteOptions.Preconditions.ResourceVersion != s.live.ResourceVersion:
		return nil, conflict
	case isDelete && s.refusesDeletes.Load():
		s.trials++
		return nil, apierrors.NewForbidden(subnamespaces, "shop", errors.New("it has the child cart"))
	case isTrial:
		s.beforeTrial()
	case isDelete:
		s.live = nil
		s.note("delete")
	case action.GetVerb() == "update":
		sub := action.(clienttesting.UpdateAction).GetObject().(*v1alpha1.Subnamespace).DeepCopy()
		if sub.ResourceVersion != s.live.ResourceVersion {
			return nil, conflict
		}
		s.store(sub)
	}
	return s.live.DeepCopy(), nil
}

func (s *scene) renewLocked() {
	renewed := s.live.DeepCopy()
	expiry.Start(renewed, time.Now())
	s.store(renewed)
}

func (s *scene) renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewLocked()
}

// lead starts a term. The store was accepted at the given time.
func (s *scene) lead(accepted time.Time) (stop func()) {
	s.StoreAcceptedAt = func(context.Context) (time.Time, error) { return accepted, nil }
	ctx, cancel := context.WithCancel(s.t.Context())
	var term sync.WaitGroup
	term.Go(func() { s.expirer.lead(ctx) })
	return func() {
		cancel()
		term.Wait()
	}
}

// until moves the bubble's clock to a minute of the scene.
func (s *scene) until(minute time.Duration) {
	time.Sleep(time.Until(s.began.Add(minute * time.Minute)))
	synctest.Wait()
}

func (s *scene) says(reason, words string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := conditions.VerdictOf(s.live.Status.Progress); got.Condition != v1alpha1.ConditionStalled || got.Reason != reason || !strings.Contains(got.Message, words) {
		s.t.Errorf("got %+v, want Stalled with %s and %q", got, reason, words)
	}
}

func TestTheLeaderWarnsAndThenDeletes(t *testing.T) {
	never := time.Time{}
	for name, c := range map[string]struct {
		play func(*scene) (stop func())
		want []string
	}{
		"undisturbed": {func(s *scene) func() { return s.lead(never) }, []string{"warn 45", "delete 60"}},
		"renewed": {func(s *scene) func() {
			stop := s.lead(never)
			s.until(59)
			s.renew()
			return stop
		}, []string{"warn 45", "warn 104", "delete 119"}},
		"renewed while the watch is behind": {func(s *scene) func() {
			stop := s.lead(never)
			s.until(59)
			s.isBehind.Store(true)
			s.renew()
			return stop
		}, []string{"warn 45"}},
		"renewed after the leader's read": {func(s *scene) func() {
			s.beforeTrial = sync.OnceFunc(s.renewLocked)
			return s.lead(never)
		}, []string{"warn 45", "warn 105", "delete 120"}},
		"the store is down across the end": {func(s *scene) func() {
			stop := s.lead(never)
			s.until(59)
			s.isDown.Store(true)
			s.until(90)
			s.isDown.Store(false)
			return stop
		}, []string{"warn 45", "warn 90", "delete 105"}},
		"no leader across the end": {func(s *scene) func() {
			stop := s.lead(never)
			s.until(59)
			stop()
			s.until(90)
			return s.lead(never)
		}, []string{"warn 45", "warn 90", "delete 105"}},
		"the store is accepted": {func(s *scene) func() {
			s.until(90)
			return s.lead(time.Now())
		}, []string{"warn 135", "delete 150"}},
		"the Event is refused": {func(s *scene) func() {
			s.refusesEvents.Store(true)
			stop := s.lead(never)
			s.until(90)
			s.says(expiry.ReasonWarningFailed, "exceeded quota")
			s.refusesEvents.Store(false)
			return stop
		}, []string{"warn 90", "delete 105"}},
		"the delete is refused": {func(s *scene) func() {
			s.refusesDeletes.Store(true)
			stop := s.lead(never)
			s.until(120)
			s.says(expiry.ReasonRefused, "it has the child cart")
			if s.trials > 150 {
				s.t.Errorf("it was tried %d times in an hour", s.trials)
			}
			s.refusesDeletes.Store(false)
			return stop
		}, []string{"warn 45", "delete 120"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t)
				stop := c.play(s)
				s.until(200)
				stop()
				if !slices.Equal(s.log, c.want) {
					t.Errorf("got %q, want %q", s.log, c.want)
				}
			})
		})
	}
}

func TestConstantRenewalsCostOneEventAndFewWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		stop := s.lead(time.Time{})
		// Each write gives another end, and a ttl this short is announced as soon as it starts.
		const writes, pace = 1000, 10 * time.Millisecond
		for i := range writes {
			s.mu.Lock()
			next := s.live.DeepCopy()
			next.Spec.TTL.Duration = time.Duration(30+i%20) * time.Second
			expiry.Start(next, time.Now().Truncate(time.Second))
			s.store(next)
			s.mu.Unlock()
			time.Sleep(pace)
		}
		s.until(3)
		stop()
		if warnings := len(s.log) - 1; s.events != 1 || warnings < 60 || warnings > 170 || !strings.HasPrefix(s.log[warnings], "delete") {
			t.Errorf("%d renewals in 10 s led to %d Events and %d warnings, and then to %q", writes, s.events, warnings, s.log[warnings])
		}
	})
}

func TestAnExpirysStatusDoesNotQuoteAnObject(t *testing.T) {
	object := teardownrules.Object{Resource: corev1.Resource("configmaps"), Name: "db", Finalizers: []string{"example.com/cloud"}}
	for _, refusal := range []error{nil, apierrors.NewBadRequest("no")} {
		holder := teardown.Holder{Object: object, IsDue: true, LastError: "login failed for postgres://admin:secret@db", Refusal: refusal}
		got := obstacleIn("shop", teardown.Report{Holders: []teardown.Holder{holder}}).message
		if strings.Contains(got, "secret") || !strings.Contains(got, "configmaps/db has the finalizer example.com/cloud") {
			t.Errorf("got %q", got)
		}
	}
}

func TestARenewalIsToldHowFarTheExpiryHasGot(t *testing.T) {
	for reason, want := range map[string]string{
		"Propagated": "", expiry.ReasonRefused: "", expiry.ReasonExpiring: "warning", expiry.ReasonBlocked: "warning", expiry.ReasonExpired: "conflict",
	} {
		old := &v1alpha1.Subnamespace{Spec: v1alpha1.SubnamespaceSpec{TTL: &metav1.Duration{Duration: time.Hour}}}
		old.Status.Progress = conditions.Reconciling(reason, "").At(1)
		renewed := old.DeepCopy()
		renewed.Annotations = map[string]string{v1alpha1.RenewAnnotation: "again"}
		warning, err := checkRenewal(renewed, old)
		if (warning != "") != (want == "warning") || apierrors.IsConflict(err) != (want == "conflict") {
			t.Errorf("%s: got %q and %v, want %q", reason, warning, err, want)
		}
		// Taking off a finalizer, for one, must always go through.
		if warning, err := checkRenewal(old, old); warning != "" || err != nil {
			t.Errorf("%s, with no renewal: got %q and %v", reason, warning, err)
		}
	}
}
