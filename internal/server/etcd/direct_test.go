package etcd

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// lockedKV reads as etcd does while it is defragmented: it waits for the lock, and does not look at the context.
type lockedKV struct {
	etcdserverpb.KVServer
	unlocked chan struct{}
}

func (kv lockedKV) Range(context.Context, *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	<-kv.unlocked
	return &etcdserverpb.RangeResponse{}, nil
}

func (kv lockedKV) Txn(context.Context, *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
	<-kv.unlocked
	return &etcdserverpb.TxnResponse{}, nil
}

func TestADirectReadOfALockedDatabaseEndsInTime(t *testing.T) {
	for name, read := range map[string]func(context.Context, *directKV) error{
		"range": func(ctx context.Context, kv *directKV) error {
			_, err := kv.Range(ctx, &etcdserverpb.RangeRequest{})
			return err
		},
		"transaction": func(ctx context.Context, kv *directKV) error {
			_, err := kv.Txn(ctx, &etcdserverpb.TxnRequest{})
			return err
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			unlocked := make(chan struct{})
			time.AfterFunc(time.Minute, func() { close(unlocked) })
			kv := &directKV{KVServer: lockedKV{unlocked: unlocked}}
			brief, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if err := read(brief, kv); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("a %s with too little time: got %v", name, err)
			}
			must(t, read(t.Context(), kv))
		})
	}
}

func TestTheDirectLedgerMeetsAFullAndAStoppedEtcd(t *testing.T) {
	s := newSite(t)
	r := s.start(KeptByProcess)
	r.stop() // so that it makes no room
	s.fill()
	if err := r.Ledger.Create(t.Context(), countedAt(1)); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Errorf("a write to a full etcd: got %v", err)
	}
	must(t, r.Ledger.AwaitSpecs(t.Context()))

	s.deleteBallast()
	next := s.start(KeptByProcess)
	await(t, "the ledger takes writes again", func() bool { return next.Ledger.Create(t.Context(), countedAt(1)) == nil })
	await(t, "the watch brings the record", func() bool { return len(next.Ledger.Quotas()) == 1 })

	next.stop()
	s.embedded.Stop()
	if err := next.Ledger.AwaitSpecs(t.Context()); !errors.Is(err, rpctypes.ErrStopped) {
		t.Errorf("a read of a stopped etcd: got %v", err)
	}
}
