package etcd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
)

const (
	checkInterval = 2 * time.Second
	readTimeout   = 3 * time.Second
	// confirmationLife is how long a replica goes on admitting after the ConfigMap last named its store.
	confirmationLife = 10 * time.Second
)

// ErrChanged says that the store is not the one that this process started with, or has since been lost
// or accepted, or that the cluster was restored. Every cache is then wrong, so the process must start again.
var ErrChanged = errors.New("this replica is restarting, because Copse's etcd or the cluster's etcd was replaced, restored or recovered; try again shortly")

// Ledger is what the guard needs of the quota ledger.
type Ledger interface {
	// Revision returns the etcd revision of the latest write that this replica has seen.
	Revision() int64
	// Reset drops every quota's count, provided that the etcd comparison holds.
	Reset(context.Context, clientv3.Cmp) error
}

// GuardConfig is what a guard needs.
type GuardConfig struct {
	Etcd      clientv3.KV
	Prefix    string
	Host      coreclient.ConfigMapsGetter
	Namespace string
	Ledger    Ledger
	// Contact is confirmed by a History. If it is nil, the guard does not wait for one.
	Contact *watches.Contact
}

// Guard detects a lost store, by comparing etcd's stamp with the record, a ConfigMap in the host cluster. Every replica runs one.
// It also speaks for History, so that the rest of Copse has one place to ask whether it may go on.
type Guard struct {
	GuardConfig
	records coreclient.ConfigMapInterface
	job     *work.Single
	synced  work.Signal
	changed chan struct{}
	// restart closes changed.
	restart func()
	// Only the job uses these two.
	vacantSince, lastMark time.Time

	mu sync.Mutex // guards the rest
	// id and loss are set by the first comparison, and never change.
	id   string
	loss error
	// seen is the highest revision that this process has met, and edited that of the last change to a spec.
	seen, edited            int64
	wasSetBack, isReachable bool
	confirmed               time.Time
	// isHostChecked and fault are set by History. A process with a fault ends in a restart.
	isHostChecked bool
	fault         error
}

// NewGuard returns a guard that has not compared the stamps yet.
func NewGuard(config GuardConfig) *Guard {
	g := &Guard{GuardConfig: config, records: config.Host.ConfigMaps(config.Namespace), changed: make(chan struct{})}
	g.restart = sync.OnceFunc(func() { close(g.changed) })
	g.job = work.NewSingle("store_identity", 50*time.Millisecond, g.reconcile)
	return g
}

// Run compares the stamps every checkInterval until ctx ends.
func (g *Guard) Run(ctx context.Context) { g.job.Run(ctx) }

// Changed returns a channel that is closed when the process must start again.
func (g *Guard) Changed() <-chan struct{} { return g.changed }

func (g *Guard) hasChanged() bool {
	select {
	case <-g.changed:
		return true
	default:
		return false
	}
}

// HasSynced reports whether the first comparisons are done, so that Loss can be relied on.
func (g *Guard) HasSynced() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.id != "" && (g.isHostChecked || g.Contact == nil)
}

func (g *Guard) hasVerdict() bool { return g.ownID() != "" }

func (g *Guard) ownID() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.id
}

// IsLost reports whether the store waits for an admin to bring it back or accept it.
func (g *Guard) IsLost() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.loss != nil
}

// IsReachable reports whether etcd answered the latest read of its stamp.
func (g *Guard) IsReachable() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.isReachable
}

// Loss returns an error that says why the store or its counts cannot be trusted and what to do, or nil if no loss is known.
func (g *Guard) Loss() error { return cmp.Or(g.hostFault(), g.storeLoss()) }

func (g *Guard) storeLoss() error {
	if g.hasChanged() {
		return ErrChanged
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.loss
}

// MayAdmit is like AwaitHost, but also fails unless the ConfigMap has named this store within confirmationLife. So two stores never both admit.
func (g *Guard) MayAdmit(ctx context.Context) error {
	isConfirmed := func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return time.Since(g.confirmed) < confirmationLife
	}
	if err := g.AwaitHost(ctx); err != nil || isConfirmed() {
		return err
	}
	if _, _, err := g.readRecord(ctx); err != nil || isConfirmed() {
		return err
	}
	return fmt.Errorf("this replica has not confirmed that its etcd is the one recorded in ConfigMap %s/%s; try again", g.Namespace, RecordName)
}

