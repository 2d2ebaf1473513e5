package etcd

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

// disk is an etcd that holds one key. Each transaction is taken to compare its revision and put it.
type disk struct {
	clientv3.KV
	mu sync.Mutex
	diskState
	resets atomic.Int32
}

type diskState struct {
	value             []byte
	stamped, revision int64
}

func (d *disk) swap(next *diskState) diskState {
	d.mu.Lock()
	defer d.mu.Unlock()
	former := d.diskState
	if next != nil {
		d.diskState = *next
	}
	return former
}

func (d *disk) Get(context.Context, string, ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	now := d.swap(nil)
	response := &clientv3.GetResponse{Header: &etcdserverpb.ResponseHeader{Revision: now.revision}}
	if now.value != nil {
		response.Kvs = []*mvccpb.KeyValue{{Value: now.value, ModRevision: now.stamped}}
	}
	return response, nil
}

func (d *disk) Txn(context.Context) clientv3.Txn          { return &txn{disk: d} }
func (d *disk) Revision() int64                           { return 0 }
func (d *disk) Reset(context.Context, clientv3.Cmp) error { d.resets.Add(1); return nil }

// write stands for a write of some other key.
func (d *disk) write() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.revision++
	return d.revision
}

type txn struct {
	clientv3.Txn
	disk  *disk
	at    int64
	value []byte
}

func (t *txn) If(cs ...clientv3.Cmp) clientv3.Txn {
	t.at = cs[0].GetCompare().GetModRevision()
	return t
}
func (t *txn) Then(ops ...clientv3.Op) clientv3.Txn { t.value = ops[0].ValueBytes(); return t }

func (t *txn) Commit() (*clientv3.TxnResponse, error) {
	t.disk.mu.Lock()
	defer t.disk.mu.Unlock()
	if t.disk.stamped != t.at {
		return &clientv3.TxnResponse{}, nil
	}
	t.disk.diskState = diskState{t.value, t.disk.revision + 1, t.disk.revision + 1}
	return &clientv3.TxnResponse{Succeeded: true}, nil
}

type process struct {
	*Guard
	stop context.CancelFunc
}

func start(t *testing.T, host *fake.Clientset, on *disk) process {
	ctx, stop := context.WithCancel(t.Context())
	g := NewGuard(GuardConfig{Etcd: on, Host: host.CoreV1(), Namespace: "copse-system", Ledger: on})
	go g.Run(ctx)
	elapse(time.Second)
	return process{g, stop}
}

// elapse moves the bubble's clock.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (p process) says(t *testing.T, want string) {
	t.Helper()
	if err := p.MayAdmit(t.Context()); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}

func (p process) annotate(t *testing.T) {
	t.Helper()
	record, err := p.records.Get(t.Context(), RecordName, metav1.GetOptions{})
	if err == nil {
		_, token, _ := strings.Cut(p.Loss().Error(), AcceptAnnotation+"=")
		record.Annotations = map[string]string{AcceptAnnotation: token}
		_, err = p.records.Update(t.Context(), record, metav1.UpdateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachLossIsFoundAndOutlastsARestart(t *testing.T) {
	for name, c := range map[string]struct {
		isEdit bool
		lose   func(backup diskState) diskState
		want   string
	}{
		"wiped":                              {true, func(diskState) diskState { return diskState{} }, "it is new"},
		"restored":                           {true, func(b diskState) diskState { return b }, "set back"},
		"restored, with its revision raised": {true, func(b diskState) diskState { b.revision += 1000; return b }, "set back"},
		"restored to after the last mark":    {false, func(b diskState) diskState { return b }, "has lost data"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host, etcd := fake.NewClientset(), &disk{}
				first := start(t, host, etcd)
				backup := etcd.swap(nil)
				first.ObserveWrite(etcd.write(), c.isEdit)
				elapse(time.Second / 2)
				first.says(t, "")

				etcd.swap(new(c.lose(backup)))
				if err := first.Confirm(t.Context()); !errors.Is(err, ErrChanged) {
					t.Fatalf("a list of it would be believed: %v", err)
				}
				<-first.Changed()
				second := start(t, host, etcd)
				elapse(time.Hour)
				second.says(t, c.want)

				second.annotate(t)
				<-second.Changed()
				start(t, host, etcd).says(t, "")
				if etcd.resets.Load() != 1 {
					t.Errorf("the ledger was reset %d times", etcd.resets.Load())
				}
			})
		})
	}
}

func TestTwoStoresNeverBothAdmit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, other := fake.NewClientset(), &disk{}
		first, second := start(t, host, &disk{}), start(t, host, other)
		first.says(t, "")
		second.says(t, "not the one")

		first.stop() // as if it were too busy to look
		second.annotate(t)
		elapse(3 * time.Second)
		second.stop() // the next process must finish what this one began
		<-start(t, host, other).Changed()
		first.says(t, "has not confirmed")
		start(t, host, other).says(t, "")
	})
}

func TestADeletedRecordIsWrittenAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := fake.NewClientset()
		running := start(t, host, &disk{})
		if err := running.records.Delete(t.Context(), RecordName, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		elapse(time.Minute)
		running.says(t, "")
		start(t, host, &disk{}).says(t, "not the one")
	})
}

func TestAReplicaThatSleptThroughALossStopsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, etcd := fake.NewClientset(), &disk{}
		late := start(t, host, etcd)
		late.stop()
		elapse(time.Second)
		etcd.swap(&diskState{})
		second := start(t, host, etcd)
		second.annotate(t)
		<-second.Changed()

		if err := late.reconcile(t.Context()); err != nil || !errors.Is(late.Loss(), ErrChanged) {
			t.Fatalf("got %v and %v", err, late.Loss())
		}
		start(t, host, etcd).says(t, "")
	})
}
