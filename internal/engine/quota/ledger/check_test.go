package ledger

import (
	"errors"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestCheckVerdicts(t *testing.T) {
	web := seen("web", 7, "pods=1,cpu=3")
	for name, c := range map[string]struct {
		hard    string
		earlier []Request
		request Request
		want    string
	}{
		"exactly fits": {hard: "pods=2,cpu=4", request: create("shop/new", "new", "pods=1,cpu=1,memory=1Ti")},
		"names only what is exceeded": {
			hard: "pods=2,cpu=4", request: create("shop/new", "new", "pods=1,cpu=1500m"),
			want: "exceeded quota: acme/budget, requested: cpu=1500m, used: cpu=3, limited: cpu=4",
		},
		"names several in order": {
			hard: "pods=1,cpu=4", request: create("shop/new", "new", "pods=1,cpu=2"),
			want: "exceeded quota: acme/budget, requested: cpu=2,pods=1, used: cpu=3,pods=1, limited: cpu=4,pods=1",
		},
		"says so if only reservations tip it": {
			hard: "pods=2", earlier: []Request{create("shop/first", "first", "pods=1")}, request: create("shop/new", "new", "pods=1"),
			want: "the rest of the quota is reserved: acme/budget, requested: pods=1, used: pods=1, limited: pods=2, reserved for writes in flight: pods=1; " + reservationAdvice,
		},
		"leaves out reservations that do not": {
			hard: "cpu=4", earlier: []Request{create("shop/first", "first", "cpu=1")}, request: create("shop/new", "new", "cpu=2"),
			want: "exceeded quota: acme/budget, requested: cpu=2, used: cpu=3, limited: cpu=4",
		},
		"a resize asks for the difference": {
			hard: "cpu=4", request: resize(web, "pods=1,cpu=5"),
			want: "exceeded quota: acme/budget, requested: cpu=2, used: cpu=3, limited: cpu=4",
		},
		"a duplicate at a full quota is left to get AlreadyExists": {hard: "pods=1", request: create("shop/web", "again", "pods=1")},
		"above one limit the others can be used":                   {hard: "pods=0,cpu=4", request: resize(web, "pods=1,cpu=4")},
		"above a limit an object can shrink":                       {hard: "cpu=1", request: resize(web, "pods=1,cpu=2")},
		"above a limit a counted name cannot be filled again": {
			hard: "cpu=2", request: create("shop/web", "again", "cpu=3"),
			want: "exceeded quota: acme/budget, requested: cpu=3, used: cpu=3, limited: cpu=2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got string
			if _, err := admit(t, budget(c.hard), objects{"shop/web": web}.at(10), c.earlier...).Check(c.request, belowAcme); err != nil {
				got = err.Error()
			}
			if got != c.want {
				t.Errorf("got  %q\nwant %q", got, c.want)
			}
		})
	}
}

func TestCharges(t *testing.T) {
	web := seen("web", 7, "cpu=3")
	cluster := objects{"shop/web": web}
	current, behind := cluster.at(10), objects{}.at(2)
	for name, c := range map[string]struct {
		count    Count
		requests []Request
		want     string
	}{
		"two names add up":                   {current, []Request{create("shop/a", "a", "cpu=1"), create("blog/a", "b", "cpu=2")}, "cpu=3"},
		"one name costs its largest":         {current, []Request{create("shop/a", "a", "cpu=2"), create("shop/a", "b", "cpu=1")}, "cpu=2"},
		"a count credits what it holds":      {current, []Request{create("shop/web", "again", "cpu=4")}, "cpu=1"},
		"a count overrules the old object":   {current, []Request{resize(seen("web", 12, "cpu=5"), "cpu=6")}, "cpu=3"},
		"without a count, a create has none": {behind, []Request{create("shop/web", "again", "cpu=4")}, "cpu=4"},
		"without a count, the old object":    {behind, []Request{resize(web, "cpu=4")}, "cpu=1"},
		"an old object raises no credit":     {behind, []Request{resize(web, "cpu=5"), resize(seen("web", 12, "cpu=5"), "cpu=6")}, "cpu=3"},
		"an old object lowers a credit":      {behind, []Request{resize(seen("web", 4, "cpu=5"), "cpu=6"), resize(web, "cpu=4")}, "cpu=3"},
	} {
		t.Run(name, func(t *testing.T) {
			counted := admit(t, budget("cpu=100"), current).Record
			checkTotals(t, admit(t, counted, c.count, c.requests...).Record, "cpu=3", c.want)
		})
	}
}

