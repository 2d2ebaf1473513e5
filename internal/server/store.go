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

// spaceOptions are the flags that say how much room Copse's etcd has, and who makes more.
type spaceOptions struct {
	embeddedSize resource.QuantityValue
	defragments  bool
}

func newSpaceOptions() spaceOptions {
	return spaceOptions{embeddedSize: resource.QuantityValue{Quantity: *resource.NewQuantity(etcd.DefaultSize, resource.BinarySI)}}
}

func (o *spaceOptions) addFlags(flags *pflag.FlagSet) {
	flags.Var(&o.embeddedSize, "embedded-etcd-size",
		"Size at which the embedded etcd is full. Its volume needs twice that, for defragmenting. Not used with --etcd-servers.")
	flags.BoolVar(&o.defragments, "defragment-etcd", o.defragments,
		"Defragment the etcd of --etcd-servers when it runs short of room, and clear its NOSPACE alarm. --etcd-servers must name each member. "+
			"Copse always does so for the embedded etcd.")
}

func (o *spaceOptions) validate() error {
	if size := o.embeddedSize.Quantity; size.Cmp(minEmbeddedSize) < 0 || size.Cmp(maxEmbeddedSize) > 0 {
		return fmt.Errorf("--embedded-etcd-size must be between 16Mi and 8Gi, such as 2Gi, and is %s", &size)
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
