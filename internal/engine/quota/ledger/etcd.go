package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/metrics"
)

// MaxRecordsPerCommit keeps a transaction within etcd's default of 128 operations.
const MaxRecordsPerCommit = 120

// maxCommitBytes is etcd's default limit on a request.
const maxCommitBytes = 3 << 19

var (
	// ErrConflict says that a snapshot was out of date, and that nothing was written.
	ErrConflict = errors.New("other writes to the ledger came first")
	// ErrTooLarge says that the records do not fit in one transaction. Nothing is wrong with etcd.
	ErrTooLarge = errors.New("the TreeQuotas that bind this namespace are too large to be charged together; shorten, merge or delete some")
)

// Etcd keeps one key for each quota, and a topology key that is written whenever
// a record is made or removed. Reads come from a mirror; every commit compares
// the topology key and the records that were read, so a stale mirror decides nothing.
type Etcd struct {
	*mirror
	// Confirm, if set, is called after each list of the ledger. The list is used only if it returns nil.
	Confirm func(context.Context) error

	client *clientv3.Client
	prefix string
	// encodings has each quota's latest record beside its text, by UID, so that
	// a replica does not decode its own write, or the same one twice.
	encodings sync.Map
}

type encoding struct {
	text   string
	record *Record
}

// NewEtcd returns the ledger under an etcd prefix. Reads are empty until Run has loaded it.
// It calls changed for each record that is made, changed or removed.
func NewEtcd(client *clientv3.Client, prefix string, changed func(Quota)) *Etcd {
	return &Etcd{mirror: newMirror(changed), client: client, prefix: path.Join("/", prefix, "ledger") + "/"}
}

func (e *Etcd) topologyKey() string            { return e.prefix + "topology" }
func (e *Etcd) recordKey(uid types.UID) string { return e.prefix + "quotas/" + string(uid) }

// Run keeps the mirror up to date until ctx ends.
func (e *Etcd) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := e.follow(ctx); ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Lost the quota ledger; it will be read again")
		}
	}, time.Second)
}

func (e *Etcd) follow(ctx context.Context) error {
	ctx, stop := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer stop()
	all, err := e.client.Get(ctx, e.prefix, clientv3.WithPrefix())
	if err == nil && e.Confirm != nil {
		err = e.Confirm(ctx)
	}
	if err != nil {
		return fmt.Errorf("reading the ledger: %w", err)
	}
	events := make([]*clientv3.Event, len(all.Kvs))
	for i, kv := range all.Kvs {
		events[i] = &clientv3.Event{Type: clientv3.EventTypePut, Kv: kv}
	}
	changes, err := e.decode(events)
	if err != nil {
		return err
	}
	e.replace(changes)
	e.encodings.Clear() // some quotas may have gone unseen

	for response := range e.client.Watch(ctx, e.prefix, clientv3.WithPrefix(), clientv3.WithRev(all.Header.Revision+1)) {
		if err := response.Err(); err != nil {
			return fmt.Errorf("watching the ledger: %w", err)
		}
		if changes, err = e.decode(response.Events); err != nil {
			return err
		}
		e.apply(changes)
	}
	return errors.New("etcd closed the watch")
}

func (e *Etcd) decode(events []*clientv3.Event) (changes, error) {
	var result changes
	for _, event := range events {
		key := string(event.Kv.Key)
		uid := types.UID(path.Base(key))
		switch {
		case key == e.topologyKey():
			result.topology = event.Kv.ModRevision
		case key != e.recordKey(uid): // a later release wrote this key
		case event.Type == clientv3.EventTypeDelete:
			e.encodings.Delete(uid)
			result.entries = append(result.entries, entry{uid: uid, revision: event.Kv.ModRevision})
		default:
			record, err := e.decodeRecord(uid, event.Kv.Value)
			if err != nil {
				return changes{}, fmt.Errorf("reading etcd key %s: %w", key, err)
			}
			result.entries = append(result.entries, entry{uid: uid, record: record, revision: event.Kv.ModRevision})
		}
	}
	return result, nil
}

func (e *Etcd) decodeRecord(uid types.UID, data []byte) (*Record, error) {
	if known, found := e.encodings.Load(uid); found && known.(encoding).text == string(data) {
		return known.(encoding).record, nil
	}
	record, err := Decode(data)
	if err == nil {
		e.encodings.Store(uid, encoding{string(data), record})
	}
	return record, err
}