func TestRequestsThatWriteNothing(t *testing.T) {
	web := seen("web", 7, "cpu=3")
	count := objects{"shop/web": web}.at(10)
	record := admit(t, budget("cpu=4"), count, create("shop/a", "a", "cpu=1")).Record
	for name, request := range map[string]Request{
		"a replay":                   create("shop/a", "a", "cpu=1"),
		"a shrink":                   resize(web, "cpu=2"),
		"growth that is not limited": resize(web, "cpu=3,memory=1Gi"),
	} {
		if admit(t, record, count, request).Changed {
			t.Errorf("%s changed the record", name)
		}
	}
}

func TestUsageThatMovesInMustFitBesideReservations(t *testing.T) {
	record := admit(t, budget("pods=4,cpu=1"), objects{"shop/web": seen("web", 7, "pods=1,cpu=3")}.at(10), create("shop/a", "a", "pods=1")).Record
	for usage, want := range map[string]error{"pods=2,memory=1Ti": nil, "pods=3": ErrReserved, "pods=4": ErrExceeded, "cpu=1m": ErrExceeded, "cpu=0": nil} {
		if err := record.Fits(amounts(usage), nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", usage, err, want)
		}
	}
}

func TestExemptWriteIsChargedPastEveryLimitAndHasPlacesOfItsOwn(t *testing.T) {
	draft := admit(t, budget("pods=1"), objects{}.at(10))
	for i := range maxAttemptsWithExempt + 5 {
		key := fmt.Sprint("shop/copy-", i)
		draft.Exempt(create(key, types.UID(key), "pods=1"))()
	}
	checkTotals(t, draft.Record, "", fmt.Sprint("pods=", maxAttemptsWithExempt))
	if _, err := draft.Check(create("blog/own", "own", "pods=1"), belowAcme); !errors.Is(err, ErrReserved) {
		t.Errorf("a write beside them got %v", err)
	}
}

func TestExemptWriteInANewNamespaceOutlastsACountOfTheOldMembers(t *testing.T) {
	record := admit(t, budget("pods=1"), objects{}.at(10)).Record
	behindOnPods := objects{}.at(9)
	behindOnPods.Members = Members{Digest: "and new", Epoch: members.Epoch + 1}
	draft := Open(record, "pods", behindOnPods)
	if _, err := draft.Check(create("new/own", "own", "pods=1"), belowAcme); !errors.Is(err, ErrUncounted) {
		t.Fatalf("a write that is not exempt got %v", err)
	}
	draft.Exempt(create("new/copy", "copy", "pods=1"))()

	if _, err := settled(draft.Record, "pods", objects{}.at(11)); !errors.Is(err, ErrUncounted) {
		t.Errorf("a count of the old members got %v", err)
	}
	caughtUp := behindOnPods
	caughtUp.Revision = 11
	checkTotals(t, admit(t, draft.Record, caughtUp).Record, "", "pods=1")
}

func TestCountThatRestsOnAnOlderViewOfAnotherTypeIsNotWritten(t *testing.T) {
	record := admit(t, budget("gpus=4"), objects{}.at(10)).Record
	counted, err := settled(record, "claims", objects{"shop/claim": seen("claim", 3, "gpus=2")}.at(5))
	if err != nil {
		t.Fatal(err)
	}
	for podsSeen, want := range map[uint64]string{9: "gpus=2", 10: ""} {
		letOff := objects{}.at(5)
		letOff.SeenOfOthers = map[string]uint64{"pods": podsSeen}
		checkTotals(t, Open(counted.Record, "claims", letOff).Record, want, "")
	}
}
