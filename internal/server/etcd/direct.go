package etcd

import (
	"context"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
)

// directClient returns a client that calls the embedded etcd's functions. Every write under a quota waits for a transaction of the ledger, and
// gRPC would take as much CPU time as that does. Call closeClient before the server stops.
func directClient(server *etcdserver.EtcdServer) (client *clientv3.Client, closeClient func()) {
	client = v3client.New(server)
	kv := &directKV{KVServer: v3rpc.NewQuotaKVServer(server)}
	client.KV = clientv3.NewKVFromKVClient(adapter.KvServerToKvClient(kv), client)
	return client, func() {
		kv.close()
		_ = client.Close() // it reports only that its context ended
	}
}

// directKV does two things that gRPC would: it ends a call whose time is up, and keeps reads away from a database that has been closed.
type directKV struct {
	etcdserverpb.KVServer
	mu       sync.RWMutex // is read-locked during each call
	isClosed bool
}

func (kv *directKV) close() {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.isClosed = true
}

func (kv *directKV) Range(ctx context.Context, request *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	return call(ctx, kv, func() (*etcdserverpb.RangeResponse, error) { return kv.KVServer.Range(ctx, request) })
}

func (kv *directKV) Txn(ctx context.Context, request *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
	return call(ctx, kv, func() (*etcdserverpb.TxnResponse, error) { return kv.KVServer.Txn(ctx, request) })
}

// call runs one of the server's functions, and returns when ctx ends at the latest. A read in etcd waits for the
// database's lock whatever its context says, and a defragmentation or a stalled disk can hold that lock for long.
func call[Response any](ctx context.Context, kv *directKV, serve func() (*Response, error)) (*Response, error) {
	var response *Response
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		kv.mu.RLock()
		defer kv.mu.RUnlock()
		if kv.isClosed {
			err = rpctypes.ErrGRPCStopped
			return
		}
		response, err = serve()
	}()
	select {
	case <-done:
		return response, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