// ObserveWrite notes the revision of a write to a stored kind. A change of a spec moves the mark at once.
func (g *Guard) ObserveWrite(revision int64, isEdit bool) {
	g.mu.Lock()
	g.seen = max(g.seen, revision)
	if isEdit {
		g.edited = max(g.edited, revision)
		defer g.job.Trigger()
	}
	g.mu.Unlock()
}

// Confirm returns nil if the store is still what it was at the first comparison. Call it after
// listing the store and before acting on that: an empty list may mean a lost store.
func (g *Guard) Confirm(ctx context.Context) error {
	if err := g.synced.Until(ctx, g.hasVerdict); err != nil {
		return err
	}
	now, err := g.readStamps(ctx)
	if err == nil && g.differs(now) {
		g.job.Trigger()
		return ErrChanged
	}
	return err
}

// stamps holds the ConfigMap's stamp and etcd's, read in that order.
type stamps struct {
	// record is the ConfigMap, or nil if there is none. recorded is its stamp, and found is etcd's.
	record          *corev1.ConfigMap
	recorded, found stamp
	// stampedAt is the etcd revision at which found was written.
	stampedAt int64
}

func (g *Guard) key() string { return path.Join("/", g.Prefix, "store") }

func (g *Guard) put(s stamp) clientv3.Op {
	s.Version = formatVersion
	data, err := json.Marshal(s)
	utilruntime.Must(err) // it holds only strings and numbers
	return clientv3.OpPut(g.key(), string(data))
}

func (g *Guard) readRecord(ctx context.Context) (*corev1.ConfigMap, stamp, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	asked := time.Now()
	record, err := g.records.Get(ctx, RecordName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, stamp{}, nil
	} else if err != nil {
		return nil, stamp{}, fmt.Errorf("reading ConfigMap %s/%s: %w", g.Namespace, RecordName, err)
	}
	recorded, err := stampIn(record)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.id != "" && recorded.ID == g.id && asked.After(g.confirmed) {
		g.confirmed = asked
	}
	return record, recorded, err
}

func (g *Guard) readStamps(ctx context.Context) (now stamps, err error) {
	g.ObserveWrite(g.Ledger.Revision(), false)
	g.mu.Lock()
	seen := g.seen
	g.mu.Unlock()
	if now.record, now.recorded, err = g.readRecord(ctx); err != nil {
		return now, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	held, err := g.Etcd.Get(ctx, g.key())
	if err == nil && len(held.Kvs) == 0 {
		_, err = g.Etcd.Txn(ctx).If(g.isAt(0)).Then(g.put(stamp{ID: string(uuid.NewUUID())})).Commit()
		if err == nil {
			held, err = g.Etcd.Get(ctx, g.key())
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isReachable = err == nil
	if err != nil || len(held.Kvs) == 0 {
		return now, fmt.Errorf("reading the identity of Copse's etcd: %w", cmp.Or(err, errors.New("it was deleted as soon as it was written")))
	}
	g.wasSetBack = g.wasSetBack || held.Header.Revision < seen
	g.seen, now.stampedAt = max(g.seen, held.Header.Revision), held.Kvs[0].ModRevision
	now.found, err = decodeStamp(held.Kvs[0].Value)
	return now, err
}

func (g *Guard) isAt(revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(g.key()), "=", revision)
}

func (g *Guard) differs(now stamps) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	// Accepting gives the store a new ID some time before the record has it.
	isSameStore := now.found.ID == g.id || g.loss != nil && now.found.Accepted == stamp{ID: g.id}.token()
	return g.wasSetBack || !isSameStore || now.record != nil && (lossOf(now.found, now.recorded) != "") != (g.loss != nil)
}

// setVerdict records the store's ID and whether it is lost. Only the first call in a process has any effect.
func (g *Guard) setVerdict(ctx context.Context, now stamps) {
	defer g.synced.Fire()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.id != "" {
		return
	}
	g.id = now.found.ID
	if why := lossOf(now.found, now.recorded); why != "" {
		g.loss = fmt.Errorf("changes to trees and writes under Strict quotas are stopped, because Copse's etcd has lost data: %s. "+
			"A cluster admin must bring back the original etcd or volume, or else restore Copse's objects from a backup (docs/admin/recover.md) "+
			"and only then run: kubectl annotate configmap %s -n %s --overwrite %s=%s",
			why, RecordName, g.Namespace, AcceptAnnotation, now.found.token())
		klog.FromContext(ctx).Error(g.loss, "Copse's etcd has lost data")
	}
}
