// Package etcd runs and looks after Copse's own etcd: the embedded server, compaction and room, the keys beside the stored
// kinds, the guard that keeps a lost store from failing open, and the new count after a restore of the cluster's etcd.
package etcd

import (
	"context"
	"fmt"
	"path"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// forgetTimeout bounds one try at dropping the counts. The next goes on where it stopped.
const forgetTimeout = time.Minute

// Store is what Copse keeps in etcd beside its stored kinds.
type Store struct {
	Guard          *Guard
	History        *History
	Space          *Space
	Ledger         *ledger.Etcd
	Intents        *Intents
	SingletonTypes SingletonTypes

	client *clientv3.Client
	// ofLedger is the same client, unless the etcd is embedded.
	ofLedger *clientv3.Client
	prefix   string
	compact  func(context.Context)
	reclaim  func(context.Context)
}

// Config is what a Store needs.
type Config struct {
	Storage *storagebackend.Config
	Keeper  Keeper
	// Embedded is set if the etcd of Storage runs in this process.
	Embedded *Embedded
	// The guard's ConfigMap is in Namespace.
	Host      coreclient.ConfigMapsGetter
	Namespace string
	Cluster   Cluster
	// Contact is that of the watches. The store confirms it.
	Contact *watches.Contact
	// RecordChanged is called for each ledger record that is made, changed or removed.
	RecordChanged func(ledger.Quota)
}

// Open connects to etcd, and turns the library's compaction off in config.Storage.
func Open(config Config) (*Store, error) {
	client, err := dial(config.Storage.Transport)
	if err != nil {
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	prefix := config.Storage.Prefix
	s := &Store{client: client, ofLedger: client, prefix: prefix, compact: takeOverCompaction(config.Storage, client)}
	if config.Embedded != nil {
		s.ofLedger = config.Embedded.direct
	}
	s.keepSpace(config)
	s.Intents = &Intents{client: client, prefix: path.Join("/", prefix, "intents") + "/", explain: s.Space.explain}
	s.SingletonTypes = SingletonTypes{client: client, prefix: path.Join("/", prefix, "singleton-types") + "/"}
	s.Ledger = s.newLedger(func() (epoch, error) { return s.History.ownEpoch() }, config.RecordChanged)
	s.Guard = NewGuard(GuardConfig{Etcd: client, Prefix: prefix, Host: config.Host, Namespace: config.Namespace, Ledger: s.Ledger, Contact: config.Contact})
	s.Ledger.Confirm = s.Guard.Confirm
	s.History = followHistory(s.Guard, epochs{client, prefix}, config.Cluster, s.Ledger, s.forgetCounts)
	return s, nil
}

func (s *Store) keepSpace(config Config) {
	s.Space = newSpace(s.client, s.prefix, config.Keeper)
	hold := lock{records: config.Host.ConfigMaps(config.Namespace), holder: string(uuid.NewUUID())}.hold
	switch config.Keeper {
	case KeptByAdmin:
		s.reclaim = func(context.Context) {}
		return
	case KeptByProcess:
		hold = func(ctx context.Context, do func(context.Context) error) error { return do(ctx) }
	}
	job := newReclaimer(s.Space, hold).job
	s.Space.measured, s.reclaim = job.Trigger, job.Run
}

// newLedger returns a ledger whose transactions belong to an epoch.
func (s *Store) newLedger(of func() (epoch, error), changed func(ledger.Quota)) *ledger.Etcd {
	fenced := fencedKV{KV: s.ofLedger, epochs: epochs{s.client, s.prefix}, epoch: of, explain: s.Space.explain}
	return ledger.NewEtcd(fenced.client(s.ofLedger), s.prefix, changed)
}

// forgetCounts reads the ledger anew, now that no replica can write a count to it, and drops them all.
func (s *Store) forgetCounts(ctx context.Context, current epoch) error {
	fresh := s.newLedger(func() (epoch, error) { return current, nil }, func(ledger.Quota) {})
	var following sync.WaitGroup
	defer following.Wait()
	ctx, stop := context.WithTimeout(ctx, forgetTimeout)
	defer stop()
	following.Go(func() { fresh.Run(ctx) })
	err := wait.PollUntilContextCancel(ctx, startPoll, false, func(context.Context) (bool, error) { return fresh.Loaded(), nil })
	if err != nil {
		return fmt.Errorf("reading the ledger: %w", err)
	}
	return fresh.ForgetCounts(ctx)
}

// Run checks the store's identity and the cluster's history, follows the ledger and keeps room, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	work.Together(ctx, s.Guard.Run, s.compact, s.Space.job.Run, s.reclaim, func(ctx context.Context) {
		if s.History.begin(ctx) == nil {
			work.Together(ctx, s.Ledger.Run, s.History.run)
		}
	})
}

// Close ends the connection.
func (s *Store) Close() { _ = s.client.Close() } // it reports only that its context ended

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
