package propagation

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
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

// explainWithdrawn gives the reason for each of the copies that are gone, and leaves out those that are back or due again.
func (p plan) explainWithdrawn(holdings []holding, gone sets.Set[v1alpha1.InheritedObject]) []v1alpha1.WithdrawnCopy {
	var explained []v1alpha1.WithdrawnCopy
	for _, copied := range sortedCopies(gone.Difference(heldCopies(holdings))) {
		h := holdingOf(holdings, schema.GroupResource{Group: copied.Group, Resource: copied.Resource})
		if _, isRead := p.sources[h.resource]; !isRead {
			continue
		}
		if why := p.whyWithdrawn(h, copied.Name, copied.From); why != "" {
			explained = append(explained, v1alpha1.WithdrawnCopy{InheritedObject: copied, Reason: why})
		}
	}
	return explained
}

// whyWithdrawn says why a namespace is due no copy of one name from one namespace, or "" if it is.
func (p plan) whyWithdrawn(h holding, name, from string) string {
	level := slices.Index(p.position.Ancestors, from)
	due, isDue := p.sources[h.resource][name]
	switch {
	case from == "" || isDue && due.level == level:
		return ""
	case !p.position.InTree:
		return "the namespace has left its tree"
	case p.position.Fault != nil && slices.Contains(p.position.DeletedAncestors(), from):
		return whyDeleted(from)
	case level < 0 && p.position.Fault != nil:
		return whyRevoked(from)
	case level < 0:
		return from + " is no longer an ancestor"
	}
	source := h.levels[level][name]
	switch {
	case source == nil:
		return "its source in " + from + " was deleted"
	case !h.offers(source):
		return fmt.Sprintf("its source in %s is copied nowhere: %s", from, h.whyNotOffered(source))
	case isDue && due.level < level:
		return "a source of the same name in " + p.path[due.level] + " takes its place"
	case !source.reach.covers(p.path, p.position.Desired().Labels):
		return "the select or treeSelect annotation of its source in " + from + " leaves this namespace out"
	case source.role() != "":
		return fmt.Sprintf("the Role %q that it grants in %s is not copied here", source.role(), from)
	}
	return ""
}

// withdrawalNotice is the Event that says why a step has ended a copy.
func withdrawalNotice(namespace string, s step) complaint {
	about := referenceTo(s.of, namespace, s.name, s.held)
	if s.releases() {
		return complaint{about, "CopyReleased", fmt.Sprintf("%s is no longer a copy, because %s; it holds data, so it stays, and you can delete it", s, s.why)}
	}
	return complaint{about, "CopyWithdrawn", fmt.Sprintf("the copy of %s is withdrawn, because %s", s, s.why)}
}
