package server

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"copse.dev/copse/internal/cluster/caps"
	"copse.dev/copse/internal/cluster/metrics"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/membership"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// maxSetting keeps the arithmetic of shares far from an overflow.
const maxSetting = 1 << 40

// capFlag is one of the caps.Settings. It is written as a quantity, such as 24Mi.
type capFlag struct {
	name, usage string
	value       *int64
	least       int64
}

func capFlags(s *caps.Settings) []capFlag {
	return []capFlag{
		{"max-object-size", "Maximum size of the metadata and spec of one of Copse's objects. The chart sets this and the other caps from its value caps.", &s.ObjectSize, 4 << 10},
		{"max-tree-size", "Maximum total size of Copse's objects in one tree. Each subtree may use only part of it.", &s.TreeSize, 32 << 10},
		{"max-store-size", "Maximum total size of Copse's objects in all trees. Keep it to an eighth of etcd's size limit.", &s.StoreSize, 64 << 10},
		{"max-tree-write-rate", "Maximum bytes per second of Copse's objects that one tree may write, on each replica.", &s.TreeWriteRate, 4 << 10},
		{"max-tree-watches", "Maximum number of open watches on Copse's kinds in the namespaces of one tree, on each replica.", &s.TreeWatches, 10},
	}
}

func addCapFlags(flags *pflag.FlagSet, settings *caps.Settings) {
	for _, flag := range capFlags(settings) {
		flags.Var(flag, flag.name, flag.usage)
	}
}

func (f capFlag) Type() string   { return "quantity" }
func (f capFlag) String() string { return asQuantity(*f.value).String() }

func (f capFlag) Set(text string) error {
	amount, err := resource.ParseQuantity(text)
	if err != nil || amount.CmpInt64(f.least) < 0 || amount.CmpInt64(maxSetting) > 0 {
		return fmt.Errorf("must be a quantity from %s to %s, such as %s", asQuantity(f.least), asQuantity(maxSetting), f)
	}
	*f.value = amount.Value()
	return nil
}

func asQuantity(amount int64) *resource.Quantity {
	return resource.NewQuantity(amount, resource.BinarySI)
}

// storeBudgets adds the room in the store to what a subtree must fit in when it moves.
type storeBudgets struct {
	membership.Budgets
	usage *caps.Usage
}

func (b storeBudgets) Entering(ctx context.Context, from, to tree.Position) (quotas []v1alpha1.QuotaReference, misfit string, err error) {
	quotas, misfit, err = b.Budgets.Entering(ctx, from, to)
	if err == nil && misfit == "" {
		misfit = b.usage.MoveMisfit(to)
	}
	return quotas, misfit, err
}

// applyCaps has usage count the stored kinds and decide on moves. Call it before the engines run.
func (e *engines) applyCaps(usage *caps.Usage) {
	for _, name := range objects.StoredResources {
		generic, err := e.informers.ForResource(v1alpha1.SchemeGroupVersion.WithResource(name))
		utilruntime.Must(err) // it fails only for a resource that is not generated
		usage.Follow(name, generic.Informer())
	}
	e.membership.Budgets = storeBudgets{e.membership.Budgets, usage}
}

func capGauges(usage *caps.Usage, settings caps.Settings) []metrics.Gauge {
	return []metrics.Gauge{
		single("copse_stored_bytes", "The counted size of all of Copse's objects.", func() float64 { return float64(usage.Total()) }),
		single("copse_stored_cap_bytes", "The cap on the counted size of all of Copse's objects.", func() float64 { return float64(settings.StoreSize) }),
		{Name: "copse_tree_stored_bytes", Help: "The counted size of Copse's objects in a tree.", Labels: []string{"root"}, Read: func(emit metrics.Emit) {
			for _, tree := range usage.Trees() {
				emit(float64(tree.Used), tree.Name)
			}
		}},
		{Name: "copse_tree_stored_cap_bytes", Help: "The current cap on the counted size of Copse's objects in a tree.", Labels: []string{"root"}, Read: func(emit metrics.Emit) {
			for _, tree := range usage.Trees() {
				emit(float64(tree.Room), tree.Name)
			}
		}},
	}
}
