package lifecycle_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"copse.dev/copse/pkg/lifecycle"
)

// TestWhenAWaitEnds runs on a pretend clock, with a threshold of 30 s and a timeout of 5 minutes.
func TestWhenAWaitEnds(t *testing.T) {
	type write struct {
		second           int
		state, lastError string
	}
	for name, c := range map[string]struct {
		earlierError string
		writes       []write
		want         error
		second       int
		description  string
	}{
		"an error that passes":                   {"", []write{{1, "Error", "a"}, {30, "Succeeded", ""}}, nil, 30, ""},
		"an error that lasts through retries":    {"", []write{{1, "Error", "a"}, {10, "Processing", "a"}, {20, "Error", "b"}}, lifecycle.ErrFailed, 31, "b"},
		"a late error has the whole threshold":   {"", []write{{1, "Processing", ""}, {100, "Error", "a"}}, lifecycle.ErrFailed, 130, "a"},
		"a second error has it again":            {"", []write{{1, "Error", "a"}, {20, "Processing", ""}, {25, "Error", "b"}}, lifecycle.ErrFailed, 55, "b"},
		"an earlier error spares a good retry":   {"old", []write{{1, "Processing", "old"}, {200, "Succeeded", ""}}, nil, 200, ""},
		"a timeout reports the last error":       {"old", nil, context.DeadlineExceeded, 300, "old"},
		"a controller that gives up ends it now": {"", []write{{2, "Failed", "a"}}, lifecycle.ErrFailed, 2, "a"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				object := report(record("www"), "Reconcile", "Succeeded", "")
				if c.earlierError != "" {
					report(object, "Reconcile", "Error", c.earlierError)
				}
				fake := newCluster(object)
				client := lifecycle.New(fake.objects, fake.discovery, lifecycle.Options{})
				request, err := client.Reconcile(t.Context(), object)
				if err != nil {
					t.Fatal(err)
				}
				for _, w := range c.writes {
					time.AfterFunc(time.Duration(w.second)*time.Second, func() {
						next := request.DeepCopy()
						unstructured.RemoveNestedField(next.Object, "metadata", "annotations", "gardener.cloud/operation")
						unstructured.RemoveNestedField(next.Object, "status", "lastError")
						if w.lastError != "" && w.lastError == c.earlierError {
							next.Object["status"] = request.DeepCopy().Object["status"]
							w.lastError = ""
						}
						if err := fake.objects.Tracker().Update(records, report(next, "Reconcile", w.state, w.lastError), "shop"); err != nil {
							t.Error(err)
						}
					})
				}
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				start := time.Now()
				_, err = client.Wait(ctx, request, nil)
				if took := time.Since(start); !errors.Is(err, c.want) || took != time.Duration(c.second)*time.Second {
					t.Errorf("it ended after %s with %v", took, err)
				}
				if failure, ok := errors.AsType[*lifecycle.WaitError](err); err != nil && (!ok || failure.Description != c.description || !strings.Contains(err.Error(), c.description+" (ERR_")) {
					t.Errorf("got %v, want the last error %q", err, c.description)
				}
			})
		})
	}
}

func TestAWaitEndsOnAStatusThatSaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		object := record("www")
		object.SetAPIVersion("example.com/v1")
		object.Object["status"] = map[string]any{"phase": "Mauve"}
		fake := newCluster()
		fake.objects = dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), object)
		fake.discovery.Resources[0].GroupVersion = object.GetAPIVersion()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		_, err := lifecycle.New(fake.objects, fake.discovery, lifecycle.Options{}).Wait(ctx, object, nil)
		if took := time.Since(start); !errors.Is(err, lifecycle.ErrFailed) || took != 30*time.Second || !strings.Contains(err.Error(), "ReadinessCheck") {
			t.Errorf("it ended after %s with %v", took, err)
		}
	})
}

func TestWaitOutlivesItsWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newCluster()
		faults := []error{apierrors.NewResourceExpired("too old"), errors.New("connection refused"), apierrors.NewServiceUnavailable("starting"), nil}
		fake.objects.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			if len(faults) == 0 {
				return false, nil, fake.objects.Tracker().Add(report(record("www"), "Create", "Succeeded", ""))
			}
			fault := faults[0]
			faults = faults[1:]
			return true, watch.NewEmptyWatch(), fault
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := lifecycle.New(fake.objects, fake.discovery, lifecycle.Options{}).Wait(ctx, record("www"), nil); err != nil || len(faults) > 0 {
			t.Errorf("got %v, with %d faults to go", err, len(faults))
		}
	})
}

func TestRequestsThatWouldDoHarmAreRefused(t *testing.T) {
	asked := func(operation string) *unstructured.Unstructured {
		object := record("www")
		object.SetAnnotations(map[string]string{"gardener.cloud/operation": operation})
		return object
	}
	unserved, unplaced := record("www"), record("www")
	unserved.SetKind("Worker")
	unplaced.SetNamespace("")
	type step func(*lifecycle.Client, context.Context, *unstructured.Unstructured) error
	reconcile := func(c *lifecycle.Client, ctx context.Context, object *unstructured.Unstructured) error {
		_, err := c.Reconcile(ctx, object)
		return err
	}
	save := func(c *lifecycle.Client, ctx context.Context, object *unstructured.Unstructured) error {
		_, err := c.Save(ctx, object)
		return err
	}
	for name, c := range map[string]struct {
		object *unstructured.Unstructured
		step   step
		want   string
	}{
		"a reconcile before the state is there": {asked("wait-for-state"), reconcile, "run that restore again"},
		"a migration before the state is there": {asked("wait-for-state"), (*lifecycle.Client).Migrate, "run that restore again"},
		"a save before the state is there":      {asked("wait-for-state"), save, "run that restore again"},
		"a reconcile in place of a restore":     {asked("restore"), reconcile, `has not finished the operation "restore"`},
		"an unknown kind is not a missing one":  {unserved, (*lifecycle.Client).Delete, "does not serve the kind Worker"},
		"nor is an object with no namespace":    {unplaced, (*lifecycle.Client).Delete, "metadata.namespace"},
	} {
		fake := newCluster(c.object)
		if err := c.step(lifecycle.New(fake.objects, fake.discovery, lifecycle.Options{}), t.Context(), c.object); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		for _, action := range fake.objects.Actions() {
			if action.GetVerb() != "get" {
				t.Errorf("%s: it sent a %s", name, action.GetVerb())
			}
		}
	}
}
