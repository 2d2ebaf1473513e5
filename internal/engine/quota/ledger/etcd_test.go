package ledger_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/internal/server/etcd"
)

func TestEtcd(t *testing.T) {
	endpoint, stop, err := etcd.StartEmbedded(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()

	for name, test := range map[string]func(t *testing.T, one, other *ledger.Etcd){
		"a commit is all or none":          testAllOrNone,
		"a stale topology cannot commit":   testStaleTopology,
		"a record is created once":         testCreatedOnce,
		"racing commits lose no update":    testRacingCommits,
		"a narrowed read ignores the rest": testNamed,
	} {
		t.Run(name, func(t *testing.T) {
			one := ledger.NewEtcd(client, t.Name(), func(ledger.Quota) {})
			run(t, one)
			must(t, one.Create(t.Context(), record("a", 1)))
			must(t, one.Create(t.Context(), record("b", 1)))
			other := ledger.NewEtcd(client, t.Name(), func(ledger.Quota) {}) // loads what the first one watched
			run(t, other)
			awaitState(t, generations{"a": 1, "b": 1}, one, other)
			test(t, one, other)
		})
	}
}

func testAllOrNone(t *testing.T, one, other *ledger.Etcd) {
	stale := one.RecordsOn([]string{"acme"})
	must(t, commit(t, other, other.RecordsOn([]string{"acme"}), record("b", 2)))
	mustConflict(t, commit(t, one, stale, record("a", 3), record("b", 3)))
	if got, want := stateOf(one), (generations{"a": 1, "b": 2}); !maps.Equal(got, want) {
		t.Fatalf("straight after the conflict the mirror has %v, want %v", got, want)
	}
	must(t, commit(t, one, one.RecordsOn([]string{"acme"}), record("a", 3), record("b", 3)))
	awaitState(t, generations{"a": 3, "b": 3}, one, other)
}

func testStaleTopology(t *testing.T, one, other *ledger.Etcd) {
	noQuotas := one.RecordsOn([]string{"elsewhere"})
	must(t, commit(t, one, noQuotas))
	must(t, other.Create(t.Context(), record("c", 1)))
	mustConflict(t, commit(t, one, noQuotas))

	withC := one.RecordsOn([]string{"acme"})
	if len(withC.Records) != 3 {
		t.Fatalf("straight after the conflict the mirror has %v, want c too", stateOf(one))
	}
	must(t, other.Delete(t.Context(), "c"))
	mustConflict(t, commit(t, one, withC, record("c", 2)))
	awaitState(t, generations{"a": 1, "b": 1}, one, other)
}

func testCreatedOnce(t *testing.T, one, other *ledger.Etcd) {
	read := one.RecordsOn([]string{"acme"})
	must(t, other.Create(t.Context(), record("a", 9)))
	must(t, other.Delete(t.Context(), "unknown"))
	must(t, commit(t, one, read, record("b", 2)))
	awaitState(t, generations{"a": 1, "b": 2}, one, other)
}

func testNamed(t *testing.T, one, other *ledger.Etcd) {
	a, b := one.RecordsNamed("acme/a"), one.RecordsNamed("acme/b")
	must(t, commit(t, other, other.RecordsNamed("acme/b"), record("b", 2)))
	must(t, commit(t, one, a, record("a", 2)))
	mustConflict(t, commit(t, one, b, record("b", 3)))
}

func testRacingCommits(t *testing.T, one, other *ledger.Etcd) {
	const each = 10
	var writers sync.WaitGroup
	for _, replica := range []*ledger.Etcd{one, one, other, other} {
		writers.Go(func() {
			for done := 0; done < each; {
				read := replica.RecordsOn([]string{"acme"})
				if err := commit(t, replica, read, record("a", read.Records[0].Quota.Generation+1)); err == nil {
					done++
				} else if !errors.Is(err, ledger.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	awaitState(t, generations{"a": 1 + 4*each, "b": 1}, one, other)
}

// generations tell the versions of records apart, by quota name.
type generations map[string]int64

func record(name string, generation int64) *ledger.Record {
	return ledger.New(ledger.Quota{Namespace: "acme", Name: name, UID: types.UID(name), Generation: generation})
}

func run(t *testing.T, replica *ledger.Etcd) {
	var running sync.WaitGroup
	running.Go(func() { replica.Run(t.Context()) })
	t.Cleanup(running.Wait)
}

func commit(t *testing.T, replica *ledger.Etcd, read *ledger.Snapshot, records ...*ledger.Record) error {
	return replica.Commit(t.Context(), read, records)
}

func stateOf(replica *ledger.Etcd) generations {
	state := generations{}
	for _, quota := range replica.Quotas() {
		state[quota.Name] = quota.Generation
	}
	return state
}

func awaitState(t *testing.T, want generations, replicas ...*ledger.Etcd) {
	t.Helper()
	for _, replica := range replicas {
		err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, wait.ForeverTestTimeout, true, func(context.Context) (bool, error) {
			return replica.Loaded() && maps.Equal(stateOf(replica), want), nil
		})
		if err != nil {
			t.Fatalf("a mirror has %v, want %v", stateOf(replica), want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustConflict(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ledger.ErrConflict) {
		t.Fatalf("got %v, want ErrConflict", err)
	}
}
