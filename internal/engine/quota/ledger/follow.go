package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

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
	all, err := e.readAll(ctx)
	if err == nil && e.Confirm != nil {
		err = e.Confirm(ctx)
	}
	if err != nil {
		return err
	}
	e.replace(all)
	e.encodings.Clear() // some quotas may have gone unseen

	for response := range e.client.Watch(ctx, e.prefix, clientv3.WithPrefix(), clientv3.WithRev(all.revision+1)) {
		if err := response.Err(); err != nil {
			return fmt.Errorf("watching the ledger: %w", err)
		}
		changes, err := e.decode(slices.DeleteFunc(response.Events, e.isKnown))
		if err != nil {
			return err
		}
		e.apply(changes)
	}
	return errors.New("etcd closed the watch")
}

// isKnown reports whether the answer to a commit has already brought a record's event, or a later version.
func (e *Etcd) isKnown(event *clientv3.Event) bool {
	uid, isRecord := strings.CutPrefix(string(event.Kv.Key), e.recordKey(""))
	return isRecord && e.hasSeen(types.UID(uid), event.Kv.ModRevision)
}

// readAll reads the whole ledger.
func (e *Etcd) readAll(ctx context.Context) (changes, error) {
	listed, err := e.client.Get(ctx, e.prefix, clientv3.WithPrefix())
	if err != nil {
		return changes{}, fmt.Errorf("reading the ledger: %w", err)
	}
	events := make([]*clientv3.Event, len(listed.Kvs))
	for i, kv := range listed.Kvs {
		events[i] = &clientv3.Event{Type: clientv3.EventTypePut, Kv: kv}
	}
	all, err := e.decode(events)
	all.revision = listed.Header.Revision
	return all, err
}

// decode reads whole transactions. A record that comes without its spec gets the one in the mirror.
func (e *Etcd) decode(events []*clientv3.Event) (changes, error) {
	var result changes
	specs := map[types.UID]Quota{}
	for _, event := range e.specsFirst(events) {
		key := string(event.Kv.Key)
		uid, isDeleted := types.UID(path.Base(key)), event.Type == clientv3.EventTypeDelete
		var err error
		switch {
		case key == e.topologyKey():
			result.topology = event.Kv.ModRevision
		case e.isSpec(event) && !isDeleted:
			specs[uid], err = DecodeSpec(event.Kv.Value)
		case key != e.recordKey(uid): // a namespace's key, a spec that is deleted with its record, or a key of a later release
		case isDeleted:
			e.encodings.Delete(uid)
			result.entries = append(result.entries, entry{uid: uid, revision: event.Kv.ModRevision})
		default:
			spec, isNew := specs[uid]
			if !isNew {
				spec = e.quotaOf(uid)
			}
			next := entry{uid: uid, revision: event.Kv.ModRevision}
			next.record, err = e.decodeRecord(uid, event.Kv.Value, spec)
			result.entries = append(result.entries, next)
		}
		if err != nil {
			return changes{}, fmt.Errorf("reading etcd key %s: %w", key, err)
		}
	}
	return result, nil
}

func (e *Etcd) isSpec(event *clientv3.Event) bool {
	return strings.HasPrefix(string(event.Kv.Key), e.prefix+"specs/")
}

// specsFirst orders events by revision, and puts a spec before the record that was written with it.
func (e *Etcd) specsFirst(events []*clientv3.Event) []*clientv3.Event {
	order := func(event *clientv3.Event) int64 {
		if e.isSpec(event) {
			return 2 * event.Kv.ModRevision
		}
		return 2*event.Kv.ModRevision + 1
	}
	return slices.SortedStableFunc(slices.Values(events), func(a, b *clientv3.Event) int { return cmp.Compare(order(a), order(b)) })
}

func (e *Etcd) decodeRecord(uid types.UID, data []byte, spec Quota) (*Record, error) {
	if known, found := e.encodings.Load(uid); found && known.(encoding).text == string(data) {
		return known.(encoding).record, nil
	}
	record, err := Decode(data, spec)
	if err == nil {
		e.encodings.Store(uid, encoding{string(data), record})
	}
	return record, err
}
