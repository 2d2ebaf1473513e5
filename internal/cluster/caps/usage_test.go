package caps

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/room"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const checks = "readinesschecks"

// replica has room for 256 small checks in a tree. Its forest has the roots shared and other, the
// children a and b of shared, a's child a1, other's children x and y, and two namespaces in no tree.
type replica struct {
	*Usage
	forest *forest.Forest
}

var revision atomic.Uint64

func newReplica(change ...func(*Settings)) replica {
	settings := Settings{ObjectSize: 16 << 10, TreeSize: 1536 << 10, StoreSize: 12 << 20, TreeWriteRate: 1 << 30}
	for _, apply := range change {
		apply(&settings)
	}
	var r replica
	r.forest = forest.New("copse-system", func(change forest.Change) { r.ForestChanged(change) })
	r.Usage = NewUsage(settings, r.forest)
	for name, parent := range map[string]string{"shared": "", "other": "", "a": "shared", "b": "shared", "a1": "a", "x": "other", "y": "other"} {
		r.forest.Set(objects.Key{Name: name}, under(parent, name), 1)
	}
	for _, name := range []string{"plain1", "plain2"} {
		r.forest.Set(objects.Key{Name: name}, &tree.Namespace{Name: name}, 1)
	}
	return r
}

func under(parent, name string) *tree.Namespace {
	return &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}
}

func (r replica) misfit(name, parent string) string {
	return r.MoveMisfit(r.forest.Rules().Locate(name, func(find string) *tree.Namespace {
		if find == name {
			return under(parent, name)
		}
		return r.forest.Namespace(find)
	}))
}

func newCheck(namespace string, padding int) *v1alpha1.ReadinessCheck {
	at := revision.Add(1)
	return padded(&v1alpha1.ReadinessCheck{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("check-", at)}}, padding)
}

func padded(check *v1alpha1.ReadinessCheck, padding int) *v1alpha1.ReadinessCheck {
	check = check.DeepCopy()
	check.ResourceVersion, check.Annotations = fmt.Sprint(revision.Add(1)), map[string]string{"pad": strings.Repeat("x", padding)}
	return check
}

// write lands if it is admitted, but the informer does not show it.
func (r replica) write(ctx context.Context, next, old metav1.Object) error {
	done, err := r.Admit(ctx, checks, next, old)
	if err == nil {
		done(objects.Revision(next.GetResourceVersion()))
	}
	return err
}

func (r replica) see(check metav1.Object) { r.observe(checks, check, room.SizeOf(check)) }

// fill creates small checks until one is refused.
func (r replica) fill(ctx context.Context, namespace string) (created []*v1alpha1.ReadinessCheck, refusal error) {
	for {
		check := newCheck(namespace, 0)
		if err := r.write(ctx, check, nil); err != nil {
			return created, err
		}
		r.see(check)
		created = append(created, check)
	}
}

func wantError(t *testing.T, err error, isKind func(error) bool, parts ...string) {
	t.Helper()
	if !isKind(err) {
		t.Fatalf("got %v", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("want %q in: %v", part, err)
		}
	}
}

func isNil(err error) bool { return err == nil }

func TestEachTenantStopsAtItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica()
		for _, step := range []struct {
			namespace string
			want      int
			words     string
		}{
			{"a1", 153, "namespace a1 and below"}, {"a", 39, "namespace a and below count as 1.12 MiB"}, {"b", 48, "this subtree's share of the tree's space"},
			{"other", 256, "the cap on a tree"}, {"plain1", 192, "namespace plain1"}, {"plain2", 48, "namespace plain2"}, {"", 256, "cluster-scoped"},
		} {
			created, refusal := r.fill(t.Context(), step.namespace)
			wantError(t, refusal, apierrors.IsForbidden, step.words, "--max-tree-size")
			if len(created) != step.want {
				t.Errorf("%q holds %d, want %d", step.namespace, len(created), step.want)
			}
		}
	})
}

func TestAllTreesStopBelowTheStoresCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica()
		var refusal error
		for i := range 20 {
			root := fmt.Sprint("root-", i)
			r.forest.Set(objects.Key{Name: root}, under("", root), 1)
			_, refusal = r.fill(t.Context(), root)
		}
		wantError(t, refusal, apierrors.IsForbidden, "--max-store-size")
		if got := r.Total(); got > 12<<20 || got < 11<<20 {
			t.Errorf("the store holds %d", got)
		}
	})
}

func TestWhatIsOverACapShrinksAndGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newReplica(), t.Context()
		created, _ := r.fill(ctx, "a")
		large := newCheck("a", 900<<10)
		large.Finalizers = []string{"example.com/hold"}
		r.see(large)

		wantError(t, r.write(ctx, padded(large, 901<<10), large), apierrors.IsInvalid, "metadata.annotations", "--max-object-size")
		wantError(t, r.write(ctx, padded(created[0], 8<<10), created[0]), apierrors.IsForbidden)
		wantError(t, r.Check(ctx, checks, newCheck("a", 0), nil), apierrors.IsForbidden)

		released, deleted, gate := padded(large, 900<<10), padded(large, 900<<10), padded(created[0], 0)
		released.Finalizers, deleted.DeletionTimestamp = nil, new(metav1.Now())
		gate.Spec.Mode = v1alpha1.ReadinessOnce
		wantError(t, r.write(ctx, padded(large, 800<<10), large), isNil)
		wantError(t, r.write(ctx, padded(large, 900<<10), large), isNil)
		wantError(t, r.write(ctx, released, large), isNil)
		wantError(t, r.write(request.WithRequestInfo(ctx, &request.RequestInfo{Verb: "delete"}), deleted, large), isNil)
		wantError(t, r.write(ctx, gate, padded(created[0], 100)), apierrors.IsForbidden)
		wantError(t, r.write(ctx, gate, created[0]), apierrors.IsForbidden)
	})
}

func TestACreateWaitsForTheDeleteBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica()
		created, _ := r.fill(t.Context(), "a")
		time.AfterFunc(deleteLag/2, func() { r.observe(checks, created[0], room.Size{}) })
		wantError(t, r.write(t.Context(), newCheck("a", 0), nil), isNil)
	})
}

func TestConcurrentCreatesStopAtTheCapWhileTheInformerLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica()
		var admitted atomic.Int64
		var writers sync.WaitGroup
		for range 1000 {
			writers.Go(func() {
				if check := newCheck("other", 0); r.write(t.Context(), check, nil) == nil {
					admitted.Add(1)
					time.Sleep(50 * time.Millisecond)
					r.see(check)
				}
			})
		}
		writers.Wait()
		if admitted.Load() != 256 || r.Total() != 1536<<10 || len(r.reservations) > 0 {
			t.Errorf("%d were admitted, and count as %d with %d reservations", admitted.Load(), r.Total(), len(r.reservations))
		}
	})
}

func TestAReplicaThatSeesNothingAdmitsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica()
		for range 17 { // a sixteenth of the cap, and the spare place
			wantError(t, r.write(t.Context(), newCheck("other", 0), nil), isNil)
		}
		wantError(t, r.write(t.Context(), newCheck("other", 0), nil), apierrors.IsTooManyRequests)
		wantError(t, r.write(t.Context(), newCheck("a", 0), nil), isNil)
		time.Sleep(objects.LongestWrite + time.Second)
		if r.Total() != 0 || len(r.namespaces)+len(r.reservations) > 0 {
			t.Errorf("%d bytes are still reserved", r.Total())
		}
	})
}

func TestRoomIsHeldOnlyUntilAWriteFailsOrIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, check := newReplica(), newCheck("a", 0)
		done, _ := r.Admit(t.Context(), checks, check, nil)
		done(0)
		done, _ = r.Admit(t.Context(), checks, check, nil)
		r.see(check) // the event overtakes the answer
		done(objects.Revision(check.ResourceVersion))
		if got := r.Total(); got != 6<<10 {
			t.Errorf("one check counts as %d", got)
		}
	})
}