// Commit writes records, all or none, if nothing in the snapshot has changed and no quota has been
// added or removed. With no records it only checks that. After ErrConflict the mirror has
// the newer records.
func (e *Etcd) Commit(ctx context.Context, read *Snapshot, records []*Record) error {
	unchanged := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(e.topologyKey()), "=", read.topology)}
	reread := []clientv3.Op{clientv3.OpGet(e.topologyKey())}
	for uid, revision := range read.revisions {
		unchanged = append(unchanged, clientv3.Compare(clientv3.ModRevision(e.recordKey(uid)), "=", revision))
		reread = append(reread, clientv3.OpGet(e.recordKey(uid)))
	}
	var response *clientv3.TxnResponse
	puts, err := e.putAll(records)
	if err == nil {
		response, err = e.client.Txn(ctx).If(unchanged...).Then(puts...).Else(reread...).Commit()
	}
	if err != nil || !response.Succeeded {
		for _, record := range records {
			e.encodings.Delete(record.Quota.UID) // the quota may be gone, and then no event would delete the entry
		}
	}
	if errors.Is(err, ErrTooLarge) || errors.Is(err, rpctypes.ErrRequestTooLarge) {
		return ErrTooLarge
	}
	if err != nil {
		metrics.LedgerCommits.WithLabelValues("error").Inc()
		return fmt.Errorf("writing the ledger to etcd: %w", err)
	}
	if response.Succeeded {
		metrics.LedgerCommits.WithLabelValues("ok").Inc()
		written := make([]entry, len(records))
		for i, record := range records {
			written[i] = entry{uid: record.Quota.UID, record: record, revision: response.Header.Revision}
		}
		e.refresh(written)
		return nil
	}

	metrics.LedgerCommits.WithLabelValues("conflict").Inc()
	var events []*clientv3.Event
	for _, reply := range response.Responses {
		for _, kv := range reply.GetResponseRange().GetKvs() {
			events = append(events, &clientv3.Event{Type: clientv3.EventTypePut, Kv: kv})
		}
	}
	fresh, err := e.decode(events)
	if err != nil {
		return err
	}
	e.refresh(fresh.entries)
	if err := e.awaitTopology(ctx, fresh.topology); err != nil {
		return err
	}
	return ErrConflict
}

// Create stores the first record of a quota, unless it has one.
func (e *Etcd) Create(ctx context.Context, record *Record) error {
	put, err := e.put(record)
	if err != nil {
		return err
	}
	return e.changeTopology(ctx, clientv3.Compare(clientv3.CreateRevision(e.recordKey(record.Quota.UID)), "=", 0), put)
}

// Delete removes a quota's record, if it has one.
func (e *Etcd) Delete(ctx context.Context, uid types.UID) error {
	return e.changeTopology(ctx, clientv3.Compare(clientv3.CreateRevision(e.recordKey(uid)), ">", 0), clientv3.OpDelete(e.recordKey(uid)))
}

// Reset drops every count and reservation, provided that the etcd comparison holds. Each quota admits nothing until it is counted again.
func (e *Etcd) Reset(ctx context.Context, holds clientv3.Cmp) error {
	all, err := e.client.Get(ctx, e.recordKey(""), clientv3.WithPrefix())
	if err != nil {
		return fmt.Errorf("reading the ledger: %w", err)
	}
	for _, kv := range all.Kvs {
		record, err := Decode(kv.Value)
		if err != nil {
			return fmt.Errorf("reading etcd key %s: %w", kv.Key, err)
		}
		put, err := e.put(New(record.Quota))
		if err != nil {
			return err
		}
		// A record that has been written since holds a new count already.
		if _, err := e.client.Txn(ctx).If(holds, clientv3.Compare(clientv3.ModRevision(string(kv.Key)), "=", kv.ModRevision)).Then(put).Commit(); err != nil {
			return fmt.Errorf("resetting the ledger of %s: %w", record.Quota, err)
		}
	}
	return nil
}

func (e *Etcd) changeTopology(ctx context.Context, needed clientv3.Cmp, change clientv3.Op) error {
	if _, err := e.client.Txn(ctx).If(needed).Then(change, clientv3.OpPut(e.topologyKey(), "")).Commit(); err != nil {
		return fmt.Errorf("writing the ledger to etcd: %w", err)
	}
	return nil
}

func (e *Etcd) putAll(records []*Record) ([]clientv3.Op, error) {
	puts, size := make([]clientv3.Op, len(records)), 0
	for i, record := range records {
		put, err := e.put(record)
		if err != nil {
			return nil, err
		}
		puts[i] = put
		size += len(put.ValueBytes())
		if size > maxCommitBytes {
			return nil, ErrTooLarge
		}
	}
	return puts, nil
}

func (e *Etcd) put(record *Record) (clientv3.Op, error) {
	data, err := json.Marshal(record)
	if err != nil {
		return clientv3.Op{}, fmt.Errorf("encoding the ledger of %s: %w", record.Quota, err)
	}
	text := string(data)
	e.encodings.Store(record.Quota.UID, encoding{text, record})
	return clientv3.OpPut(e.recordKey(record.Quota.UID), text), nil
}
