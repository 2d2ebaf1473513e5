package ledger

import (
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

// withWritesInFlight has counted web at revision 10, and admitted a resize of it and a create.
func withWritesInFlight(t *testing.T) *Record {
	web := seen("web", 7, "cpu=1")
	return admit(t, budget("cpu=100"), objects{"shop/web": web}.at(10), resize(web, "cpu=3"), create("blog/new", "new", "cpu=10")).Record
}

func TestCountEndsTheAttemptsThatItProvesOver(t *testing.T) {
	web := seen("web", 7, "cpu=1")
	deleted := objects{"shop/web": web}.at(12)
	deleted.SawDeleted = func(uid types.UID) bool { return uid == "new" }
	blogLeft := objects{"shop/web": web}.at(12)
	blogLeft.Members = Members{Digest: "shop alone", Epoch: members.Epoch + 1}
	blogLeft.Find = func(key string) (*Seen, bool) { return objects{"shop/web": web}[key], key == "shop/web" }

	for name, c := range map[string]struct {
		count          Count
		used, reserved string
		changed        bool
	}{
		"nothing landed":             {objects{"shop/web": web}.at(12), "cpu=1", "cpu=12", false},
		"an older count is ignored":  {objects{}.at(9), "cpu=1", "cpu=12", false},
		"no list yet":                {objects{}.at(0), "cpu=1", "cpu=12", false},
		"the create landed":          {objects{"shop/web": web, "blog/new": seen("new", 11, "cpu=10")}.at(12), "cpu=11", "cpu=2", true},
		"a rival took the name":      {objects{"shop/web": web, "blog/new": seen("rival", 11, "cpu=4")}.at(12), "cpu=5", "cpu=8", true},
		"created and deleted":        {deleted, "cpu=1", "cpu=2", true},
		"the resize landed":          {objects{"shop/web": seen("web", 11, "cpu=3")}.at(12), "cpu=3", "cpu=10", true},
		"another update came first":  {objects{"shop/web": seen("web", 11, "cpu=1")}.at(12), "cpu=1", "cpu=10", true},
		"the resized object is gone": {objects{}.at(12), "", "cpu=10", true},
		"a namespace left":           {blogLeft, "cpu=1", "cpu=2", true},
	} {
		t.Run(name, func(t *testing.T) {
			record := withWritesInFlight(t)
			draft := admit(t, record, c.count)
			checkTotals(t, draft.Record, c.used, c.reserved)
			if draft.Changed != c.changed {
				t.Errorf("changed: got %t, want %t", draft.Changed, c.changed)
			}
			checkTotals(t, record, "cpu=1", "cpu=12") // the mirror shares it
		})
	}
}

func TestOtherMembersNeedANewerEpochAndCount(t *testing.T) {
	for name, c := range map[string]struct{ epoch, revision uint64 }{
		"older epoch": {members.Epoch - 1, 20},
		"same epoch":  {members.Epoch, 20},
		"older count": {members.Epoch + 1, 9},
	} {
		record, count := withWritesInFlight(t), objects{}.at(c.revision)
		count.Members = Members{Digest: "other", Epoch: c.epoch}
		if _, err := settled(record, "pods", count); !errors.Is(err, ErrUncounted) {
			t.Errorf("%s: got %v, want ErrUncounted", name, err)
		}
	}
}

func TestEpochNeverFalls(t *testing.T) {
	count := objects{}.at(20)
	count.Members.Epoch--
	if got := admit(t, withWritesInFlight(t), count).Record.Accounts["pods"].Members; got != members {
		t.Errorf("got %+v, want %+v", got, members)
	}
}

func TestOnlyANewerSpecIsTakenOver(t *testing.T) {
	for name, c := range map[string]struct {
		generation     int64
		resource       string
		hard, reserved string
	}{
		"newer":                  {2, "pods", "cpu=5", "cpu=12"},
		"newer, on another type": {2, "services", "cpu=5", ""},
		"the same":               {1, "services", "cpu=100", "cpu=12"},
		"older":                  {0, "services", "cpu=100", "cpu=12"},
	} {
		record, spec := withWritesInFlight(t), budget("cpu=5").Quota
		spec.Generation = c.generation
		next := record.With(spec, []string{c.resource})
		if hard, reserved := spell(next.Quota.Hard), spell(next.Reserved()); hard != c.hard || reserved != c.reserved {
			t.Errorf("%s: got %q with %q reserved, want %q with %q", name, hard, reserved, c.hard, c.reserved)
		}
		checkTotals(t, record, "cpu=1", "cpu=12") // the mirror shares it
	}
}

func TestNothingIsAdmittedUntilASpecIsCounted(t *testing.T) {
	spec := budget("cpu=5").Quota
	spec.Generation++
	changed, absent := withWritesInFlight(t).With(spec, []string{"pods"}), objects{}.at(0)
	absent.TypeIsAbsent = true
	for name, c := range map[string]struct {
		record *Record
		count  Count
		want   error
	}{
		"a new quota, with no list":        {budget("cpu=5"), objects{}.at(0), ErrUncounted},
		"a new quota, on an absent type":   {budget("cpu=5"), absent, nil},
		"a new spec, with an older count":  {changed, objects{}.at(9), ErrUncounted},
		"a new spec, with a current count": {changed, objects{}.at(10), nil},
	} {
		if draft, err := settled(c.record, "pods", c.count); !errors.Is(err, c.want) || err == nil && !draft.Changed {
			t.Errorf("%s: got %+v and %v, want %v or a record to write", name, draft, err, c.want)
		}
	}
}

func TestExpire(t *testing.T) {
	for name, c := range map[string]struct {
		key, id  string
		found    *Seen
		reserved string
	}{
		"a create that never landed":   {"blog/new", "create new", nil, "cpu=2"},
		"a create that lost its name":  {"blog/new", "create new", seen("rival", 11, ""), "cpu=2"},
		"a create that is not counted": {"blog/new", "create new", seen("new", 11, ""), "cpu=12"},
		"a resize that never landed":   {"shop/web", "resize cpu=3", seen("web", 7, ""), "cpu=10"},
		"a resize that is not counted": {"shop/web", "resize cpu=3", seen("web", 11, ""), "cpu=12"},
		"another attempt on the name":  {"blog/new", "earlier", nil, "cpu=12"},
		"a name with no attempts":      {"blog/other", "earlier", nil, "cpu=12"},
	} {
		t.Run(name, func(t *testing.T) {
			draft := admit(t, withWritesInFlight(t), objects{}.at(9))
			draft.Expire(c.key, c.id, c.found)
			checkTotals(t, draft.Record, "cpu=1", c.reserved)
			if want := c.reserved != "cpu=12"; draft.Changed != want {
				t.Errorf("changed: got %t, want %t", draft.Changed, want)
			}
		})
	}
}

// A count from between an object's creation and its deletion may be written after
// its attempt has expired and the room has gone to another.
func TestStaleCountGivesNoRoomThatAnotherHasTaken(t *testing.T) {
	draft := admit(t, budget("pods=1"), objects{}.at(10), create("shop/a", "first", "pods=1"))
	draft.Expire("shop/a", "create first", nil)
	record := admit(t, draft.Record, objects{}.at(10), create("shop/b", "other", "pods=1")).Record

	stale := objects{"shop/a": seen("first", 11, "pods=1")}.at(11)
	if _, err := admit(t, record, stale).Check(create("shop/a", "second", "pods=1"), belowAcme); err == nil {
		t.Error("two pods were admitted under a limit of one")
	}
}
