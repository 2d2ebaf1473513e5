package server

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/internal/server/etcd"
)

// The embedded etcd's size has these bounds. etcd itself advises against a larger one.
var minEmbeddedSize, maxEmbeddedSize = resource.MustParse("16Mi"), resource.MustParse("8Gi")

// spaceOptions are the flags that say how large Copse's etcd may get, and who frees space in it.
type spaceOptions struct {
	embeddedSize resource.QuantityValue
	defragments  bool
}

func newSpaceOptions() spaceOptions {
	return spaceOptions{embeddedSize: resource.QuantityValue{Quantity: *resource.NewQuantity(etcd.DefaultSize, resource.BinarySI)}}
}

func (o *spaceOptions) addFlags(flags *pflag.FlagSet) {
	flags.Var(&o.embeddedSize, "embedded-etcd-size",
		"Size at which the embedded etcd is full, from 16Mi to 8Gi. Its volume must be twice as large, for defragmenting. Ignored with --etcd-servers.")
	flags.BoolVar(&o.defragments, "defragment-etcd", o.defragments,
		"Compact and defragment the etcd in --etcd-servers when it is nearly full, and clear its NOSPACE alarm. --etcd-servers must name every member. "+
			"The chart sets this for the bundled etcd, and Copse always does it for the embedded etcd.")
}

func (o *spaceOptions) validate() error {
	if size := o.embeddedSize.Quantity; size.Cmp(minEmbeddedSize) < 0 || size.Cmp(maxEmbeddedSize) > 0 {
		return fmt.Errorf("--embedded-etcd-size is %s; give a size from 16Mi to 8Gi, such as 2Gi", &size)
	}
	return nil
}

// openStore connects to Copse's etcd, which it first starts if that is the embedded one.
func (o *Options) openStore(ctx context.Context, h *host, recordChanged func(ledger.Quota)) (store *etcd.Store, closeStore func(), err error) {
	config := etcd.Config{
		Storage: &o.generic.Etcd.StorageConfig, Host: h.typed.CoreV1(), Namespace: o.namespace,
		Cluster: h.watches, Contact: &h.watches.Contact, RecordChanged: recordChanged,
	}
	stopEmbedded := func() {}
	switch {
	case o.usesEmbeddedEtcd():
		config.Embedded, err = etcd.StartEmbedded(ctx, o.dataDir, o.space.embeddedSize.Value())
		if err != nil {
			return nil, nil, err
		}
		stopEmbedded = config.Embedded.Stop
		config.Storage.Transport.ServerList, config.Keeper = []string{config.Embedded.Endpoint}, etcd.KeptByProcess
	case o.space.defragments:
		config.Keeper = etcd.KeptByReplicas
	}
	store, err = etcd.Open(config)
	if err != nil {
		stopEmbedded()
		return nil, nil, err
	}
	return store, func() {
		store.Close()
		stopEmbedded()
	}, nil
}
