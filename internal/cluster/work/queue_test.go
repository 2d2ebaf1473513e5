package work

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// callsSoFar moves a synctest bubble's clock past every delay and retry, and empties calls.
func callsSoFar(calls chan string) (keys []string) {
	time.Sleep(time.Hour)
	synctest.Wait()
	for len(calls) > 0 {
		keys = append(keys, <-calls)
	}
	return keys
}

func TestQueueStartsFromAllKeysAndGathersBursts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := make(chan string, 100)
		queue := &Queue[string]{Delay: time.Second, Keys: func() []string { return []string{"a", "b"} }, Job: func(_ context.Context, key string) error {
			calls <- key
			return nil
		}}
		for run := range 2 {
			queue.Add("between runs")
			ctx, stop := context.WithCancel(t.Context())
			go queue.Run(ctx)
			if got := callsSoFar(calls); !slices.Equal(got, []string{"a", "b"}) {
				t.Errorf("run %d began with %v", run, got)
			}
			for range 5 {
				queue.Add("b")
				time.Sleep(queue.Delay / 10)
			}
			if got := callsSoFar(calls); !slices.Equal(got, []string{"b"}) {
				t.Errorf("run %d: a burst gave %v", run, got)
			}
			stop()
			synctest.Wait()
		}
	})
}

func TestFailedJobIsTriedUntilItSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := make(chan string, 100)
		go NewSingle("test", 0, func(context.Context) error {
			calls <- "call"
			if len(calls) < 3 {
				return errors.New("not yet")
			}
			return nil
		}).Run(t.Context())
		if got := callsSoFar(calls); len(got) != 3 {
			t.Errorf("got %d calls, want 3", len(got))
		}
	})
}

func TestChangeDuringAJobRunsItAgainAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, release := make(chan string, 100), make(chan struct{})
		queue := &Queue[string]{Workers: 2, Keys: func() []string { return []string{"a"} }, Job: func(_ context.Context, key string) error {
			calls <- key
			<-release
			return nil
		}}
		go queue.Run(t.Context())
		synctest.Wait()
		queue.Add("a", "b")
		if got := callsSoFar(calls); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("while a is being worked on: got %v", got)
		}
		close(release)
		if got := callsSoFar(calls); !slices.Equal(got, []string{"a"}) {
			t.Errorf("afterwards: got %v", got)
		}
	})
}

func TestEachAddIsFollowedByAJobWithinItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		var mu sync.Mutex // guards starts
		var starts []time.Time
		job := NewSingle("test", 0, func(context.Context) error {
			mu.Lock()
			defer mu.Unlock()
			starts = append(starts, time.Now())
			if len(starts)%3 == 0 {
				return apierrors.NewConflict(schema.GroupResource{}, "", errors.New("a retry is one more timer"))
			}
			return nil
		})
		go job.Run(t.Context())
		for range 2000 {
			synctest.Wait()
			mu.Lock()
			before := len(starts)
			mu.Unlock()
			delay := time.Duration(random.IntN(100)) * time.Millisecond
			job.TriggerAfter(delay)
			time.AfterFunc(delay+time.Microsecond, func() {
				mu.Lock()
				defer mu.Unlock()
				if len(starts) == before {
					t.Errorf("no job started within %v of an add", delay)
				}
			})
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		}
		time.Sleep(time.Second)
	})
}
