package ledger_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/internal/server/etcd"
)

func TestEtcd(t *testing.T) {
	embedded, err := etcd.StartEmbedded(t.Context(), t.TempDir(), etcd.DefaultSize)
	if err != nil {
		t.Fatal(err)
	}
	defer embedded.Stop()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{embedded.Endpoint}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()

	t.Run("a record of version 1 is served, and then migrated", func(t *testing.T) { testMigration(t, client) })
	for name, test := range map[string]func(t *testing.T, one, other *ledger.Etcd){
		"a commit is all or none":                     testAllOrNone,
		"a new quota aborts only commits on its path": testStaleTopology,
		"a record is created once":                    testCreatedOnce,
		"racing commits lose no update":               testRacingCommits,
		"a narrowed read ignores the rest":            testNamed,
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
	here, elsewhere := one.RecordsOn([]string{"acme"}), one.RecordsOn([]string{"acme-2", "acm"})
	crowded := one.RecordsOn(manyNames())
	must(t, other.Create(t.Context(), record("c", 1)))
	hostile := record("planted", 1)
	hostile.Quota.Namespace, hostile.Quota.Target = "stranger", "acm"
	must(t, other.Create(t.Context(), hostile))
	must(t, other.Delete(t.Context(), hostile.Quota))
	must(t, commit(t, one, elsewhere))
	mustConflict(t, commit(t, one, crowded))
	mustConflict(t, commit(t, one, here))

	withC := one.RecordsOn([]string{"acme"})
	if len(withC.Records) != 3 {
		t.Fatalf("straight after the conflict the mirror has %v, want c too", stateOf(one))
	}
	must(t, other.Create(t.Context(), record("d", 1)))
	must(t, other.Delete(t.Context(), record("c", 1).Quota))
	mustConflict(t, commit(t, one, withC.Only(nil))) // the delete leaves the sign of d
	mustConflict(t, commit(t, one, withC, record("c", 2)))
	must(t, other.Delete(t.Context(), record("d", 1).Quota))
	awaitState(t, generations{"a": 1, "b": 1}, one, other)
}

// manyNames are more namespaces than one transaction can compare.
func manyNames() (names []string) {
	for i := range 200 {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

// testMigration starts from a record as the first release stored it.
func testMigration(t *testing.T, client *clientv3.Client) {
	stored, err := os.ReadFile("testdata/record-v1.json")
	must(t, err)
	const key = "/old/ledger/quotas/0b6c1f0e-6a57-4d0c-9a53-3f1f4f0c2a11"
	_, err = client.Put(t.Context(), key, string(stored))
	must(t, err)
	first := ledger.NewEtcd(client, "old", func(ledger.Quota) {})
	run(t, first)
	awaitState(t, generations{"budget": 3}, first)
	path := []string{"acme", "shop"}
	old := first.RecordsOn(path).Records[0]
	for _, step := range []struct {
		record    *ledger.Record
		holdsSpec bool
	}{{old, true}, {old.Migrated(), false}, {old.Migrated(), false}} {
		err := commit(t, first, first.RecordsOn(path), step.record)
		if errors.Is(err, ledger.ErrConflict) { // the watch had yet to deliver the spec
			err = commit(t, first, first.RecordsOn(path), step.record)
		}
		must(t, err)
		held, err := client.Get(t.Context(), key)
		must(t, err)
		if got := bytes.Contains(held.Kvs[0].Value, []byte("quantity(object.spec.size)")); got != step.holdsSpec {
			t.Fatalf("a record of version %d is stored as %s", step.record.Version, held.Kvs[0].Value)
		}
	}
	second := ledger.NewEtcd(client, "old", func(ledger.Quota) {})
	run(t, second)
	awaitState(t, generations{"budget": 3}, second)
	if got := second.RecordsOn(path).Records[0]; !equality.Semantic.DeepEqual(got, old.Migrated()) {
		t.Errorf("got  %+v\nwant %+v", got, old.Migrated())
	}
	must(t, second.Delete(t.Context(), old.Quota))
	left, err := client.Get(t.Context(), "/old/", clientv3.WithPrefix())
	must(t, err)
	if len(left.Kvs) != 1 {
		t.Errorf("want only the topology key left, got %v", left.Kvs)
	}
}

func testCreatedOnce(t *testing.T, one, other *ledger.Etcd) {
	read := one.RecordsOn([]string{"acme"})
	must(t, other.Create(t.Context(), record("a", 9)))
	must(t, other.Delete(t.Context(), record("unknown", 1).Quota))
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
