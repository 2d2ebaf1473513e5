package watches

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
)

const (
	metadataPage = 2000
	// ObjectPage is how many whole objects EachObject reads of one namespace in one request. It is small because a tenant
	// decides what is in them: an object may have over a megabyte.
	ObjectPage = 16
)

// A page of metadata is charged at fixed prices. Its time is mostly spent waiting, and a read has a deadline
// that it must be able to meet on a busy cluster too. 100,000 objects come to about 2 s, which an idle tenant has to spend.
const pageCost, listedObjectCost = 2 * time.Millisecond, 20 * time.Microsecond

// revisionCost is what a tenant is charged for asking a type's revision. It is more than that takes, since the answer may
// have kube-apiserver ask etcd for its progress. A tenant's share then comes to 50 a second, after the first 300.
const revisionCost = 5 * time.Millisecond

// Lister makes the consistent lists of one read. Each page takes a turn of Path in Shares.
type Lister struct {
	Manager *Manager
	Shares  *work.Shares
	Path    []string

	// revisions has the revision of each type when the read began, or zero if that is not known.
	revisions map[schema.GroupResource]uint64
}

// Begin asks for the present revision of some types, all at once. Their lists are then of that revision or later, and need not be consistent.
// kube-apiserver makes each consistent list wait for up to 100 ms, so this makes a read wait once, and outside its turns.
func (l *Lister) Begin(ctx context.Context, namespace string, types ...objects.Type) {
	revisions := make([]uint64, len(types))
	var requests sync.WaitGroup
	for i, of := range types {
		if l.Shares.Charge(ctx, l.Path, revisionCost) != nil {
			break
		}
		target := Target{Name: "any"} // whether it exists or not, the list has a revision
		if of.Namespaced {
			target.Namespace = namespace
		}
		requests.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, stallTimeout)
			defer cancel()
			// After an error the type's lists are consistent ones, and report the error if it lasts.
			revisions[i], _ = l.Manager.revisionOf(ctx, of, target)
		})
	}
	requests.Wait()
	l.revisions = map[schema.GroupResource]uint64{}
	for i, of := range types {
		l.revisions[of.GroupResource()] = revisions[i]
	}
}

// Census sums up a consistent list: its revision, its newest object's revision, and how many objects it has. A watch on a quiet type
// never reaches the list's Revision, but one that has seen Newest and holds Count objects has caught up too.
type Census struct {
	Revision, Newest uint64
	Count            int
}

// Census lists a type in one namespace, or in all, and sums up the objects in the namespaces for which counts returns true.
func (l *Lister) Census(ctx context.Context, of objects.Type, namespace string, counts func(namespace string) bool) (census Census, err error) {
	census.Revision, err = l.EachMetadata(ctx, of, Target{Namespace: namespace}, func(object metav1.Object) {
		if counts(object.GetNamespace()) {
			census.Newest = max(census.Newest, objects.Revision(object.GetResourceVersion()))
			census.Count++
		}
	})
	return census, err
}

// EachMetadata visits the metadata of a type's objects that have the target's namespace, name and labels. It returns the list's revision.
func (l *Lister) EachMetadata(ctx context.Context, of objects.Type, target Target, visit func(metav1.Object)) (revision uint64, err error) {
	return l.each(ctx, of, target, asMetadata, metadataPage, visit)
}

// EachObject is EachMetadata for whole objects. A page of those is charged for the time that it takes.
func (l *Lister) EachObject(ctx context.Context, of objects.Type, target Target, visit func(*unstructured.Unstructured)) error {
	pageSize := int64(ObjectPage)
	if target.Namespace == "" {
		pageSize = listPage
	}
	_, err := l.each(ctx, of, target, asUnstructured, pageSize, func(object metav1.Object) { visit(object.(*unstructured.Unstructured)) })
	return err
}

func (l *Lister) each(ctx context.Context, of objects.Type, target Target, needed form, pageSize int64, visit func(metav1.Object)) (revision uint64, err error) {
	source, options := l.Manager.source(of, target, needed), metav1.ListOptions{Limit: pageSize}
	if begun := l.revisions[of.GroupResource()]; begun > 0 {
		options.ResourceVersion, options.ResourceVersionMatch = strconv.FormatUint(begun, 10), metav1.ResourceVersionMatchNotOlderThan
	}
	var cost time.Duration
	readPage := func() error {
		cost = pageCost
		ctx, cancel := context.WithTimeout(ctx, stallTimeout)
		defer cancel()
		page, err := source.ListWithContext(ctx, options)
		if err != nil {
			return err
		}
		revision = objects.Revision(page.(metav1.ListInterface).GetResourceVersion())
		options = metav1.ListOptions{Limit: pageSize, Continue: page.(metav1.ListInterface).GetContinue()}
		return meta.EachListItem(page, func(item runtime.Object) error {
			cost += listedObjectCost
			visit(item.(metav1.Object))
			return nil
		})
	}
	takeTurn := func() error {
		if needed != asMetadata {
			return l.Shares.Do(ctx, l.Path, func() { err = readPage() })
		}
		return l.Shares.DoAtCost(ctx, l.Path, func() time.Duration {
			err = readPage()
			return cost
		})
	}
	for {
		if turnErr := takeTurn(); turnErr != nil {
			return 0, fmt.Errorf("waiting behind this subtree's other requests to list %s: %w", of.GroupResource(), turnErr)
		}
		if err != nil {
			return 0, fmt.Errorf("listing %s: %w", of.GroupResource(), err)
		}
		if options.Continue == "" {
			return revision, nil
		}
	}
}
