package propagation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Beside an active neighbour a tree writes one step at a time. These are the times for which a step, with its pause, holds up the next.
const (
	copyGap       = (1 + pauseAfterCopy) * writeTime
	withdrawalGap = (1 + pauseAfterWithdrawal) * writeTime
)

func TestABacklogHoldsUpNoNeighbourAndNoWithdrawal(t *testing.T) {
	const bindings = 150
	asRootsAndSiblings(t, 30, func(t *testing.T, w *tenants) {
		var inFlight atomic.Int32
		w.delay = func(objectKey) {
			inFlight.Add(1)
			defer inFlight.Add(-1)
			time.Sleep(writeTime)
		}
		w.edit(copies.RoleBindings, "noisy", "own", 0, "ann bob")
		w.arrives(time.Second, copies.RoleBindings, "own", "ann bob", w.children...)
		for i := range bindings {
			w.edit(copies.RoleBindings, "noisy", fmt.Sprint("flood-", i), 0, "ann")
		}
		time.Sleep(20 * time.Millisecond)
		w.quietIsServed()
		time.Sleep(50 * time.Millisecond)
		if got := inFlight.Load(); got > 2*copies.TreeShares {
			t.Errorf("%d writes are in flight beside an active neighbour", got)
		}
		time.Sleep(3 * time.Second)
		var most int32
		for range 50 { // a single look could fall between two writes
			most = max(most, inFlight.Load())
			time.Sleep(time.Millisecond)
		}
		if most == 0 || most > copies.TreeShares {
			t.Errorf("the backlog has %d writes in flight", most)
		}
		w.quietIsServed()

		// A withdrawal waits for two steps of a turn that holds its namespace, and each of those for a step of the other slow tier.
		heldUp := 2 * (rightOfWay + 2*copyGap)
		w.edit(copies.RoleBindings, "noisy", "own", 0, "ann")
		w.arrives(heldUp+time.Duration(len(w.children)/tierLimits[0].slots+2)*writeTime, copies.RoleBindings, "own", "ann", w.children...)
		// The allowance for everyday changes runs out in the second one. At worst, each withdrawal then takes turns with a copy.
		w.remove(copies.RoleBindings, "noisy", "own")
		w.arrives(heldUp+time.Duration(len(w.children))*(withdrawalGap+copyGap), copies.RoleBindings, "own", "", w.children...)
		if w.holding(copies.RoleBindings, "flood-99", "ann", w.children...) == len(w.children) {
			t.Fatal("the backlog ended too early to prove anything")
		}
		w.arrives(time.Minute, copies.RoleBindings, "flood-99", "ann", w.children...)

		for i := range bindings {
			w.remove(copies.RoleBindings, "noisy", fmt.Sprint("flood-", i))
		}
		time.Sleep(20 * time.Millisecond)
		w.quietIsServed()
		w.arrives(time.Minute, copies.RoleBindings, "flood-99", "", w.children...)
	})
}

// A write can hang for seconds, as when a quota answers 429 and the client tries again.
func TestWritesThatHangHoldUpNoNeighbour(t *testing.T) {
	asRootsAndSiblings(t, 100, func(_ *testing.T, w *tenants) {
		w.delay = func(key objectKey) {
			if strings.HasPrefix(key.Namespace, "noisy") {
				time.Sleep(10 * time.Second)
			}
			time.Sleep(writeTime)
		}
		w.edit(configMaps, "noisy", "x", 0, "one")
		time.Sleep(time.Second)
		w.quietIsServed()
		w.arrives(5*time.Minute, configMaps, "x", "one", w.children...)
	})
}

func TestALoneRolloutGoesAtFullSpeed(t *testing.T) {
	asRootsAndSiblings(t, 300, func(_ *testing.T, w *tenants) {
		w.edit(configMaps, "noisy", "x", 4<<10, "one")
		w.arrives(300*writeTime/8, configMaps, "x", "one", w.children...)
	})
}

func TestStepsThatFailKeepNoLaterOneOut(t *testing.T) {
	withTenants(t, "", 1, func(t *testing.T, w *tenants) {
		var refused atomic.Int32
		w.refuses = func(key objectKey) error {
			if key.Name == "last" {
				return nil
			}
			refused.Add(1)
			return apierrors.NewForbidden(configMaps, key.Name, errors.New("refused"))
		}
		const failing = 2 * turnSteps
		for i := range failing {
			w.edit(configMaps, "noisy", fmt.Sprint("failing-", i), 0, "one")
		}
		w.edit(configMaps, "noisy", "last", 0, "one")
		w.arrives(5*time.Second, configMaps, "last", "one", w.children...)
		time.Sleep(time.Minute)
		if got := w.verdict("noisy-0"); got.Reason != "WriteFailed" || !strings.Contains(got.Message, fmt.Sprintf("(and %d more)", failing-1)) {
			t.Errorf("got %+v", got)
		}
		if passes := refused.Load() / failing; passes > 20 {
			t.Errorf("%d passes in a minute: the retries do not slow down", passes)
		}
	})
}

func TestANamespaceWithManyCopiesStillGetsAccessLast(t *testing.T) {
	withTenants(t, "", 0, func(t *testing.T, w *tenants) {
		var order []string
		w.refuses = func(key objectKey) error {
			order = append(order, key.Name)
			return nil
		}
		for i := range 3 * turnSteps {
			w.edit(configMaps, "noisy", fmt.Sprint("policy-", i), 0, "one")
		}
		w.edit(copies.RoleBindings, "noisy", "team", 0, "ann")
		w.addNamespace("new", "noisy")
		w.arrives(time.Second, copies.RoleBindings, "team", "ann", "new")
		if got := slices.Index(order, "team"); got != 3*turnSteps {
			t.Errorf("the binding came after %d copies", got)
		}
	})
}

