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
	kv := &closableKV{KVServer: v3rpc.NewQuotaKVServer(server)}
	client.KV = clientv3.NewKVFromKVClient(adapter.KvServerToKvClient(kv), client)
	return client, func() {
		kv.close()
		_ = client.Close() // it reports only that its context ended
	}
}

// closableKV keeps the ledger's reads away from a database that has been closed, as a gRPC server's shutdown does.
type closableKV struct {
	etcdserverpb.KVServer
	mu       sync.RWMutex // is read-locked during each call
	isClosed bool
}

func (kv *closableKV) close() {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.isClosed = true
}

func (kv *closableKV) Range(ctx context.Context, request *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	kv.mu.RLock()
	defer kv.mu.RUnlock()
	if kv.isClosed {
		return nil, rpctypes.ErrGRPCStopped
	}
	return kv.KVServer.Range(ctx, request)
}

func (kv *closableKV) Txn(ctx context.Context, request *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
	kv.mu.RLock()
	defer kv.mu.RUnlock()
	if kv.isClosed {
		return nil, rpctypes.ErrGRPCStopped
	}
	return kv.KVServer.Txn(ctx, request)
}
