package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/metrics"
)

const (
	// maxOperations is etcd's default limit on the comparisons of a transaction, and on its writes, less one for the client's fence.
	maxOperations = 127
	// MaxRecordsPerCommit keeps a transaction within maxOperations.
	MaxRecordsPerCommit = 120
)

// maxCommitBytes is etcd's default limit on a request.
const maxCommitBytes = 3 << 19

var (
	// ErrConflict says that a snapshot was out of date, and that nothing was written.
	ErrConflict = errors.New("another request updated the quota ledger first")
	// ErrTooLarge says that the records do not fit in one transaction. Nothing is wrong with etcd.
	ErrTooLarge = errors.New("the TreeQuotas that apply to this namespace are too large for Copse to update together; shorten, merge or delete some of them")
)

// Etcd keeps two keys for each quota: its record and its spec. Two empty keys are written with every spec. The topology
// key tells a replica up to which revision it knows all specs. The other belongs to the namespace that the quota lives in.
//
// Reads come from a mirror. A commit compares the records that were read, and the keys of the namespaces
// on their paths. So a stale mirror decides nothing, and a quota that lives in another subtree aborts nothing.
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

func (e *Etcd) topologyKey() string             { return e.prefix + "topology" }
func (e *Etcd) recordKey(uid types.UID) string  { return e.prefix + "quotas/" + string(uid) }
func (e *Etcd) namespaceKey(name string) string { return e.prefix + "namespaces/" + name }
func (e *Etcd) specsIn(namespace string) string { return e.prefix + "specs/" + namespace + "/" }
func (e *Etcd) specKey(quota Quota) string      { return e.specsIn(quota.Namespace) + string(quota.UID) }

// isUpToDate returns the comparisons that hold while a snapshot has every quota on its paths, each as it is now.
func (e *Etcd) isUpToDate(read *Snapshot) (unchanged []clientv3.Cmp) {
	for uid, revision := range read.revisions {
		unchanged = append(unchanged, clientv3.Compare(clientv3.ModRevision(e.recordKey(uid)), "=", revision))
	}
	if len(unchanged)+read.namespaces.Len() > maxOperations {
		// One comparison must then do for all the namespaces, although any tenant's quota can make it fail.
		return append(unchanged, clientv3.Compare(clientv3.ModRevision(e.topologyKey()), "=", read.topology))
	}
	for name := range read.namespaces {
		unchanged = append(unchanged, clientv3.Compare(clientv3.ModRevision(e.namespaceKey(name)), "<", read.topology+1))
	}
	return unchanged
}

// Commit writes records, all or none, if nothing in the snapshot has changed and no quota has been
// added on its paths. With no records it only checks that. After ErrConflict the mirror has
// the newer records.
func (e *Etcd) Commit(ctx context.Context, read *Snapshot, records []*Record) error {
	reread := []clientv3.Op{clientv3.OpGet(e.topologyKey())}
	for uid := range read.revisions {
		reread = append(reread, clientv3.OpGet(e.recordKey(uid)))
	}
	var response *clientv3.TxnResponse
	puts, err := e.putAll(read, records)
	if err == nil {
		response, err = e.client.Txn(ctx).If(e.isUpToDate(read)...).Then(puts...).Else(reread...).Commit()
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
	return cmp.Or(e.catchUp(ctx, response), ErrConflict)
}

// catchUp brings the mirror up to what a commit that failed has read again.
func (e *Etcd) catchUp(ctx context.Context, response *clientv3.TxnResponse) error {
	var topology int64
	var fresh []entry
	for _, reply := range response.Responses {
		for _, kv := range reply.GetResponseRange().GetKvs() {
			read, err := e.decode([]*clientv3.Event{{Type: clientv3.EventTypePut, Kv: kv}})
			// A record with a new spec comes through the watch, together with the topology key.
			if err != nil && !errors.Is(err, errSpecUnknown) {
				return err
			}
			topology, fresh = max(topology, read.topology), append(fresh, read.entries...)
		}
	}
	e.refresh(fresh)
	return e.awaitTopology(ctx, topology)
}

// AwaitSpecs returns once the mirror has every spec that etcd had at the call.
func (e *Etcd) AwaitSpecs(ctx context.Context) error {
	response, err := e.client.Txn(ctx).Then(clientv3.OpGet(e.topologyKey())).Commit()
	if err != nil {
		return fmt.Errorf("reading the ledger: %w", err)
	}
	return e.catchUp(ctx, response)
}

// Create stores the first record of a quota, unless it has one.
func (e *Etcd) Create(ctx context.Context, record *Record) error {
	puts, err := e.putAll(&Snapshot{}, []*Record{record})
	if err != nil {
		return err
	}
	return write(e.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(e.recordKey(record.Quota.UID)), "=", 0)).Then(puts...))
}