func TestAnEditOfAnObjectThatIsNotCopiedReplansNothing(t *testing.T) {
	withTenants(t, "", 3, func(t *testing.T, w *tenants) {
		var planned []string
		reconcile := w.engine.scheduler.reconcile
		w.engine.scheduler.reconcile = func(ctx context.Context, t *turn) error {
			w.mu.Lock()
			planned = append(planned, t.namespace)
			w.mu.Unlock()
			return reconcile(ctx, t)
		}
		plannedAfter := func(key objectKey, body string, annotations map[string]any) []string {
			item := objectWith(map[string]any{"name": key.Name, "annotations": annotations})
			item.Object["body"] = body
			w.mu.Lock()
			planned = nil
			w.put(key, item)
			w.mu.Unlock()
			time.Sleep(time.Minute)
			synctest.Wait()
			slices.Sort(planned)
			return slices.Compact(planned)
		}
		none := map[string]any{v1alpha1.NoneAnnotation: "true"}
		for key, annotations := range map[objectKey]map[string]any{
			keyOf(configMaps, "noisy", "x"): none, keyOf(copies.Roles, "noisy", "x"): none, keyOf(configMaps, "noisy", "kube-root-ca.crt"): {},
		} {
			if got := plannedAfter(key, "one", annotations); !slices.Equal(got, []string{"noisy"}) {
				t.Errorf("the create of %v planned %v", key, got)
			}
			if got := plannedAfter(key, "two", annotations); len(got) > 0 {
				t.Errorf("an edit of %v planned %v", key, got)
			}
		}
		if got := plannedAfter(keyOf(configMaps, "noisy", "x"), "two", map[string]any{}); len(got) != 4 {
			t.Errorf("once it is copied, it planned %v", got)
		}
	})
}

func TestOneMoreRootIsAllThatIsCounted(t *testing.T) {
	withTenants(t, "", 3, func(t *testing.T, w *tenants) {
		w.engine.recount()
		w.addNamespace("one-more", "")
		time.Sleep(time.Minute)
		synctest.Wait()
		if got := w.engine.counts.changed.UnsortedList(); !slices.Equal(got, []string{"one-more"}) {
			t.Errorf("the next report counts %v", got)
		}
	})
}

func TestATenantsWithdrawalsHoldOffNoAncestors(t *testing.T) {
	const children, bindings = 10, 30
	// While the root's revocation waits, each turn is one step, and the two lanes write in alternation. A round has the turn
	// that was running, and one for noisy and each child. A namespace that the other lane holds at its turn may need a second round.
	// That makes 0.5 s. A round of whole turns would take 2 s, and the whole backlog 3 s.
	const round = (children + 2) * time.Duration(lanes) * withdrawalGap
	const within = rightOfWay + 2*round
	withTenants(t, "a", children, func(t *testing.T, w *tenants) {
		w.edit(copies.RoleBindings, "a", "root", 0, "ann bob cy")
		for i := range bindings {
			w.edit(copies.RoleBindings, "noisy", fmt.Sprint("flood-", i), 0, "ann")
		}
		time.Sleep(2 * time.Minute)
		w.overdraw("noisy")
		for i := range bindings {
			w.remove(copies.RoleBindings, "noisy", fmt.Sprint("flood-", i))
		}
		time.Sleep(2 * watchDelay) // both lanes are then at work
		for _, words := range []string{"ann bob", "ann"} {
			w.edit(copies.RoleBindings, "a", "root", 0, words)
			w.arrives(within, copies.RoleBindings, "root", words, w.children...)
		}
		w.remove(copies.RoleBindings, "a", "root")
		w.arrives(within, copies.RoleBindings, "root", "", w.children...)
		if w.holding(copies.RoleBindings, "flood-9", "ann", w.children...) == 0 {
			t.Fatal("the backlog ended too early to prove anything")
		}
		w.arrives(time.Minute, copies.RoleBindings, "flood-9", "", w.children...)
	})
}

func TestOneRevocationKeepsTheSpeedOfARollout(t *testing.T) {
	const namespaces = 2200
	withTenants(t, "a", namespaces, func(_ *testing.T, w *tenants) {
		w.edit(copies.RoleBindings, "noisy", "team", 0, "ann")
		time.Sleep(time.Minute)
		w.arrives(0, copies.RoleBindings, "team", "ann", w.children...)
		w.remove(copies.RoleBindings, "noisy", "team")
		w.arrives(namespaces*writeTime/8, copies.RoleBindings, "team", "", w.children...)
	})
}

func TestBesideANeighbourATreeWritesForAFifthOfTheTime(t *testing.T) {
	asRootsAndSiblings(t, 30, func(t *testing.T, w *tenants) {
		var writes atomic.Int32
		w.delay = func(key objectKey) {
			if strings.HasPrefix(key.Namespace, "noisy") {
				writes.Add(1)
			}
			time.Sleep(writeTime)
		}
		w.keepQuietActive(0)
		for i := range 40 {
			w.edit(copies.RoleBindings, "noisy", fmt.Sprint("flood-", i), 0, "ann")
		}
		w.keepQuietActive(time.Second)
		before, began := writes.Load(), time.Now()
		w.keepQuietActive(4 * time.Second)
		if share := float64(writes.Load()-before) * float64(writeTime) / float64(time.Since(began)); share < 0.1 || share > 0.21 {
			t.Errorf("it wrote for %.2f of the time", share)
		}
		w.arrives(10*time.Second, copies.RoleBindings, "flood-9", "ann", w.children...)
	})
}
