package quota

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func podCreate(t *testing.T, namespace, name string, isDryRun bool) *waiter {
	return &waiter{
		resource: accounting.Pods, key: objects.Key{Namespace: namespace, Name: name}, isDryRun: isDryRun,
		attempt: ledger.Attempt{ID: name, UID: types.UID(name)}, judged: make(chan outcome, 1),
		after: podFacts(t, map[string]any{"spec": map[string]any{"containers": []any{map[string]any{"name": "app"}}}}),
	}
}

func TestRound(t *testing.T) {
	type hard = map[string]corev1.ResourceList
	for name, c := range map[string]struct {
		hard    hard
		dryRun  bool
		creates []string // the namespace of each
		denial  string   // of the last
		charged map[string]int64
	}{
		"charges every quota on the path": {
			hard: hard{"acme": pods(9), "shop": pods(5), "blog": pods(5)}, creates: []string{"shop", "acme"}, charged: map[string]int64{"acme": 2, "shop": 1},
		},
		"refused above, charges none below": {
			hard: hard{"acme": pods(0), "shop": pods(5)}, creates: []string{"shop"}, denial: "exceeded quota: acme/budget",
		},
		"held up above, charges none below": {
			hard: hard{"acme": pods(2), "shop": pods(5)}, creates: []string{"shop", "blog", "shop"}, charged: map[string]int64{"acme": 2, "shop": 1},
		},
		"refused below, charges none above": {hard: hard{"acme": pods(5), "shop": pods(0)}, creates: []string{"shop"}, denial: "exceeded quota: shop/budget"},
		"a dry run charges nothing":         {hard: hard{"acme": pods(1)}, dryRun: true, creates: []string{"shop", "shop"}},
		"a dry run can be refused":          {hard: hard{"acme": pods(0)}, dryRun: true, creates: []string{"shop"}, denial: "exceeded quota"},
		"outside a tree":                    {hard: hard{"default": pods(0)}, creates: []string{"default"}},
		"in a broken tree":                  {creates: []string{"orphan"}, denial: "nothing may use more of a quota while the tree is broken"},
		"unstated cpu": {
			hard: hard{"acme": {"cpu": resource.MustParse("1")}, "shop": pods(5)}, creates: []string{"shop"},
			denial: "failed quota: acme/budget: must specify cpu for: app",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAcme()
			place(a.forest, "orphan", "missing", 4)
			var records []*ledger.Record
			for _, namespace := range slices.Sorted(maps.Keys(c.hard)) {
				records = append(records, ledger.New(budget(namespace, c.hard[namespace])))
			}
			r := a.podRound(records...)

			var err error
			for i, namespace := range c.creates {
				if err != nil {
					t.Fatal(err)
				}
				err = r.judge(podCreate(t, namespace, fmt.Sprint("pod-", i), c.dryRun), a.forest.Position(namespace)).refusal
			}
			if (err == nil) != (c.denial == "") || err != nil && !strings.HasPrefix(err.Error(), c.denial) {
				t.Errorf("got %v, want %q", err, c.denial)
			}
			charged := map[string]int64{}
			for record := range r.charged {
				reserved := record.Reserved()
				charged[record.Quota.Namespace] = reserved.Pods().Value()
			}
			if diff := cmp.Diff(c.charged, charged, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("charges (-want +got):\n%s", diff)
			}
		})
	}
}

