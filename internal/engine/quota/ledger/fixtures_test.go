package ledger

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var members = Members{Digest: "shop and blog", Epoch: 5}

// amounts reads "pods=1,cpu=2".
func amounts(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for part := range strings.SplitSeq(text, ",") {
		if name, amount, found := strings.Cut(part, "="); found {
			list[corev1.ResourceName(name)] = resource.MustParse(amount)
		}
	}
	return list
}

func spell(list corev1.ResourceList) string {
	return accounting.Describe(list, quota.ResourceNames(quota.RemoveZeros(list)))
}

func budget(hard string) *Record {
	return New(Quota{Namespace: "acme", Name: "budget", UID: "quota", Generation: 1, TreeQuotaSpec: v1alpha1.TreeQuotaSpec{Hard: amounts(hard)}})
}

// objects are keyed by "namespace/name".
type objects map[string]*Seen

func (o objects) at(revision uint64) Count {
	count := Count{
		Members: members, Revision: revision,
		Find:       func(key string) (*Seen, bool) { return o[key], true },
		SawDeleted: func(types.UID) bool { return false },
	}
	for _, object := range o {
		count.Used = quota.Add(count.Used, object.Usage)
	}
	return count
}

func seen(uid types.UID, revision uint64, usage string) *Seen {
	return &Seen{UID: uid, Revision: revision, Usage: amounts(usage)}
}

func create(key string, uid types.UID, usage string) Request {
	return Request{Key: key, Attempt: Attempt{ID: "create " + string(uid), UID: uid, Usage: amounts(usage)}}
}

func resize(old *Seen, usage string) Request {
	return Request{Key: "shop/web", Before: old.Usage, Attempt: Attempt{ID: "resize " + usage, UID: old.UID, Base: old.Revision, Usage: amounts(usage)}}
}

// belowAcme gives the path of a namespace whose name spells it, so that team-shop is a child of team, and that a child of acme.
func belowAcme(namespace string) []string {
	path := []string{"acme"}
	for i, letter := range namespace {
		if letter == '-' {
			path = append(path, namespace[:i])
		}
	}
	return slices.Compact(append(path, namespace))
}

// settled opens a draft, and also returns why it has no count.
func settled(record *Record, resource string, count Count) (*Draft, error) {
	draft := Open(record, resource, count)
	return draft, draft.Uncounted
}

// admit settles a record with a count, and reserves requests that must fit.
func admit(t *testing.T, record *Record, count Count, requests ...Request) *Draft {
	t.Helper()
	draft, err := settled(record, "pods", count)
	if err != nil {
		t.Fatal(err)
	}
	for _, request := range requests {
		reserve, err := draft.Check(request, belowAcme)
		if err != nil {
			t.Fatalf("%s: %v", request.Attempt.ID, err)
		}
		reserve()
	}
	return draft
}

func checkTotals(t *testing.T, record *Record, used, reserved string) {
	t.Helper()
	if gotUsed, gotReserved := spell(record.Used()), spell(record.Reserved()); gotUsed != used || gotReserved != reserved {
		t.Errorf("got used %q and reserved %q, want %q and %q", gotUsed, gotReserved, used, reserved)
	}
}