func TestMovesTakeTheirObjectsAlongAndMustFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica()
		for range 120 {
			r.see(newCheck("x", 0))
			r.see(newCheck("y", 0))
		}
		if got := r.misfit("x", "a"); got != "" {
			t.Fatalf("the first move: %s", got)
		}
		if got := r.misfit("y", "a"); !strings.Contains(got, "namespace a and below") {
			t.Errorf("a second move at the same time: %q", got)
		}
		time.Sleep(moveLag + time.Second)
		if got := r.misfit("y", "a"); got != "" {
			t.Errorf("once the first has turned out to be a dry run: %s", got)
		}

		r.forest.Set(objects.Key{Name: "y"}, under("a", "y"), 2)
		if created, _ := r.fill(t.Context(), "a"); len(created) != 72 {
			t.Errorf("after the move, %d more fit, want 72", len(created))
		}
		if got := r.misfit("x", "a") + "|" + r.misfit("x", "") + r.misfit("b", "a"); !strings.HasSuffix(got, "raise --max-tree-size|") {
			t.Errorf("into a full subtree, then to a root and with no objects: %q", got)
		}
	})
}

func TestRewritesArePacedAndDeletionsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newReplica(func(s *Settings) { s.TreeWriteRate = 10 << 10 }), t.Context()
		check := newCheck("a", 10<<10)
		check.Finalizers = []string{"example.com/hold"}
		for range 8 { // three quarters of 100 KiB, and the spare place
			wantError(t, r.write(ctx, check, check), isNil)
		}
		wantError(t, r.write(ctx, check, check), apierrors.IsTooManyRequests, "--max-tree-write-rate")
		wantError(t, r.write(ctx, newCheck("a1", 10<<10), nil), apierrors.IsTooManyRequests)
		wantError(t, r.write(ctx, newCheck("b", 10<<10), nil), isNil)

		released, start := check.DeepCopy(), time.Now()
		released.Finalizers = nil
		wantError(t, r.write(ctx, released, check), isNil)
		if waited := time.Since(start); waited < PaceWindow {
			t.Errorf("the removal of a finalizer waited only %s", waited)
		}
	})
}

func TestLargeStatusesFillOnlyTheirOwnSubtree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica()
		var swollen []*v1alpha1.ReadinessCheck
		for i := range 100 {
			swollen = append(swollen, newCheck("a", 0))
			swollen[i].Status.Conditions = []metav1.Condition{{Message: strings.Repeat("x", 156<<10)}}
			r.see(swollen[i])
		}
		// b gets three quarters of what 100 small checks leave.
		for namespace, want := range map[string]int{"a": 0, "a1": 0, "b": 117, "other": 256} {
			if created, _ := r.fill(t.Context(), namespace); len(created) != want {
				t.Errorf("%s holds %d more, want %d", namespace, len(created), want)
			}
		}
		if total, shared := r.Total(), r.Trees()[1]; total < 15<<20 || shared.Used < 15<<20 {
			t.Errorf("the metrics hide the statuses: %d in all, and %+v", total, shared)
		}
		for _, check := range swollen {
			r.observe(checks, check, room.Size{})
		}
		wantError(t, r.write(t.Context(), newCheck("a", 0), nil), isNil)
	})
}

func TestDeletingAGateThatHasEndedTakesNoRoom(t *testing.T) {
	ended := newCheck("a", 0)
	deleted := ended.DeepCopy()
	deleted.Spec.Mode, deleted.DeletionTimestamp = v1alpha1.ReadinessOnce, new(metav1.Now())
	if growth := newWrite(checks, deleted, ended).growth(); growth != 0 {
		t.Errorf("it grows by %d", growth)
	}
}