func TestEnforcementOfRequestsBeyondTheShareOrTheLimit(t *testing.T) {
	const isBusy, isReserved, isExceeded = "quota acme/budget: too many admitted writes", "the rest of the quota is reserved", "exceeded quota: acme/budget"
	for name, c := range map[string]struct {
		enforcement v1alpha1.Enforcement
		hard        int64
		want        string // of the third create in one namespace
	}{
		"Strict, beyond the share":      {v1alpha1.EnforcementStrict, 4, "delay: " + isBusy},
		"Strict, beyond the limit":      {v1alpha1.EnforcementStrict, 0, "refusal: " + isExceeded},
		"Strict, with all reserved":     {v1alpha1.EnforcementStrict, 1, "delay: " + isReserved},
		"BestEffort, with all reserved": {v1alpha1.EnforcementBestEffort, 1, "delay: " + isReserved},
		"Warn, with all reserved":       {v1alpha1.EnforcementWarn, 1, "warning: " + isReserved},
		"BestEffort, beyond the limit":  {v1alpha1.EnforcementBestEffort, 0, "refusal: " + isExceeded},
		"Warn, beyond the share":        {v1alpha1.EnforcementWarn, 4, "admitted"},
		"Warn, beyond the limit":        {v1alpha1.EnforcementWarn, 0, "warning: " + isExceeded},
	} {
		a, quota := newAcme(), budget("acme", pods(c.hard))
		quota.Enforcement = c.enforcement
		r := a.podRound(ledger.New(quota))
		var last outcome
		for _, pod := range []string{"a", "b", "c"} {
			last = r.judge(podCreate(t, "shop", pod, false), a.forest.Position("shop"))
		}
		got := "admitted"
		switch {
		case last.refusal != nil:
			got = fmt.Sprint("refusal: ", last.refusal)
		case last.delay != nil:
			got = fmt.Sprint("delay: ", last.delay)
		case len(last.warnings) > 0:
			got = "warning: " + last.warnings[0]
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// conflictingLedger loses its first commit to another replica.
type conflictingLedger struct {
	Ledger
	records []*ledger.Record
	commits [][]*ledger.Record
}

func (l *conflictingLedger) RecordsOn(...[]string) *ledger.Snapshot {
	return &ledger.Snapshot{Records: l.records}
}

func (l *conflictingLedger) Commit(_ context.Context, _ *ledger.Snapshot, records []*ledger.Record) error {
	l.commits = append(l.commits, records)
	if len(l.commits) == 1 {
		return ledger.ErrConflict
	}
	return nil
}

// Replaying a batch against only the records that conflicted would admit the refused request.
func TestRefusedRequestStaysRefusedAfterAConflictOnAnotherQuota(t *testing.T) {
	a := newAcme()
	store := &conflictingLedger{records: []*ledger.Record{ledger.New(budget("acme", pods(5))), ledger.New(budget("shop", pods(0)))}}
	in := lane{root: "acme", resource: accounting.Pods}
	refused, admitted := podCreate(t, "shop", "refused", false), podCreate(t, "blog", "admitted", false)
	config := &Config{Forest: a.forest, Ledger: store}
	b := newBatcher(config, a.counters, &writer{Config: config})
	b.waiting[in] = &work.Fair[*waiter]{}
	b.waiting[in].Push(nil, refused)
	b.waiting[in].Push(nil, admitted)
	b.drain(t.Context(), in)

	if got := <-refused.judged; !errors.Is(got.refusal, ledger.ErrExceeded) {
		t.Errorf("the request under the full quota got %+v", got)
	}
	if got := <-admitted.judged; got.refusal != nil || got.delay != nil {
		t.Errorf("the other got %+v", got)
	}
	if len(store.commits) != 2 || len(store.commits[1]) != 1 {
		t.Fatalf("got the commits %v, want two, of one record", store.commits)
	}
	if reserved := store.commits[1][0].Accounts["pods"].Reservations; len(reserved) != 1 || len(reserved["blog/admitted"].Attempts) != 1 {
		t.Errorf("acme holds %v, want only the admitted pod, once", reserved)
	}
}

func TestAnObjectThatNeverCouldBeMeasuredCanBeEdited(t *testing.T) {
	quota := budget("acme", corev1.ResourceList{"a.b/size": resource.MustParse("9")})
	quota.Measures = []v1alpha1.Measure{{Name: "a.b/size", Resource: "buckets", Expression: "object.size"}}
	sized, unsized := map[string]any{"size": int64(1)}, map[string]any{}
	for _, c := range []struct {
		old, next map[string]any
		isRefused bool
	}{{unsized, unsized, false}, {unsized, sized, false}, {sized, unsized, true}, {nil, unsized, true}, {unsized, map[string]any{"size": int64(-1)}, true}} {
		buckets := corev1.Resource("buckets")
		w := &waiter{resource: buckets, old: writtenAs(buckets, c.old), object: writtenAs(buckets, c.next)}
		if err := w.read(t.Context(), newAcme().counters, []*ledger.Record{ledger.New(quota)}, nil); err != nil {
			t.Fatal(err)
		}
		if _, _, err := w.requestUnder(quota); (err != nil) != c.isRefused {
			t.Errorf("from %v to %v: got %v", c.old, c.next, err)
		}
	}
}

func TestABatchStopsAtItsCapsButNotForRecordsThatItHasAlready(t *testing.T) {
	holding := func(name string, reservations int) *ledger.Record {
		record := ledger.New(budget(name, pods(1)))
		record.Accounts["pods"] = &ledger.Account{Reservations: map[string]ledger.Reservation{}}
		for i := range reservations {
			record.Accounts["pods"].Reservations[fmt.Sprint(i)] = ledger.Reservation{}
		}
		return record
	}
	under := func(records ...*ledger.Record) *waiter { return &waiter{records: records} }
	root, small, large := holding("acme", 1), holding("blog", 1), holding("shop", 1000)
	var many []*ledger.Record
	for i := range 100 {
		many = append(many, holding(fmt.Sprint(i), 0))
	}
	for name, c := range map[string]struct {
		waiting []*waiter
		want    int
	}{
		"small ones":                       {[]*waiter{under(root), under(root, small), under()}, 3},
		"a large record comes in":          {[]*waiter{under(root, small), under(root, large), under(root)}, 1},
		"all under the same large record":  {[]*waiter{under(root, large), under(root, large), under(root)}, 3},
		"a neighbour after a large record": {[]*waiter{under(root, large), under(root, small)}, 1},
		"many requests under many quotas":  {slices.Repeat([]*waiter{under(many...)}, 9), 5},
	} {
		if got := batchSize(c.waiting); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
