// Package etcd runs and looks after Copse's own etcd: the embedded server, compaction, the keys
// beside the stored kinds, and the guard that keeps a lost store from failing open.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// Store is what Copse keeps in etcd beside its stored kinds.
type Store struct {
	Guard          *Guard
	Ledger         *ledger.Etcd
	Intents        *Intents
	SingletonTypes SingletonTypes

	client  *clientv3.Client
	compact func(context.Context)
}

// Open connects to etcd, and turns the library's compaction off in storage. The guard's ConfigMap is in namespace.
// recordChanged is called for each ledger record that is made, changed or removed.
func Open(storage *storagebackend.Config, host coreclient.ConfigMapsGetter, namespace string, recordChanged func(ledger.Quota)) (*Store, error) {
	client, err := dial(storage.Transport)
	if err != nil {
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	s := &Store{
		Ledger:         ledger.NewEtcd(client, storage.Prefix, recordChanged),
		Intents:        &Intents{client: client, prefix: path.Join("/", storage.Prefix, "intents") + "/"},
		SingletonTypes: SingletonTypes{client: client, prefix: path.Join("/", storage.Prefix, "singleton-types") + "/"},
		client:         client,
		compact:        takeOverCompaction(storage, client),
	}
	s.Guard = NewGuard(GuardConfig{Etcd: client, Prefix: storage.Prefix, Host: host, Namespace: namespace, Ledger: s.Ledger})
	s.Ledger.Confirm = s.Guard.Confirm
	return s, nil
}

// Run checks the store's identity, follows the ledger and compacts, until ctx ends.
func (s *Store) Run(ctx context.Context) { work.Together(ctx, s.Guard.Run, s.Ledger.Run, s.compact) }

// Close ends the connection.
func (s *Store) Close() { _ = s.client.Close() } // it reports only that its context ended

// Size returns the size of the database in bytes, from the first member that answers.
func (s *Store) Size() (inUse, allocated int64, err error) {
	for _, endpoint := range s.client.Endpoints() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		status, statusErr := s.client.Status(ctx, endpoint)
		cancel()
		if statusErr == nil {
			return status.DbSizeInUse, status.DbSize, nil
		}
		err = errors.Join(err, statusErr)
	}
	return 0, 0, err
}

// dial connects to the etcd that holds the stored kinds.
func dial(config storagebackend.TransportConfig) (*clientv3.Client, error) {
	client := clientv3.Config{Endpoints: config.ServerList, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 5 * time.Second}
	if config.CertFile != "" || config.TrustedCAFile != "" {
		var err error
		files := transport.TLSInfo{CertFile: config.CertFile, KeyFile: config.KeyFile, TrustedCAFile: config.TrustedCAFile}
		if client.TLS, err = files.ClientConfig(); err != nil {
			return nil, fmt.Errorf("reading --etcd-certfile, --etcd-keyfile and --etcd-cafile: %w", err)
		}
	}
	return clientv3.New(client)
}
