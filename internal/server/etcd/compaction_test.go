package etcd

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

type history struct {
	*testing.T
	etcd *clientv3.Client
}

func newHistory(t *testing.T) history {
	t.Helper()
	embedded, err := StartEmbedded(t.Context(), t.TempDir(), DefaultSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(embedded.Stop)
	etcd, err := dial(storagebackend.TransportConfig{ServerList: []string{embedded.Endpoint}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = etcd.Close() })
	return history{t, etcd}
}

func (h history) write() (revision int64) {
	h.Helper()
	response, err := h.etcd.Put(h.Context(), "record", "")
	if err != nil {
		h.Fatal(err)
	}
	return response.Header.Revision
}

func (h history) holds(revision int64) bool {
	h.Helper()
	_, err := h.etcd.Get(h.Context(), "record", clientv3.WithRev(revision))
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		h.Fatal(err)
	}
	return err == nil
}

func (h history) turns(compactors ...*compactor) {
	h.Helper()
	for _, c := range compactors {
		if err := c.takeTurn(h.Context()); err != nil {
			h.Fatal(err)
		}
	}
}

func TestReplicasKeepOneIntervalOfHistory(t *testing.T) {
	h := newHistory(t)
	one, other := &compactor{etcd: h.etcd}, &compactor{etcd: h.etcd}
	older := h.write()
	h.turns(one, other)
	for round, replicas := range [][]*compactor{{one, other}, {other, one}, {one}, {one, other}, {other}} {
		newer := h.write()
		h.turns(replicas...)
		if h.holds(older) || !h.holds(newer) {
			t.Fatalf("round %d: holds the older write: %t, the newer: %t; want only the newer", round, h.holds(older), h.holds(newer))
		}
		older = newer
	}
}

func TestCompactionGoesOnInAWipedStore(t *testing.T) {
	lost, wiped := newHistory(t), newHistory(t)
	c := &compactor{etcd: lost.etcd}
	lost.turns(c, c, c, c)

	c.etcd = wiped.etcd
	first := wiped.write()
	wiped.turns(c, c)
	if !wiped.holds(first) {
		t.Fatal("the new store was compacted by the lost one's revisions")
	}
	wiped.turns(c)
	if wiped.holds(first) {
		t.Fatal("the new store is not compacted")
	}
}

func TestOnlyCopseCompacts(t *testing.T) {
	h := newHistory(t)
	first := h.write()
	storage := storagebackend.Config{CompactionInterval: time.Millisecond}
	compact := takeOverCompaction(&storage, h.etcd)
	if storage.CompactionInterval < 100*365*24*time.Hour {
		t.Errorf("the library would compact too, every %s", storage.CompactionInterval)
	}
	var loop sync.WaitGroup
	defer loop.Wait()
	ctx, stop := context.WithTimeout(t.Context(), wait.ForeverTestTimeout)
	defer stop()
	loop.Go(func() { compact(ctx) })
	if err := wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) { return !h.holds(first), nil }); err != nil {
		t.Fatalf("waiting for a compaction: %v", err)
	}
}
