package quota

import (
	"slices"
	"testing"
	"time"

	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

func recordWith(ids ...string) *ledger.Record {
	record, account := ledger.New(ledger.Quota{}), &ledger.Account{Reservations: map[string]ledger.Reservation{}}
	for _, id := range ids {
		account.Reservations["shop/"+id] = ledger.Reservation{Attempts: []ledger.Attempt{{ID: id}}}
	}
	record.Accounts["pods"] = account
	return record
}

func TestAttemptsAgeFromWhenTheyAreFirstSeen(t *testing.T) {
	var a ages
	for _, step := range []struct {
		second  int64
		record  *ledger.Record
		overdue []expiry
		next    time.Duration
	}{
		{0, recordWith("a"), nil, time.Minute},
		{20, recordWith("a", "b"), nil, 40 * time.Second},
		{60, recordWith("a", "b"), []expiry{{resource: "pods", key: "shop/a", id: "a"}}, 20 * time.Second},
		{90, recordWith("b"), []expiry{{resource: "pods", key: "shop/b", id: "b"}}, time.Minute},
		{91, recordWith(), nil, 0},
		{92, recordWith("b"), nil, time.Minute},
		{93, ledger.New(ledger.Quota{}), nil, 0},
		{94, recordWith("c"), nil, time.Minute},
		{95, nil, nil, 0},
	} {
		overdue, next := a.overdue(counter.ParseKey("acme/budget"), step.record, time.Minute, time.Unix(step.second, 0))
		if !slices.Equal(overdue, step.overdue) || next != step.next {
			t.Fatalf("at %d s: got %v and %v, want %v and %v", step.second, overdue, next, step.overdue, step.next)
		}
	}
	if len(a.firstSeen) > 0 {
		t.Errorf("still remembers %v", a.firstSeen)
	}
}