// Delete removes a quota's record. With the last quota of a namespace, it removes that namespace's key.
func (e *Etcd) Delete(ctx context.Context, quota Quota) error {
	folder, own := e.specsIn(quota.Namespace), e.specKey(quota)
	isEmpty := func(from, to string) clientv3.Cmp {
		return clientv3.Compare(clientv3.CreateRevision(from), "=", 0).WithRange(to)
	}
	writes := []clientv3.Op{clientv3.OpDelete(e.recordKey(quota.UID)), clientv3.OpDelete(own), clientv3.OpPut(e.topologyKey(), "")}
	ifLast := e.client.Txn(ctx).If(isEmpty(folder, own), isEmpty(own+"\x00", clientv3.GetPrefixRangeEnd(folder)))
	return write(ifLast.Then(append(slices.Clone(writes), clientv3.OpDelete(e.namespaceKey(quota.Namespace)))...).Else(writes...))
}

// Reset drops every count and reservation, provided that the etcd comparison holds. Each quota admits nothing until it is counted again.
func (e *Etcd) Reset(ctx context.Context, holds clientv3.Cmp) error {
	all, err := e.readAll(ctx)
	if err != nil {
		return err
	}
	for _, held := range all.entries {
		put, err := e.put(&Record{Version: held.record.Version, Quota: held.record.Quota, Accounts: map[string]*Account{}})
		if err != nil {
			return err
		}
		// A record that has been written since holds a new count already.
		if _, err := e.client.Txn(ctx).If(holds, clientv3.Compare(clientv3.ModRevision(e.recordKey(held.uid)), "=", held.revision)).Then(put).Commit(); err != nil {
			return fmt.Errorf("resetting the ledger of %s: %w", held.record.Quota, err)
		}
	}
	return nil
}

func write(txn clientv3.Txn) error {
	if _, err := txn.Commit(); err != nil {
		return fmt.Errorf("writing the ledger to etcd: %w", err)
	}
	return nil
}

// putAll returns the writes of some records, and of each spec that etcd did not have when the snapshot was read.
func (e *Etcd) putAll(read *Snapshot, records []*Record) (puts []clientv3.Op, err error) {
	withNewSpecs := sets.New[string]()
	for _, record := range records {
		put, err := e.put(record)
		if err != nil {
			return nil, err
		}
		puts = append(puts, put)
		if read.hasSpecOf(record) {
			continue
		}
		spec, err := encodeSpec(record.Quota)
		if err != nil {
			return nil, fmt.Errorf("encoding the spec of %s: %w", record.Quota, err)
		}
		puts = append(puts, clientv3.OpPut(e.specKey(record.Quota), string(spec)))
		withNewSpecs.Insert(record.Quota.Namespace)
	}
	for name := range withNewSpecs {
		puts = append(puts, clientv3.OpPut(e.namespaceKey(name), ""))
	}
	if withNewSpecs.Len() > 0 {
		puts = append(puts, clientv3.OpPut(e.topologyKey(), ""))
	}
	var size int
	for _, put := range puts {
		size += len(put.ValueBytes())
	}
	if size > maxCommitBytes {
		return nil, ErrTooLarge
	}
	return puts, nil
}

func (e *Etcd) put(record *Record) (clientv3.Op, error) {
	data, err := record.encode()
	if err != nil {
		return clientv3.Op{}, fmt.Errorf("encoding the ledger of %s: %w", record.Quota, err)
	}
	text := string(data)
	e.encodings.Store(record.Quota.UID, encoding{text, record})
	return clientv3.OpPut(e.recordKey(record.Quota.UID), text), nil
}
