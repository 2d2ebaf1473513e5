// Package ledger keeps each quota's usage, so that used + reserved is never
// below the truth, whichever admitted writes go on to land.
//
// Record and Draft are a pure state machine. Etcd stores records and commits
// drafts by compare-and-swap.
package ledger

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Record is one quota's ledger. format.go says how it is stored. Its amounts are shared between
// copies, so they are replaced and never changed in place.
type Record struct {
	Version int   `json:"version"`
	Quota   Quota `json:"quota"`
	// Accounts are keyed by type, such as "pods".
	Accounts map[string]*Account `json:"accounts"`
	// SetAside is nil unless there are guarantees below the quota.
	SetAside *SetAside `json:"setAside,omitempty"`
}

// Quota is what admission needs of a TreeQuota, so that it decides from the ledger alone.
type Quota struct {
	Namespace              string    `json:"namespace"`
	Name                   string    `json:"name"`
	UID                    types.UID `json:"uid"`
	Generation             int64     `json:"generation"`
	v1alpha1.TreeQuotaSpec `json:",inline"`
}

func (q Quota) String() string { return q.Namespace + "/" + q.Name }

// Top is the namespace at the top of the subtree that the quota binds.
func (q Quota) Top() string { return cmp.Or(q.Target, q.Namespace) }

// Binds reports whether the quota binds the last namespace of a path. A quota whose target is not below its namespace binds nothing.
func (q Quota) Binds(path []string) bool {
	return slices.Contains(path[:slices.Index(path, q.Top())+1], q.Namespace)
}

// Account is the usage of one type.
type Account struct {
	// Used is a count of the objects in Members' namespaces at Revision, by the quota's spec at Generation.
	Used       corev1.ResourceList `json:"used,omitempty"`
	Revision   uint64              `json:"revision"`
	Members    Members             `json:"members"`
	Generation int64               `json:"generation"`
	// Contents is that of the Count.
	Contents string `json:"contents,omitempty"`
	// Reservations are keyed by the object's "namespace/name".
	Reservations map[string]Reservation `json:"reservations,omitempty"`
}

// Members identifies the set of namespaces that a count covers.
type Members struct {
	Digest string `json:"digest"`
	// Epoch is a revision of the cluster's namespaces at which the digest held.
	Epoch uint64 `json:"epoch"`
}

// Reservation holds room for the admitted writes to one name. A name holds one
// object at a time, so it is charged for the largest of them only.
type Reservation struct {
	// Credit is a lower bound on what Used already holds for this name.
	Credit   corev1.ResourceList `json:"credit,omitempty"`
	Attempts []Attempt           `json:"attempts"`
}

// Attempt is one admitted write that may yet land.
type Attempt struct {
	// ID is unique to the admission request.
	ID string `json:"id"`
	// UID is the UID of the object that is written.
	UID types.UID `json:"uid"`
	// Base is the revision that an update replaces; zero for a create.
	Base uint64 `json:"base,omitempty"`
	// Usage is all that the object takes if the write lands.
	Usage corev1.ResourceList `json:"usage"`
}

func (r Reservation) charge() corev1.ResourceList {
	var largest corev1.ResourceList
	for i, attempt := range r.Attempts {
		if i == 0 {
			largest = attempt.Usage
		} else {
			largest = quota.Max(largest, attempt.Usage)
		}
	}
	return excessOver(largest, r.Credit)
}

// New returns the record of a quota that has not been counted.
func New(q Quota) *Record {
	return &Record{Version: formatVersion, Quota: q, Accounts: map[string]*Account{}}
}

// With returns the record under a newer spec, keeping only the accounts of the given types. Each admits
// nothing until it has been counted again. If the spec is not newer, it returns r.Migrated().
func (r *Record) With(spec Quota, resources []string) *Record {
	if spec.Generation <= r.Quota.Generation {
		return r.Migrated()
	}
	next := r.clone()
	next.Version, next.Quota, next.SetAside = formatVersion, spec, r.SetAside.under(spec)
	maps.DeleteFunc(next.Accounts, func(resource string, _ *Account) bool { return !slices.Contains(resources, resource) })
	return next
}

// Used is the counted usage.
func (r *Record) Used() corev1.ResourceList {
	total := corev1.ResourceList{}
	for _, account := range r.Accounts {
		AddTo(total, account.Used)
	}
	return total
}

// Reserved is what the writes in flight may add to Used.
func (r *Record) Reserved() corev1.ResourceList {
	total := corev1.ResourceList{}
	for _, account := range r.Accounts {
		for _, reservation := range account.Reservations {
			AddTo(total, reservation.charge())
		}
	}
	return total
}

func (r *Record) clone() *Record {
	copied := &Record{Version: r.Version, Quota: r.Quota, Accounts: map[string]*Account{}, SetAside: r.SetAside}
	for resource, account := range r.Accounts {
		own := *account
		own.Reservations = maps.Clone(account.Reservations)
		copied.Accounts[resource] = &own
	}
	return copied
}
