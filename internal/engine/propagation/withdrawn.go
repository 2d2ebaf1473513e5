package propagation

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// A namespace's view lists its latest withdrawals, for as long as kube-apiserver keeps Events by default.
	shownWithdrawals = 100
	withdrawalLife   = time.Hour
)

// withdrawals remembers which copies each namespace has lately lost. Every replica learns that from its own watches.
type withdrawals struct {
	mu          sync.Mutex              // guards byNamespace
	byNamespace map[string][]withdrawal // oldest first
}

type withdrawal struct {
	copied v1alpha1.InheritedObject
	expiry time.Time
}

func (w *withdrawals) add(namespace string, copied v1alpha1.InheritedObject, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byNamespace == nil {
		w.byNamespace = map[string][]withdrawal{}
	}
	list := slices.DeleteFunc(w.byNamespace[namespace], func(earlier withdrawal) bool { return earlier.copied == copied })
	list = append(list, withdrawal{copied, now.Add(withdrawalLife)})
	w.byNamespace[namespace] = list[max(0, len(list)-shownWithdrawals):]
}

// recent returns a namespace's withdrawals, and when the first of them expires.
func (w *withdrawals) recent(namespace string, now time.Time) (copies sets.Set[v1alpha1.InheritedObject], expiry time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	list := slices.DeleteFunc(w.byNamespace[namespace], func(held withdrawal) bool { return !held.expiry.After(now) })
	if len(list) == 0 {
		delete(w.byNamespace, namespace)
		return nil, expiry
	}
	w.byNamespace[namespace] = list
	copies = sets.New[v1alpha1.InheritedObject]()
	for _, held := range list {
		copies.Insert(held.copied)
	}
	return copies, list[0].expiry
}

func (w *withdrawals) forget(namespace string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byNamespace, namespace)
}
