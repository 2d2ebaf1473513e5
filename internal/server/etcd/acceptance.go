package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// acceptance says when an admin last accepted this store. It is written in the same transaction as the store's new ID.
type acceptance struct {
	Version int       `json:"version"`
	At      time.Time `json:"at"`
}

func (g *Guard) acceptanceKey() string { return path.Join("/", g.Prefix, "accepted") }

func (g *Guard) putAcceptance(at time.Time) clientv3.Op {
	data, err := json.Marshal(acceptance{Version: formatVersion, At: at.UTC()})
	utilruntime.Must(err) // it fails only for a year after 9999
	return clientv3.OpPut(g.acceptanceKey(), string(data))
}

// AcceptedAt returns when an admin last accepted this store after a loss, or the zero time. Writes from before then may be missing.
func (g *Guard) AcceptedAt(ctx context.Context) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	held, err := g.Etcd.Get(ctx, g.acceptanceKey())
	if err != nil {
		return time.Time{}, fmt.Errorf("reading when Copse's etcd was last recovered: %w", err)
	}
	if len(held.Kvs) == 0 {
		return time.Time{}, nil
	}
	var stored acceptance
	if err := json.Unmarshal(held.Kvs[0].Value, &stored); err != nil {
		return time.Time{}, fmt.Errorf("the key %s is damaged: %w", g.acceptanceKey(), err)
	}
	if stored.Version > formatVersion {
		return time.Time{}, newerFormat("the key "+g.acceptanceKey(), stored.Version)
	}
	return stored.At, nil
}
